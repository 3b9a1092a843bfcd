"""Decides how the points of a transfer that share an address take turns: not at all, in a loop, by atomic
instructions, or in sorted order."""

from __future__ import annotations

import torch

from pyindex.backends.triton import loops, segments, words
from pyindex.backends.triton.ops import size_of
from pyindex.backends.triton.runtime import Launcher
from pyindex.plan.expr import terms_of, walk
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

#: A lane loops over this many points however few the lanes are, and over any number if there are `MANY_LANES`.
SHORT_LOOP = 64
MANY_LANES = 1 << 16
#: Up to this many values, a lane loops over each ragged row; with more, one long row could stall the rest.
FEW_VALUES = 1024


def run(launch: Launcher, transfer: Transfer) -> None:
    by_rows = transfer.splits is not None and _reduces_rows(transfer)
    if by_rows and transfer.axes[1].extent <= FEW_VALUES:
        return launch(loops.over_rows(transfer))
    if transfer.splits:
        transfer = loops.by_positions(transfer)
    if transfer.target is None or transfer.distinct:
        launch(transfer)
    elif by_rows:
        segments.reduce(launch, transfer, grouped=True)
    elif transfer.reduce:
        _reduce(launch, transfer)
    elif _needs_order(launch, transfer):
        segments.write_last(launch, transfer)
    else:
        launch(transfer)


def _reduces_rows(transfer: Transfer) -> bool:
    """Whether all the values of a ragged row, and no others, meet at one place."""
    row, position, *dense = transfer.axes
    depends = Dependence()
    return (
        transfer.reduce is not None
        and row.owned
        and position not in depends(transfer.address)
        and all(axis.owned and depends.stride(transfer.address, axis) is not None for axis in dense)
    )


def _is_deterministic(launch: Launcher) -> bool:
    return launch.trace.ask(torch.are_deterministic_algorithms_enabled)


def _needs_order(launch: Launcher, transfer: Transfer) -> bool:
    """Whether plain stores could go wrong. The interpreter makes them in order, so there the last wins anyway."""
    assert transfer.target is not None
    if all(axis.owned or axis not in Dependence()(transfer.value) for axis in transfer.axes):
        return False
    # The two words of a complex number must come from the same point.
    return transfer.target.dtype.is_complex or _is_deterministic(launch)


def _reduce(launch: Launcher, transfer: Transfer) -> None:
    assert transfer.reduce
    moving = Dependence()(transfer.address)
    shared = [axis for axis in transfer.axes if not axis.owned]
    folded = size_of([axis for axis in shared if axis not in moving])
    crowded = folded > SHORT_LOOP and transfer.size < folded * MANY_LANES
    if not crowded and moving.isdisjoint(shared):
        launch(loops.over_axes(transfer, shared))
    elif not crowded and _may_be_atomic(launch, transfer):
        launch(transfer, atomic=True)
    else:
        segments.reduce(launch, transfer, grouped=moving.isdisjoint(shared))


def _may_be_atomic(launch: Launcher, transfer: Transfer) -> bool:
    assert transfer.reduce
    if not words.has_atomic(transfer.reduce, transfer.dtype):
        return False
    if not transfer.dtype.is_floating_point:
        return True
    if launch.interprets and transfer.dtype == torch.bfloat16:
        return False
    return not (_is_deterministic(launch) or (transfer.repeatable and _selects_rows(transfer)))


def _selects_rows(transfer: Transfer) -> bool:
    """Whether the address is that of `x[i]`, whose gradient repeats bit for bit, as torch's does.

    One index then has an entry for each row. `gather` and `x[i][:, j]` would have to sort a key for every element.
    """
    depends = Dependence()
    shared = {axis for axis in depends(transfer.address) if not axis.owned}  # type: ignore[attr-defined]
    indices = [expr for expr in walk(terms_of(transfer.address)[0]) if expr.op == "load"]
    return any(depends(index) == shared for index in indices)
