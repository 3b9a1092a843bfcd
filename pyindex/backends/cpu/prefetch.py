"""Finds the accesses that jump through memory by an index, which the hardware cannot foresee."""

from __future__ import annotations

from typing import NamedTuple

from pyindex.host.operand import Operand
from pyindex.host.sym import Int, maximum, minimum
from pyindex.plan.expr import Expr, terms_of, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

#: Jumps within this many bytes are taken to hit the cache.
CACHED_BYTES = 1 << 20
LINE = 64
MOST_LINES = 8
LINES_AHEAD = 48


class Prefetch(NamedTuple):
    """In the loop over `axis`, fetch the `length` bytes that will be wanted `distance` steps later."""

    operand: Operand
    kind: str
    address: Expr
    axis: Expr
    distance: Int
    length: Int
    lines: int
    write: bool


def _reach(term: Expr, factor: Int, operand: Operand) -> Int:
    """The bytes over which a term of an address ranges."""
    words = term.info.size * factor if term.op == "check" and not operand.dtype.is_complex else operand.span
    return (words if words >= 0 else -words) * operand.dtype.itemsize


def reads_rows_in_order(transfer: Transfer) -> bool:
    """Whether a ragged transfer finds its rows by their splits alone, with no index before them."""
    addresses = [each.args[0] for each in transfer.loads()]
    lookups = [expr.args[0] for expr in walk(addresses) if expr.op == "load"]
    return not any(expr.op == "load" or expr is transfer.axes[1] for expr in walk(lookups))


def find_prefetches(transfer: Transfer, depends: Dependence) -> list[Prefetch]:
    if transfer.splits and not transfer.reduce and reads_rows_in_order(transfer):
        return []
    accesses = [(load.info, load.kind, load.args[0]) for load in transfer.loads()]
    if transfer.target is not None:
        accesses.append((transfer.target, transfer.value.kind, transfer.address))
    found: list[Prefetch] = []
    for operand, kind, address in reversed(accesses):
        jumps = [
            term
            for term, factor in terms_of(address)[0].items()
            if any(expr.op == "load" and expr.info is not transfer.splits for expr in walk([term]))
            and _reach(term, factor, operand) > CACHED_BYTES
        ]
        axes = [axis for axis in transfer.axes if any(axis in depends(term) for term in jumps)]
        inside = transfer.axes[transfer.axes.index(axes[-1]) + 1 :] if axes else ()
        if not axes or (transfer.splits and axes[-1] is transfer.axes[1] and transfer.axes[0] in depends(address)):
            continue
        length: Int = word_bytes(kind)
        if inside and (stride := depends.stride(address, inside[-1])) is not None and stride == 1:
            ragged = transfer.splits and len(transfer.axes) == 2
            length = length * (inside[-1].extent // transfer.axes[0].extent + 1 if ragged else inside[-1].extent)
        lines = next(lines for lines in (1, 2, 4, MOST_LINES) if lines == MOST_LINES or length <= lines * LINE)
        work = word_bytes(kind)
        for axis in inside:
            work = work * axis.extent  # type: ignore[assignment]
        distance = maximum(LINES_AHEAD * LINE // maximum(length if transfer.splits else work, LINE), 2)
        # An index that a later prefetch reads must have arrived by then.
        feeds = any(load.args[:1] == (address,) for later in found for load in walk([later.address]))
        write = operand is transfer.target
        found.append(
            Prefetch(
                operand, kind, address, axes[-1], distance * (1 + feeds), minimum(length, lines * LINE), lines, write
            )
        )
    return found
