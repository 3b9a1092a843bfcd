"""Random tensors to benchmark with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

#: Large tensors repeat a random block, which is far quicker than drawing them. Its length is prime, so rows differ.
_BLOCK = 1_000_003


def _repeated(block: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    flat = torch.empty(math.prod(shape), dtype=block.dtype, device=block.device)
    for part in flat.split(_BLOCK):
        part.copy_(block[: len(part)])
    return flat.view(tuple(shape))


def values(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    count = min(_BLOCK, math.prod(shape))
    if dtype.is_floating_point or dtype.is_complex:
        block = torch.randn(count, dtype=torch.complex64 if dtype.is_complex else torch.float32, device=device)
    else:
        limit = 2 if dtype == torch.bool else min(torch.iinfo(dtype).max, 1 << 15)
        block = torch.randint(limit, (count,), device=device)
    return _repeated(block.to(dtype), shape)


def whole_numbers(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Small whole numbers, whose sums in float32 are exact in any order."""
    return _repeated(torch.randint(-4, 5, (min(_BLOCK, math.prod(shape)),), device=device).to(dtype), shape)


def mask(shape: Sequence[int], share: float, device: torch.device) -> torch.Tensor:
    """A mask with exactly `round(share * numel)` entries set."""
    count = math.prod(shape)
    return (torch.randperm(count, device=device) < round(share * count)).view(tuple(shape))


def index(shape: Sequence[int], size: int, dtype: torch.dtype, device: torch.device, equal: float) -> torch.Tensor:
    """Uniform entries below `size`, except that a share of `equal` are one and the same."""
    limit = max(1, size)
    entries = torch.randint(limit, tuple(shape), device=device)
    if equal:
        entries.masked_fill_(torch.rand(tuple(shape), device=device) < equal, torch.randint(limit, (), device=device))
    return entries.to(dtype)
