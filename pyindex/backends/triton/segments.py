"""Points that share an address take turns in sorted order, which gives the same bits on every run.

A kernel writes each point's address as a key, and a stable sort brings equal keys together. An axis along which whole
rows move is left out of the key, so that `x[i]` sorts one key for each entry of `i`.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import torch

from pyindex.backends.memory import allocate
from pyindex.backends.triton.division import kind_below
from pyindex.backends.triton.ops import Run, digits, flag, given, integer_at, numbered, or_else, size_of
from pyindex.backends.triton.runtime import Launcher
from pyindex.backends.triton.vectors import VECTOR_BYTES, in_units
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, ceil_div, hint, is_const, minimum
from pyindex.plan.expr import Axis, Expr, as_expr, both, linear, load, terms_of
from pyindex.plan.transfer import Transfer
from pyindex.plan.values import WORD_TYPES
from pyindex.schedule.nest import Dependence, simplify

#: The sorted points that one lane reduces.
CHUNK = 32


class _Keys(NamedTuple):
    """`length` sorted keys, `stride` apart in a buffer. A point that writes nothing has the key -1."""

    buffer: Operand
    length: Int
    stride: Int = 1

    def at(self, place: Expr) -> Expr:
        address = given(place * self.stride, flag("inside", place, self.length))
        return or_else(integer_at(self.buffer, address), as_expr(-1))


class _Sorted(NamedTuple):
    """A transfer whose other axes are `rows`, and whose address is `key * unit + along`."""

    transfer: Transfer
    keys: _Keys
    #: The axes that the keys stand for, and which of their points each key came from, if they were not in order.
    keyed: list[Axis]
    order: Operand | None
    rows: list[Axis]
    unit: int
    along: Expr

    def at(self, place: Expr, axes: list[Axis]) -> Transfer:
        """The transfer of the point at this place in sorted order."""
        key = self.keys.at(place)
        exists = flag("less", -1, key)
        point = integer_at(self.order, given(place, exists)) if self.order else given(place, exists)
        moved = self.transfer.rewritten(axes, digits(point, self.keyed))
        return dataclasses.replace(moved, address=given(key, exists) * self.unit + self.along)


def _sort(launch: Launcher, transfer: Transfer, grouped: bool) -> _Sorted:
    """With `grouped`, the points of one address are already together, and only `valid` may part them."""
    trace, depends, target = launch.trace, Dependence(), transfer.target
    assert target is not None
    valid = None if grouped else transfer.valid
    rows = [axis for axis in transfer.axes if axis.owned and depends.stride(transfer.address, axis) is not None]
    rows = [axis for axis in rows if valid is None or axis not in depends(valid)]
    keyed = sorted((axis for axis in transfer.axes if axis not in rows), key=lambda axis: not axis.owned)
    along = linear({axis: terms_of(transfer.address)[0].get(axis, 0) for axis in rows})
    unit = VECTOR_BYTES // transfer.dtype.itemsize
    key = in_units(transfer.address - along, unit) if rows else None
    if key is None:
        key, unit = transfer.address - along, 1
    dtype = WORD_TYPES[kind_below(target.span * (target.dtype.itemsize // transfer.dtype.itemsize))]
    keys = allocate(trace, [size_of(keyed)], [1], dtype, launch.device)
    early = tuple(check for check in transfer.checks if depends(check).isdisjoint(rows))
    launch(simplify(Transfer(tuple(keyed), keys, numbered(keyed), or_else(given(key, valid), as_expr(-1)), early)))
    order = None
    if not grouped:
        result = trace.evaluate(f"{keys.name}.sort(stable=True)").text
        keys = Operand(keys.shape, [1], dtype, launch.device, f"{result}[0]")
        order = Operand(keys.shape, [1], torch.int64, launch.device, f"{result}[1]")
    late = tuple(check for check in transfer.checks if check not in early)
    rest = dataclasses.replace(transfer, address=as_expr(0), checks=late, valid=transfer.valid if grouped else None)
    return _Sorted(dataclasses.replace(rest, coordinates=()), _Keys(keys, keys.numel), keyed, order, rows, unit, along)


def _around(rows: list[Axis], along: Expr, axis: Axis) -> list[Axis]:
    """The loops in the order that keeps neighbouring lanes near each other in the target."""
    contiguous = rows and any(is_const(terms_of(along)[0].get(rows[-1], 0), unit) for unit in (1, -1))
    return [axis, *rows] if contiguous else [*rows, axis]


def write_last(launch: Launcher, transfer: Transfer) -> None:
    """Of the points that share an address, only the last writes."""
    points = _sort(launch, transfer, grouped=False)
    place = Axis(points.keys.length)
    last = flag("differ", points.keys.at(place), points.keys.at(place + 1))
    launch(dataclasses.replace(points.at(place, _around(points.rows, points.along, place)), valid=last))


def reduce(launch: Launcher, transfer: Transfer, grouped: bool) -> None:
    """Each lane reduces `CHUNK` points, so that the work is even however many share an address.

    A chunk's first key may have begun in the chunk before, so its result goes to a buffer for the next round.
    """
    points = _sort(launch, transfer, grouped)
    while True:
        keys, chunk = points.keys, Axis(ceil_div(points.keys.length, CHUNK))
        axes = _around(points.rows, points.along, chunk)
        partials = allocate(launch.trace, [size_of(axes)], [1], transfer.dtype, launch.device)
        launch(_round(points, chunk, axes, partials))
        if keys.length <= CHUNK:
            return
        # As a parameter, the stride lets one kernel serve all later rounds.
        stride = CHUNK * hint(keys.stride)
        keys = _Keys(keys.buffer, chunk.extent, launch.trace.integer(str(stride), stride))
        rest = dataclasses.replace(points.transfer, value=load(partials, numbered(axes)), checks=(), valid=None)
        points = points._replace(transfer=rest, keys=keys, keyed=[chunk], order=None)


def _round(points: _Sorted, chunk: Axis, axes: list[Axis], partials: Operand) -> Transfer:
    keys, step = points.keys, Axis(CHUNK)
    place = chunk * CHUNK + step
    key, transfer = keys.at(place), points.at(place, axes)
    ends = flag("or", flag("less", CHUNK - 2, step), flag("differ", key, keys.at(place + 1)))
    run = Run(
        value=given(transfer.value, transfer.valid),
        steps=as_expr(minimum(keys.length, CHUNK)),
        begins=flag("or", flag("less", step, 1), flag("differ", key, keys.at(place - 1))),
        ends=both(flag("less", -1, key), ends),
        direct=flag("or", flag("less", keys.length, CHUNK + 1), flag("differ", key, keys.at(chunk * CHUNK))),
        slot=numbered(axes),
    )
    return dataclasses.replace(transfer, value=run.over(step, partials), valid=None)
