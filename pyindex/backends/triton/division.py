"""Division by multiplication, and the bounds that let integers be held in 32 bits."""

from __future__ import annotations

from pyindex.host.sym import Int, formula
from pyindex.plan.expr import Expr, terms_of

#: Integers below this fit in 32 bits, even when rounded up to a whole tile.
NARROW = 2**31 - 2**16


def kind_below(limit: Int | None) -> str:
    """The word that holds every integer in `range(limit)`."""
    return "i32" if limit is not None and limit < NARROW else "i64"


def reciprocal(divisor: Int, bits: int) -> tuple[Int, Int]:
    """`magic` and `shift`, for which `e // divisor == (2 * e * magic) >> (bits + shift)` if `0 <= e < 2**(bits - 1)`.

    `magic` is `2**(bits - 1 + shift) / divisor` rounded up. It fills the word, so it is given as a signed one.
    """
    shift = formula("({} - 1).bit_length()", lambda divisor: (divisor - 1).bit_length(), divisor)
    magic = formula(
        f"-((-{2 ** (bits - 1)} << {{}}) // {{}}) - {2**bits}",
        lambda shift, divisor: -((-(2 ** (bits - 1)) << shift) // divisor) - 2**bits,
        shift,
        divisor,
    )
    return magic, shift


class Limits(dict[Expr, "Int | None"]):
    """For each expression seen so far, a number above all its values, if it has one and cannot be negative."""

    def of(self, expr: Expr) -> Int | None:
        if expr.op != "sum":
            return self.get(expr)
        terms, total = terms_of(expr)
        for term, factor in terms.items():
            limit = self.get(term)
            if limit is None:
                return None
            if factor > 0:
                total = total + limit * factor
        return total if terms else total + 1

    def note(self, expr: Expr) -> None:
        match expr.op:
            case "axis":
                self[expr] = expr.extent  # type: ignore[attr-defined]
            case "check":
                self[expr] = expr.info.size
            case "div" | "given":
                self[expr] = self.of(expr.args[0])
            case "mod":
                self[expr] = expr.args[1].info[1]
            case "search":
                self[expr] = expr.args[0].info[1]
