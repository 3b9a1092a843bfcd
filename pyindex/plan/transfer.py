"""A transfer: the one statement that a kernel runs at every point of a loop nest. Reads, writes and gradients are all
transfers, which differ in the side that the address map is on."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import torch

from pyindex.host.operand import Operand
from pyindex.host.sym import Int, hint, product
from pyindex.plan import layout, values
from pyindex.plan.address_map import AddressMap
from pyindex.plan.expr import Axis, Expr, as_expr, axes_of, substitute, walk

REDUCTIONS = ("sum", "amin", "amax")


@dataclasses.dataclass(frozen=True, eq=False)
class Transfer:
    """For each point of `axes`: run the `checks`, then, where `valid`, combine `value` into `target[address]`.

    Where two points reach one address, the later in the order of `axes` wins. Without a target it only checks.
    With `splits`, a contiguous 1-D operand, the first two axes are a row and a position, and only the points with
    `splits[row] <= position < splits[row + 1]` exist. The operands that it reads do not overlap the target.
    """

    axes: tuple[Axis, ...]
    target: Operand | None
    address: Expr
    value: Expr
    checks: tuple[Expr, ...] = ()
    valid: Expr | None = None
    reduce: str | None = None
    #: The coordinates of the target that `address` stands for, longest dimension first.
    coordinates: tuple[Expr, ...] = ()
    splits: Operand | None = None
    #: Whether a sum must give the same bits on every run.
    repeatable: bool = False

    @property
    def roots(self) -> list[Expr]:
        return [*self.checks, *([] if self.valid is None else [self.valid]), self.address, self.value]

    @property
    def size(self) -> Int:
        """The number of points."""
        return product(axis.extent for axis in self.axes[self.splits is not None :])

    @property
    def distinct(self) -> bool:
        """Whether every point has an address of its own."""
        return all(axis.owned or axis.extent == 1 for axis in self.axes)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of one word of the target."""
        assert self.target is not None
        return values.real_dtype(self.target.dtype)

    def loads(self) -> list[Expr]:
        return [expr for expr in walk(self.roots) if expr.op == "load"]

    def rewritten(self, axes: Sequence[Axis], definitions: Mapping[Expr, Expr]) -> Transfer:
        *rest, address, value = substitute([*self.coordinates, *self.roots], definitions)
        valid = None if self.valid is None else rest.pop()
        coordinates, checks = tuple(rest[: len(self.coordinates)]), tuple(rest[len(self.coordinates) :])
        return dataclasses.replace(
            self, axes=tuple(axes), address=address, value=value, checks=checks, valid=valid, coordinates=coordinates
        )

    def checks_only(self) -> Transfer:
        """The pass that finds a bad index before anything is written."""
        used = axes_of(*self.checks, *(self.axes[:2] if self.splits else ()))
        axes = [Axis(axis.extent) for axis in self.axes if axis in used]
        renamed: dict[Expr, Expr] = dict(zip((axis for axis in self.axes if axis in used), axes, strict=True))
        return Transfer((), None, as_expr(0), as_expr(0), self.checks, splits=self.splits).rewritten(axes, renamed)


def _axes(plan: AddressMap, order: Sequence[int]) -> list[Axis]:
    axes = [axis for number in order for axis in plan.dims[number].axes]
    if plan.part.extent == 1:
        plan.definitions[plan.part] = as_expr(0)
        return axes
    return [*axes, plan.part]


def result_strides(plan: AddressMap) -> list[Int]:
    """Eager torch's strides, with the gaps closed."""
    order = layout.stride_order(plan.shape, plan.strides)
    dense = plan.numel != 0 and layout.lies_in(plan.shape, plan.strides, order)
    return list(plan.strides) if dense else layout.dense_strides(plan.shape, order)


def read(plan: AddressMap, out: Operand) -> Transfer:
    """`out[...] = chain`, looping in the order of `out`'s memory."""
    value = values.signed(plan.value, out, plan.part)
    axes = _axes(plan, layout.stride_order(out.shape, out.strides))
    # Each point has its own element of `out`, whatever it reads.
    owned = [Axis(axis.extent) for axis in axes]
    transfer = Transfer((), out, plan.word_address(out.strides), value, tuple(plan.checks))
    return transfer.rewritten(owned, {**plan.definitions, **dict(zip(axes, owned, strict=True))})


def write(plan: AddressMap, value: AddressMap | values.Scalar, reduce: str | None) -> Transfer:
    """`chain = value`, or a reduction into it."""
    target = plan.source
    if isinstance(value, values.Scalar):
        word = values.constant(value, target.dtype, plan.part)
    else:
        word = values.cast(plan.absorb(value, plan.dims), value.word_dtype, target.dtype)
    if target.neg:
        reduce = {"amin": "amax", "amax": "amin"}.get(reduce or "", reduce)
    longest = sorted(plan.roots, key=lambda root: hint(root.extent), reverse=True)
    transfer = Transfer(
        (),
        target,
        plan.address,
        values.signed(word, target, plan.part),
        tuple(plan.checks),
        plan.valid,
        reduce,
        tuple(root for root in longest if root.owned),
    )
    return transfer.rewritten(_axes(plan, range(plan.ndim)), plan.definitions)
