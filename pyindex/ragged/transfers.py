"""The ragged operations as transfers. None trusts the contents of its splits or its index with an address.

`offsets` are the splits of a result, and `size` its number of items.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import torch

from pyindex.backends import Backend
from pyindex.backends.memory import allocate
from pyindex.host.operand import Operand
from pyindex.host.sym import Int
from pyindex.host.trace import Trace
from pyindex.parse.chain import RAISE, Policy, policy
from pyindex.plan import layout, lookups, transfer, values
from pyindex.plan.address_map import AddressMap, Dim
from pyindex.plan.expr import Axis, Bound, Expr, apply, both, check, load, select, word_kind
from pyindex.plan.transfer import Transfer
from pyindex.ragged.spans import BAD_ROW, Edge, Run, Spans, Window

_CHANGED = ": the row splits do not fit the values"


class Launcher(NamedTuple):
    """Adds allocations and kernels to a host function."""

    trace: Trace
    backend: Backend
    device: torch.device

    def new(self, shape: Sequence[Int], dtype: torch.dtype) -> Operand:
        return allocate(self.trace, shape, layout.dense_strides(shape), dtype, self.device)

    def zeros(self, size: Int, dtype: torch.dtype) -> Operand:
        out = self.new([size], dtype)
        self.trace.act(f"{out.name}.zero_()")
        return out

    def launch(self, work: Transfer) -> None:
        if 0 not in [axis.extent for axis in work.axes]:
            self.backend.launch(self.trace, work, self.device)

    def launch_by_rows(self, work: Transfer, row: Axis, splits: Operand) -> None:
        """Run a transfer whose first axis is a position, with `row` as the row that holds it."""
        self.launch(dataclasses.replace(work, axes=(row, *work.axes), splits=splits))


class _Span(NamedTuple):
    """A row's first item and its number of items, which mean something only where it is `sound`."""

    start: Expr
    length: Expr
    sound: Expr


def _entry(operand: Operand, at: Expr) -> Expr:
    return values.cast(load(operand, at * operand.strides[0]), operand.dtype, torch.int64)


def _word(number: Expr, dtype: torch.dtype) -> Expr:
    return Expr("cast", word_kind(dtype), number, info=(torch.int64, dtype))


def _clamp(number: Expr, low: Int, high: Expr | Int) -> Expr:
    return apply("min", apply("max", number, low), high)


def _rows_of(splits: Operand) -> Int:
    """The number of rows, once it is certain that a back end can search the splits."""
    if splits.dtype not in (torch.int32, torch.int64) or splits.ndim != 1 or splits.shape[0] == 0:
        raise ValueError("the row splits were replaced: they must be a 1-D int32 or int64 tensor that starts with 0")
    if splits.shape[0] > 1 and splits.strides[0] != 1:
        raise ValueError("the row splits were replaced: they must be contiguous")
    return splits.shape[0] - 1


def _between(begin: Expr, end: Expr, total: Int) -> _Span:
    return _Span(begin, end - begin, both(apply("inside", end, total + 1), apply("inside", begin, end + 1)))


def _windowed(span: _Span, window: Window, step: Int) -> _Span:
    lowest = 0 if step > 0 else -1

    def place(edge: Edge) -> Expr:
        return _clamp(span.length * edge.from_end + edge.offset, lowest, span.length + lowest)

    start, stop = place(window.start), place(window.stop)
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    length = apply("max", distance, 0)
    if stride != 1:
        length = apply("div", length + (stride - 1), stride)
    return _Span(span.start + start, length, span.sound)


def _span(spans: Spans, row: Expr) -> _Span:
    size, rows = 0 if spans.length == 0 else _rows_of(spans.splits), spans.rows
    entry = row * rows.step + rows.start if isinstance(rows, Run) else _entry(rows, row)
    if spans.negatives == "from_end":
        entry = select(apply("less", entry, 0), entry + size, entry)
    inside = apply("inside", entry, size)
    # A row that does not exist begins and ends at splits[0].
    begin, end = (_entry(spans.splits, apply("offset", select(inside, entry + side, 0))) for side in (0, 1))
    span = _between(begin, end, spans.total)
    allowed = apply("inside", entry + 1, size + 1) if spans.negatives == "nothing" else inside
    span = span._replace(sound=both(allowed, span.sound))
    return _windowed(span, spans.window, spans.step) if spans.window else span


def _source_position(spans: Spans, offsets: Operand, row: Axis, position: Expr, total: Int) -> tuple[Expr, Expr]:
    """Where an item of the result comes from, and the check of its whole row that this depends on."""
    start, step = _span(spans, row).start, spans.step
    first, end = _entry(offsets, row), _entry(offsets, row + 1)
    # An empty row may start anywhere.
    start, last = (select(apply("less", first, end), item, 0) for item in (start, start + (end - first - 1) * step))
    fits = both(apply("inside", start, total), apply("inside", last, total))
    checked = check(start, fits, last, Bound(0, total, _CHANGED, sync=False))
    within = position - apply("offset", first)
    return checked + (within if step == 1 else apply("offset", within) * step), checked


def counts(run: Launcher, spans: Spans) -> Operand:
    """0, then each row's number of items or `BAD_ROW`."""
    if spans.length == 0:
        return run.zeros(1, torch.int64)
    out, at = run.new([spans.length + 1], torch.int64), Axis(spans.length + 1)
    span = _span(spans, apply("max", at - 1, 0))
    count = select(apply("less", 0, at), select(span.sound, span.length, BAD_ROW), 0)
    run.launch(Transfer((at,), out, at, _word(count, out.dtype)))
    return out


def edges_below(run: Launcher, spans: Spans, splits: Operand) -> Operand:
    """Where each row begins and ends on the next axis, which `splits` cuts."""
    out, row, side = run.new([spans.length * 2], splits.dtype), Axis(spans.length), Axis(2)
    span = _span(spans, row)
    item = span.start + select(apply("less", side, 1), 0, span.length)
    edge = apply("offset", _clamp(item, 0, _rows_of(splits)))
    run.launch(Transfer((row, side), out, row * 2 + side, load(splits, edge)))
    return out


def positions(run: Launcher, spans: Spans, offsets: Operand, size: Int, dtype: torch.dtype) -> Operand:
    """The position in the source of each item of the result."""
    out, row, position = run.new([size], dtype), Axis(_rows_of(offsets)), Axis(size)
    source, checked = _source_position(spans, offsets, row, position, spans.total)
    run.launch_by_rows(Transfer((position,), out, position, _word(source, dtype), (checked,)), row, offsets)
    return out


def gather(run: Launcher, source: Operand, spans: Spans, offsets: Operand, size: Int) -> Operand:
    """The items themselves."""
    out, row = run.new([size, *source.shape[1:]], source.dtype), Axis(_rows_of(offsets))
    plan, items = AddressMap(source, RAISE), Dim.fresh(size, 0, owned=True)
    position, checked = _source_position(spans, offsets, row, items.coordinate, source.shape[0])
    plan.define(plan.dims[0], position)
    plan.dims[0] = items
    plan.checks.append(checked)
    run.launch_by_rows(transfer.read(plan, out), row, offsets)
    return out


def shifted(
    run: Launcher, splits: Operand, spans: Spans, offsets: Operand, size: Int, shifts: Operand, dtype: torch.dtype
) -> Operand:
    """The entry of `splits` for each item, plus its row's shift; then one more entry, which is left unset."""
    out, row, position = run.new([size + 1], dtype), Axis(_rows_of(offsets)), Axis(size)
    source, checked = _source_position(spans, offsets, row, position, _rows_of(splits))
    value = _word(_entry(splits, source) + _entry(shifts, row), dtype)
    run.launch_by_rows(Transfer((position,), out, position, value, (checked,)), row, offsets)
    return out


def row_ids(run: Launcher, splits: Operand, total: Int, dtype: torch.dtype) -> Operand:
    out, row, position = run.new([total], dtype), Axis(_rows_of(splits)), Axis(total)
    run.launch_by_rows(Transfer((position,), out, position, _word(row, dtype)), row, splits)
    return out


def pad(run: Launcher, source: Operand, splits: Operand, width: Int, fill: Policy) -> Operand:
    """The first `width` items of each row, then the fill. The source has at least one item."""
    rows, columns = Dim.fresh(_rows_of(splits), 0, owned=True), Dim.fresh(width, 0, owned=True)
    out, plan = run.new([rows.size, width, *source.shape[1:]], source.dtype), AddressMap(source, fill)
    total, row = source.shape[0], rows.coordinate
    end = _entry(splits, row + 1)
    span = _between(_entry(splits, row), end, total)
    plan.checks.append(check(span.start, span.sound, end, Bound(0, total, _CHANGED, sync=False)))
    plan.define(plan.dims[0], apply("min", plan.checks[0] + columns.coordinate, total - 1))
    plan.keep_where(apply("less", columns.coordinate, span.length))
    plan.dims[:1] = rows, columns
    run.launch(transfer.read(plan, out))
    return out


def place_rows(run: Launcher, source: Operand, splits: Operand, width: Int, fill: Policy) -> Operand:
    """`pad` for 1-D rows that all fit, in two passes whose loops a CPU can run in vectors."""
    row, items = Axis(_rows_of(splits)), Dim.fresh(source.numel, 0, owned=True)
    out = run.new([row.extent, width], source.dtype)
    run.launch(transfer.write(AddressMap(out, RAISE), values.scalar(fill.fill, out.dtype), None))
    plan, first, end = AddressMap(out, RAISE), _entry(splits, row), _entry(splits, row + 1)
    fits = both(apply("inside", first, items.size + 1), apply("inside", end - first, width + 1))
    plan.checks.append(check(first, fits, end - first, Bound(1, width, _CHANGED, sync=False)))
    plan.define(plan.dims[0], row)
    plan.define(plan.dims[1], items.coordinate - plan.checks[0])
    plan.dims = [items]
    run.launch_by_rows(transfer.write(plan, AddressMap(source, RAISE), None), row, splits)
    return out


def _looked_up(source: Operand, index: Operand, fill: Policy) -> AddressMap:
    plan = AddressMap(source, fill)
    lookups.select_along(plan, 0, AddressMap(index, RAISE), from_end=False)
    return plan


def _by_row(operand: Operand, row: Axis, size: Int) -> AddressMap:
    """`operand[row]` at each of `size` positions."""
    plan = AddressMap(operand, RAISE)
    plan.define(plan.dims[0], row)
    plan.dims[0] = Dim.fresh(size, 0, owned=False)
    return plan


def sum_rows(run: Launcher, source: Operand, index: Operand, splits: Operand, fill: Policy) -> Operand:
    """For each row of the index, the sum of the elements that it names, in the source's accumulator."""
    row = Axis(_rows_of(splits))
    out = run.zeros(row.extent, values.accumulator(source.dtype))
    if index.numel != 0:
        work = transfer.write(_by_row(out, row, index.numel), _looked_up(source, index, fill), "sum")
        run.launch_by_rows(dataclasses.replace(work, repeatable=True), row, splits)
    return out


def spread_rows(run: Launcher, sums: Operand, index: Operand, splits: Operand, size: Int) -> Operand:
    """The transpose of `sum_rows`: each of `size` elements receives the value of every row that names it."""
    row = Axis(sums.numel, owned=False)
    if _rows_of(splits) != row.extent:
        raise ValueError("the row splits were resized between the forward and the backward pass")
    out = run.zeros(size, values.accumulator(sums.dtype))
    if index.numel != 0 and size != 0:
        work = transfer.write(_looked_up(out, index, policy("k2")), _by_row(sums, row, index.numel), "sum")
        run.launch_by_rows(dataclasses.replace(work, repeatable=True), row, splits)
    return out
