"""`px.intercept()`: indexing in code that cannot be edited, one operation at a time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from pyindex import private
from pyindex.fusion.sites import CallSite, Origin, TransparentMode
from pyindex.fusion.syntax import Link
from pyindex.host.site import Sites

_OPS: dict[Any, str] = {
    torch.Tensor.__getitem__: "getitem",
    torch.Tensor.__setitem__: "setitem",
    torch.Tensor.index_select: "index_select",
    torch.index_select: "index_select",
    torch.Tensor.gather: "gather",
    torch.gather: "gather",
}
_BASIC = frozenset((int, slice, type(None), type(...)))
_ORIGIN = Origin("<px.intercept>", "intercept", __name__)


def _site(key: Any) -> CallSite:
    op = key[0]
    if op == "setitem":
        statement: Any = ast.parse("a1[a2] = a0").body[0]
        return CallSite([], Link("getitem", statement.targets[0]), 3, _ORIGIN)
    if op == "getitem":
        return CallSite([Link(op, ast.parse("a0[a1]", mode="eval").body)], None, 2, _ORIGIN)
    return CallSite([Link(op, ast.parse(f"a0.{op}(a1, a2)", mode="eval").body)], None, 3, _ORIGIN)


_sites = Sites(_site)


def _lookup_arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any] | None:
    """`input, dim, index` however they were given, unless another option was given too."""
    missing = ("input", "dim", "index")[len(args) :]
    given = {name for name, value in kwargs.items() if name in missing or not (value is None or value is False)}
    return [*args, *[kwargs[name] for name in missing]] if given == set(missing) and len(args) <= 3 else None


class _Intercept(TransparentMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_dynamo_compiling() or func not in _OPS:
            return func(*args, **(kwargs or {}))
        return _run(func, args, kwargs or {})


@private.hidden_from_dynamo
def _run(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    op = _OPS[func]
    if op in ("getitem", "setitem"):
        kinds = tuple(map(type, args[1])) if type(args[1]) is tuple else (type(args[1]),)
        values = None if _BASIC.issuperset(kinds) else args if op == "getitem" else (args[2], args[0], args[1])
    else:
        kinds, values = (), _lookup_arguments(args, kwargs)
    if values is None:
        return func(*args, **kwargs)
    tensor = args[0] if op == "setitem" else values[0]
    # Checkpointing runs the code again during backward, where this mode is off, and must save the same tensors.
    if type(tensor) not in private.PLAIN_TYPES or (tensor.requires_grad and private.saved_tensor_hooks_active()):
        return func(*args, **kwargs)
    return _sites[op, kinds, tensor.dtype, tensor.dim()].run(*values)


def intercept() -> TransparentMode:
    """A context in which `x[key]`, `x[key] = value`, `index_select` and `gather` run as pyindex's kernels.

    It applies to this thread. Each operation is a kernel of its own: to fuse chains, use `fuse` or `view`.
    """
    return _Intercept()
