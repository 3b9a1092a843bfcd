"""The shape of a ragged tensor: row splits for each axis after the first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_compiling

from pyindex import private
from pyindex.parse.resolve import integer
from pyindex.ragged import kernels, lists, text
from pyindex.ragged.splits import checked, dtype_for

Device = torch.device | str | int | None


class RaggedShape:
    """Axis 0 has `dim0` items, and `row_splits(a)` cuts the items of axis `a` into one row for each of axis `a - 1`.

    Build one from text such as `"[ [ x x ] [ ] [ x ] ]"`, or with `from_splits`.
    """

    __slots__ = ("_splits", "_stamps", "_total")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, source: str, device: Device = None) -> None:
        if not isinstance(source, str):
            raise TypeError(f"RaggedShape() takes text, not {type(source).__name__}: see RaggedShape.from_splits")
        values, splits = lists.flattened(text.parse(source, text.placeholder), None)
        self._set(splits_from_lists(splits, device), len(values))

    def _set(self, splits: Sequence[torch.Tensor], total: int) -> None:
        self._splits = tuple(splits)
        self._total = total
        self._stamps = None if is_compiling() else list(map(private.stamp, splits))

    @staticmethod
    def _of(splits: Sequence[torch.Tensor], total: int) -> RaggedShape:
        """A shape from splits that are known to be sound."""
        shape = object.__new__(RaggedShape)
        shape._set(splits, total)
        return shape

    @staticmethod
    def from_splits(*row_splits: Any) -> RaggedShape:
        """The shape with these row splits, outermost first."""
        return RaggedShape._of(*checked(row_splits, None, None))

    @property
    def splits(self) -> tuple[torch.Tensor, ...]:
        """The row splits of every axis. They are checked again if they have been changed in place."""
        if not is_compiling() and self._stamps and list(map(private.stamp, self._splits)) != self._stamps:
            self._set(*checked(self._splits, self._total, None))
        return self._splits

    @property
    def dim0(self) -> int:
        return self._splits[0].shape[0] - 1

    @property
    def num_axes(self) -> int:
        return len(self._splits) + 1

    @property
    def device(self) -> torch.device:
        return self._splits[0].device

    def numel(self) -> int:
        """The number of values."""
        return self._total

    def _axis(self, axis: Any, lowest: int) -> int:
        number = integer(axis, "axis")
        if not lowest <= number < self.num_axes:
            raise IndexError(f"axis {number} is out of range: it must be in [{lowest}, {self.num_axes - 1}]")
        return number

    def tot_size(self, axis: int) -> int:
        """The number of items on an axis, over all rows."""
        axis = self._axis(axis, 0)
        return self._total if axis == len(self._splits) else self._splits[axis].shape[0] - 1

    def tot_sizes(self) -> tuple[int, ...]:
        return tuple([self.tot_size(axis) for axis in range(self.num_axes)])

    def row_splits(self, axis: int) -> torch.Tensor:
        """Where each row begins on an axis from 1, then where the last ends. It is int32 while that suffices."""
        return self.splits[self._axis(axis, 1) - 1]

    def row_ids(self, axis: int) -> torch.Tensor:
        """The row that holds each item of an axis from 1."""
        splits = self.row_splits(axis)
        return kernels.row_ids(splits, self.tot_size(axis), dtype_for(splits.shape[0] - 1))

    def to(self, device: Device) -> RaggedShape:
        return RaggedShape._of([each.to(device) for each in self.splits], self._total)

    def to_str(self) -> str:
        """The whole shape in k2's text form."""
        return text.written(["x"] * self._total, self.splits)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedShape):
            return NotImplemented
        if self.tot_sizes() != other.tot_sizes():
            return False
        return all(
            torch.equal(ours, theirs.to(self.device)) for ours, theirs in zip(self.splits, other.splits, strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedShape.from_splits, self.splits

    def __repr__(self) -> str:
        if not private.has_data(self._splits[0]):
            return f"RaggedShape(tot_sizes={self.tot_sizes()})"
        return f"RaggedShape('{lists.summary(self.splits, self._total, lambda position: 'x')}')"


def splits_from_lists(splits: list[list[int]], device: Device) -> list[torch.Tensor]:
    return [torch.tensor(edges, dtype=dtype_for(edges[-1]), device=device) for edges in splits]
