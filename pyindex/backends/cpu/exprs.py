"""Prints expressions as LLVM instructions, at a point of the loop nest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pyindex.backends.common import Arguments
from pyindex.backends.cpu import words
from pyindex.backends.cpu.ir import Builder, Value
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, is_const
from pyindex.plan.expr import Expr, walk
from pyindex.schedule.nest import Dependence

_BINARY = {
    "div": "udiv",
    "mod": "urem",
    "rem": "srem",
    "xor": "xor",
    "and": "and",
    "less": "icmp slt",
    "inside": "icmp ult",
}

#: The last row in `[0, rows)` that starts at or before the position, or row 0.
_SEARCH = """define internal i64 @search_{0}(ptr %splits, i64 %rows, i64 %position) {{
entry:
  br label %loop
loop:
  %row = phi i64 [0, %entry], [%next_row, %loop]
  %count = phi i64 [%rows, %entry], [%next_count, %loop]
  %half = lshr i64 %count, 1
  %middle = add i64 %row, %half
  %at = getelementptr {0}, ptr %splits, i64 %middle
  %split = load {0}, ptr %at, align 1
  %start = {1}
  %reached = icmp sle i64 %start, %position
  %next_row = select i1 %reached, i64 %middle, i64 %row
  %next_count = sub i64 %count, %half
  %more = icmp sgt i64 %next_count, 1
  br i1 %more, label %loop, label %done
done:
  ret i64 %next_row
}}"""


class Point(NamedTuple):
    """The value of each axis. Along `vector`, it is the first of `lanes` values.

    A failed check branches to `escape` if there is one, and otherwise reports.
    """

    values: Mapping[Expr, Value]
    vector: Expr | None = None
    lanes: int = 1
    escape: str | None = None

    def at(self, axis: Expr, value: Value, lanes: int = 1) -> Point:
        moved = self._replace(values={**self.values, axis: value})
        return moved._replace(vector=axis, lanes=lanes) if lanes > 1 else moved


class Printer:
    def __init__(self, arguments: Arguments, depends: Dependence, checks: list[Expr]) -> None:
        self.ir = Builder()
        self.arguments = arguments
        self.depends = depends
        self.checks = checks
        #: The blocks that report failed checks.
        self.epilogue: list[str] = []

    def integer(self, number: Int) -> Value:
        return Value(str(number) if isinstance(number, int) else f"%{self.arguments.integer(number)}")

    def pointer(self, operand: Operand, kind: str, address: Value) -> Value:
        return self.ir.offset(Value(f"%{self.arguments.pointer(operand)}", "ptr"), kind, address)

    def __call__(self, root: Expr, point: Point) -> Value:
        """The expression's value. What a dominating block has computed is not printed again."""

        def key(expr: Expr) -> object:
            axes = self.depends(expr)
            return expr, point.lanes * (point.vector in axes), *[point.values[axis] for axis in axes]

        known = self.ir.known
        if key(root) not in known:
            for expr in walk([root], lambda expr: [arg for arg in expr.args if key(arg) not in known]):
                known[key(expr)] = self._print(expr, [known[key(arg)] for arg in expr.args], point)
        return known[key(root)]

    def _print(self, expr: Expr, args: list[Value], point: Point) -> Value:
        ir, op = self.ir, expr.op
        if op in _BINARY:
            return ir.binary(_BINARY[op], *args)
        if op in ("min", "max"):
            return ir.select(ir.binary("icmp slt" if op == "min" else "icmp sgt", *args), *args)
        match op:
            case "axis":
                return point.values[expr]
            case "sum":
                return self._sum(expr, args, point)
            case "bits":
                return ir.convert("trunc", Value(f"%{self.arguments.bits(expr)}"), expr.kind)
            case "load":
                return self._load(expr, args[0], point)
            case "cast":
                return words.cast(ir, args[0], *expr.info)
            case "select":
                return ir.select(*args)
            case "check":
                failure = point.escape or self._failure(expr, args[2])
                if expr.info.from_end:
                    return self._from_either_end(args[2], self.integer(expr.info.size), failure)
                ir.leave_unless(ir.expected(args[1]), failure)
            case "search":
                return self._search(expr.info, *args)
        return args[0]

    def _sum(self, expr: Expr, args: list[Value], point: Point) -> Value:
        """Terms are added from the outermost loop in, so that LLVM can hoist the partial sums."""
        levels = {axis: level for level, axis in enumerate(point.values)}
        depths = [max([levels[axis] for axis in self.depends(term)], default=-1) for term in expr.args]
        total = self.integer(expr.info[1])
        for position in sorted(range(len(args)), key=depths.__getitem__):
            term, factor = args[position], expr.info[0][position]
            term = term if is_const(factor, 1) else self.ir.binary("mul", term, self.integer(factor))
            total = term if total.name == "0" else self.ir.binary("add", total, term)
        return total

    def _from_either_end(self, entry: Value, size: Value, failure: str) -> Value:
        """Negative entries are rare, so they take a branch, and the usual entry costs one comparison."""
        ir = self.ir
        slot, negative = ir.variable("i64"), ir.name("negative")
        with ir.block() as done:
            ir.store(entry, slot)
            ir.do(f"br {ir.expected(ir.binary('icmp ult', entry, size))}, label %{done}, label %{negative}")
            ir.start(negative)
            position = ir.binary("add", entry, size)
            ir.store(position, slot)
            ir.leave_unless(ir.binary("icmp ult", position, size), failure)
        return ir.load(slot, "i64")

    def _failure(self, check: Expr, entry: Value) -> str:
        if check not in self.checks:
            self.checks.append(check)
        label = self.ir.name("fail")
        self.epilogue += [f"{label}:", f"  store {entry}, ptr %report", f"  ret i64 {self.checks.index(check) + 1}"]
        return label

    def _search(self, splits: Operand, rows: Value, position: Value) -> Value:
        kind = f"i{8 * splits.dtype.itemsize}"
        self.ir.declarations[
            _SEARCH.format(kind, "sext i32 %split to i64" if kind == "i32" else "add i64 %split, 0")
        ] = None
        return self.ir.let(f"call i64 @search_{kind}({self.pointer(splits, kind, Value('0'))}, {rows}, {position})")

    def _load(self, expr: Expr, address: Value, point: Point) -> Value:
        ir, kind, lanes = self.ir, expr.kind, point.lanes
        first = self.pointer(expr.info, kind, address)
        if point.vector is None or point.vector not in self.depends(expr):
            return ir.load(first, kind)
        stride = self.depends.stride(expr.args[0], point.vector)
        assert stride is not None
        if stride == 1:
            return ir.load(first, kind, lanes)
        wanted = [lane * int(stride) for lane in range(lanes)]
        # Whole vectors that cover the wanted words and reach past neither end; the last may overlap the one before.
        starts = [*range(min(wanted), max(wanted) - lanes + 1, lanes), max(wanted) - lanes + 1]
        result = Value("poison", kind, lanes)
        for start in starts:
            picks = [lanes + at - start if start <= at < start + lanes else lane for lane, at in enumerate(wanted)]
            result = ir.shuffle(result, ir.load(ir.offset(first, kind, start), kind, lanes), picks)
        return result
