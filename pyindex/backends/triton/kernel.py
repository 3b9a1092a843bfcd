"""Prints a tiled transfer as the source of a kernel. Every parameter is an int64, and a tensor is its address."""

from __future__ import annotations

import textwrap

from pyindex.backends.common import Arguments
from pyindex.backends.triton import words
from pyindex.backends.triton.division import NARROW, kind_below
from pyindex.backends.triton.exprs import Printer, Value, masks_of
from pyindex.backends.triton.ops import Run, digits, numbered
from pyindex.backends.triton.tiling import Side, Tiling
from pyindex.backends.triton.vectors import Access, data_accesses
from pyindex.plan.expr import Axis, Expr, walk

#: The last parameter of a kernel that records its failed checks.
REPORT = "report"


class KernelPrinter:
    """With `atomic`, a reduction uses atomic instructions. With `records`, a failed check is written to `REPORT` for
    the host to raise, and otherwise it is a device assert."""

    def __init__(self, tiling: Tiling, arguments: Arguments, atomic: bool, records: bool) -> None:
        self.transfer, self.sides, self.blocks = tiling
        self.atomic = atomic
        self.records = records
        self.accesses = data_accesses(self.transfer) if self.transfer.target else []
        self.value = Printer(arguments, self.sides, [access.operand for access in self.accesses])
        self.shape = str([side.block for side in self.blocks])
        #: The axes in the order that ranks failed checks.
        self.axes = [side.axis for side in self.sides]

    @property
    def checks(self) -> list[Expr]:
        """The checks, by the numbers that a report gives them."""
        return list(self.value.failures)

    def source(self) -> str:
        self._place_tile()
        if self.transfer.value.op == "run":
            self._loop()
        else:
            for check in self.transfer.checks:
                self.value(check)
            if self.transfer.target:
                self._statement()
            self._report()
        names = [*self.value.arguments.values, *[REPORT] * (self.records and bool(self.checks))]
        parameters = textwrap.wrap(" ".join(f"{name}:tl.int64," for name in names), 100)
        head = [f"def {self._name()}(", *(f"    {line.replace(':', ': ')}" for line in parameters), "):"]
        body = [f"    {line}" if line else "" for line in (*self.value.prologue, "", *self.value.lines)]
        return "\n".join(["@triton.jit", *head, *body, ""])

    def _name(self) -> str:
        """What a profiler shows."""
        return f"pyindex_{self.transfer.reduce or ('copy' if self.transfer.target else 'check')}"

    def _place_tile(self) -> None:
        value, program = self.value, Axis(1)
        value.values[program] = Value(value.let("program", "tl.program_id(0)"), "i32")
        value.limits[program] = NARROW - 1
        counted = {side.axis: Axis(side.tiles) for side in self.sides if not side.whole}
        places = digits(program, list(counted.values()))
        for side in self.sides:
            value.limits.note(side.axis)
            value.values[side.axis] = self._side(side, None if side.whole else places[counted[side.axis]])

    def _side(self, side: Side, place: Expr | None) -> Value:
        value, kind = self.value, kind_below(side.axis.extent)
        if place is not None and side.block == 1:
            return value(place, kind)
        lanes = f"tl.arange(0, {side.block})"
        if len(self.blocks) > 1:
            lanes += f"[{', '.join(':' if other is side else 'None' for other in self.blocks)}]"
        if place is None:
            return Value(value.let("lane", lanes), kind)
        name = value.let("i", f"{value(place, kind).text} * {side.block} + {lanes}")
        extent = value.integer(side.axis.extent // side.multiple, kind) + f" * {side.multiple}" * (side.multiple > 1)
        return Value(name, kind, (value.let("mask", f"{name} < {extent}"),))

    def _place(self, access: Access, *flags: Expr | None) -> tuple[str, str]:
        """The pointers and the mask of an access by every lane of the tile, where the flags hold."""
        value, pointers = self.value, self.value.pointers(access)
        spans = all(side.axis in value.depends(access.address) for side in self.blocks)
        text = pointers.text if spans else f"tl.broadcast_to({pointers.text}, {self.shape})"
        conditions = [value(flag) for flag in flags if flag is not None]
        bounds = masks_of([*(value.values[side.axis] for side in self.sides), pointers, *conditions])
        return value.let("to", text), value.mask([*bounds, *(flag.text for flag in conditions)])

    def _statement(self) -> None:
        transfer, value = self.transfer, self.value
        word = value(transfer.value, self.accesses[0].kind)
        # A check under the value does not mask the store, which could then be no vector: its failure is an error.
        pointers, mask = self._place(self.accesses[0], transfer.valid)
        if not transfer.reduce:
            value.emit(f"tl.store({pointers}, {word.text}, mask={mask})")
        elif self.atomic:
            value.emit(words.atomic(transfer.reduce, transfer.dtype, pointers, word.text, mask))
        else:
            old = value.let("old", f"tl.load({pointers}, mask={mask})")
            new = value.let("new", words.combine(transfer.reduce, transfer.dtype, old, word.text))
            value.emit(f"tl.store({pointers}, {new}, mask={mask})")

    def _loop(self) -> None:
        transfer, value, target = self.transfer, self.value, self.accesses[0]
        run, (step, partials) = Run(*transfer.value.args), transfer.value.info
        assert transfer.reduce
        self.axes.append(step)
        for expr in walk([*transfer.checks, transfer.address, *run]):
            if expr.op != "sum" and step not in value.depends(expr):
                value(expr)
        kind = kind_below(step.extent)
        steps, nothing = value(run.steps, kind), value(words.identity(transfer.reduce, transfer.dtype))
        if value.depends(run.steps):
            steps = Value(value.let("steps", f"tl.max(tl.where({value.mask(steps.masks)}, {steps.text}, 0))"), kind)
        value.emit(f"total = tl.broadcast_to({nothing.text}, {self.shape})")
        value.emit(f"step = tl.full([], 0, {words.type_of(kind)})")
        value.emit(f"while step < {steps.text}:")
        value.indent, value.values[step] = "    ", Value("step", kind)
        value.limits.note(step)
        for check in transfer.checks:
            value(check)
        word, begins = value(run.value, target.kind), value(run.begins)
        pointers, mask = self._place(target, run.begins, run.direct)
        old = value.let("old", f"tl.load({pointers}, mask={mask})")
        value.emit(f"total = tl.where({begins.text}, tl.where({mask}, {old}, {nothing.text}), total)")
        term = value.let("term", f"tl.where({value.mask(word.masks)}, {word.text}, {nothing.text})")
        value.emit(f"total = {words.combine(transfer.reduce, transfer.dtype, 'total', term)}")
        value.emit("tl.store({}, total, mask={})".format(*self._place(target, run.ends, run.direct)))
        if partials:
            spare, indirect = Access(partials, target.kind, run.slot), Expr("not", "flag", run.direct)
            value.emit("tl.store({}, total, mask={})".format(*self._place(spare, run.ends, indirect)))
        self._report()
        value.emit("step += 1")

    def _report(self) -> None:
        """Failures are told last, so that no load waits for them. The masks have kept every access in bounds."""
        value, failures = self.value, self.value.failures
        if failures and not self.records:
            # One assert for each shape: Triton would compute a flag again in the layout of a larger one.
            for axes in dict.fromkeys(map(value.depends, failures)):
                failed = " | ".join(flag for check, flag in failures.items() if value.depends(check) == axes)
                value.emit(f'tl.device_assert(~{value.let("failed", failed)}, "pyindex: an index is out of range")')
        elif failures:
            report = value.let("words", f"{REPORT}.to(tl.pointer_type(tl.int64))", early=True)
            for number, (check, failed) in enumerate(failures.items()):
                point = numbered([axis for axis in self.axes if axis in value.depends(check)])
                rank = value(point * len(failures) + number)
                value.emit(f"record({report}, {failed}, {rank.text}, {value(check.args[2]).text})")
