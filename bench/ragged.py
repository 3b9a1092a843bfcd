"""Ragged cases, beside torch by hand, `embedding_bag` and, where it is installed, Awkward Array.

Arrays are converted for a peer before the clock starts. No peer knows -1, so each reads a table with a zero added.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import embedding_bag, pad

import pyindex as px
from bench.case import Case, Maker
from pyindex import k2
from pyindex.tools import data
from pyindex.tools.meters import Args
from pyindex.tools.results import OURS
from pyindex.tools.timer import Way, Workload
from pyindex.tools.ways import BY_HAND, backward_of

RAGGED = "ragged"
PYINDEX, AWKWARD, BAG = "pyindex", "Awkward", "embedding_bag"


def _splits(lengths: torch.Tensor) -> torch.Tensor:
    return pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))


def _rows(make: Maker, rows: int, longest: int, huge: bool) -> px.Ragged:
    """With `huge`, row 0 holds half the values."""
    lengths = make.index(make.size(rows), longest + 1)
    if huge:
        lengths[0] = lengths[1:].sum()
    return px.Ragged.from_splits(make.index(int(lengths.sum()), 1 << 20, torch.int32), _splits(lengths))


def _parts(r: px.Ragged) -> Args:
    return r.values, *r.shape.splits


def _in_awkward(
    make: Maker, run: Callable[..., Any], unpack: Callable[[Any], Any] = lambda result: result
) -> list[Way]:
    """A peer that takes the `awkward` module first, then the arguments as its arrays and NumPy's."""
    if make.device.type != "cpu" or AWKWARD in make.skip:
        return []
    if importlib.util.find_spec("awkward") is None:
        return [Way(AWKWARD, "not installed")]
    import awkward as ak

    def converted(arg: Any) -> Any:
        if not isinstance(arg, px.Ragged):
            return arg.numpy()
        layout = ak.contents.NumpyArray(arg.values.numpy())
        for splits in reversed(arg.shape.splits):
            layout = ak.contents.ListOffsetArray(ak.index.Index64(splits.long().numpy()), layout)
        return ak.Array(layout)

    return [Way(AWKWARD, partial(run, ak), prepare=lambda args: tuple(map(converted, args)), unpack=unpack)]


def _awkward_parts(array: Any) -> Args:
    return torch.from_numpy(array.layout.content.data), torch.from_numpy(array.layout.offsets.data).int()


def _positions_by_hand(splits: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions of the selected rows' items, and their splits."""
    starts = splits.index_select(0, rows)
    lengths = splits.index_select(0, rows + 1) - starts
    kept = _splits(lengths)
    shifts = (starts - kept[:-1]).repeat_interleave(lengths, output_size=int(kept[-1]))
    return shifts.add_(torch.arange(len(shifts), dtype=torch.int32, device=splits.device)), kept


def row_selection(make: Maker, rows: int, longest: int, huge: bool = False, value_indexes: bool = False) -> Workload:
    r = _rows(make, rows, longest, huge)

    def draw() -> Args:
        chosen = torch.randperm(len(r), dtype=torch.int32, device=make.device)[: len(r) // 2]
        if huge:
            chosen[chosen == 0] = 1
            chosen[len(chosen) // 2] = 0
        return r, chosen

    def by_hand(r, rows):
        positions, kept = _positions_by_hand(r.shape.row_splits(1), rows)
        return r.values.index_select(0, positions), kept, *[positions] * value_indexes

    def awkward_with_positions(ak, array, rows):
        positions = ak.contents.NumpyArray(torch.arange(len(array.layout.content), dtype=torch.int32).numpy())
        chosen = ak.to_packed(ak.Array(ak.contents.ListOffsetArray(array.layout.offsets, positions))[rows]).layout
        return (
            array.layout.content.data.take(chosen.content.data),
            chosen.offsets.data.astype("i4"),
            chosen.content.data,
        )

    if value_indexes:
        ours = Way(PYINDEX, k2.index, OURS, unpack=lambda result: (*_parts(result[0]), result[1]))
        ways = [ours, Way(BY_HAND, by_hand), *_in_awkward(make, awkward_with_positions)]
        return make.workload("k2.index(r, rows)", draw, ways)
    ways = [Way(PYINDEX, lambda r, rows: r[rows], OURS, unpack=_parts), Way(BY_HAND, by_hand)]
    ways += _in_awkward(make, lambda ak, array, rows: ak.to_packed(array[rows]), _awkward_parts)
    return make.workload("r[rows]", draw, ways)


def truncate_and_pad(make: Maker, rows: int, longest: int, huge: bool = False) -> Workload:
    r = _rows(make, rows, longest, huge)
    k = min(longest // 2, int(r.shape.row_splits(1).diff().max()))

    def by_hand(r):
        splits = r.shape.row_splits(1)
        at = splits[:-1, None] + torch.arange(k, dtype=torch.int32, device=make.device)
        outside = at >= splits[1:, None]
        return r.values.index_select(0, at.clamp_(max=len(r.values) - 1).flatten()).view_as(at).masked_fill_(outside, 0)

    def in_awkward(ak, array):
        return ak.to_numpy(ak.fill_none(ak.pad_none(array, k, clip=True), array.layout.content.dtype.type(0)))

    ways = [
        Way(PYINDEX, lambda r: r[:, :k].to_padded(0), OURS),
        Way("output_size", lambda r: r.to_padded(0, output_size=k), OURS),
        Way(BY_HAND, by_hand),
        Way(BY_HAND, lambda nested: nested.to_padded_tensor(0, (len(r), k)), prepare=lambda args: (r.to_nested(),)),
        *_in_awkward(make, in_awkward),
    ]
    return make.workload("r[:, :k].to_padded(0)", lambda: (r,), ways)


def _arc_scores(make: Maker) -> tuple[torch.Tensor, Callable[[], torch.Tensor]]:
    """The scores, and a function that draws entries of which a tenth are -1."""
    scores, count = data.whole_numbers((make.size(1_000_000),), torch.float32, make.device), make.size(4_000_000)
    return scores, lambda: make.index(count, len(scores), torch.int32).masked_fill_(make.index(count, 10) == 0, -1)


def select_scores(make: Maker) -> Workload:
    scores, entries = _arc_scores(make)
    ways = [
        Way(PYINDEX, k2.index_select, OURS),
        Way(BY_HAND, lambda scores, index: pad(scores, (1, 0)).index_select(0, index + 1)),
        Way(BY_HAND, lambda scores, index: pad(scores, (0, 1))[index]),
    ]
    return make.workload("k2.index_select(scores, index)", lambda: (scores, entries()), ways)


def sum_scores(make: Maker) -> Workload:
    scores, entries = _arc_scores(make)
    count = len(entries())
    splits = _splits(make.index(max(count // 20, 1), 41)).clamp_(max=count)
    splits[-1] = count

    def by_hand(scores, indexes):
        terms = pad(scores, (1, 0)).index_select(0, indexes.values + 1)
        return torch.segment_reduce(terms, "sum", offsets=splits, unsafe=True)

    def bagged(scores, indexes):
        table = pad(scores, (1, 0))[:, None]
        return embedding_bag(indexes.values + 1, table, splits, mode="sum", include_last_offset=True)[:, 0]

    def in_awkward(ak, scores, indexes):
        terms = pad(torch.from_numpy(scores), (0, 1)).numpy().take(indexes.layout.content.data)
        rows = ak.contents.ListOffsetArray(indexes.layout.offsets, ak.contents.NumpyArray(terms))
        return ak.to_numpy(ak.sum(rows, axis=1))

    ways = [Way(PYINDEX, k2.index_and_sum, OURS), Way(BAG, bagged), Way(BY_HAND, by_hand)]
    ways += _in_awkward(make, in_awkward)
    return make.workload(
        "k2.index_and_sum(scores, indexes)", lambda: (scores, px.Ragged.from_splits(entries(), splits)), ways
    )


def _scattered(scores: torch.Tensor, index: torch.Tensor | px.Ragged, grad: torch.Tensor) -> Args:
    if isinstance(index, px.Ragged):
        index, grad = index.values, grad.repeat_interleave(index.shape.row_splits(1).diff())
    return (grad.new_zeros(len(scores) + 1).index_add_(0, index + 1, grad)[1:],)


def _backward(make: Maker, forward: Callable[[Maker], Workload]) -> Workload:
    without_awkward = Maker(make.device, make.scale, make.random, {*make.skip, AWKWARD})
    return backward_of(forward(without_awkward), [Way(BY_HAND, _scattered)])


def _linear_fsas(make: Maker) -> k2.Fsa:
    """About 2000 arcs each, 4 to a state, of which the last state's enter the final one."""
    states = make.index(make.size(1000), 201) + 401
    shape = px.RaggedShape.from_splits(_splits(states))
    state = torch.arange(shape.numel(), device=make.device) - shape.row_splits(1)[shape.row_ids(1)]
    left = states[shape.row_ids(1)] - 1 - state
    fanout = (left > 0) * 4
    labels = torch.where(left == 1, -1, make.index(len(state), 500))
    arcs = torch.stack([state, state + 1, labels, torch.zeros_like(state)], 1).repeat_interleave(fanout, 0).int()
    fsas = k2.Fsa(px.Ragged.from_splits(arcs, shape.row_splits(1), _splits(fanout)))
    fsas.scores.copy_(make.data((len(arcs),)))
    fsas.aux_labels = make.index(len(arcs), 500, torch.int32)
    fsas.lm_scores = make.data((len(arcs),))
    words = _splits(make.index(len(arcs), 3))
    fsas.words = px.Ragged.from_splits(make.index(int(words[-1]), 500, torch.int32), words)
    return fsas


def graph_batch(make: Maker) -> Workload:
    fsas = _linear_fsas(make)
    count = fsas.shape[0]
    columns = fsas.arcs, *[px.Ragged.from_shape(fsas.arcs.shape, each) for each in (fsas.aux_labels, fsas.lm_scores)]
    words = px.Ragged.from_splits(fsas.words.values, *fsas.arcs.shape.splits, *fsas.words.shape.splits)

    def by_hand(rows):
        states, state_splits = _positions_by_hand(fsas.arcs.shape.row_splits(1), rows)
        arcs, arc_splits = _positions_by_hand(fsas.arcs.shape.row_splits(2), states)
        items, word_splits = _positions_by_hand(fsas.words.shape.row_splits(1), arcs)
        values = [column.values.index_select(0, arcs) for column in columns]
        return *values, fsas.words.values.index_select(0, items), state_splits, arc_splits, word_splits

    def parts(fsas):
        values = fsas.arcs.values, fsas.aux_labels, fsas.lm_scores, fsas.words.values
        return *values, *fsas.arcs.shape.splits, *fsas.words.shape.splits

    def awkward_parts(arrays):
        values, splits = [], []
        for layout in (array.layout for array in arrays):
            splits = []
            while hasattr(layout, "offsets"):
                splits, layout = [*splits, layout.offsets.data.astype("i4")], layout.content
            values.append(layout.to_backend_array())
        return values[0].reshape(-1, 4), *values[1:], *splits

    ways = [Way(PYINDEX, partial(k2.index_fsa, fsas), OURS, unpack=parts), Way(BY_HAND, by_hand)]
    for way in _in_awkward(
        make, lambda ak, rows, *arrays: [ak.to_packed(each[rows]) for each in arrays], awkward_parts
    ):
        prepare = partial(lambda convert, args: convert((*args, *columns, words)), way.prepare)
        ways.append(Way(way.name, way.run, prepare=prepare, unpack=way.unpack))
    return make.workload("k2.index_fsa(fsas, rows)", lambda: (make.index(count // 2, count, torch.int32),), ways)


_SHAPES = {
    "short rows": {"rows": 200_000, "longest": 40},
    "long rows": {"rows": 5000, "longest": 2000},
    "one huge row": {"rows": 100_000, "longest": 40, "huge": True},
}

CASES = [
    *[Case(f"row selection, {name}", RAGGED, partial(row_selection, **shape)) for name, shape in _SHAPES.items()],
    Case("k2.index, short rows", RAGGED, partial(row_selection, **_SHAPES["short rows"], value_indexes=True)),
    *[Case(f"truncate and pad, {name}", RAGGED, partial(truncate_and_pad, **shape)) for name, shape in _SHAPES.items()],
    Case("arc scores", RAGGED, select_scores),
    Case("arc scores, backward", RAGGED, partial(_backward, forward=select_scores)),
    Case("arc score sums", RAGGED, sum_scores),
    Case("arc score sums, backward", RAGGED, partial(_backward, forward=sum_scores)),
    Case("graph batch", RAGGED, graph_batch),
]
