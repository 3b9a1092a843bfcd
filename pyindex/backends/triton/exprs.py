"""Prints expressions as Triton statements, for a whole tile at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyindex.backends.common import Arguments
from pyindex.backends.triton import words
from pyindex.backends.triton.division import NARROW, Limits, kind_below, reciprocal
from pyindex.backends.triton.tiling import Side
from pyindex.backends.triton.vectors import Access, aligned_width, in_units
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, is_const
from pyindex.plan.expr import Expr, terms_of, walk, word_bytes, word_kind
from pyindex.schedule.nest import Dependence

_INFIX = {"xor": "^", "and": "&", "or": "|", "less": "<", "differ": "!="}
_CALLS = {"min": "tl.minimum", "max": "tl.maximum", "inside": "inside"}


class Value(NamedTuple):
    """A variable of the kernel. It holds rubbish in the lanes where any of its `masks` is false."""

    text: str
    kind: str
    masks: tuple[str, ...] = ()


def masks_of(values: Iterable[Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(mask for value in values for mask in value.masks))


class Printer:
    """Integers are int64, but for axes, addresses and dividends that the host function's guards keep small.

    A sum is printed where it is used, in the width that its user needs. Its terms may wrap if its total does not.
    """

    def __init__(self, arguments: Arguments, sides: Sequence[Side], data: Sequence[Operand]) -> None:
        self.arguments = arguments
        self.sides = sides
        self.data = data
        self.depends = Dependence()
        self.limits = Limits()
        self.values: dict[Expr, Value] = {}
        #: The lines that give parameters their types, and the rest.
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.indent = ""
        #: Each check met so far, with the flag that says where it fails.
        self.failures: dict[Expr, str] = {}
        self._names: dict[str, str] = {}
        self._implied: dict[str, set[str]] = {}
        self._counts: Counter[str] = Counter()

    def emit(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def let(self, prefix: str, text: str, early: bool = False) -> str:
        """A variable that holds `text`, which is printed only once."""
        if text.isidentifier():
            return text
        if text not in self._names:
            self._names[text] = name = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
            (self.prologue.append if early else self.emit)(f"{name} = {text}")
        return self._names[text]

    def mask(self, masks: Iterable[str]) -> str:
        """A variable that holds where all the masks do."""
        wanted = list(dict.fromkeys(masks))
        implied = set[str]().union(*(self._implied.get(mask, ()) for mask in wanted))
        needed = [mask for mask in wanted if mask not in implied]
        name = self.let("mask", " & ".join(needed) or "True")
        if len(needed) > 1:
            self._implied[name] = implied.union(needed)
        return name

    def integer(self, number: Int, kind: str) -> str:
        """A host integer, as a literal or a parameter."""
        if isinstance(number, int) and abs(number) < NARROW:
            return str(number)
        name = self.arguments.integer(number)
        return name if kind == "i64" else self.let("k", f"{name}.to(tl.int32)", early=True)

    def base(self, operand: Operand, kind: str, alignment: int = 0) -> str:
        text = f"{self.arguments.pointer(operand)}.to(tl.pointer_type({words.type_of(kind)}))"
        role = "target" if self.data and operand is self.data[0] else "source" if operand in self.data else "index"
        return self.let(role, f"tl.multiple_of({text}, {alignment})" if alignment else text, early=True)

    def pointers(self, access: Access) -> Value:
        """Where the access goes, in a form from which Triton can tell its alignment."""
        operand, kind, address = access
        offsets = kind_below(operand.span * (operand.dtype.itemsize // word_bytes(kind)))
        for side in self.sides:
            width = aligned_width(self.arguments.trace, access, side.axis, side.multiple) if side.multiple > 1 else 1
            if width > 1:
                units = in_units(address - side.axis, width)
                assert units is not None
                start, lane = self(units, offsets), self(side.axis, offsets)
                text = f"{self.base(operand, kind, width * word_bytes(kind))} + ({start.text} * {width} + {lane.text})"
                return Value(text, kind, masks_of([start, lane]))
        offset = self(address, offsets)
        return Value(f"{self.base(operand, kind)} + {offset.text}", kind, offset.masks)

    def __call__(self, root: Expr, kind: str | None = None) -> Value:
        """The expression's value as a word of this kind, or else of its own."""
        if root not in self.values:
            for expr in walk([root], lambda expr: [arg for arg in expr.args if arg not in self.values]):
                if expr.op != "sum":
                    self.limits.note(expr)
                    self.values[expr] = self._print(expr)
        kind = kind or ("i64" if root.kind == "offset" else root.kind)
        if root.op == "sum":
            return self._converted(self._sum(root, "i32" if kind == "i32" else "i64"), kind)
        return self._converted(self.values[root], kind)

    def _converted(self, value: Value, kind: str) -> Value:
        if value.kind == kind:
            return value
        return Value(self.let("i", f"{value.text}.to({words.type_of(kind)})"), kind, value.masks)

    def _sum(self, expr: Expr, kind: str) -> Value:
        terms, constant = terms_of(expr)
        if not terms:
            text = self.integer(constant, kind)
            typed = text if text.isidentifier() else f"tl.full([], {text}, {words.type_of(kind)})"
            return Value(self.let("k", typed, early=True), kind)
        # Terms that depend on fewer axes come first, so that their partial sums stay small tensors.
        order = sorted(terms, key=lambda term: len(self.depends(term)))
        args = [self(term, kind) for term in order]
        parts = [] if is_const(constant, 0) else [self.integer(constant, kind)]
        for term, arg in zip(order, args, strict=True):
            parts.append(arg.text if is_const(terms[term], 1) else f"{arg.text} * {self.integer(terms[term], kind)}")
        return Value(self.let("at", " + ".join(parts)), kind, masks_of(args))

    def _print(self, expr: Expr) -> Value:
        op, kind = expr.op, "i64" if expr.kind == "offset" else expr.kind
        if op in ("load", "div", "mod", "check", "given", "or_else", "search"):
            return getattr(self, f"_{op}")(expr)
        args = [self(arg) for arg in expr.args]
        texts = [arg.text for arg in args]
        if op in _INFIX:
            text = f" {_INFIX[op]} ".join(texts)
        elif op in _CALLS:
            text = f"{_CALLS[op]}({', '.join(texts)})"
        elif op == "not":
            text = f"~{texts[0]}"
        elif op == "select":
            text = f"tl.where({', '.join(texts)})"
        elif op == "cast":
            text = words.cast(texts[0], *expr.info)
        elif op == "rem":
            text = f"remainder({', '.join(texts)}, {self._reciprocal(expr.args[1].info[1], kind)})"
        elif op == "bits":
            text = self.let("k", f"{self.arguments.bits(expr)}.to({words.type_of(kind)})", early=True)
        else:
            assert op == "offset", op
            text = texts[0]
        return Value(self.let("is" if kind == "flag" else "v", text), kind, masks_of(args))

    def _load(self, expr: Expr) -> Value:
        access = Access(expr.info, expr.kind, expr.args[0])
        forwards = self._forwards(access)
        pointers = self.pointers(forwards or access)
        text = f"tl.load({pointers.text}, mask={self.mask(pointers.masks)})"
        if forwards:
            text = f"reverse({text}, {self.sides[-1].block.bit_length() - 1})"
        return pointers._replace(text=self.let("data" if expr.info in self.data else "entry", text))

    def _forwards(self, access: Access) -> Access | None:
        """For an access that runs backwards along the lanes of a flat tile, the same words as a vector."""
        lanes = self.sides[-1]
        stride = self.depends.stride(access.address, lanes.axis) if lanes.whole and lanes.multiple > 1 else None
        if stride is None or not is_const(stride, -1) or self.sides[0].axis not in self.depends(access.address):
            return None
        forwards = access._replace(address=access.address + lanes.axis * 2 - (lanes.block - 1))
        return forwards if aligned_width(self.arguments.trace, forwards, lanes.axis, lanes.block) > 1 else None

    def _reciprocal(self, divisor: Int, kind: str) -> str:
        return ", ".join(map(self.arguments.integer, reciprocal(divisor, int(kind[1:]))))

    def _div(self, expr: Expr) -> Value:
        divisor, limit = expr.args[1].info[1], self.limits.of(expr.args[0])
        dividend = self(expr.args[0], "i32" if kind_below(limit) == kind_below(divisor) == "i32" else "i64")
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            text = f"{dividend.text} >> {divisor.bit_length() - 1}"
        else:
            text = f"divide({dividend.text}, {self._reciprocal(divisor, dividend.kind)})"
        return dividend._replace(text=self.let("q", text))

    def _mod(self, expr: Expr) -> Value:
        quotient = self._div(expr)
        dividend, divisor = self(expr.args[0], quotient.kind), self.integer(expr.args[1].info[1], quotient.kind)
        return quotient._replace(text=self.let("r", f"{dividend.text} - {quotient.text} * {divisor}"))

    def _check(self, expr: Expr) -> Value:
        position, ok, _ = args = [self(arg) for arg in expr.args]
        live = self.mask(masks_of(args))
        self.failures[expr] = f"~{ok.text}" if live == "True" else f"{live} & ~{ok.text}"
        return position._replace(masks=(ok.text if live == "True" else self.mask([live, ok.text]),))

    def _given(self, expr: Expr) -> Value:
        inner = expr.args[0]
        value, flag = self(inner, None if inner.op == "sum" else self.values[inner].kind), self(expr.args[1])
        return value._replace(masks=(self.mask([*masks_of([value, flag]), flag.text]),))

    def _or_else(self, expr: Expr) -> Value:
        value, default = (self(arg) for arg in expr.args)
        bounds = masks_of(self.values[side.axis] for side in self.sides if side.axis in self.depends(expr))
        text = f"tl.where({self.mask(value.masks)}, {value.text}, {default.text})"
        return Value(self.let("v", text), value.kind, bounds)

    def _search(self, expr: Expr) -> Value:
        splits, kind = expr.info, kind_below(expr.args[0].info[1])
        rows, position = self(expr.args[0], kind), self(expr.args[1], kind_below(self.limits.of(expr.args[1])))
        base = self.base(splits, word_kind(splits.dtype))
        text = f"search({base}, {rows.text}, {position.text}, {self.mask(position.masks)})"
        return Value(self.let("row", text), kind, position.masks)
