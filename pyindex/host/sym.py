"""Symbolic integers: a value from this call, with the code that computes it in the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Protocol

#: Longer products get a name, which keeps the cost of a step independent of the chain before it.
MAX_FACTORS = 12


class Recorder(Protocol):
    def integer(self, code: str, value: int, low: float = ...) -> Sym: ...

    def guard(self, code: str) -> None: ...


class Term:
    """A variable of a host function. `low` and `high` tighten as the planner compares it with constants."""

    __slots__ = ("high", "low", "name", "recorder", "sure_low", "value")

    def __init__(self, recorder: Recorder, name: str, value: int, low: float) -> None:
        self.recorder = recorder
        self.name = name
        self.value = value
        self.sure_low = self.low = low
        self.high = math.inf

    def conditions(self) -> list[str]:
        """What the plan assumed about this variable."""
        if self.low == self.high:
            return [f"{self.name} == {self.low}"]
        lower = [f"{self.name} >= {self.low}"] if self.low > self.sure_low else []
        return lower + ([f"{self.name} <= {self.high}"] if self.high < math.inf else [])


class Sym:
    """`scale` times a product of terms.

    Arithmetic records code. A comparison, `int()` or `bool()` gives a plain answer and records a guard, unless the
    known bounds settle it. Products stay factored, so that sizes and dense strides cancel and compare without guards.
    """

    __slots__ = ("scale", "terms", "value")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, scale: int, terms: tuple[Term, ...]) -> None:
        self.scale = scale
        self.terms = terms
        self.value: int = scale * math.prod(term.value for term in terms)

    def __repr__(self) -> str:
        return str(self.value)

    def __add__(self, other: Int) -> Int:
        if not isinstance(other, Sym):
            if other == 0:
                return self
        elif other.terms == self.terms:
            return _product(self.scale + other.scale, self.terms)
        return formula("{} + {}", int.__add__, self, other, low=bounds(self)[0] + bounds(other)[0])

    __radd__ = __add__

    def __neg__(self) -> Int:
        return Sym(-self.scale, self.terms)

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __mul__(self, other: Int) -> Int:
        if not isinstance(other, Sym):
            return _product(self.scale * other, self.terms) if isinstance(other, int) else NotImplemented
        if len(self.terms) + len(other.terms) > MAX_FACTORS:
            lows = bounds(self)[0], bounds(other)[0]
            return formula("{} * {}", int.__mul__, self, other, low=min(*lows, 1) if min(lows) >= 0 else -math.inf)
        return Sym(self.scale * other.scale, tuple(sorted(self.terms + other.terms, key=lambda term: term.name)))

    __rmul__ = __mul__

    def __floordiv__(self, other: Int) -> Int:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Int:
        return _floordiv(other, self)

    def __mod__(self, other: Int) -> Int:
        return _mod(self, other)

    def __rmod__(self, other: int) -> Int:
        return _mod(other, self)

    def __lt__(self, other: Int) -> bool:
        return _less(self, other)

    def __gt__(self, other: Int) -> bool:
        return _less(other, self)

    def __le__(self, other: Int) -> bool:
        return not _less(other, self)

    def __ge__(self, other: Int) -> bool:
        return not _less(self, other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (int, Sym)) and _equal(self, other)

    def __bool__(self) -> bool:
        return not _equal(self, 0)

    def __index__(self) -> int:
        _equal(self, self.value)
        return self.value


type Int = int | Sym


def hint(number: Int) -> int:
    """The value in this call, with no guard: for messages, never for decisions."""
    return number.value if isinstance(number, Sym) else number


def code(number: Int) -> str:
    if not isinstance(number, Sym):
        return str(number) if number >= 0 else f"({number})"
    factors = [str(number.scale)] * (number.scale != 1) + [term.name for term in number.terms]
    return factors[0] if len(factors) == 1 else f"({' * '.join(factors)})"


def is_const(number: Int, value: int) -> bool:
    """Whether the number is this constant in every call. Records no guard."""
    return isinstance(number, int) and number == value


def bounds(number: Int) -> tuple[float, float]:
    if not isinstance(number, Sym):
        return number, number
    if len(number.terms) == 1:
        low, high = number.terms[0].low, number.terms[0].high
    elif all(term.low >= 0 for term in number.terms):
        highs = [term.high for term in number.terms]
        low, high = math.prod(term.low for term in number.terms), math.inf if math.inf in highs else math.prod(highs)
    else:
        low, high = -math.inf, math.inf
    ends = low * number.scale, high * number.scale
    return min(ends), max(ends)


def formula(template: str, compute: Callable[..., int], *args: Int, low: float = -math.inf) -> Int:
    """`compute(*args)`, with `template` as its code. It records no guard, so one plan serves every outcome."""
    value = compute(*map(hint, args))
    for arg in args:
        if isinstance(arg, Sym):
            return arg.terms[0].recorder.integer(template.format(*map(code, args)), value, low)
    return value


def minimum(a: Int, b: Int) -> Int:
    return formula("{0} if {0} < {1} else {1}", min, a, b, low=min(bounds(a)[0], bounds(b)[0]))


def maximum(a: Int, b: Int) -> Int:
    return formula("{0} if {0} > {1} else {1}", max, a, b, low=max(bounds(a)[0], bounds(b)[0]))


def ceil_div(a: Int, b: Int) -> Int:
    """`a / b` rounded up, for `a >= 0` and `b > 0`."""
    if is_const(b, 1):
        return a
    return formula("-(-{} // {})", lambda a, b: -(-a // b), a, b, low=1 if bounds(a)[0] > 0 else 0)


def product(numbers: Iterable[Int]) -> Int:
    result: Int = 1
    for number in numbers:
        result = result * number
    return result


def _product(scale: int, terms: tuple[Term, ...]) -> Int:
    return Sym(scale, terms) if scale and terms else scale


def _cancel(a: Int, b: Int) -> tuple[Int, Int]:
    """Divide both by their common factors that are known to be positive."""
    (a_scale, a_terms), (b_scale, b_terms) = ((n.scale, [*n.terms]) if isinstance(n, Sym) else (n, []) for n in (a, b))
    for term in tuple(a_terms):
        if term.low > 0 and term in b_terms:
            a_terms.remove(term)
            b_terms.remove(term)
    common = math.gcd(a_scale, b_scale) or 1
    return _product(a_scale // common, tuple(a_terms)), _product(b_scale // common, tuple(b_terms))


def _floordiv(a: Int, b: Int) -> Int:
    a, b = _cancel(a, b)
    if is_const(b, 1):
        return a
    return formula("{} // {}", int.__floordiv__, a, b, low=0 if bounds(a)[0] >= 0 < bounds(b)[0] else -math.inf)


def _mod(a: Int, b: Int) -> Int:
    if is_const(_cancel(a, b)[1], 1):
        return 0
    return formula("{} % {}", int.__mod__, a, b, low=0 if bounds(b)[0] > 0 else -math.inf)


def _lone_term(number: Int) -> Term | None:
    return number.terms[0] if isinstance(number, Sym) and number.scale == 1 and len(number.terms) == 1 else None


def _record(a: Int, relation: str, b: Int) -> None:
    symbol = a if isinstance(a, Sym) else b
    assert isinstance(symbol, Sym)
    symbol.terms[0].recorder.guard(f"{code(a)} {relation} {code(b)}")


def _less(a: Int, b: Int) -> bool:
    answer = hint(a) < hint(b)
    a, b = _cancel(a, b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high < b_low or a_low >= b_high or code(a) == code(b):
        return answer
    if isinstance(b, int) and (term := _lone_term(a)):
        term.low, term.high = (term.low, b - 1) if answer else (b, term.high)
    elif isinstance(a, int) and (term := _lone_term(b)):
        term.low, term.high = (a + 1, term.high) if answer else (term.low, a)
    else:
        _record(a, "<" if answer else ">=", b)
    return answer


def _equal(a: Int, b: Int) -> bool:
    answer = hint(a) == hint(b)
    a, b = _cancel(a, b)
    if isinstance(a, int):
        a, b = b, a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high < b_low or b_high < a_low or a_low == a_high == b_low == b_high or code(a) == code(b):
        return answer
    term = _lone_term(a)
    if term and isinstance(b, int) and answer:
        term.low = term.high = b
    elif term and isinstance(b, int) and b == term.low:
        term.low += 1
    else:
        _record(a, "==" if answer else "!=", b)
    return answer
