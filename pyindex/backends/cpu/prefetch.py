"""Fetches ahead what an index will reach, which the hardware cannot foresee."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pyindex.backends.cpu.exprs import Point, Printer
from pyindex.backends.cpu.ir import Value
from pyindex.backends.cpu.schedule import LINE, Style
from pyindex.backends.cpu.sharing import Sharing, reads_rows_in_order
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, ceil_div, is_const, maximum, minimum, product
from pyindex.plan.expr import Axis, Expr, linear, terms_of, walk, weighted, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

#: Jumps within this many bytes are taken to hit the cache.
CACHED_BYTES = 1 << 20
MOST_LINES = 8
MOST_FETCHES = 4
BYTES_AHEAD = 48 * LINE
SWEPT_BYTES = 1 << 17


class Access(NamedTuple):
    operand: Operand
    kind: str
    address: Expr


class Fetch(NamedTuple):
    """The `length` bytes of an access, as it will be `distance` steps later along `axis`.

    A jump fetches them at once, in `lines` instructions. A sweep has no `lines`: the innermost loop spreads it out.
    """

    access: Access
    axis: Axis
    distance: Int
    length: Int
    lines: int = 0


def _reach(term: Expr, factor: Int, operand: Operand) -> Int:
    """The bytes over which a term of an address ranges."""
    words = term.info.size * factor if term.op == "check" and not operand.dtype.is_complex else operand.span
    return (words if words >= 0 else -words) * operand.dtype.itemsize


def _unchecked(address: Expr) -> Expr:
    """A prefetch cannot fault, so its own entries need no check."""
    terms, constant = terms_of(address)
    raw = {term: term.args[2 if term.info.from_end else 0] for term in terms if term.op == "check"}
    return weighted([(raw.get(term, term), factor) for term, factor in terms.items()], constant)


def _row(address: Expr, axis: Axis, depends: Dependence) -> tuple[Expr, Int] | None:
    """Where the words that the axis may reach begin, and how many they are, if they lie close together."""
    terms, constant = terms_of(address)
    moving = [term for term in terms if axis in depends(term)]
    if len(moving) != 1 or moving[0].op not in ("axis", "check"):
        return None
    count, factor = axis.extent if moving[0] is axis else moving[0].info.size, terms.pop(moving[0])
    words = (count - 1) * (factor if factor > 0 else -factor) + 1
    if words > axis.extent * 32:
        return None
    return linear(terms, constant if factor > 0 else constant + 1 - words), words


def _sweep(transfer: Transfer, style: Style, access: Access, depends: Dependence) -> Fetch | None:
    """The next row, if the innermost loop reads a long one that the hardware does not fetch in time."""
    axes, row = transfer.axes, _row(access.address, transfer.axes[-1], depends)
    if not row or style.unlooped or style.unroll * style.lanes == 1 or transfer.splits or len(axes) == 1:
        return None
    start, length = row[0], row[1] * word_bytes(access.kind)
    in_order = depends.stride(access.address, axes[-1]) is not None
    if axes[-2] not in depends(start) or not (MOST_LINES if in_order else 4) * LINE < length <= SWEPT_BYTES:
        return None
    distance = minimum(ceil_div(BYTES_AHEAD, length), axes[-2].extent)
    return Fetch(access._replace(address=start), axes[-2], distance, length) if axes[-1].extent >= 16 else None


def _jump(transfer: Transfer, access: Access, lookups: list[Expr], depends: Dependence) -> Fetch | None:
    """The start of what a later entry of the innermost far-reaching lookup points to."""
    axes, address, word = transfer.axes, access.address, word_bytes(access.kind)
    far = [term for term in lookups if _reach(term, terms_of(address)[0][term], access.operand) > CACHED_BYTES]
    level = max((at for at, axis in enumerate(axes) if any(axis in depends(term) for term in far)), default=None)
    if level is None or (transfer.splits and level == 1 and axes[0] in depends(address)):
        return None
    start, words = (level < len(axes) - 1 and _row(address, axes[-1], depends)) or (address, 1)
    if transfer.splits and len(axes) == 2 and level == 0:
        words = words // axes[0].extent + 1
    length = words * word
    lines = next(lines for lines in (1, 2, 4, MOST_LINES) if lines == MOST_LINES or length <= lines * LINE)
    work = length if transfer.splits else product(axis.extent for axis in axes[level + 1 :]) * word
    distance = maximum(BYTES_AHEAD // maximum(work, LINE), 2)
    return Fetch(
        access._replace(address=_unchecked(start)), axes[level], distance, minimum(length, lines * LINE), lines
    )


def _find(transfer: Transfer, style: Style, depends: Dependence) -> list[Fetch]:
    if transfer.splits and not transfer.reduce and reads_rows_in_order(transfer):
        return []
    accesses = [Access(load.info, load.kind, load.args[0]) for load in transfer.loads()]
    if transfer.target is not None:
        accesses.append(Access(transfer.target, transfer.value.kind, transfer.address))
    found: list[Fetch] = []
    for access in reversed(accesses):
        lookups = [
            term
            for term in terms_of(access.address)[0]
            if any(each.op == "load" and each.info is not transfer.splits for each in walk([term]))
        ]
        if not lookups or access.operand.span * access.operand.dtype.itemsize <= CACHED_BYTES:
            continue
        if fetch := _sweep(transfer, style, access, depends) or _jump(transfer, access, lookups, depends):
            # An index that a later prefetch reads must have arrived by then.
            feeds = any(load.args[:1] == (access.address,) for later in found for load in walk([later.access.address]))
            found.append(fetch._replace(distance=fetch.distance * 2) if feeds and fetch.lines else fetch)
    return found[:MOST_FETCHES]


class Prefetcher:
    def __init__(self, transfer: Transfer, style: Style, sharing: Sharing, value: Printer, enabled: bool) -> None:
        self.target = transfer.target
        self.axes = transfer.axes
        self.sharing = sharing
        self.value = value
        self.ir = value.ir
        self.fetches = _find(transfer, style, value.depends) if enabled else []

    def _fetch(self, fetch: Fetch, pointer: Value, offset: Value | int) -> None:
        options = (Value(str(option), "i32") for option in (int(fetch.access.operand is self.target), 3, 1))
        self.ir.call("llvm.prefetch.p0", self.ir.offset(pointer, "i8", offset), *options)

    def _first_byte(self, fetch: Fetch, ahead: Point) -> Value:
        operand, kind, address = fetch.access
        first = self.value.pointer(operand, kind, self.value(address, ahead))
        if self.sharing.owns is None:
            return first
        return self.ir.select(self.value(self.sharing.owns, ahead), first, Value("%report", "ptr"))

    def jumps(self, level: int, point: Point, i: Value) -> None:
        """At step `i` of the loop at this level."""
        ir, (loop, *inner) = self.ir, self.sharing.loops[level:]
        for fetch in self.fetches:
            if fetch.axis is not loop.axis or not fetch.lines:
                continue
            with ir.block() as skip:
                later = ir.binary("add", i, self.value.integer(fetch.distance))
                ir.leave_unless(ir.binary("icmp slt", later, self.value.integer(loop.axis.extent)), skip)
                ahead = point.at(loop.axis, later)._replace(escape=skip)
                for each in inner:
                    ahead = ahead.at(each.axis, self.value(each.start, ahead))
                first = self._first_byte(fetch, ahead)
                for offset in range(0, fetch.lines * LINE, LINE):
                    self._fetch(fetch, first, offset)
                if not is_const(fetch.length, word_bytes(fetch.access.kind)):
                    self._fetch(fetch, first, self.value.integer(fetch.length - 1))

    def sweeps(self, point: Point) -> Iterator[tuple[Fetch, Value]]:
        """Before the innermost loop: each sweep with its first byte. Past the end of its loop it enters the next."""
        ir = self.ir
        for fetch in self.fetches:
            if fetch.lines:
                continue
            slot, extent = ir.variable("ptr"), self.value.integer(fetch.axis.extent)
            ir.store(Value("%report", "ptr"), slot)
            with ir.block() as skip:
                later = ir.binary("add", point.values[fetch.axis], self.value.integer(fetch.distance))
                within = ir.binary("icmp slt", later, extent)
                ahead = point.at(fetch.axis, ir.select(within, later, ir.binary("sub", later, extent)))
                for outer in self.axes[-3:-2]:
                    following = ir.select(within, point.values[outer], ir.binary("add", point.values[outer], 1))
                    ahead = ahead.at(outer, ir.minimum(following, self.value.integer(outer.extent - 1)))
                ir.store(self._first_byte(fetch, ahead._replace(escape=skip)), slot)
            yield fetch, ir.load(slot, "ptr")

    def sweep(self, sweeps: list[tuple[Fetch, Value]], i: Value, points: int) -> None:
        """The share of each sweep that falls to `points` points from `i`, a power of two."""
        ir = self.ir
        for fetch, first in sweeps:
            share = ceil_div(fetch.length * points, self.axes[-1].extent)
            start = ir.binary("mul", ir.binary("lshr", i, points.bit_length() - 1), self.value.integer(share))
            self._fetch(fetch, first, start)
            if share > LINE:
                with ir.loop(Value(str(LINE)), self.value.integer(share), LINE) as offset:
                    self._fetch(fetch, first, ir.binary("add", start, offset))
