"""Chooses how the innermost loops of a CPU kernel run. Each comparison of a size here makes a size class."""

from __future__ import annotations

import dataclasses
from typing import Literal, NamedTuple

from pyindex.host.sym import Int, is_const
from pyindex.plan.expr import Axis, Expr, terms_of, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

VECTOR_BYTES = 64
#: With fewer points than this, one plain kernel serves all shapes.
TUNED_POINTS = 8192
JAMMED_ROWS = 4


class Style(NamedTuple):
    """How the innermost loop runs.

    - "vector": `lanes` points at once.
    - "tile": a transpose in registers. It loads `rows` lanes along the loop before, and stores `lanes` along the last.
    - "fold": a reduction into one word, held in a register.
    - "scalar": point by point, for `rows` values of the loop before at once, which share their lookups.
    """

    name: Literal["vector", "tile", "fold", "scalar"]
    lanes: int = 1
    rows: int = 1


def _lanes(transfer: Transfer, axis: Axis, depends: Dependence, strides: tuple[int, ...]) -> int:
    """How many values along the axis can be read at once: only loads with these strides may depend on it."""
    roots = [*transfer.checks, transfer.value, *([transfer.valid] if transfer.valid else [])]
    widest = word_bytes(transfer.value.kind)
    for expr in walk(roots, lambda expr: () if expr.op == "load" else expr.args):
        if axis not in depends(expr):
            continue
        if expr.op in ("axis", "check"):
            return 1
        if expr.op == "load":
            stride = depends.stride(expr.args[0], axis)
            if stride is None or not (is_const(stride, 1) or stride in strides):
                return 1
        widest = max(widest, word_bytes(expr.kind) if expr.kind[0] == "i" else 1)
    return VECTOR_BYTES // widest


def _power_of_two(extent: Int, most: int) -> int:
    return next(size for size in (16, 8, 4, 2, 1) if size <= most and (size == 1 or extent >= size))


def _before_last(transfer: Transfer, axis: Axis) -> Transfer:
    *outer, inner = transfer.axes
    return dataclasses.replace(transfer, axes=(*(other for other in outer if other is not axis), axis, inner))


def choose_style(transfer: Transfer, depends: Dependence, tuned: bool, whole_rows: bool) -> tuple[Transfer, Style]:
    """The style, and the transfer with its loops in the order that the style needs."""
    inner = transfer.axes[-1]
    stride = depends.stride(transfer.address, inner)
    if transfer.target is None:
        return transfer, Style("scalar")
    if transfer.reduce and inner not in depends(transfer.address):
        return transfer, Style("fold")
    dense = stride is not None and is_const(stride, 1)
    if dense and (lanes := _lanes(transfer, inner, depends, (-1, 2, 3, 4) if tuned else ())) > 1:
        return transfer, Style("vector", lanes)
    if not tuned or transfer.splits or not whole_rows:
        return transfer, Style("scalar")
    others = [axis for axis in reversed(transfer.axes[:-1]) if axis.owned]
    if dense and transfer.distinct and not transfer.reduce and not transfer.valid:
        for axis in others:
            if axis in depends(transfer.value) and (lanes := _lanes(transfer, axis, depends, ())) > 1:
                if axis.extent >= 4:
                    style = Style("tile", _power_of_two(inner.extent, lanes), _power_of_two(axis.extent, lanes))
                    return _before_last(transfer, axis), style
                break
    lookups = [load for load in transfer.loads() if inner in depends(load) and _is_index(transfer, load)]
    if (
        lookups
        and others
        and others[0] is transfer.axes[-2]
        and not any(others[0] in depends(each) for each in lookups)
    ):
        return transfer, Style("scalar", rows=JAMMED_ROWS)
    return transfer, Style("scalar")


def _is_index(transfer: Transfer, load: Expr) -> bool:
    return load in walk([transfer.address, *(each.args[0] for each in transfer.loads())])


def find_runs(transfer: Transfer, depends: Dependence) -> tuple[Expr, Expr] | None:
    """A dividend and divisor such that the innermost loop needs no division between two multiples of the divisor."""
    inner = transfer.axes[-1]
    for expr in walk(transfer.roots):
        if expr.op in ("div", "mod") and inner in depends(expr):
            stride = depends.stride(expr.args[0], inner)
            long_enough = stride is not None and stride == 1 and terms_of(expr.args[1])[1] >= 4
            return (expr.args[0], expr.args[1]) if long_enough else None
    return None
