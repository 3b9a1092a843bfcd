"""The address map: for each element of a chain's result, where it comes from.

Each dimension of the result is a mixed-radix number whose digits are loop axes. Flattening or regrouping dimensions
only moves axes between them. Any other step retires some axes by defining them in terms of new ones, and the
definitions are substituted once, at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from pyindex.errors import out_of_range
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, formula, product
from pyindex.parse.chain import Policy
from pyindex.plan import values
from pyindex.plan.expr import (
    Axis,
    Bound,
    Expr,
    apply,
    as_expr,
    both,
    check,
    divide,
    load,
    select,
    substitute,
    terms_of,
    weighted,
)
from pyindex.plan.layout import dense_strides


class Dim(NamedTuple):
    """A dimension of the result so far: its size, its stride in eager torch, and its axes, outermost first."""

    size: Int
    stride: Int
    axes: tuple[Axis, ...] = ()

    @staticmethod
    def fresh(size: Int, stride: Int, owned: bool) -> Dim:
        return Dim(size, stride, (Axis(size, owned),))

    @property
    def owned(self) -> bool:
        return all(axis.owned or axis.extent == 1 for axis in self.axes)

    @property
    def coordinate(self) -> Expr:
        return weighted(zip(self.axes, dense_strides([axis.extent for axis in self.axes]), strict=True))


class AddressMap:
    def __init__(self, source: Operand, policy: Policy, owned: bool = True) -> None:
        self.source = source
        self.policy = policy
        self.dims = [Dim.fresh(size, stride, owned) for size, stride in zip(source.shape, source.strides, strict=True)]
        #: The source's coordinates.
        self.roots = [dim.axes[0] for dim in self.dims]
        self.definitions: dict[Expr, Expr] = {}
        #: The innermost axis: the two words of a complex number, or the one word of any other.
        self.part = Axis(2 if source.dtype.is_complex else 1)
        self.address = self.word_address(source.strides)
        self.value = values.signed(load(source, self.address), source, self.part)
        #: Where the element exists. Elsewhere `value` is the fill, and a write is dropped.
        self.valid: Expr | None = None
        #: Checks are kept apart, because an address need not depend on them: think of an index into a stride of 0.
        self.checks: list[Expr] = []
        #: The dtype of `value`, and the casts that follow the kernel.
        self.word_dtype = source.dtype
        self.late_casts: list[torch.dtype] = []
        #: The step being applied, and the last one at which eager torch would have copied; both count from 1.
        self.step = 1
        self.last_copy = 0
        #: Whether every element is the fill.
        self.all_fill = False
        #: The first step that reaches an element more than once by its nature.
        self.repeated_by: str | None = None
        self.place = ""

    @property
    def dtype(self) -> torch.dtype:
        return self.late_casts[-1] if self.late_casts else self.word_dtype

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def strides(self) -> tuple[Int, ...]:
        return tuple(dim.stride for dim in self.dims)

    @property
    def numel(self) -> Int:
        return product(self.shape)

    def word_address(self, strides: Sequence[Int]) -> Expr:
        """The word that each element of the result so far occupies in a tensor with these strides."""
        elements = [(dim.coordinate, stride * self.part.extent) for dim, stride in zip(self.dims, strides, strict=True)]
        return weighted([*elements, (self.part, 1)])

    def first_element(self) -> Int:
        """Where the result starts in the source, if no index tensor has a say."""
        origin: dict[Expr, Expr] = {axis: as_expr(0) for dim in self.dims for axis in dim.axes}
        (address,) = substitute([self.address], {**self.definitions, **origin, self.part: as_expr(0)})
        return terms_of(address)[1] // self.part.extent

    def define(self, dim: Dim, coordinate: Expr | Int) -> None:
        """Retire the axes of `dim`, given its coordinate in terms of live axes."""
        rest = as_expr(coordinate)
        digits = list(dim.axes) if len(dim.axes) < 2 else [axis for axis in dim.axes if axis.extent > 1]
        self.definitions.update((axis, as_expr(0)) for axis in dim.axes)
        for axis in reversed(digits[1:]):
            rest, self.definitions[axis] = divide(rest, axis.extent)
        if digits:
            self.definitions[digits[0]] = rest

    def restrict(self, dim: Dim, start: Int, length: Int, step: Int = 1) -> Dim:
        """The `length` positions of `dim` from `start`, `step` apart."""
        kept = Dim.fresh(length, dim.stride * (step if step > 0 else -step), dim.owned)
        self.define(dim, kept.coordinate * step + start)
        return kept

    def broadcast(self, dim: Dim, size: Int) -> Dim:
        """A dimension of size 1, repeated."""
        self.define(dim, 0)
        return Dim.fresh(size, 0, owned=False)

    def copied(self, strides: Sequence[Int] | None = None) -> None:
        """Note that eager torch copies here, into these strides or else contiguous ones."""
        self.last_copy = self.step
        self.restride(dense_strides(self.shape) if strides is None else strides)

    def restride(self, strides: Sequence[Int]) -> None:
        self.dims = [Dim(dim.size, stride, dim.axes) for dim, stride in zip(self.dims, strides, strict=True)]

    def cast(self, dtype: torch.dtype) -> None:
        if self.late_casts or not {self.word_dtype, dtype} <= values.CASTABLE:
            self.late_casts.append(dtype)
        else:
            self.value, self.word_dtype = values.cast(self.value, self.word_dtype, dtype), dtype

    def absorb(self, other: AddressMap, dims: Sequence[Dim]) -> Expr:
        """The value of another map, broadcast against `dims` of this one."""
        for theirs, ours in zip(reversed(other.dims), reversed(dims), strict=False):
            other.define(theirs, ours.coordinate if theirs.size == ours.size else 0)
        for extra in other.dims[: max(other.ndim - len(dims), 0)]:
            other.define(extra, 0)
        other.definitions[other.part] = self.part if other.word_dtype.is_complex else as_expr(0)
        self.definitions.update(other.definitions)
        self.checks += other.checks
        return other.value

    def look_up(self, dim: Dim, number: int, index: AddressMap, dims: Sequence[Dim], from_end: bool) -> None:
        """Define `dim`, which the caller knows as dimension `number`, by the entries of `index` broadcast to `dims`."""
        entry = values.cast(self.absorb(index, dims), index.dtype, torch.int64)
        if dim.size != 0:
            self.define(dim, self._position(entry, dim.size, number, from_end, index.dtype))
        elif 0 not in [*(each.size for each in dims)]:
            self.look_up_nothing(number, entry)

    def look_up_nothing(self, number: int, entry: Expr) -> None:
        """Index an empty dimension, where every entry is out of range."""
        if self.policy.mode not in ("fill", "k2"):
            raise out_of_range("0, like any other,", number, 0)
        self.value, self.valid, self.all_fill = self._fill(), None, True
        self.checks = [self._only_minus_one(entry, 0, number)] if self.policy.mode == "k2" else []

    def _only_minus_one(self, entry: Expr, size: Int, number: int) -> Expr:
        return check(entry, apply("inside", entry + 1, size + 1), entry, Bound(number, size, self.place, sync=False))

    def _position(self, entry: Expr, size: Int, number: int, from_end: bool, dtype: torch.dtype) -> Expr:
        mode, negative = self.policy.mode, apply("less", entry, 0)
        # A uint64 entry of 2**63 or more looks negative here, and is too large.
        huge = dtype == torch.uint64
        from_end = from_end and dtype.is_signed and mode != "k2"
        position = select(negative, entry + size, entry) if from_end else entry
        if mode == "wrap":
            rest = apply("rem", entry, size)
            if huge:
                carry = formula("2**64 % {}", lambda size: 2**64 % size, size)
                rest = select(negative, apply("rem", rest + carry, size), rest)
            return apply("offset", select(apply("less", rest, 0), rest + size, rest))
        if mode == "clip":
            position = select(negative, size, position) if huge else apply("max", position, 0)
            return apply("offset", apply("min", position, size - 1))
        inside = apply("inside", position, size)
        if mode in ("raise", "check"):
            self.checks.append(
                check(position, inside, entry, Bound(number, size, self.place, mode == "check", from_end))
            )
            return self.checks[-1]
        if mode == "k2":
            self.checks.append(self._only_minus_one(entry, size, number))
        self.keep_where(inside)
        return apply("offset", select(inside, position, 0))

    def keep_where(self, flag: Expr) -> None:
        self.valid = both(self.valid, flag)
        self.value = select(flag, self.value, self._fill())

    def _fill(self) -> Expr:
        fill = self.policy.fill_tensor(self.source.dtype, self.word_dtype)
        return values.constant(values.words_of(fill), self.word_dtype, self.part)
