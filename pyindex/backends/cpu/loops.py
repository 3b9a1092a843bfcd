"""Prints a loop nest as the LLVM function that does one chunk of the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from pyindex.backends.common import Arguments
from pyindex.backends.cpu import words
from pyindex.backends.cpu.exprs import Point, Printer
from pyindex.backends.cpu.ir import Builder, Value
from pyindex.backends.cpu.prefetch import Prefetcher
from pyindex.backends.cpu.schedule import Style
from pyindex.backends.cpu.sharing import FIRST, STOP, Loop, Sharing
from pyindex.plan.expr import walk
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
        prefetches: bool,
        arguments: Arguments,
        depends: Dependence,
    ) -> None:
        self.transfer = transfer
        self.style = style
        self.sharing = sharing
        self.depends = depends
        self.checks = list(transfer.checks)
        self.value = Printer(arguments, depends, self.checks)
        self.ir = self.value.ir
        self.prefetch = Prefetcher(transfer, style, sharing, self.value, prefetches)
        self.kind = transfer.value.kind
        self._exprs = walk(transfer.roots)

    def source(self) -> str:
        ir = self.ir
        self._nest(0, Point({FIRST: Value("%first"), STOP: Value("%stop")}))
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

    def _nest(self, level: int, point: Point) -> None:
        """The loops from `level` in."""
        ir, style, owns, bound = self.ir, self.style, self.sharing.owns, point.values.keys()
        with ir.when(self.value(owns, point)) if owns and self.depends(owns) <= bound else nullcontext():
            for expr in self._exprs:
                if self.depends(expr) <= bound:
                    self.value(expr, point)
            loop, left = self.sharing.loops[level], len(self.sharing.loops) - level
            start, stop = self.value(loop.start, point), self.value(loop.stop, point)
            if left == max(style.unlooped, 1):
                return getattr(self, f"_{style.name}")(loop, start, stop, point)
            unroll = style.unroll if left == 2 and style.name == "short" else 1
            for steps in self._steps(start, stop, unroll):
                for i in steps:
                    self.prefetch.jumps(level, point, i)
                    self._nest(level + 1, point.at(loop.axis, i))

    def _steps(self, start: Value, stop: Value, unroll: int) -> Iterator[list[Value]]:
        """Enters a loop of `unroll` steps at a time, and then one over the rest. Gives the steps of each body."""
        ir = self.ir
        if unroll > 1:
            with ir.loop(start, ir.binary("sub", stop, unroll - 1), unroll) as start:
                yield [ir.binary("add nuw nsw", start, step) for step in range(unroll)]
        with ir.loop(start, stop) as i:
            yield [i]

    def _target(self, point: Point) -> Value:
        assert self.transfer.target is not None
        return self.value.pointer(self.transfer.target, self.kind, self.value(self.transfer.address, point))

    def _checked_value(self, point: Point) -> Value:
        for check in self.transfer.checks:
            self.value(check, point)
        return self.ir.splat(self.value(self.transfer.value, point), point.lanes)

    def _statement(self, point: Point, pointer: Value | None = None) -> None:
        ir, transfer, lanes = self.ir, self.transfer, point.lanes
        value = self._checked_value(point)
        if transfer.target is None:
            return
        pointer = pointer or self._target(point)
        valid = self.value(transfer.valid, point) if transfer.valid else None
        with ir.when(valid) if valid and valid.lanes == 1 else nullcontext():
            if transfer.reduce:
                value = words.combine(ir, transfer.reduce, transfer.dtype, ir.load(pointer, self.kind, lanes), value)
            if valid and valid.lanes > 1:
                ir.call(f"llvm.masked.store.v{lanes}{self.kind}.p0", value, pointer, Value("1", "i32"), valid)
            else:
                ir.store(value, pointer)

    def _scalar(self, loop: Loop, start: Value, stop: Value, point: Point, pointer: Value | None = None) -> None:
        sweeps = list(self.prefetch.sweeps(point))
        with self._hot_sums(loop, point) as redirected:
            for steps in self._steps(start, stop, self.style.unroll):
                if len(steps) > 1:
                    self.prefetch.sweep(sweeps, steps[0], len(steps))
                for step, i in enumerate(steps):
                    self.prefetch.jumps(len(self.sharing.loops) - 1, point, i)
                    here = point.at(loop.axis, i)
                    self._statement(here, pointer or redirected(here, step))

    @contextmanager
    def _hot_sums(self, loop: Loop, point: Point) -> Iterator[Callable[[Point, int], Value | None]]:
        """Sums into one word wait for each other. So guess the commonest word from three samples, and give each
        unrolled step a sum of its own for it."""
        ir, transfer, axis, unroll = self.ir, self.transfer, loop.axis, self.style.unroll
        if not transfer.repeatable or transfer.reduce != "sum" or axis.owned or unroll == 1 or axis.extent < 128:
            yield lambda point, step: None
            return
        a, b, c = (self._target(point.at(axis, self.value.integer(axis.extent * k // 4))) for k in (1, 2, 3))
        hot, sums = ir.select(ir.binary("icmp eq", a, b), a, c), ir.variable(f"[{unroll} x {self.kind}]")
        ir.store(Value("zeroinitializer", self.kind, unroll), sums)

        def redirected(here: Point, step: int) -> Value:
            target = self._target(here)
            return ir.select(ir.binary("icmp eq", target, hot), ir.offset(sums, self.kind, step), target)

        yield redirected
        total = ir.load(hot, self.kind)
        for step in range(unroll):
            total = words.combine(
                ir, "sum", transfer.dtype, total, ir.load(ir.offset(sums, self.kind, step), self.kind)
            )
        ir.store(total, hot)

    def _fold(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        ir, carries = self.ir, self.sharing.carries
        with ir.when(ir.binary("icmp slt", start, stop)):
            total, target = ir.variable(self.kind), self._target(point)
            if carries is not None:
                with ir.when(self.value(carries, point)):
                    ir.store(target, ir.offset(_REPORT, "i64", 1))
                target = ir.select(self.value(carries, point), ir.offset(_REPORT, "i64", 2), target)
            ir.store(ir.load(target, self.kind), total)
            self._scalar(loop, start, stop, point, total)
            ir.store(ir.load(total, self.kind), target)

    def _vector(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        ir, widest, sweeps = self.ir, self.style.lanes, list(self.prefetch.sweeps(point))
        widths = [widest >> shift for shift in range(widest.bit_length())]
        count = ir.binary("sub", stop, start)
        if self.transfer.reduce:
            # Whole vectors, then one for each bit of the rest.
            with ir.when(ir.binary("icmp sgt", count, 0)):
                with ir.loop(start, ir.binary("sub", stop, widest - 1), widest) as i:
                    self.prefetch.sweep(sweeps, i, widest)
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
                            self.prefetch.sweep(sweeps, i, lanes)
                            self._statement(point.at(loop.axis, i, lanes))
                    elif lanes > 1:
                        self._statement(point.at(loop.axis, start, lanes))
                    self._statement(point.at(loop.axis, last, lanes))
                    ir.leave_unless(Value("false", "i1"), done)

    def _short(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        lanes = self.style.lanes
        self._statement(point.at(loop.axis, start, lanes))
        if loop.axis.extent != lanes:
            self._statement(point.at(loop.axis, self.ir.binary("sub", stop, lanes), lanes))

    def _tile(self, loop: Loop, start: Value, stop: Value, point: Point) -> None:
        (across, along), rows = self.transfer.axes[-2:], self.style.rows
        columns = [point.at(across, start, rows).at(along, Value(str(lane))) for lane in range(self.style.lanes)]
        for row, vector in enumerate(_transposed(self.ir, [self._checked_value(column) for column in columns])):
            self.ir.store(vector, self._target(point.at(across, Value(str(row))).at(along, start)))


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
