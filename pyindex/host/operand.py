"""What the planner knows about a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pyindex.host.sym import Int, product


class Operand:
    """A tensor's metadata, symbolic or concrete. `name` is the host variable that holds the tensor.

    `example` is the tensor in this call; one that the host function allocates has none.
    """

    def __init__(
        self,
        shape: Sequence[Int],
        strides: Sequence[Int],
        dtype: torch.dtype,
        device: torch.device,
        name: str = "",
        example: torch.Tensor | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.dtype = dtype
        self.device = device
        self.name = name
        self.example = example
        self.conj = example is not None and example.is_conj()
        self.neg = example is not None and example.is_neg()
        self.requires_grad = example is not None and example.requires_grad

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Int:
        return product(self.shape)

    @property
    def span(self) -> Int:
        """How many elements lie from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        if self.is_dense():
            return self.numel
        return sum(((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)), 1)

    def is_dense(self) -> bool:
        """Whether the elements fill their span exactly once."""
        return self._packs(exactly=True)

    def may_overlap(self) -> bool:
        """Whether two elements might share an address."""
        return not self._packs(exactly=False)

    def _packs(self, exactly: bool) -> bool:
        dims = [(stride, size) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        reach: Int = 1
        for stride, size in sorted(reversed(dims), key=lambda dim: dim[0]):
            if stride == reach:
                reach = stride * size
            elif exactly or stride < reach:
                return False
            else:
                reach = reach + stride * (size - 1)
        return True


def map_leaves(value: Any, change: Any) -> Any:
    """Rebuild nested tuples and slices with `change` applied to everything else."""
    if isinstance(value, tuple):
        items = [map_leaves(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, slice):
        return slice(change(value.start), change(value.stop), change(value.step))
    return change(value)


def leaves(value: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """The instances of `kind` in nested tuples, in order."""
    found = []
    for item in value if isinstance(value, tuple) else (value,):
        if isinstance(item, tuple):
            found += leaves(item, kind)
        elif isinstance(item, kind):
            found.append(item)
    return found


def describe(value: Any) -> Any:
    """`value` with each tensor replaced by its concrete `Operand`, for planning without a trace."""

    def operand(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return Operand(leaf.shape, leaf.stride(), leaf.dtype, leaf.device, example=leaf)

    return map_leaves(value, operand)
