"""Applies a Python key to flat values and their row splits, one axis at a time."""

from __future__ import annotations

from typing import Any

import torch

from pyindex.errors import OutOfRangeError
from pyindex.parse.indexers import Entry, Mask, Take
from pyindex.parse.resolve import Resolver
from pyindex.plan.lookups import is_index_dtype
from pyindex.ragged import kernels
from pyindex.ragged.select import OutputSize, check_sizes, given_sizes, select_rows, spans_of
from pyindex.ragged.spans import Run, Spans
from pyindex.ragged.splits import first_true, narrowest, sizes_below
from pyindex.run.masks import true_positions
from pyindex.views import View, view

Splits = tuple[torch.Tensor, ...]
#: Values and their row splits. With no splits it is a dense tensor.
Parts = tuple[torch.Tensor, Splits]
_WHOLE = slice(None)


def _resolved(item: Any, device: torch.device) -> Any:
    """An int, a slice of ints, an index tensor or a `Mask`."""
    if item is None or type(item) is bool:
        raise IndexError(f"a ragged tensor cannot gain an axis, so {item} is no index for one")
    if hasattr(item, "num_axes"):
        raise TypeError("a ragged index goes to k2.index_ragged")
    if isinstance(item, View):
        item = item.get()
    if isinstance(item, torch.Tensor) and is_index_dtype(item.dtype) and (item.dim(), item.device) == (1, device):
        return item
    (item,) = Resolver(device, true_positions).key((item,), "getitem")
    return _resolved(item, device) if type(item) is bool else item[0] if isinstance(item, (Entry, Take)) else item


def _items(key: Any, ndim: int, device: torch.device) -> list[Any]:
    """One item for each dimension, up to the last that the key does something to."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    items = [item if item is ... else _resolved(item, device) for item in items]
    named = len(items) - len(ellipses)
    if named > ndim:
        raise IndexError(f"too many indices for a ragged tensor of {ndim} dimensions: the key has {named}")
    for position in ellipses:
        items[position : position + 1] = [_WHOLE] * (ndim - named)
    while items and isinstance(items[-1], slice) and items[-1] == _WHOLE:
        items.pop()
    return items


def _rows(item: Any, size: int, axis: int) -> Run | torch.Tensor:
    if isinstance(item, slice):
        return Run.of(item, size)
    shape = list(item.shape)
    if len(shape) != 1:
        raise IndexError(f"an index or a mask for axis {axis} must be 1-D, not of shape {shape}")
    if not isinstance(item, Mask):
        return plain_index(item)
    if shape != [size]:
        raise IndexError(f"the mask has {shape[0]} entries, but axis {axis} has size {size}")
    return item.entries


def plain_index(index: torch.Tensor) -> torch.Tensor:
    """The index with its entries as they read, in a dtype whose every value an int64 holds."""
    if index.dtype != torch.uint64:
        return index.resolve_neg()
    entries = index.view(torch.int64)
    return torch.where(entries < 0, torch.iinfo(torch.int64).max, entries)


def _range_below(values: torch.Tensor, splits: Splits, start: int, stop: int) -> tuple[int, int]:
    """The items of the second axis that rows `start:stop` hold."""
    ends = splits[0][start : stop + 1 : max(stop - start, 1)].tolist()
    size = sizes_below(splits, values.shape[0])[0]
    if not 0 <= ends[0] <= ends[-1] <= size:
        raise ValueError(f"the row splits were changed: {ends[0]}:{ends[-1]} is no range of an axis of {size} items")
    return ends[0], ends[-1]


def _narrowed(values: torch.Tensor, splits: Splits, start: int, stop: int) -> Parts:
    """Rows `start:stop`, whose values are a view."""
    if not splits:
        return values[start:stop], ()
    first, end = _range_below(values, splits, start, stop)
    values, below = _narrowed(values, splits[1:], first, end)
    return values, (narrowest(splits[0][start : stop + 1] - first, end - first), *below)


def _select(values: torch.Tensor, splits: Splits, rows: Any, inner: list[Any], sizes: list[int], axis: int) -> Parts:
    """Take `rows` of the first axis, and apply one int or slice of `inner` within them to each axis below."""
    total = values.shape[0]
    item, *rest = inner or [_WHOLE]
    single = not isinstance(item, slice)
    within = slice(item, item + 1 or None) if single else item
    spans = spans_of(splits, total, rows, "bad" if isinstance(rows, Run) else "from_end", within)
    if not single and not (len(splits) > 1 and (rest or spans.step != 1)):
        kept, items = select_rows(splits[1:], total, spans, sizes, axis)
        return items.gather(values), kept
    here = [sizes.pop(0)] if not single and len(sizes) == _varying(splits, inner) else []
    kept, items = select_rows((), spans.total, spans, here, axis)
    if single:
        kept = ()
        if items.size != spans.length:
            raise _short_row(spans, items.offsets, item, axis)
    if len(splits) == 1:
        check_sizes(sizes, [])
        return items.gather(values), kept
    values, below = _select(values, splits[1:], items.positions(), rest, sizes, axis + 1)
    return values, kept + below


def _varying(splits: Splits, inner: list[Any]) -> int:
    """How many ragged axes the result has."""
    return len(splits) - sum(not isinstance(item, slice) for item in inner)


def _short_row(spans: Spans, offsets: torch.Tensor, item: int, axis: int) -> OutOfRangeError:
    row = first_true(offsets.diff() == 0) or 0
    size = int(kernels.counts(spans._replace(window=None))[row + 1])
    return OutOfRangeError(f"index {item} is out of range for axis {axis + 1} in selected row {row} (size {size})")


def _indexed(values: torch.Tensor, splits: Splits, items: list[Any], output_size: OutputSize, axis: int) -> Parts:
    given = given_sizes(output_size)
    if not items:
        check_sizes(given, sizes_below(splits, values.shape[0]))
        return values, splits
    first, *inner = items
    size = splits[0].shape[0] - 1 if splits else values.shape[0]
    if isinstance(first, int) and not -size <= first < size:
        raise OutOfRangeError(f"index {first} is out of range for axis {axis} (size {size})")
    if not splits:
        key = first if isinstance(first, (int, slice)) else _rows(first, size, axis)
        return view(values)[key].get(), ()
    if isinstance(first, int):
        row = _narrowed(values, splits[1:], *_range_below(values, splits, first % size, first % size + 1))
        return _indexed(*row, inner, output_size, axis + 1)
    for depth, item in enumerate(inner, axis + 1):
        if not isinstance(item, (int, slice)):
            raise IndexError(f"axis {depth} differs in length from row to row, so it takes only an int or a slice")
    rows = _rows(first, size, axis)
    if isinstance(rows, Run) and rows.step == 1 and not inner and not given:
        return _narrowed(values, splits, rows.start, rows.start + rows.length)
    return _select(values, splits, rows, inner, given, axis)


def apply_key(values: torch.Tensor, splits: Splits, key: Any, output_size: OutputSize) -> Parts:
    items = _items(key, len(splits) + values.dim(), values.device)
    ragged, dense = items[: len(splits) + 1], items[len(splits) + 1 :]
    if dense:
        if not all(isinstance(item, (int, slice)) for item in dense):
            raise IndexError("the dense dimensions of a ragged tensor take only ints and slices: index its values")
        values = view(values)[(_WHOLE, *dense)].get()
    return _indexed(values, splits, ragged, output_size, 0)
