"""Reshapes, as a regrouping of loop axes. Division enters only where old and new sizes cut across each other."""

from __future__ import annotations

from collections.abc import Sequence

from pyindex.host.sym import Int, product
from pyindex.plan.address_map import AddressMap, Dim
from pyindex.plan.expr import Axis


def infer_shape(sizes: Sequence[Int], numel: Int) -> list[Int]:
    """`sizes` with its -1 filled in."""
    unknown = [dim for dim, size in enumerate(sizes) if size < 0]
    if len(unknown) > 1 or any(sizes[dim] != -1 for dim in unknown):
        raise RuntimeError(f"invalid shape {list(sizes)}: only one size can be -1, and none can be less")
    shape = [1 if dim in unknown else size or 0 for dim, size in enumerate(sizes)]
    known = product(shape)
    if unknown and known == 0:
        raise RuntimeError(f"cannot infer the -1 in shape {list(sizes)}, whose other sizes include 0")
    if (numel % known != 0) if unknown else (numel != known):
        raise RuntimeError(f"shape {list(sizes)} is invalid for input of size {numel}")
    for dim in unknown:
        shape[dim] = numel // known or 0
    return shape


def regroup(plan: AddressMap, old: Sequence[Dim], shape: Sequence[Int]) -> list[Dim]:
    """Dimensions of `shape` that hold the elements of `old` in the same order. Their strides are left at 0."""
    if 0 in shape:
        return [Dim.fresh(size, 0, owned=True) for size in shape]
    axes = [axis for dim in old for axis in dim.axes]
    new: list[Dim] = []
    waiting = list(shape)
    while len(waiting) > 1:
        taken = _take(plan, axes, waiting[-1])
        new[:0] = _divide_group(plan, axes, waiting) if taken is None else [Dim(waiting.pop(), 0, taken)]
    if waiting:
        return [Dim(waiting[0], 0, tuple(axes)), *new]
    plan.define(Dim(1, 0, tuple(axes)), 0)
    return new


def _take(plan: AddressMap, axes: list[Axis], size: Int) -> tuple[Axis, ...] | None:
    """Remove the innermost axes whose extents multiply to `size`, splitting one if need be."""
    start = len(axes)
    while size != 1:
        axis = axes[start - 1]
        if size == axis.extent or size % axis.extent == 0:
            size = 1 if size == axis.extent else size // axis.extent
        elif axis.extent % size == 0:
            # a -> outer * size + inner
            outer, inner = Axis(axis.extent // size or 0, axis.owned), Axis(size, axis.owned)
            plan.definitions[axis] = outer * size + inner
            axes[start - 1 : start] = outer, inner
            break
        else:
            return None
        start -= 1
    taken = tuple(axes[start:])
    del axes[start:]
    return taken


def _divide_group(plan: AddressMap, axes: list[Axis], waiting: list[Int]) -> list[Dim]:
    """Remove the fewest innermost axes and sizes that hold the same elements, and relate them by division."""
    old, sizes = [axes.pop()], [waiting.pop()]
    while (count := product(axis.extent for axis in old)) != product(sizes):
        if count < product(sizes):
            old.insert(0, axes.pop())
        else:
            sizes.insert(0, waiting.pop())
    retired = Dim(count, 0, tuple(old))
    new = [Dim.fresh(size, 0, retired.owned) for size in sizes]
    plan.define(retired, Dim(count, 0, tuple(dim.axes[0] for dim in new)).coordinate)
    return new
