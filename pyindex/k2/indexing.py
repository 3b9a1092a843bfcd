"""k2's operations on tensors and ragged tensors."""

from __future__ import annotations

from typing import Any

import torch

from pyindex.parse.chain import Policy, checked_fill, is_integral, policy
from pyindex.plan.lookups import is_index_dtype
from pyindex.plan.values import CASTABLE
from pyindex.ragged import Ragged, RaggedShape, kernels, sums
from pyindex.ragged.keys import Splits, plain_index
from pyindex.ragged.select import OutputSize, bad_entry, check_sizes, given_sizes, select_rows, spans_of
from pyindex.ragged.splits import check_num_axes, dtype_for, first_true, require


def expect(value: Any, name: str, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(f"a {kind.__name__}" for kind in kinds)
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def checked_index(index: Any, name: str, device: torch.device) -> torch.Tensor:
    """A 1-D tensor of integers on the device."""
    expect(index, name, torch.Tensor)
    if not is_index_dtype(index.dtype):
        raise TypeError(f"{name} must hold int32 or int64, not {index.dtype}")
    if index.dim() != 1:
        raise ValueError(f"{name} must be 1-D, not of shape {list(index.shape)}")
    if index.device != device and index.device.type != "cpu":
        raise RuntimeError(f"{name} must be on the CPU or on the source's device ({device}), not {index.device}")
    return plain_index(index.to(device))


def _ragged_index(indexes: Ragged, device: torch.device) -> tuple[torch.Tensor, Splits]:
    entries, splits = indexes._parts()
    return checked_index(entries, "the values of indexes", device), tuple([each.to(device) for each in splits])


def _filling(default_value: Any, dtype: torch.dtype) -> Policy:
    return policy("k2", checked_fill(0 if default_value is None else default_value, dtype))


def index_select(src: torch.Tensor, index: torch.Tensor, default_value: Any = 0) -> torch.Tensor:
    """`src[index]` for a 1-D index, in which -1 gives `default_value`."""
    expect(src, "src", torch.Tensor)
    if src.dim() == 0:
        raise ValueError("src must have at least 1 dimension")
    return kernels.index_select(src, checked_index(index, "index", src.device), _filling(default_value, src.dtype))


def _summed(src: torch.Tensor, indexes: Ragged, default_value: Any) -> torch.Tensor:
    if src.dim() != 1:
        raise ValueError(f"src must be 1-D, not of shape {list(src.shape)}")
    if src.dtype == torch.bool or src.dtype not in (*CASTABLE, torch.complex64, torch.complex128):
        raise TypeError(f"a src of {src.dtype} cannot be summed")
    if indexes.num_axes != 2:
        raise ValueError(f"indexes must have 2 axes to be summed, not {indexes.num_axes}")
    entries, (splits,) = _ragged_index(indexes, src.device)
    return sums.sum_rows(src, entries, splits, _filling(default_value, src.dtype))


def index_and_sum(src: torch.Tensor, indexes: Ragged) -> torch.Tensor:
    """For each row of `indexes`, the sum of the elements of the 1-D `src` that it names. -1 adds nothing."""
    expect(src, "src", torch.Tensor)
    expect(indexes, "indexes", Ragged)
    return _summed(src, indexes, 0)


def index_tensor(
    src: torch.Tensor, indexes: torch.Tensor | Ragged, *, default_value: Any = 0, reduce: bool = True
) -> Any:
    """`index_select` for a dense index. A ragged one gives a `Ragged` of its shape, or for a float `src` the sums of
    its rows, unless `reduce` is false."""
    expect(src, "src", torch.Tensor)
    expect(indexes, "indexes", torch.Tensor, Ragged)
    if isinstance(indexes, torch.Tensor):
        return index_select(src, indexes, default_value)
    if reduce and not is_integral(src.dtype):
        return _summed(src, indexes, default_value)
    entries, splits = _ragged_index(indexes, src.device)
    return Ragged._of(index_select(src, entries, default_value), splits)


def _regrouped(shape: RaggedShape, indexes: torch.Tensor, axis: int, wait: bool) -> torch.Tensor:
    """The row splits that leave each selected item of an inner axis in its own row."""
    splits, size = shape.row_splits(axis), shape.tot_size(axis)
    if indexes.shape[0] == 0:
        return torch.zeros_like(splits, dtype=torch.int32)
    if size == 0:
        raise bad_entry(indexes, 0, axis, 0)
    indexes = indexes if indexes.dtype == splits.dtype else indexes.long()
    parents = kernels.index_select(shape.row_ids(axis), indexes, policy("clip"))
    falls = parents[1:] < parents[:-1]

    def diagnose() -> None:
        position = first_true((indexes < 0) | (indexes >= size))
        if position is not None:
            raise bad_entry(indexes, position, axis, size)
        at = first_true(falls) or 0
        raise ValueError(
            f"the rows of an index on axis {axis} must be non-decreasing, but entry {int(indexes[at + 1])} at position "
            f"{at + 1} is in row {int(parents[at + 1])}, after entry {int(indexes[at])} in row {int(parents[at])}"
        )

    low, high = indexes.aminmax()
    message = "an index on an inner axis is out of range, or does not keep the rows in order"
    require((low >= 0) & (high < size) & ~falls.any(), diagnose, message, wait)
    rows = torch.arange(splits.shape[0], dtype=parents.dtype, device=splits.device)
    return torch.searchsorted(parents, rows, out_int32=dtype_for(indexes.shape[0]) == torch.int32)


def index[Source: (Ragged, RaggedShape)](
    src: Source,
    indexes: torch.Tensor,
    need_value_indexes: bool = True,
    axis: int = 0,
    *,
    output_size: OutputSize = None,
) -> tuple[Source, torch.Tensor | None]:
    """Select items of one axis, with all that lies below them. Gives `(ans, value_indexes or None)`.

    `ans.values` is `src.values[value_indexes]`. On axis 0, -1 gives an empty row. On another, entries count over all
    rows, and must not go back to an earlier row. `output_size`, the number of items of `ans` on each axis after
    `axis`, avoids the sync.
    """
    expect(src, "src", Ragged, RaggedShape)
    shape: RaggedShape = src.shape if isinstance(src, Ragged) else src
    values = src._parts()[0] if isinstance(src, Ragged) else None
    splits: Splits = shape.splits
    axis, total = shape._axis(axis, 0), shape.numel()
    indexes = checked_index(indexes, "indexes", shape.device)
    above = (*splits[: axis - 1], _regrouped(shape, indexes, axis, output_size is None)) if axis else ()
    below: Splits
    if axis == len(splits):
        below, size = (), indexes.shape[0]
        check_sizes(given_sizes(output_size), [size])
        value_indexes = indexes.to(dtype_for(total), copy=True) if need_value_indexes else None
        values = None if values is None else kernels.index_select(values, indexes)
    else:
        spans = spans_of(splits[axis:], total, indexes, "bad" if axis else "nothing")
        below, items = select_rows(splits[axis + 1 :], total, spans, output_size, axis)
        size = items.size
        value_indexes = items.positions() if need_value_indexes else None
        values = None if values is None else items.gather(values)
    ans: Any = RaggedShape._of(above + below, size) if values is None else Ragged._of(values, above + below)
    return ans, value_indexes


def index_ragged(
    src: Ragged, indexes: torch.Tensor | Ragged, remove_axis: bool = True, *, output_size: OutputSize = None
) -> Ragged:
    """Replace each entry of `indexes` by that row of `src`, or by an empty row for -1.

    With a ragged index and `remove_axis`, the rows that one row of the index names are joined into one.
    `output_size` is as for `index`.
    """
    expect(src, "src", Ragged)
    expect(indexes, "indexes", torch.Tensor, Ragged)
    if isinstance(indexes, torch.Tensor):
        return index(src, indexes, False, output_size=output_size)[0]
    check_num_axes(src.num_axes + indexes.num_axes - 1 - bool(remove_axis))
    entries, outer = _ragged_index(indexes, src.device)
    values, inner = index(src, entries, False, output_size=output_size)[0]._parts()
    splits = (*outer, *inner)
    if remove_axis:
        splits = (*splits[:-2], kernels.index_select(splits[-1], splits[-2]))
    return Ragged._of(values, splits)
