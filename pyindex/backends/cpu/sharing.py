"""Shares a loop nest among threads: the work is `range(tasks)`, and a kernel call does `range(FIRST, STOP)` of it."""

from __future__ import annotations

from typing import NamedTuple

import torch

from pyindex.backends.cpu.schedule import Style
from pyindex.host.sym import Int, ceil_div, minimum, product
from pyindex.plan import values
from pyindex.plan.expr import Axis, Expr, apply, as_expr, both, load, select, substitute, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

FIRST, STOP = Axis(0), Axis(0)
#: Outer loops are shared until they give this many tasks.
ENOUGH_TASKS = 128
#: Threads that share a row of a scatter take pieces of this many bytes.
PIECE_BYTES = 256
#: A ragged sum is always cut into this many chunks, so that its rounding does not depend on the threads.
SUM_CHUNKS = 64
#: A short ragged row is copied as if it had twice the mean length, up to this many bytes.
OVERRUN_BYTES = 256


class Loop(NamedTuple):
    axis: Axis
    start: Expr
    stop: Expr


class Sharing(NamedTuple):
    loops: list[Loop]
    tasks: Int
    #: How many chunks to make for each thread; 0 if threads cannot share the work.
    chunks_per_thread: int
    #: Where it is given, a call runs only the points for which it holds.
    owns: Expr | None = None
    #: Where it is given and holds, the row began in an earlier chunk, and its sum is added after all chunks.
    carries: Expr | None = None
    #: A condition and a stop. While the condition holds, the last loop may run in whole vectors up to that stop.
    overrun: tuple[Expr, Expr] | None = None


def _whole(axes: tuple[Axis, ...]) -> list[Loop]:
    return [Loop(axis, as_expr(0), as_expr(axis.extent)) for axis in axes]


def _by_outer_loops(axes: tuple[Axis, ...], count: int, chunks_per_thread: int) -> Sharing:
    """The tasks are the points of the first `count` loops."""
    loops, done = [], as_expr(0)
    for position, axis in enumerate(axes[:count]):
        inside = product(later.extent for later in axes[position + 1 : count])
        start, stop = apply("max", FIRST - done, 0), STOP - done
        if position < count - 1:
            start, stop = apply("div", start, inside), apply("div", stop + (inside - 1), inside)
        loops.append(Loop(axis, start, apply("min", stop, axis.extent)))
        done = done + axis * inside
    return Sharing(loops + _whole(axes[count:]), product(axis.extent for axis in axes[:count]), chunks_per_thread)


def _by_one_loop(axes: tuple[Axis, ...], axis: Axis, piece: int) -> Sharing:
    loops = _whole(axes)
    loops[axes.index(axis)] = Loop(axis, FIRST * piece, apply("min", STOP * piece, axis.extent))
    return Sharing(loops, ceil_div(axis.extent, piece), 1)


def reads_rows_in_order(transfer: Transfer) -> bool:
    """Whether a ragged transfer finds its rows by their splits alone, with no index before them."""
    addresses = [each.args[0] for each in transfer.loads()]
    lookups = [expr.args[0] for expr in walk(addresses) if expr.op == "load"]
    return not any(expr.op == "load" or expr is transfer.axes[1] for expr in walk(lookups))


def _overrun(transfer: Transfer, style: Style, depends: Dependence, loop: Loop) -> tuple[Expr, Expr] | None:
    """Rows of random lengths defeat branch prediction. So a row is copied past its end, into words that the next rows
    of this chunk will write again, whenever the words read are inside their tensors."""
    row, position, *dense = transfer.axes
    if style.name != "vector" or dense or transfer.reduce or transfer.valid:
        return None
    if row in depends(transfer.address) or not reads_rows_in_order(transfer):
        return None
    usual = minimum(2 * position.extent // row.extent, OVERRUN_BYTES // word_bytes(transfer.value.kind))
    stop = apply("max", loop.stop, loop.start + usual)
    last = stop + (style.lanes - 1)
    room = apply("less", last, STOP)
    for read in [each for each in transfer.loads() if position in depends(each)]:
        for at in (loop.start, last):
            room = both(room, apply("inside", *substitute([read.args[0]], {position: at}), read.info.span))
    return room, stop


def _by_positions(transfer: Transfer, style: Style, depends: Dependence) -> Sharing:
    row, position, *dense = transfer.axes
    splits = transfer.splits
    assert splits is not None

    def split(at: Expr) -> Expr:
        return values.cast(load(splits, at), splits.dtype, torch.int64)

    def row_of(at: Expr) -> Expr:
        return Expr("search", "offset", as_expr(row.extent), at, info=splits)

    first = select(apply("less", 0, FIRST), row_of(FIRST), 0)
    stop = select(apply("less", STOP, position.extent), row_of(STOP) + 1, row.extent)
    start = split(row)
    loops = [Loop(row, first, stop), Loop(position, apply("max", start, FIRST), apply("min", split(row + 1), STOP))]
    sums_rows = style.name == "fold" and transfer.reduce == "sum" and row.owned and not dense
    shared = 4 if sums_rows or transfer.distinct else 0
    carries = apply("less", start, FIRST) if sums_rows else None
    overrun = _overrun(transfer, style, depends, loops[1])
    return Sharing(loops + _whole(tuple(dense)), position.extent, shared, carries=carries, overrun=overrun)


def share(transfer: Transfer, style: Style, depends: Dependence, large: bool, may_skip: bool) -> Sharing:
    """No two tasks touch one element of the target, so the result does not depend on the threads."""
    axes = transfer.axes
    if transfer.splits:
        return _by_positions(transfer, style, depends)
    if not large:
        return _by_outer_loops(axes, 1, 0)
    count, tasks = 0, product(())
    while count < len(axes) - style.unlooped and axes[count].owned and tasks < ENOUGH_TASKS:
        count, tasks = count + 1, tasks * axes[count].extent
    if tasks >= 8:
        return _by_outer_loops(axes, count, 4 if tasks >= 16 else 1)
    word = word_bytes(transfer.value.kind)
    for position, axis in enumerate(axes[: len(axes) - style.unlooped]):
        piece = PIECE_BYTES // word if position == len(axes) - 1 else 1
        if axis.owned and axis.extent >= max(2 * piece, 8):
            return _by_one_loop(axes, axis, piece)
    return (may_skip and _by_owner(transfer, style, depends)) or _by_outer_loops(axes, max(count, 1), 1 if count else 0)


def _by_owner(transfer: Transfer, style: Style, depends: Dependence) -> Sharing | None:
    """Each thread reads every index, and writes the rows that fall in its own part of the target."""
    inner = transfer.axes[-1]
    if style.name not in ("vector", "short") or inner.extent * word_bytes(transfer.value.kind) < 64:
        return None
    for coordinate in transfer.coordinates:
        if coordinate.op == "check" and inner not in depends(coordinate):
            owns = apply("inside", coordinate - FIRST, STOP - FIRST)
            return Sharing(_whole(transfer.axes), coordinate.info.size, 1, owns)
    return None
