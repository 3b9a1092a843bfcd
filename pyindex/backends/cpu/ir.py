"""Writes the text of one LLVM function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class Value(NamedTuple):
    """A register or literal. With more than one lane it is a vector."""

    name: str
    element: str = "i64"
    lanes: int = 1

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Builder:
    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        #: What has been computed in the blocks that dominate this one.
        self.known: dict[Any, Value] = {}
        self._count = 0

    def name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str, element: str = "i64", lanes: int = 1) -> Value:
        value = Value(self.name("%v"), element, lanes)
        self.do(f"{value.name} = {instruction}")
        return value

    def variable(self, element: str) -> Value:
        slot = Value(self.name("%slot"), "ptr")
        self.prologue.append(f"  {slot.name} = alloca {element}")
        return slot

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def enter(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        kind = f"<{lanes} x {value.element}>"
        first = self.let(f"insertelement {kind} poison, {value}, i32 0", value.element, lanes)
        return self.let(f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer", value.element, lanes)

    def alike(self, *given: Value | int) -> list[Value]:
        """The values with equal lanes. An int takes the type of the last value."""
        values = [value for value in given if isinstance(value, Value)]
        lanes, element = max(value.lanes for value in values), values[-1].element
        return [self.splat(each if isinstance(each, Value) else Value(str(each), element), lanes) for each in given]

    def binary(self, op: str, a: Value | int, b: Value | int) -> Value:
        left, right = self.alike(a, b)
        return self.let(f"{op} {left}, {right.name}", "i1" if "cmp" in op else left.element, left.lanes)

    def select(self, flag: Value, a: Value | int, b: Value | int) -> Value:
        flag, then, otherwise = self.alike(flag, a, b)
        # Left to itself, LLVM turns a select of a load into a branch, which data such as a fill mask defeats.
        return self.let(f"select {flag}, {then}, {otherwise}, !unpredictable !{{}}", then.element, then.lanes)

    def minimum(self, a: Value, b: Value | int) -> Value:
        return self.select(self.binary("icmp slt", a, b), a, b)

    def convert(self, op: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        return self.let(f"{op} {value} to {value._replace(element=element).type}", element, value.lanes)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.let(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>", a.element, len(picks))

    def offset(self, pointer: Value, element: str, count: Value | int) -> Value:
        return self.let(f"getelementptr {element}, {pointer}, i64 {getattr(count, 'name', count)}", "ptr")

    def load(self, pointer: Value, element: str, lanes: int = 1) -> Value:
        return self.let(f"load {Value('', element, lanes).type}, {pointer}, align 1", element, lanes)

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    def call(self, function: str, *args: Value) -> None:
        self.declarations[f"declare void @{function}({', '.join(arg.type for arg in args)})"] = None
        self.do(f"call void @{function}({', '.join(map(str, args))})")

    def expected(self, flag: Value) -> Value:
        self.declarations["declare i1 @llvm.expect.i1(i1, i1)"] = None
        return self.let(f"call i1 @llvm.expect.i1({flag}, i1 true)", "i1")

    def leave_unless(self, flag: Value, label: str) -> None:
        rest = self.name("then")
        self.do(f"br {flag}, label %{rest}, label %{label}")
        self.start(rest)

    @contextmanager
    def block(self, prefix: str = "done") -> Iterator[str]:
        """A stretch of code that may be left early, by a branch to the label that it yields."""
        known, self.known = self.known, dict(self.known)
        end = self.name(prefix)
        yield end
        self.enter(end)
        self.known = known

    @contextmanager
    def when(self, flag: Value) -> Iterator[None]:
        with self.block() as end:
            self.leave_unless(flag, end)
            yield

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Afterwards the counter holds its first value that is not below `stop`."""
        before, head, end = (self.name(prefix) for prefix in ("before", "loop", "end"))
        counter, following = Value(self.name("%i")), self.name("%next")
        self.enter(before)
        self.enter(head)
        phi = len(self.lines)
        self.leave_unless(self.binary("icmp slt", counter, stop), end)
        with self.block("latch") as latch:
            yield counter
        self.lines.insert(phi, f"  {counter.name} = phi i64 [{start.name}, %{before}], [{following}, %{latch}]")
        self.do(f"{following} = add nsw {counter}, {step}")
        self.do(f"br label %{head}")
        self.start(end)
