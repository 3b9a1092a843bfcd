"""The rule of `[]`, `oindex` and `vindex`: basic indexers first, then all index tensors at once."""

from __future__ import annotations

from typing import NamedTuple

import torch

from pyindex.errors import out_of_range
from pyindex.host.sym import Int, product
from pyindex.parse.indexers import (
    Entry,
    Flag,
    Index,
    Indexer,
    Mask,
    NewAxis,
    Slice,
    Take,
    Where,
    block_position,
    covers,
)
from pyindex.plan import layout, lookups, values, views
from pyindex.plan.address_map import AddressMap, Dim
from pyindex.plan.expr import apply, as_expr
from pyindex.plan.layout import Ints


class _Lookup(NamedTuple):
    """An advanced indexer, the caller's number for its dimension, and where that is after the basic indexers."""

    indexer: Take | Mask | Flag
    number: int
    position: int


def subscript(plan: AddressMap, indexers: list[Indexer], op: str) -> None:
    pending = _apply_basic(plan, indexers)
    if plan.last_copy == plan.step:
        plan.copied(layout.preserved_strides(plan.shape, plan.strides))
    if pending and op == "oindex":
        _apply_outer(plan, pending)
    elif pending:
        _apply_broadcast(plan, pending, block_position(indexers, op), op)


def _apply_basic(plan: AddressMap, indexers: list[Indexer]) -> list[_Lookup]:
    old, number = plan.dims, 0
    dims: list[Dim] = []
    pending: list[_Lookup] = []
    for indexer in indexers:
        covered = old[number : number + covers(indexer)]
        if isinstance(indexer, Entry) and not plan.policy.raises:
            _pick_leniently(plan, covered[0], number, indexer.position)
        elif isinstance(indexer, (Index, Entry)):
            views.pick(plan, covered[0], number, indexer.position)
        elif isinstance(indexer, Slice):
            dims.append(views.sliced(plan, covered[0], *indexer))
            if indexer.step is not None and indexer.step < 0:
                plan.last_copy = plan.step
        elif isinstance(indexer, NewAxis):
            dims.append(views.new_dim(old[number:]))
        elif isinstance(indexer, Where):
            _check_mask(indexer, covered, number)
            word = values.cast(plan.absorb(indexer.entries, covered), torch.uint8, torch.int64)
            plan.keep_where(apply("less", 0, word))
            dims += covered
        else:
            assert isinstance(indexer, (Take, Mask, Flag))
            pending.append(_Lookup(indexer, number, len(dims)))
            dims.append(_looked_up_dim(plan, indexer, covered, number, old[number:]))
        number += len(covered)
    plan.dims = dims
    return pending


def _pick_leniently(plan: AddressMap, dim: Dim, number: int, position: Int) -> None:
    """A 0-d tensor in range is an int. Out of range it obeys the mode, and the result is no longer a view."""
    if -dim.size <= position < dim.size:
        return views.pick(plan, dim, number, position)
    plan.last_copy = plan.step
    if plan.policy.mode == "fill" or dim.size == 0:
        return plan.look_up_nothing(number, as_expr(0))
    plan.define(dim, position % dim.size if plan.policy.mode == "wrap" else 0 if position < 0 else dim.size - 1)


def _check_mask(mask: Mask | Where, covered: list[Dim], number: int) -> None:
    for offset, (size, dim) in enumerate(zip(mask.shape, covered, strict=True)):
        if size != dim.size:
            raise IndexError(
                f"the mask of shape {list(mask.shape)} does not match dim {number + offset} (size {dim.size})"
            )


def _looked_up_dim(
    plan: AddressMap, indexer: Take | Mask | Flag, covered: list[Dim], number: int, rest: list[Dim]
) -> Dim:
    if isinstance(indexer, Flag):
        return views.new_dim(rest)
    if isinstance(indexer, Mask):
        _check_mask(indexer, covered, number)
        return Dim(product(dim.size for dim in covered), 0, tuple(axis for dim in covered for axis in dim.axes))
    if plan.policy.raises:
        for entry in indexer.extremes:
            if not -covered[0].size <= entry < covered[0].size:
                raise out_of_range(entry, number, covered[0].size)
    return covered[0]


def _apply_outer(plan: AddressMap, pending: list[_Lookup]) -> None:
    for indexer, number, position in pending:
        if isinstance(indexer, Flag) or len(indexer.shape if isinstance(indexer, Mask) else indexer.entries.shape) != 1:
            raise TypeError(
                f"oindex takes lists, tensors and masks of one dimension only, which the one at dim {number} is not"
            )
        old = plan.dims[position]
        plan.dims[position] = new = Dim.fresh(indexer.entries.numel, 0, isinstance(indexer, Mask) and old.owned)
        plan.look_up(old, number, indexer.entries, [new], from_end=isinstance(indexer, Take))
    plan.copied()


def _apply_broadcast(plan: AddressMap, pending: list[_Lookup], at: int | None, op: str) -> None:
    indexers = [lookup.indexer for lookup in pending]
    shapes = [(int(indexer.keep),) if isinstance(indexer, Flag) else indexer.entries.shape for indexer in indexers]
    sizes = lookups.broadcast_shapes(shapes, IndexError)
    # A lone mask's positions are distinct, so that writing through it needs no order and no accumulation.
    distinct = len(pending) == 1 and not isinstance(indexers[0], Take) and plan.dims[pending[0].position].owned
    block = [Dim.fresh(size, 0, distinct) for size in sizes]
    block_strides: list[Ints] = []
    for indexer, number, position in pending:
        if isinstance(indexer, Flag):
            block_strides.append([0] * (len(sizes) - 1) + [1 if sizes[-1] == 1 else 0])
            continue
        index = indexer.entries
        own = [
            dim.stride if dim.size == size else 0 for dim, size in zip(index.dims, sizes[-index.ndim :], strict=True)
        ]
        strides = [0] * (len(sizes) - index.ndim) + own
        # torch widens an int32 index after broadcasting it, and that copy can outvote a transposed index.
        widened = index.dtype == torch.int32 and len(pending) > 1 and plan.policy.raises
        block_strides.append(layout.preserved_strides(sizes, strides) if widened else strides)
        plan.look_up(plan.dims[position], number, index, block, from_end=isinstance(indexer, Take))
    taken = {lookup.position for lookup in pending}
    kept = [dim for position, dim in enumerate(plan.dims) if position not in taken]
    before, after = kept[: at or 0], kept[at or 0 :]
    plan.dims = before + block + after
    padded = [*[1] * len(before), *sizes, *[1] * len(after)]
    index_strides = _index_strides(plan, sizes, block_strides, padded)
    plan.copied(layout.dense_strides(plan.shape, layout.iterator_order(plan.shape, [plan.strides, *index_strides])))


def _index_strides(plan: AddressMap, sizes: Ints, indices: list[Ints], padded: Ints) -> list[list[Int]]:
    """torch views each index as `padded` and broadcasts that. Its strides have a say even in dimensions of size 1."""
    viewed = [layout.view_strides(sizes, strides, padded) or [] for strides in indices]
    # CUDA's kernel wants the same strides in every index, so torch makes those that differ contiguous.
    if plan.source.device.type == "cuda" and any(strides != viewed[0] for strides in viewed[1:]):
        order = range(len(padded))
        viewed = [each if layout.lies_in(padded, each, order) else layout.dense_strides(padded) for each in viewed]
    return [
        [stride if size == wanted else 0 for stride, size, wanted in zip(strides, padded, plan.shape, strict=True)]
        for strides in viewed
    ]
