"""Rewrites that give each lane a loop, or each ragged value its row."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pyindex.backends.triton.ops import Run, digits, flag, given, integer_at, size_of
from pyindex.plan.expr import Axis, Expr, apply, as_expr, both
from pyindex.plan.transfer import Transfer


def _looping(transfer: Transfer, step: Axis, steps: Expr) -> Transfer:
    """Each lane reduces its first `steps` points into its own address."""
    begins, ends = flag("less", step, 1), flag("not", flag("differ", step + 1, steps))
    run = Run(given(transfer.value, transfer.valid), steps, begins, ends, flag("less", 0, steps), as_expr(0))
    return dataclasses.replace(transfer, value=run.over(step), valid=None)


def over_axes(transfer: Transfer, axes: Sequence[Axis]) -> Transfer:
    """A reduction along axes that the address does not depend on, such as the gradient of an `expand`."""
    step = Axis(size_of(axes))
    kept = [axis for axis in transfer.axes if axis not in axes] or [Axis(1)]
    return _looping(transfer.rewritten(kept, digits(step, axes)), step, as_expr(step.extent))


def _clamped(split: Expr, position: Axis) -> Expr:
    return apply("min", apply("max", split, 0), position.extent)


def over_rows(transfer: Transfer) -> Transfer:
    """A reduction of each ragged row."""
    row, position, *dense = transfer.axes
    assert transfer.splits is not None
    start, stop = (_clamped(integer_at(transfer.splits, at), position) for at in (row, row + 1))
    step = Axis(position.extent)
    exists = flag("less", start + step, stop)
    transfer = dataclasses.replace(transfer, splits=None, valid=both(transfer.valid, exists))
    return _looping(transfer.rewritten([row, *dense], {position: given(start + step, exists)}), step, stop - start)


def by_positions(transfer: Transfer) -> Transfer:
    """A ragged transfer as a dense one over the positions. Each lane searches for its row, so all do equal work."""
    row, position, *dense = transfer.axes
    splits, at = transfer.splits, Axis(position.extent, row.owned and position.owned)
    assert splits is not None
    found = Expr("search", "offset", as_expr(row.extent), at, info=splits)
    exists = both(flag("less", integer_at(splits, found), at + 1), flag("less", at, integer_at(splits, found + 1)))
    transfer = dataclasses.replace(transfer, splits=None, valid=both(transfer.valid, exists))
    return transfer.rewritten([at, *dense], {row: given(found, exists), position: given(at, exists)})
