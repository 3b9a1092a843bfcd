"""Pads ragged axes into dense ones, from the last axis up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pyindex.parse.chain import Policy, checked_fill, policy
from pyindex.ragged import kernels
from pyindex.ragged.select import OutputSize, given_sizes
from pyindex.ragged.splits import dtype_for, sizes_below

#: From this width a CPU does better to fill and then copy whole rows than to choose for each element.
WIDE_ROW = 12


def _widths(values: torch.Tensor, splits: Sequence[torch.Tensor], output_size: OutputSize) -> list[int]:
    if output_size is None:
        longest = [each.diff().max() if len(each) > 1 else each[0] for each in splits]
        widths = torch.stack(longest).tolist()
        if not all(0 <= width <= size for width, size in zip(widths, sizes_below(splits, len(values)), strict=True)):
            raise ValueError(f"the row splits were changed: no axis can have longest rows of {widths}")
        return widths
    sizes = given_sizes(output_size)
    if len(sizes) == len(splits):
        return sizes
    widths = sizes[1 : len(splits) + 1]
    if len(widths) < len(splits) or sizes != [len(splits[0]) - 1, *widths, *values.shape[1:]]:
        raise ValueError(
            f"output_size must be a width for each of the {len(splits)} ragged axes or the whole padded shape, "
            f"not {output_size}"
        )
    return widths


def _padded_axis(values: torch.Tensor, splits: torch.Tensor, width: int, fill: Policy, cuts: bool) -> torch.Tensor:
    total, rows = values.shape[0], splits.shape[0] - 1
    if total == 0:
        index = splits.new_full((rows * width,), -1)
    elif kernels.is_watched(values):
        items = torch.arange(total, dtype=dtype_for(total), device=values.device)
        index = kernels.pad(items, splits, width, policy("k2", -1)).flatten()
    elif values.dim() == 1 and values.is_cpu and width >= WIDE_ROW and not cuts:
        return kernels.place_rows(values, splits, width, fill)
    else:
        return kernels.pad(values, splits, width, fill)
    return kernels.index_select(values, index, fill).reshape(rows, width, *values.shape[1:])


def padded(values: torch.Tensor, splits: Sequence[torch.Tensor], fill: Any, output_size: OutputSize) -> torch.Tensor:
    filler = policy("k2", checked_fill(fill, values.dtype))
    for each, width in reversed(list(zip(splits, _widths(values, splits, output_size), strict=True))):
        values = _padded_axis(values, each, width, filler, cuts=output_size is not None)
    return values
