"""The strides that eager torch would give. They fix a result's layout, and whether a reshape is a view."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pyindex.host.sym import Int, product

Ints = Sequence[Int]


def dense_strides(shape: Ints, order: Sequence[int] | None = None) -> list[Int]:
    """Strides with no gaps, for dimensions that lie in `order`, outermost first."""
    strides: list[Int] = [0] * len(shape)
    reach: Int = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = reach
        reach = reach * (shape[dim] or 1)
    return strides


def format_order(ndim: int, memory_format: torch.memory_format) -> list[int]:
    if memory_format in (torch.contiguous_format, torch.preserve_format):
        return list(range(ndim))
    rank = 4 if memory_format == torch.channels_last else 5
    if ndim != rank:
        raise RuntimeError(f"{memory_format} needs a tensor of rank {rank}, not {ndim}")
    return [0, *range(2, ndim), 1]


def lies_in(shape: Ints, strides: Ints, order: Sequence[int]) -> bool:
    """Whether the layout is dense in this order. The strides of size-1 dimensions do not count."""
    wanted = dense_strides(shape, order)
    return all(strides[dim] == wanted[dim] or shape[dim] == 1 for dim in reversed(order))


def stride_order(shape: Ints, strides: Ints) -> list[int]:
    """Dimensions by falling stride. One of size 1 stays behind the dimension before it."""
    groups: list[list[int]] = [[]]
    for dim, size in enumerate(shape):
        if size > 1:
            groups.append([])
        groups[-1].append(dim)
    return [
        dim
        for group in (groups[0], *sorted(groups[1:], key=lambda group: strides[group[0]], reverse=True))
        for dim in group
    ]


def iterator_order(shape: Ints, operands: Sequence[Ints]) -> list[int]:
    """The order in which torch's TensorIterator lays out its result, given its inputs' strides.

    It is an insertion sort in which a zero stride abstains, so that the next operand decides.
    """

    def compare(inner: int, outer: int) -> int:
        for strides in operands:
            if strides[inner] == 0 or strides[outer] == 0:
                continue
            if strides[inner] < strides[outer]:
                return -1
            if strides[inner] > strides[outer] or shape[inner] > shape[outer]:
                return 1
        return 0

    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for position in reversed(range(start)):
            verdict = compare(order[position], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[position], order[moving] = order[moving], order[position]
                moving = position
    return order[::-1]


def preserved_strides(shape: Ints, strides: Ints) -> list[Int]:
    """The strides of `empty_like`."""
    if 0 in shape or lies_in(shape, strides, stride_order(shape, strides)):
        return list(strides)
    return dense_strides(shape, iterator_order(shape, [strides]))


def suggests_channels_last(shape: Ints, strides: Ints) -> bool:
    """Whether torch takes these strides, which may have gaps, for a channels-last layout."""
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    reach: Int = 0
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        if shape[dim] == 0 or strides[dim] < reach or (dim == 0 and reach == strides[1]):
            return False
        reach = strides[dim] * shape[dim]
    return True


def view_strides(shape: Ints, strides: Ints, new_shape: Ints) -> list[Int] | None:
    """The strides of `view(new_shape)`, or `None` if only a copy has that shape."""
    if not shape or 0 in shape:
        return list(strides) if tuple(shape) == tuple(new_shape) else dense_strides(new_shape)
    result: list[Int] = [0] * len(new_shape)
    new_dim, end = len(new_shape) - 1, len(shape)
    for dim in reversed(range(len(shape))):
        # shape[dim:end] is one evenly strided run, which new dimensions must cover exactly.
        run, step = product(shape[dim:end]), strides[end - 1]
        if dim > 0 and (strides[dim - 1] == run * step or shape[dim - 1] == 1):
            continue
        covered: Int = 1
        while new_dim >= 0 and (covered < run or new_shape[new_dim] == 1):
            result[new_dim] = covered * step
            covered = covered * new_shape[new_dim]
            new_dim -= 1
        if covered != run:
            return None
        end = dim
    return result if new_dim < 0 else None
