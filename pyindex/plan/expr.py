"""Expressions that a kernel evaluates for each element.

Data moves as integer words ("i8" to "i64"), whatever its dtype; only a cast interprets them. An "offset" is an integer.
Unless it is computed from a word with no `offset` or `check` between, it is in range and may be held in 32 bits. A
"flag" is a condition.

| op | args | meaning |
|---|---|---|
| axis | | a loop variable |
| sum | terms | a linear form, whose coefficients are host integers |
| bits | | a host integer as a word |
| load | address | a word of an operand |
| cast | word | one conversion between dtypes |
| div, mod | e, n | for `e >= 0` and `n > 0` |
| rem | e, n | C's remainder |
| min, max, xor, and, less, select | | as named |
| inside | e, n | `0 <= e < n` |
| offset | e | `e`, which is now known to be in range |
| check | e, ok, entry | `e` as an offset; unless `ok`, the kernel reports `entry` and skips what depends on it |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from pyindex.host.operand import Operand
from pyindex.host.sym import Int, is_const


class Expr:
    __slots__ = ("args", "info", "kind", "op")

    def __init__(self, op: str, kind: str, *args: Expr, info: Any = None) -> None:
        self.op = op
        self.kind = kind
        self.args = args
        self.info = info

    def __add__(self, other: Expr | Int) -> Expr:
        return weighted([(self, 1), (as_expr(other), 1)])

    def __sub__(self, other: Expr | Int) -> Expr:
        return weighted([(self, 1), (as_expr(other), -1)])

    def __mul__(self, factor: Int) -> Expr:
        return weighted([(self, factor)])


class Axis(Expr):
    """A loop variable in `range(extent)`. If it is `owned`, two of its values never reach the same source element."""

    __slots__ = ("extent", "owned")

    def __init__(self, extent: Int, owned: bool = True) -> None:
        super().__init__("axis", "offset")
        self.extent = extent
        self.owned = owned


class Bound(NamedTuple):
    """What a failed check says. With `sync`, the host waits for the answer on every device."""

    dim: Int
    size: Int
    place: str
    sync: bool
    #: Whether the position is the entry, plus the size if the entry is negative.
    from_end: bool = False


def word_kind(dtype: torch.dtype) -> str:
    """The word that holds a value, or half of a complex one."""
    return f"i{dtype.itemsize * (4 if dtype.is_complex else 8)}"


def word_bytes(kind: str) -> int:
    return int(kind[1:]) // 8


def terms_of(expr: Expr) -> tuple[dict[Expr, Int], Int]:
    """The expression as a linear form: a coefficient for each term, and a constant."""
    if expr.op == "sum":
        return dict(zip(expr.args, expr.info[0], strict=True)), expr.info[1]
    return {expr: 1}, 0


def linear(terms: Mapping[Expr, Int], constant: Int = 0) -> Expr:
    kept = {term: factor for term, factor in terms.items() if not is_const(factor, 0)}
    if len(kept) == 1 and is_const(constant, 0) and all(is_const(factor, 1) for factor in kept.values()):
        return next(iter(kept))
    return Expr("sum", "offset", *kept, info=(tuple(kept.values()), constant))


def weighted(parts: Iterable[tuple[Expr, Int]], constant: Int = 0) -> Expr:
    total: dict[Expr, Int] = {}
    for expr, weight in parts:
        terms, offset = terms_of(expr)
        constant = constant + offset * weight
        for term, factor in terms.items():
            total[term] = total.get(term, 0) + factor * weight
    return linear(total, constant)


def as_expr(value: Expr | Int) -> Expr:
    return value if isinstance(value, Expr) else linear({}, value)


def apply(op: str, *args: Expr | Int) -> Expr:
    """An operation on integers or flags."""
    return Expr(op, "flag" if op in ("less", "inside", "and") else "offset", *map(as_expr, args))


def select(flag: Expr, then: Expr | Int, otherwise: Expr | Int) -> Expr:
    return Expr("select", as_expr(then).kind, flag, as_expr(then), as_expr(otherwise))


def both(first: Expr | None, second: Expr) -> Expr:
    return second if first is None else apply("and", first, second)


def divide(dividend: Expr, divisor: Int) -> tuple[Expr, Expr]:
    """Quotient and remainder. They share their operands, which is how `simplified` pairs them again."""
    terms, constant = terms_of(dividend)
    if not terms:
        return as_expr(constant // divisor), as_expr(constant % divisor)
    operands = dividend, as_expr(divisor)
    return apply("div", *operands), apply("mod", *operands)


def load(operand: Operand, address: Expr) -> Expr:
    return Expr("load", word_kind(operand.dtype), address, info=operand)


def check(position: Expr, ok: Expr, entry: Expr, bound: Bound) -> Expr:
    return Expr("check", "offset", position, ok, entry, info=bound)


def walk(roots: Iterable[Expr], children: Callable[[Expr], Iterable[Expr]] = lambda expr: expr.args) -> list[Expr]:
    """Every expression under `roots`, each after its children. It does not recurse, since chains can be long."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((child, False) for child in reversed(tuple(children(expr))))
    return order


def axes_of(*roots: Expr) -> set[Expr]:
    return {expr for expr in walk(roots) if expr.op == "axis"}


def substitute(roots: list[Expr], definitions: Mapping[Expr, Expr]) -> list[Expr]:
    """Replace expressions by their definitions, which may use other defined ones, and simplify. Linear in all."""
    done: dict[Expr, Expr] = {}
    for expr in walk(roots, lambda expr: (definitions[expr],) if expr in definitions else expr.args):
        if expr in definitions:
            done[expr] = done[definitions[expr]]
            continue
        args = [done[arg] for arg in expr.args]
        done[expr] = expr if all(new is old for new, old in zip(args, expr.args, strict=True)) else _rebuilt(expr, args)
    return [done[root] for root in roots]


def _rebuilt(expr: Expr, args: list[Expr]) -> Expr:
    if expr.op == "sum":
        return simplified(weighted(zip(args, expr.info[0], strict=True), expr.info[1]))
    if expr.op in ("div", "mod") and args[0].op == "sum" and not args[0].args:
        return divide(args[0], args[1].info[1])[expr.op == "mod"]
    return Expr(expr.op, expr.kind, *args, info=expr.info)


def simplified(expr: Expr) -> Expr:
    # (e // n) * n * k + (e % n) * k -> e * k, which undoes a flatten of dimensions that are contiguous in memory
    terms, constant = terms_of(expr)
    quotients = {term.args: term for term in terms if term.op == "div"}
    for term, factor in terms.items():
        quotient = quotients.get(term.args) if term.op == "mod" else None
        if quotient is not None and terms[quotient] == factor * term.args[1].info[1]:
            rest = [(other, weight) for other, weight in terms.items() if other not in (term, quotient)]
            return simplified(weighted([*rest, (term.args[0], factor)], constant))
    return expr
