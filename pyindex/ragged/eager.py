"""The operations of `transfers`, by torch's own operators."""

from __future__ import annotations

import torch

from pyindex.backends import eager
from pyindex.backends.eager.entries import moved
from pyindex.parse.chain import RAISE, Chain, Policy
from pyindex.plan.values import accumulator
from pyindex.ragged.spans import BAD_ROW, Edge, Run, Spans

Tensor = torch.Tensor


def index_select(source: Tensor, index: Tensor, fill: Policy = RAISE) -> Tensor:
    return eager.replay(Chain(source, (("index_select", (0, index)),), fill))


def _spans(spans: Spans) -> tuple[Tensor, Tensor]:
    """Each row's first item, and its number of items or `BAD_ROW`."""
    splits, rows, size = spans.splits, spans.rows, spans.splits.shape[0] - 1
    if isinstance(rows, Run):
        rows = torch.arange(rows.length, device=splits.device) * rows.step + rows.start
    rows = rows.long()
    if spans.negatives == "from_end":
        rows = torch.where(rows < 0, rows + size, rows)
    inside = (rows >= 0) & (rows < size)
    start, end = (splits[torch.where(inside, rows + side, 0)].long() for side in (0, 1))
    allowed = inside | (rows == -1) if spans.negatives == "nothing" else inside
    sound = allowed & (start >= 0) & (start <= end) & (end <= spans.total)
    length = end - start
    if spans.window:
        step, whole = spans.step, length
        lowest = 0 if step > 0 else -1

        def place(edge: Edge) -> Tensor:
            return (whole * edge.from_end + edge.offset).clamp(min=lowest).minimum(whole + lowest)

        first, stop = place(spans.window.start), place(spans.window.stop)
        start, length = start + first, (-((first - stop) // step)).clamp(min=0)
    return start, torch.where(sound, length, BAD_ROW)


def counts(spans: Spans) -> Tensor:
    return torch.nn.functional.pad(_spans(spans)[1], (1, 0))


def edges_below(spans: Spans, splits: Tensor) -> Tensor:
    start, length = _spans(spans)
    return splits[torch.stack([start, start + length], 1).flatten().clamp(0, splits.shape[0] - 1)]


def row_ids(splits: Tensor, total: int, dtype: torch.dtype) -> Tensor:
    items = torch.arange(total, dtype=splits.dtype, device=splits.device)
    return torch.searchsorted(splits[1:-1], items, right=True).to(dtype)


def positions(spans: Spans, offsets: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    rows = row_ids(offsets, size, torch.int64)
    within = torch.arange(size, device=offsets.device) - offsets[rows]
    return (_spans(spans)[0][rows] + within * spans.step).to(dtype)


def gather(source: Tensor, spans: Spans, offsets: Tensor, size: int) -> Tensor:
    return index_select(source, positions(spans, offsets, size, torch.int64))


def shifted(splits: Tensor, spans: Spans, offsets: Tensor, size: int, shifts: Tensor, dtype: torch.dtype) -> Tensor:
    entries = gather(splits, spans, offsets, size) + shifts[row_ids(offsets, size, torch.int64)]
    return torch.nn.functional.pad(entries.to(dtype), (0, 1))


def pad(source: Tensor, splits: Tensor, width: int, fill: Policy) -> Tensor:
    at = splits[:-1, None] + torch.arange(width, device=splits.device)
    index = torch.where(at < splits[1:, None], at, -1)
    return index_select(source, index.flatten(), fill).reshape(*index.shape, *source.shape[1:])


def sum_rows(source: Tensor, index: Tensor, splits: Tensor, fill: Policy) -> Tensor:
    terms = index_select(source.to(accumulator(source.dtype)), index, fill)
    rows = row_ids(splits, index.shape[0], torch.int64)
    return moved(lambda words: words.new_zeros(splits.shape[0] - 1).index_add(0, rows, words), terms)


def spread_rows(sums: Tensor, index: Tensor, splits: Tensor, size: int) -> Tensor:
    terms = sums.to(accumulator(sums.dtype))[row_ids(splits, index.shape[0], torch.int64)]
    return terms.new_zeros(size + 1).index_add(0, index.long() + 1, terms)[1:]
