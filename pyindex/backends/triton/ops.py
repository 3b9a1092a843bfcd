"""The expressions that this back end adds to the planner's.

| op | args | meaning |
|---|---|---|
| given | e, flag | `e`; unless `flag`, nothing that depends on it is read, checked or written |
| or_else | e, default | `e`, or `default` where a `given` or a check under it has failed |
| differ, or, not | | as named |
| search | rows, position | the last row that starts at or before the position, in the splits that are its `info` |
| run | see `Run` | the value of a transfer whose lanes each reduce several points in a loop |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from pyindex.host.operand import Operand
from pyindex.host.sym import Int, product
from pyindex.plan import values
from pyindex.plan.expr import Axis, Expr, as_expr, divide, load, weighted
from pyindex.plan.layout import dense_strides


class Run(NamedTuple):
    """A loop of `steps` values of an axis. The points from a `begins` to an `ends` share an address, and are reduced in
    a register. Where not `direct`, the result goes to `slot` of a buffer of partial results, and not to the target."""

    value: Expr
    steps: Expr
    begins: Expr
    ends: Expr
    direct: Expr
    slot: Expr

    def over(self, step: Axis, partials: Operand | None = None) -> Expr:
        return Expr("run", self.value.kind, *self, info=(step, partials))


def given(expr: Expr, flag: Expr | None) -> Expr:
    return expr if flag is None else Expr("given", expr.kind, expr, flag)


def or_else(expr: Expr, default: Expr) -> Expr:
    return Expr("or_else", expr.kind, expr, default)


def flag(op: str, *args: Expr | Int) -> Expr:
    return Expr(op, "flag", *map(as_expr, args))


def integer_at(operand: Operand, address: Expr) -> Expr:
    return values.cast(load(operand, address), operand.dtype, torch.int64)


def size_of(axes: Sequence[Axis]) -> Int:
    return product(axis.extent for axis in axes)


def numbered(axes: Sequence[Axis]) -> Expr:
    """The number of a point, counting in the order of the axes."""
    return weighted(zip(axes, dense_strides([axis.extent for axis in axes]), strict=True))


def digits(number: Expr, axes: Sequence[Axis]) -> dict[Expr, Expr]:
    """The point with this number: the inverse of `numbered`."""
    found: dict[Expr, Expr] = {}
    for axis in reversed(axes[1:]):
        number, found[axis] = divide(number, axis.extent)
    return {**found, axes[0]: number} if axes else {}
