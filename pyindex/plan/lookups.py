"""The rules of the methods that take an index tensor. Each receives the index as an address map of its own."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pyindex.errors import OutOfRangeError
from pyindex.host.sym import Int
from pyindex.parse.indexers import MASK_DTYPES
from pyindex.parse.resolve import Counts
from pyindex.plan import views
from pyindex.plan.address_map import AddressMap, Dim
from pyindex.plan.values import INTEGER_TYPES


def broadcast_shapes(shapes: Sequence[Sequence[Int]], error: type[Exception]) -> list[Int]:
    result: list[Int] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if isinstance(result[dim], int) and result[dim] == 1:
                result[dim] = size
            elif size != result[dim] and size != 1:
                if result[dim] != 1:
                    listed = ", ".join(str(list(each)) for each in shapes)
                    raise error(f"shape mismatch: {listed} cannot be broadcast together")
                result[dim] = size
    return result


def _check_dtype(index: AddressMap) -> None:
    if index.dtype not in INTEGER_TYPES or index.dtype in MASK_DTYPES:
        raise RuntimeError(f"the index must have an integer dtype other than uint8, not {index.dtype}")


def select_along(plan: AddressMap, number: int, index: AddressMap, from_end: bool, owned: bool = False) -> None:
    old = plan.dims[number]
    plan.dims[number] = new = Dim.fresh(index.numel, 0, owned and old.owned)
    plan.look_up(old, number, index, [new], from_end)


def index_select(plan: AddressMap, dim: Int, index: AddressMap) -> None:
    number = views.wrap_dim(dim, plan.ndim)
    if index.ndim > 1:
        raise OutOfRangeError(f"the index must be 0-d or 1-D, not of shape {list(index.shape)}")
    _check_dtype(index)
    if plan.dims:
        select_along(plan, number, index, from_end=False)
    elif index.numel == 1:
        plan.look_up(Dim(1, 0), 0, index, [], from_end=False)
    else:
        raise RuntimeError(f"an index into a 0-d tensor can have only 1 entry, not {index.numel}")
    plan.copied()


def gather(plan: AddressMap, dim: Int, index: AddressMap, from_end: bool = False) -> None:
    number = views.wrap_dim(dim, plan.ndim)
    if index.numel == 0:
        plan.dims = [Dim.fresh(size, 0, owned=True) for size in index.shape]
        return plan.copied()
    _check_dtype(index)
    old, sizes = plan.dims or [Dim(1, 0)], index.shape or (1,)
    if len(old) != len(sizes):
        raise RuntimeError(f"the index must have as many dimensions as the input ({plan.ndim}), not {index.ndim}")
    plan.dims = []
    for position, (have, size) in enumerate(zip(old, sizes, strict=True)):
        if position == number:
            plan.dims.append(Dim.fresh(size, 0, owned=False))
        elif size > have.size:
            raise RuntimeError(f"the index has size {size} at dim {position}, more than the input's {have.size}")
        else:
            plan.dims.append(have if len(have.axes) > 1 and size == have.size else plan.restrict(have, 0, size))
    plan.look_up(old[number], number, index, plan.dims, from_end)
    if not index.ndim:
        plan.define(plan.dims.pop(), 0)
    plan.copied()


def take_along_dim(plan: AddressMap, dim: Int | None, index: AddressMap) -> None:
    _check_dtype(index)
    if dim is None:
        views.flatten(plan)
        views.flatten(index)
        return gather(plan, 0, index, from_end=True)
    if index.ndim != plan.ndim:
        raise RuntimeError(f"the index must have as many dimensions as the input ({plan.ndim}), not {index.ndim}")
    number = views.wrap_dim(dim, plan.ndim, scalar_ok=False)
    others = [[*shape[:number], 1, *shape[number + 1 :]] for shape in (plan.shape, index.shape)]
    sizes = broadcast_shapes(others, RuntimeError)
    sizes[number] = -1
    repeated_by = plan.repeated_by
    views.expand(plan, sizes)
    views.expand(index, sizes)
    plan.repeated_by = repeated_by
    gather(plan, number, index, from_end=True)


def repeat_interleave(plan: AddressMap, dim: Int | None, repeats: Int | Counts, output_size: Int | None) -> None:
    if dim is None:
        views.flatten(plan)
    number = views.wrap_dim(0 if dim is None else dim, plan.ndim, scalar_ok=False)
    if not isinstance(repeats, Counts):
        views.repeat_each(plan, number, repeats)
    elif repeats.length == plan.dims[number].size:
        select_along(plan, number, repeats.entries, from_end=False)
        plan.repeated_by = plan.repeated_by or "repeat_interleave"
    else:
        raise RuntimeError(
            f"{repeats.length} repeat counts were given for dim {number} (size {plan.dims[number].size})"
        )
    if output_size is not None and output_size != plan.dims[number].size:
        raise RuntimeError(f"output_size is {output_size}, but the repeats add up to {plan.dims[number].size}")
    plan.copied()


def is_index_dtype(dtype: torch.dtype) -> bool:
    return dtype in INTEGER_TYPES and dtype not in MASK_DTYPES
