"""Composes a chain: looks up each step's rule and applies it to the address map."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from pyindex.errors import step_place
from pyindex.host.operand import Operand, describe
from pyindex.host.sym import Sym
from pyindex.host.trace import UnplannableError
from pyindex.parse.chain import MAX_NESTING, MAX_RANK, RAISE, Chain
from pyindex.parse.indexers import Entry, Index, Indexer, Mask, Slice, Take, Where, parse
from pyindex.parse.methods import KEY_OPS, LOOKUP_OPS
from pyindex.parse.resolve import Counts
from pyindex.plan import lookups, subscripts, views
from pyindex.plan.address_map import AddressMap

RULES: dict[str, Callable[..., None]] = {
    "narrow": views.narrow,
    "select": views.select,
    "squeeze": views.squeeze,
    "unsqueeze": views.unsqueeze,
    "expand": views.expand,
    "permute": views.permute,
    "transpose": views.transpose,
    "movedim": views.movedim,
    "t": views.t,
    "T": views.reverse_dims,
    "mT": views.matrix_transpose,
    "flip": views.flip,
    "roll": views.roll,
    "diagonal": views.diagonal,
    "unfold": views.unfold,
    "reshape": views.reshape,
    "view": views.view,
    "flatten": views.flatten,
    "unflatten": views.unflatten,
    "repeat": views.repeat,
    "contiguous": views.contiguous,
    "to": views.to,
    "index_select": lookups.index_select,
    "gather": lookups.gather,
    "take_along_dim": lookups.take_along_dim,
    "repeat_interleave": lookups.repeat_interleave,
}

#: What a bad key raises, as opposed to a fault of pyindex's own.
USER_ERRORS = (IndexError, RuntimeError, TypeError, ValueError)
#: For each step, the positions of the arguments that may be None, and of those that are tuples.
_OPTIONAL = {"squeeze": (0,), "take_along_dim": (0,), "repeat_interleave": (0, 2)}
_TUPLES = {
    **dict.fromkeys(("squeeze", "expand", "permute", "flip", "reshape", "view", "repeat"), (0,)),
    **dict.fromkeys(("movedim", "roll"), (0, 1)),
    "unflatten": (1,),
}


def compose(chain: Chain, owned: bool = True, depth: int = 0) -> AddressMap:
    """The address map of a chain whose tensors are `Operand`s. `owned` says that the source has no overlap."""
    plan = AddressMap(chain.source, chain.policy, owned)
    for number, (op, args) in enumerate(chain.steps, 1):
        plan.step, plan.place = number, step_place(number, op)
        try:
            apply_step(plan, op, args, depth)
        except USER_ERRORS as error:
            error.args = (f"{error}{plan.place}",)
            raise
    return plan


def describe_plan(chain: Chain) -> AddressMap:
    """The address map of a chain of real tensors, outside any trace."""
    return compose(describe(chain))


def apply_step(plan: AddressMap, op: str, args: tuple[Any, ...], depth: int = 0) -> None:
    if op in KEY_OPS:
        subscripts.subscript(plan, [_planned(plan, indexer, depth) for indexer in parse(args[0], plan.ndim, op)], op)
    else:
        RULES[op](plan, *[_argument(plan, op, position, arg, depth) for position, arg in enumerate(args)])
    if plan.ndim > MAX_RANK:
        raise ValueError(f"the result would have {plan.ndim} dimensions, and pyindex allows {MAX_RANK}")
    if op in ("expand", "repeat", "repeat_interleave", "unfold") and plan.numel >= 2**62:
        raise RuntimeError(f"the shape {list(plan.shape)} has too many elements")


def _require(resolved: bool) -> None:
    if not resolved:
        raise UnplannableError


def _is_int(value: Any) -> bool:
    return type(value) in (int, Sym)


def _index_map(plan: AddressMap, entries: Any, depth: int) -> AddressMap:
    if depth >= MAX_NESTING:
        raise ValueError(f"Views used as indices may nest at most {MAX_NESTING} deep")
    chain = Chain(entries, (), RAISE) if isinstance(entries, Operand) else entries
    _require(isinstance(chain, Chain) and chain.source.device == plan.source.device and not chain.source.neg)
    index = compose(chain, depth=depth + 1)
    _require(not index.late_casts)
    return index


def _argument(plan: AddressMap, op: str, position: int, arg: Any, depth: int) -> Any:
    if op in LOOKUP_OPS and position == 1:
        return _index_map(plan, arg, depth)
    if isinstance(arg, Counts):
        return arg._replace(entries=_index_map(plan, arg.entries, depth))
    if op == "contiguous" and not isinstance(arg, torch.memory_format):
        raise TypeError(f"memory_format must be a torch.memory_format, not {type(arg).__name__}")
    if op in ("to", "contiguous") or (arg is None and position in _OPTIONAL.get(op, ())):
        return arg
    _require(all(map(_is_int, arg)) if position in _TUPLES.get(op, ()) else _is_int(arg))
    return arg


def _planned(plan: AddressMap, indexer: Indexer, depth: int) -> Indexer:
    if isinstance(indexer, (Index, Entry, Slice)):
        _require(all(_is_int(field) or field is None for field in indexer))
    if not isinstance(indexer, (Take, Mask, Where)):
        return indexer
    index = _index_map(plan, indexer.entries, depth)
    _require(isinstance(indexer, Where) or (index.ndim > 0 and lookups.is_index_dtype(index.dtype)))
    return indexer._replace(entries=index)
