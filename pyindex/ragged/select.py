"""Selects rows with all that lies below them: first the sizes, with one sync for all axes, then the splits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pyindex.errors import OutOfRangeError
from pyindex.parse.resolve import integer
from pyindex.ragged import kernels
from pyindex.ragged.spans import BAD_ROW, Run, Spans, Window
from pyindex.ragged.splits import dtype_for, first_true, narrowest, require, sizes_below

#: The number of items on the last axis of a result, or on each of its last axes.
OutputSize = int | Sequence[int] | None


class Items(NamedTuple):
    """The `size` items that `spans` take from one axis. `offsets` cuts them into the selected rows."""

    spans: Spans
    offsets: torch.Tensor
    size: int

    def positions(self) -> torch.Tensor:
        return kernels.positions(self.spans, self.offsets, self.size, dtype_for(self.spans.total))

    def gather(self, source: torch.Tensor) -> torch.Tensor:
        if kernels.is_watched(source):
            return kernels.index_select(source, self.positions())
        return kernels.gather(source, self.spans, self.offsets, self.size)


def given_sizes(output_size: Any) -> list[int]:
    if output_size is None:
        return []
    listed = output_size if isinstance(output_size, Sequence) else [output_size]
    sizes = [integer(size, "output_size") for size in listed]
    if any([size < 0 for size in sizes]):
        raise ValueError(f"output_size cannot be negative, but it is {output_size}")
    return sizes


def check_sizes(given: Sequence[int], sizes: Sequence[int]) -> None:
    """Compare an `output_size` with the last axes of a result."""
    if len(given) > len(sizes):
        raise ValueError(f"output_size has {len(given)} sizes, but only {len(sizes)} of the result's can vary")
    actual = list(sizes[len(sizes) - len(given) :])
    if list(given) != actual:
        stated, found = (each[0] if len(each) == 1 else each for each in (list(given), actual))
        raise ValueError(f"output_size is {stated}, but the result has {found} items")


def bad_entry(index: torch.Tensor, position: int, axis: int, size: int) -> OutOfRangeError:
    return OutOfRangeError(
        f"index {int(index[position])} is out of range for axis {axis} (size {size}), "
        f"at position {position} of the index"
    )


def _diagnose(levels: Sequence[Spans], axis: int) -> None:
    for depth, spans in enumerate(levels, axis + 1):
        position = first_true(kernels.counts(spans)[1:] == BAD_ROW)
        if position is None:
            continue
        if not isinstance(spans.rows, Run):
            size = len(spans.splits) - 1
            lowest = {"from_end": -size, "nothing": -1, "bad": 0}[spans.negatives]
            if not lowest <= int(spans.rows[position]) < size:
                raise bad_entry(spans.rows, position, axis, size)
        raise ValueError(
            f"row_splits({depth}) was changed: in row {position} of the result it falls, "
            f"or leaves the {spans.total} items of its axis"
        )


def _measure(levels: Sequence[Spans], given: list[int], axis: int) -> list[Items]:
    offsets = [kernels.counts(spans) for spans in levels]
    lowest = [each.min() for each in offsets]
    facts = torch.stack([*lowest, *[each.cumsum_(0)[-1] for each in offsets]])

    def read_sizes() -> list[int]:
        numbers = facts.tolist()
        if BAD_ROW in numbers[: len(levels)]:
            _diagnose(levels, axis)
        check_sizes(given, numbers[len(levels) :])
        return numbers[len(levels) :]

    if len(given) == len(levels):
        sizes = given
        tests = [fact == wanted for fact, wanted in zip(facts.unbind(), [0] * len(levels) + sizes, strict=True)]
        message = "a row index is out of range, or output_size is wrong"
        require(torch.stack(tests).all(), read_sizes, message, wait=False)
        # The kernels that follow may run before a failed assert is seen.
        offsets = [each.clamp_(0, size) for each, size in zip(offsets, sizes, strict=True)]
    else:
        sizes = read_sizes()
    return [Items(spans, narrowest(each, size), size) for spans, each, size in zip(levels, offsets, sizes, strict=True)]


def _inner_splits(splits: torch.Tensor, above: Items, below: Items) -> torch.Tensor:
    """The items of one row are neighbours on every axis, so their splits move by one shift."""
    shifts = below.offsets[:-1] - below.spans.splits[::2]
    result = kernels.shifted(splits, *above, shifts, below.offsets.dtype)
    result[-1:].fill_(below.size)
    return result


def select_rows(
    splits: Sequence[torch.Tensor], total: int, top: Spans, output_size: OutputSize = None, axis: int = 0
) -> tuple[tuple[torch.Tensor, ...], Items]:
    """The splits of the rows that `top` takes, and the items that they hold of the `total` on the last axis.

    `splits` cut the axes below `top`'s; if there are any, its step is 1. Messages call the rows' axis `axis`.
    """
    levels = [top]
    for each, size in zip(splits, sizes_below(splits, total), strict=False):
        levels.append(Spans.between(kernels.edges_below(levels[-1], each), size))
    items = _measure(levels, given_sizes(output_size), axis)
    inner = [_inner_splits(each, items[depth], items[depth + 1]) for depth, each in enumerate(splits)]
    return (items[0].offsets, *inner), items[-1]


def spans_of(
    splits: Sequence[torch.Tensor], total: int, rows: Any, negatives: str, within: slice | None = None
) -> Spans:
    """Rows of the first axis, whole or sliced."""
    size = sizes_below(splits, total)[0]
    return Spans(splits[0], size, rows, negatives, None if within is None else Window.of(within, size))
