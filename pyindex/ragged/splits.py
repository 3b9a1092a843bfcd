"""Row splits: their dtype, their checks, and how a check on the device reaches the caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyindex import private
from pyindex.parse.chain import MAX_RANK
from pyindex.plan.lookups import is_index_dtype

MAX_AXES = MAX_RANK
INT32_MAX = 2**31 - 1


def dtype_for(largest: int) -> torch.dtype:
    return torch.int32 if largest <= INT32_MAX else torch.int64


def narrowest(splits: torch.Tensor, total: int) -> torch.Tensor:
    """The splits of an axis of `total` items, in their usual dtype."""
    return splits.int() if total <= INT32_MAX else splits.long()


def check_num_axes(count: int) -> None:
    if count > MAX_AXES:
        raise ValueError(f"a ragged tensor may have at most {MAX_AXES} axes")


def require(condition: torch.Tensor, diagnose: Callable[[], object], message: str, wait: bool) -> None:
    """Unless the condition holds, call `diagnose`, which raises an error that names the place.

    Without `wait` there is no sync, so on a GPU a failure is a device-side assert with this message.
    """
    if wait and private.has_data(condition):
        if not condition:
            diagnose()
        return
    try:
        private.assert_async(condition, message)
    except RuntimeError as error:
        failure = error
    else:
        return
    diagnose()
    raise failure


def first_true(flags: torch.Tensor) -> int | None:
    found = flags.nonzero()
    return int(found[0]) if len(found) else None


def as_tensor(data: Any, what: str, device: torch.device | None = None) -> torch.Tensor:
    """A tensor as it is, or a copy of a list or an array."""
    if isinstance(data, torch.Tensor):
        return data
    if hasattr(data, "__array_interface__"):
        data = data.astype(data.dtype.newbyteorder("="), order="C")
    try:
        return torch.as_tensor(data, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{what} must be a tensor, an array or a list of numbers: {error}") from None


def _as_splits(data: Any, axis: int, device: torch.device | None) -> torch.Tensor:
    splits = as_tensor(data, f"row_splits({axis})", device)
    if splits.dim() != 1 or splits.shape[0] == 0:
        raise ValueError(f"row_splits({axis}) must be 1-D and start with 0, but its shape is {list(splits.shape)}")
    if not is_index_dtype(splits.dtype):
        raise TypeError(f"row_splits({axis}) must hold integers, not {splits.dtype}")
    return splits.to(device, torch.int32 if splits.dtype == torch.int32 else torch.int64)


def sizes_below(splits: Sequence[torch.Tensor], total: int) -> list[int]:
    """The number of items on each axis that the splits cut."""
    return [*[each.shape[0] - 1 for each in splits[1:]], total]


def _diagnose(splits: torch.Tensor, axis: int, total: int) -> None:
    if splits[0] != 0:
        raise ValueError(f"row_splits({axis})[0] is {int(splits[0])}, but row splits must start with 0")
    row = first_true(splits[1:] < splits[:-1])
    if row is not None:
        raise ValueError(
            f"row_splits({axis}) must not decrease, but it falls from {int(splits[row])} to {int(splits[row + 1])} "
            f"at position {row + 1}"
        )
    if int(splits[-1]) != total:
        raise ValueError(
            f"row_splits({axis}) ends with {int(splits[-1])} at position {len(splits) - 1}, "
            f"but axis {axis} has {total} items"
        )


def checked(
    given: Sequence[Any], total: int | None, device: torch.device | None, wait: bool = True
) -> tuple[tuple[torch.Tensor, ...], int]:
    """Sound, contiguous splits of the usual dtype, and the number of values, which is read from them if not given."""
    if not given:
        raise ValueError("a ragged tensor has at least 2 axes, so it needs row splits")
    check_num_axes(len(given) + 1)
    device = _as_splits(given[0], 1, device).device if device is None else device
    splits = [_as_splits(data, axis, device) for axis, data in enumerate(given, 1)]
    total = int(splits[-1][-1]) if total is None else total
    levels = list(zip(splits, sizes_below(splits, total), strict=True))

    def diagnose() -> None:
        for axis, (each, size) in enumerate(levels, 1):
            _diagnose(each, axis, size)

    tests = [(each[0] == 0, each[-1].long() == size, (each[1:] >= each[:-1]).all()) for each, size in levels]
    sound = torch.stack([test for level in tests for test in level]).all()
    require(sound, diagnose, "row splits must rise from 0 to the number of items", wait)
    return tuple([narrowest(each, size).contiguous() for each, size in levels]), total
