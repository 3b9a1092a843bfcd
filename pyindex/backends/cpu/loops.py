"""Prints a loop nest as the LLVM function that does one chunk of the work."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from pyindex.backends.common import Arguments
from pyindex.backends.cpu import words
from pyindex.backends.cpu.exprs import Point, Printer
from pyindex.backends.cpu.ir import Builder, Value
from pyindex.backends.cpu.prefetch import LINE, Prefetch
from pyindex.backends.cpu.schedule import Style
from pyindex.backends.cpu.sharing import FIRST, STOP, Loop, Sharing
from pyindex.plan.expr import Expr, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

_REPORT = Value("%report", "ptr")


class NestPrinter:
    """`body` gives 0, or the number of a failed check from 1. Its report is that check's entry, then a carried sum's
    address and value, which `settle` adds."""

    def __init__(
        self,
        transfer: Transfer,
        style: Style,
        sharing: Sharing,
        prefetches: Sequence[Prefetch],
        arguments: Arguments,
        depends: Dependence,
    ) -> None:
        self.transfer = transfer
        self.style = style
        self.sharing = sharing
        self.prefetches = prefetches
        self.depends = depends
        self.checks = list(transfer.checks)
        self.value = Printer(arguments, depends, self.checks)
        self.ir = self.value.ir
        self.kind = transfer.value.kind
        self._exprs = walk(transfer.roots)

    def source(self) -> str:
        ir = self.ir
        self._nest(0, [Point({FIRST: Value("%first"), STOP: Value("%stop")})])
        parameters = []
        for position, name in enumerate(self.value.arguments.values):
            parameters.append(f"  %{name}.at = getelementptr i64, ptr %args, i64 {position}")
            parameters.append(f"  %{name} = load {'ptr' if name.startswith('ptr') else 'i64'}, ptr %{name}.at")
        head = "define i64 @body(ptr %args, i64 %first, i64 %stop, ptr noalias %report) nounwind {"
        body = [head, *parameters, *ir.prologue, *ir.lines, "  ret i64 0", *self.value.epilogue, "}"]
        return "\n".join([*body, *self._settle(), *ir.declarations, ""])

    def _settle(self) -> list[str]:
        if self.sharing.carries is None:
            return []
        ir = Builder()
        target = ir.load(ir.offset(_REPORT, "i64", 1), "ptr")
        with ir.when(ir.binary("icmp ne", target, Value("null", "ptr"))):
            carried = ir.load(ir.offset(_REPORT, "i64", 2), self.kind)
            ir.store(words.combine(ir, "sum", self.transfer.dtype, ir.load(target, self.kind), carried), target)
        return ["define void @settle(ptr %report) nounwind {", *ir.lines, "  ret void", "}"]

    def _nest(self, level: int, points: list[Point]) -> None:
        """The loops from `level` in, for several points of the outer ones at once."""
        ir, style, owns = self.ir, self.style, self.sharing.owns
        bound = points[0].values.keys()
        decides = owns is not None and self.depends(owns) <= bound
        with ir.when(self.value(owns, points[0])) if owns and decides else nullcontext():
            for expr in self._exprs:
                if self.depends(expr) <= bound and points[0].vector not in self.depends(expr):
                    for point in points:
                        self.value(expr, point)
            loop, left = self.sharing.loops[level], len(self.sharing.loops) - level
            start, stop = self.value(loop.start, points[0]), self.value(loop.stop, points[0])
            if left == 1:
                return getattr(self, f"_{style.name}")(loop, start, stop, points)
            (point,) = points
            if left == 2 and style.name == "tile":
                with ir.loop(start, stop, style.rows) as i:
                    at = ir.minimum(i, self.value.integer(loop.axis.extent - style.rows))
                    return self._nest(level + 1, [point.at(loop.axis, at, style.rows)])
            if left == 2 and style.rows > 1:
                with ir.loop(start, ir.binary("sub", stop, style.rows - 1), style.rows) as start:
                    self._nest(level + 1, [point.at(loop.axis, ir.binary("add", start, k)) for k in range(style.rows)])
            with ir.loop(start, stop) as i:
                self._prefetch(level, point, i)
                self._nest(level + 1, [point.at(loop.axis, i)])

    def _prefetch(self, level: int, point: Point, i: Value) -> None:
        ir, (loop, *inner) = self.ir, self.sharing.loops[level:]
        for fetch in self.prefetches:
            if fetch.axis is not loop.axis:
                continue
            with ir.block() as skip:
                later = ir.binary("add", i, self.value.integer(fetch.distance))
                ir.leave_unless(ir.binary("icmp slt", later, self.value.integer(loop.axis.extent)), skip)
                ahead = point.at(loop.axis, later)._replace(escape=skip)
                for each in inner:
                    ahead = ahead.at(each.axis, self.value(each.start, ahead))
                first = self.value.pointer(fetch.operand, fetch.kind, self.value(fetch.address, ahead))
                if self.sharing.owns is not None:
                    first = ir.select(self.value(self.sharing.owns, ahead), first, _REPORT) if fetch.write else first
                offsets: list[Value | int] = list(range(0, fetch.lines * LINE, LINE))
                if not isinstance(fetch.length, int) or fetch.length > word_bytes(fetch.kind):
                    offsets.append(self.value.integer(fetch.length - 1))
                for offset in offsets:
                    options = (Value(str(option), "i32") for option in (int(fetch.write), 3, 1))
                    ir.call("llvm.prefetch.p0", ir.offset(first, "i8", offset), *options)

    def _target(self, point: Point) -> Value:
        assert self.transfer.target is not None
        return self.value.pointer(self.transfer.target, self.kind, self.value(self.transfer.address, point))

    def _statement(self, point: Point, pointer: Value | None = None) -> None:
        ir, transfer, lanes = self.ir, self.transfer, point.lanes
        for check in transfer.checks:
            self.value(check, point)
        if transfer.target is None:
            return
        value, pointer = ir.splat(self.value(transfer.value, point), lanes), pointer or self._target(point)
        valid = self.value(transfer.valid, point) if transfer.valid else None
        with ir.when(valid) if valid and valid.lanes == 1 else nullcontext():
            if transfer.reduce:
                value = words.combine(ir, transfer.reduce, transfer.dtype, ir.load(pointer, self.kind, lanes), value)
            if valid and valid.lanes > 1:
                ir.call(f"llvm.masked.store.v{lanes}{self.kind}.p0", value, pointer, Value("1", "i32"), valid)
            else:
                ir.store(value, pointer)

    def _scalar(self, loop: Loop, start: Value, stop: Value, points: list[Point], pointer: Value | None = None) -> None:
        with self.ir.loop(start, stop) as i:
            for point in points:
                self._prefetch(len(self.sharing.loops) - 1, point, i)
                self._statement(point.at(loop.axis, i), pointer)

    def _fold(self, loop: Loop, start: Value, stop: Value, points: list[Point]) -> None:
        ir, (point,), carries = self.ir, points, self.sharing.carries
        with ir.when(ir.binary("icmp slt", start, stop)):
            total, target = ir.variable(self.kind), self._target(point)
            if carries is not None:
                with ir.when(self.value(carries, point)):
                    ir.store(target, ir.offset(_REPORT, "i64", 1))
                target = ir.select(self.value(carries, point), ir.offset(_REPORT, "i64", 2), target)
            ir.store(ir.load(target, self.kind), total)
            self._scalar(loop, start, stop, points, total)
            ir.store(ir.load(total, self.kind), target)

    def _vector(self, loop: Loop, start: Value, stop: Value, points: list[Point]) -> None:
        ir, (point,), widest = self.ir, points, self.style.lanes
        widths = [widest >> shift for shift in range(widest.bit_length())]
        count = ir.binary("sub", stop, start)
        if self.transfer.reduce:
            # Whole vectors, then one for each bit of the rest.
            with ir.when(ir.binary("icmp sgt", count, 0)):
                with ir.loop(start, ir.binary("sub", stop, widest - 1), widest) as i:
                    self._statement(point.at(loop.axis, i, widest))
                with ir.when(ir.binary("icmp slt", i, stop)):
                    for lanes in widths[1:]:
                        part = ir.binary("and", count, lanes)
                        with ir.when(ir.binary("icmp ne", part, 0)):
                            self._statement(point.at(loop.axis, i, lanes))
                        i = ir.binary("add", i, part)
            return
        # The widest vectors that fit. The last overlaps the one before, so no row needs a loop over its tail.
        with ir.block() as done:
            if self.sharing.overrun:
                room, further = (self.value(expr, point) for expr in self.sharing.overrun)
                with ir.when(room):
                    with ir.loop(start, further, widest) as i:
                        self._statement(point.at(loop.axis, i, widest))
                    ir.leave_unless(Value("false", "i1"), done)
            for lanes in widths:
                with ir.when(ir.binary("icmp sge", count, lanes)):
                    last = ir.binary("sub", stop, lanes)
                    if lanes == widest:
                        with ir.loop(start, last, lanes) as i:
                            self._statement(point.at(loop.axis, i, lanes))
                    elif lanes > 1:
                        self._statement(point.at(loop.axis, start, lanes))
                    self._statement(point.at(loop.axis, last, lanes))
                    ir.leave_unless(Value("false", "i1"), done)

    def _tile(self, loop: Loop, start: Value, stop: Value, points: list[Point]) -> None:
        ir, (point,), lanes, rows = self.ir, points, self.style.lanes, self.style.rows
        across: Expr = self.sharing.loops[-2].axis
        with ir.loop(start, stop, lanes) as i:
            at = ir.minimum(i, self.value.integer(loop.axis.extent - lanes))
            vectors = []
            for lane in range(lanes):
                column = point.at(loop.axis, ir.binary("add", at, lane))
                for check in self.transfer.checks:
                    self.value(check, column)
                vectors.append(ir.splat(self.value(self.transfer.value, column), rows))
            for row, vector in enumerate(_transposed(ir, vectors)):
                corner = Point({**point.values, across: ir.binary("add", point.values[across], row), loop.axis: at})
                ir.store(vector, self._target(corner))


def _transposed(ir: Builder, vectors: list[Value]) -> list[Value]:
    """Both sizes are powers of two. Each round of perfect shuffles moves one bit of a word's place to its low end."""
    columns = len(vectors)
    while vectors[0].lanes < columns:
        vectors = [ir.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    lanes, half = vectors[0].lanes, len(vectors) // 2
    zipped = [lane // 2 + lanes * (lane % 2) for lane in range(2 * lanes)]
    for _ in range(columns.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [ir.shuffle(a, b, picks) for a, b in pairs for picks in (zipped[:lanes], zipped[lanes:])]
    return [ir.shuffle(each, each, range(at, at + columns)) for each in vectors for at in range(0, lanes, columns)]
