"""Between nested Python lists and flat values with row splits."""

from __future__ import annotations

import itertools
import numbers
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyindex.parse.chain import checked_fill, is_integral
from pyindex.ragged.splits import INT32_MAX, as_tensor, check_num_axes

_LISTS = (list, tuple, range)
#: A summary shows this many items at each end of a long row, and about this many in all.
_EDGE_ITEMS = 3
_SUMMARY_ITEMS = 200


def is_array(item: Any) -> bool:
    return isinstance(item, torch.Tensor) or hasattr(item, "__array_interface__")


def _is_row(item: Any) -> bool:
    return isinstance(item, _LISTS) or (is_array(item) and item.ndim > 0)


def _check_depth(data: Sequence[Any]) -> None:
    """Visit each distinct list of a level once, so that a list that holds itself cannot make the work explode."""
    level, depth = [data], 1
    while isinstance(next(itertools.chain.from_iterable(level), None), _LISTS):
        depth += 1
        check_num_axes(depth)
        level = list({id(item): item for row in level for item in row if isinstance(item, _LISTS)}.values())


def _place(position: int, splits: list[list[int]]) -> str:
    """The subscripts of an item of the deepest level so far."""
    path = ""
    for edges in reversed(splits):
        row = bisect_right(edges, position) - 1
        position, path = row, f"[{position - edges[row]}]{path}"
    return f"[{position}]{path}"


def _default_dtype(items: list[Any], kinds: set[type]) -> torch.dtype:
    """int32 where that holds every value, as in k2."""
    if kinds == {bool}:
        return torch.bool
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        fits = not items or (min(items) >= -INT32_MAX - 1 and max(items) <= INT32_MAX)
        return torch.int32 if fits else torch.int64
    return torch.float32 if all(issubclass(kind, numbers.Real) for kind in kinds) else torch.complex64


def _numbers(items: list[Any], splits: list[list[int]], dtype: torch.dtype | None, device: Any) -> torch.Tensor:
    kinds = set(map(type, items))
    if kinds == {torch.Tensor} and all(item.dim() == 0 for item in items):
        return torch.stack(items).to(dtype=dtype)
    if not kinds <= {bool, int, float, complex}:
        items = [item.item() if is_array(item) and item.ndim == 0 else item for item in items]
        kinds = set(map(type, items))
        for position, item in enumerate(items):
            if _is_row(item):
                raise ValueError(f"item {_place(position, splits)} is a list, but others at its depth are values")
            if not isinstance(item, (int, float, complex)):
                raise TypeError(f"item {_place(position, splits)} must be a number, not {type(item).__name__}")
    dtype = dtype or _default_dtype(items, kinds)
    if items and (is_integral(dtype) or complex in kinds):
        # Whole numbers fit if the least and the greatest do.
        suspects = [items.index(end(items)) for end in (min, max)] if kinds <= {bool, int} else range(len(items))
        for position in suspects:
            try:
                checked_fill(items[position], dtype)
            except ValueError:
                raise ValueError(f"item {_place(position, splits)}, {items[position]}, does not fit {dtype}") from None
    return torch.tensor(items, dtype=dtype, device=device)


def _joined(rows: list[Any], splits: list[list[int]], dtype: torch.dtype | None) -> torch.Tensor:
    """Rows that are all tensors or arrays. Their dimensions after the first stay dense."""
    tensors = [as_tensor(row, "each row") for row in rows]
    filled = [tensor for tensor in tensors if len(tensor)] or tensors[:1]
    for position, tensor in enumerate(tensors):
        if len(tensor) and tensor.shape[1:] != filled[0].shape[1:]:
            raise ValueError(
                f"row {_place(position, splits)} has shape {list(tensor.shape)}, but another has "
                f"{list(filled[0].shape)}: only the first dimension may differ"
            )
    return torch.cat(filled).to(dtype=dtype)


def flattened(
    data: Sequence[Any], dtype: torch.dtype | None, device: Any = None
) -> tuple[torch.Tensor, list[list[int]]]:
    """The values, and the row splits of each axis."""
    _check_depth(data)
    items = list(data)
    splits: list[list[int]] = []
    while not splits or (items and _is_row(items[0])):
        check_num_axes(len(splits) + 2)
        for position, item in enumerate(() if set(map(type, items)) <= {*_LISTS} else items):
            if not _is_row(item):
                why = "others at its depth are lists" if splits else "a ragged tensor is a list of lists"
                raise ValueError(f"item {_place(position, splits)} is of type {type(item).__name__}, but {why}")
        edges = [0, *itertools.accumulate(map(len, items))]
        if items and all(map(is_array, items)):
            return _joined(items, splits, dtype), [*splits, edges]
        splits.append(edges)
        items = list(itertools.chain.from_iterable(items))
    return _numbers(items, splits, dtype, device), splits


def nested(items: list[Any], splits: Sequence[torch.Tensor]) -> list[Any]:
    for each in reversed(splits):
        items = [items[start:stop] for start, stop in itertools.pairwise(each.tolist())]
    return items


def summary(splits: Sequence[torch.Tensor], total: int, spell: Callable[[int], str]) -> str:
    """Nested lists as text, with the middle of long rows left out when there is much. `spell` gives one value."""
    brief = total + sum(map(len, splits)) > _SUMMARY_ITEMS
    budget = _SUMMARY_ITEMS

    def show(depth: int, position: int) -> str:
        nonlocal budget
        budget -= 1
        return (
            spell(position)
            if depth == len(splits)
            else row(depth + 1, *splits[depth][position : position + 2].tolist())
        )

    def row(depth: int, start: int, stop: int) -> str:
        if budget < 0:
            return "[...]"
        shown: Sequence[int | None] = range(start, stop)
        if brief and len(shown) > 2 * _EDGE_ITEMS:
            shown = [*shown[:_EDGE_ITEMS], None, *shown[-_EDGE_ITEMS:]]
        return f"[{', '.join('...' if position is None else show(depth, position) for position in shown)}]"

    return row(0, 0, len(splits[0]) - 1)
