"""Simplifies a transfer's loop nest, and says how its expressions move along each axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pyindex.host.sym import Int, ceil_div, is_const
from pyindex.plan.expr import Axis, Expr, apply, as_expr, terms_of, walk
from pyindex.plan.transfer import Transfer


class Dependence:
    """The axes that each expression depends on."""

    def __init__(self) -> None:
        self._axes: dict[Expr, frozenset[Expr]] = {}

    def __call__(self, root: Expr) -> frozenset[Expr]:
        if root not in self._axes:
            for expr in walk([root], lambda expr: [arg for arg in expr.args if arg not in self._axes]):
                own = frozenset([expr] if expr.op == "axis" else [])
                self._axes[expr] = own.union(*(self._axes[arg] for arg in expr.args))
        return self._axes[root]

    def stride(self, address: Expr, axis: Expr) -> Int | None:
        """How far the address moves with each step of the axis, or `None` if it moves unevenly."""
        terms = terms_of(address)[0]
        if any(term is not axis and axis in self(term) for term in terms):
            return None
        return terms.get(axis, 0)


def simplify(transfer: Transfer) -> Transfer:
    """The same work in the fewest loops: at least one, and none of extent 1 beside another."""
    fixed = 2 if transfer.splits else 0
    units: dict[Expr, Expr] = {axis: as_expr(0) for axis in transfer.axes[fixed:] if axis.extent == 1}
    transfer = transfer.rewritten([axis for axis in transfer.axes if axis not in units] or [Axis(1)], units)
    return _merged(_contiguous_last(transfer, fixed), fixed)


def innermost(transfer: Transfer, *axes: Axis) -> Transfer:
    """The transfer with these loops last, in this order."""
    return dataclasses.replace(transfer, axes=(*(other for other in transfer.axes if other not in axes), *axes))


def split(transfer: Transfer, axis: Axis, size: Int) -> tuple[Transfer, Axis, Axis]:
    """One loop as two: blocks, and the `size` points of each. The last block overlaps the one before, so the axis must
    be at least that long, and running a point twice must do no harm."""
    blocks, points = Axis(ceil_div(axis.extent, size)), Axis(size)
    at = transfer.axes.index(axis)
    axes = (*transfer.axes[:at], blocks, points, *transfer.axes[at + 1 :])
    return transfer.rewritten(axes, {axis: apply("min", blocks * size, axis.extent - size) + points}), blocks, points


def _contiguous_last(transfer: Transfer, fixed: int) -> Transfer:
    """Loop innermost along the target's memory. An owned axis may move: points that differ in it never collide."""
    terms = terms_of(transfer.address)[0]
    for axis in transfer.axes[fixed:]:
        if axis.owned and any(is_const(terms.get(axis, 0), unit) for unit in (1, -1)):
            return innermost(transfer, axis)
    return transfer


def _forms(roots: Iterable[Expr]) -> list[dict[Expr, Int]]:
    """Every linear form in which an axis appears."""
    roots = list(roots)
    used = [*roots, *(arg for expr in walk(roots) if expr.op != "sum" for arg in expr.args)]
    return [terms_of(expr)[0] for expr in used if expr.op in ("sum", "axis")]


def _continues(forms: list[dict[Expr, Int]], outer: Axis, inner: Axis) -> bool:
    if any((outer in form) != (inner in form) for form in forms):
        return False
    return all(form[outer] == form[inner] * inner.extent for form in forms if outer in form)


def _merged(transfer: Transfer, fixed: int) -> Transfer:
    # outer * n * k + inner * k -> both * k, when `inner` has extent n and that is so wherever either appears
    for position in reversed(range(fixed, len(transfer.axes) - 1)):
        outer, inner = transfer.axes[position : position + 2]
        if outer.owned == inner.owned and _continues(_forms(transfer.roots), outer, inner):
            both = Axis(outer.extent * inner.extent, outer.owned)
            kept = tuple(each for each in transfer.coordinates if _continues(_forms([each]), outer, inner))
            axes = (*transfer.axes[:position], both, *transfer.axes[position + 2 :])
            transfer = dataclasses.replace(transfer, coordinates=kept).rewritten(axes, {outer: as_expr(0), inner: both})
    return transfer
