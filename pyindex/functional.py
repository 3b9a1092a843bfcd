"""TensorRT-LLM's four indexing functions. A tensor gives a tensor; a `View` gives a `View`, so they fuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyindex.parse.chain import is_integral
from pyindex.parse.indexers import MASK_DTYPES
from pyindex.parse.resolve import integer
from pyindex.views import View, view

__all__ = ["expand", "index_select", "squeeze", "unsqueeze"]


def _checked(input: Any) -> Any:
    if not isinstance(input, (torch.Tensor, View)):
        raise TypeError(f"input must be a tensor or a View, not {type(input).__name__}")
    return input


def _dim(dim: Any, count: int, name: str = "dim") -> int:
    number = integer(dim, name)
    if not -count <= number < count:
        raise IndexError(f"{name} {number} is out of range: it must be in [{-count}, {count - 1}]")
    return number % count


def _chained(input: Any, steps: Callable[[View], View]) -> Any:
    return steps(input) if isinstance(input, View) else steps(view(input)).get()


def index_select[Input: (torch.Tensor, View)](input: Input, dim: int, index: torch.Tensor | View) -> Input:
    """Select along `dim` by a 1-D index. Negative entries count from the end."""
    number = _dim(dim, _checked(input).ndim)
    if not isinstance(index, (torch.Tensor, View)) or not is_integral(index.dtype) or index.dtype in MASK_DTYPES:
        raise TypeError(f"index must be a tensor of integers, not {getattr(index, 'dtype', type(index).__name__)}")
    if index.ndim != 1:
        raise ValueError(f"index must be 1-D, not of shape {list(index.shape)}")
    return _chained(input, lambda chain: chain._step("oindex", ((slice(None),) * number + (index,),)))


def expand[Input: (torch.Tensor, View)](input: Input, expand_shape: Sequence[int] | torch.Tensor) -> Input:
    """Repeat the axes of size 1 to `expand_shape`. A smaller size keeps an axis's leading slices."""
    shape = _checked(input).shape
    sizes = [integer(size, "each size in expand_shape") for size in expand_shape]
    if len(sizes) != len(shape):
        raise ValueError(f"expand_shape {sizes} must have one size for each axis of shape {list(shape)}")
    for axis, (size, have) in enumerate(zip(sizes, shape, strict=True)):
        if size < 0 or (size > have and have != 1):
            raise ValueError(f"axis {axis} (size {have}) cannot expand to {size}")
    return input[tuple([slice(size) for size in sizes])].expand(sizes)


def squeeze[Input: (torch.Tensor, View)](
    input: Input, dim: int | Sequence[int] | None = None, zero_is_placeholder: bool = False
) -> Input:
    """Drop the listed axes, or all axes, that have size 1. `zero_is_placeholder` has no effect."""
    ndim = _checked(input).ndim
    listed = range(ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    return input.squeeze(tuple(sorted({_dim(each, ndim) for each in listed})))


def unsqueeze[Input: (torch.Tensor, View)](input: Input, axis: int) -> Input:
    """Insert an axis of size 1 at position `axis` of the result."""
    return input.unsqueeze(_dim(axis, _checked(input).ndim + 1, "axis"))
