"""Resolves the arguments of a step into the few forms that the planner reads.

Lists and arrays become tensors, 0-d tensors and NumPy scalars become ints, masks become positions, and a `View`
becomes its `Chain`. This is the only part of planning that looks at data.
"""

from __future__ import annotations

import array
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch

from pyindex.errors import OutOfRangeError
from pyindex.parse.chain import MAX_RANK, is_integral
from pyindex.parse.indexers import MASK_DTYPES, Entry, Mask, Take, Where
from pyindex.parse.methods import KEY_OPS, LOOKUP_OPS, ChainMethods

#: torch reads a sequence shorter than this as a tuple, if it holds more than numbers.
_LEGACY_TUPLE_LENGTH = 32


class Counts(NamedTuple):
    """Repeat counts for `length` elements, resolved into the position that each output reads."""

    entries: Any
    length: Any


def integer(value: Any, what: str) -> Any:
    if type(value) in (int, torch.SymInt):
        return value
    if isinstance(value, torch.Tensor) and value.numel() == 1 and is_integral(value.dtype):
        return value.item() + 0
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    return int(operator.index(value))


def slice_bound(value: Any) -> Any:
    return None if value is None else int(value) if isinstance(value, bool) else integer(value, "a slice bound")


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array_interface__")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _reads_as_tuple(key: Any) -> bool:
    if not isinstance(key, list) or len(key) >= _LEGACY_TUPLE_LENGTH:
        return False
    if not any([item is None or item is ... or isinstance(item, slice) or hasattr(item, "__len__") for item in key]):
        return False
    # Ask the installed torch, which also gives its own warning.
    return torch.empty(1, 1, device="cpu")[[[0], [0]]].dim() == 1  # type: ignore[index]


class Resolver:
    """Resolves arguments for a chain on `device`. Without `positions`, masks stay unresolved."""

    def __init__(self, device: torch.device, positions: Callable[[torch.Tensor], torch.Tensor] | None) -> None:
        self.device = device
        self.positions = positions

    def step(self, op: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if op in KEY_OPS:
            return (self.key(args[0], op),)
        if op in ("to", "contiguous"):
            return args
        if op in LOOKUP_OPS:
            dim = None if args[0] is None and op == "take_along_dim" else integer(args[0], f"the dim of {op}()")
            return dim, self._lookup(op, args[1])
        if op == "repeat_interleave":
            dim, size = [None if arg is None else integer(arg, "dim or output_size") for arg in (args[0], args[2])]
            return dim, self._counts(args[1], size), size
        what = f"each argument of {op}()"
        if op == "squeeze" and args[0] is None:
            return args
        if op in ("narrow", "select", "unsqueeze", "transpose", "diagonal", "unfold", "flatten"):
            return tuple([integer(arg, what) for arg in args])
        lone = (integer(args[0], what),) if op == "unflatten" else ()
        return lone + tuple([tuple([integer(item, what) for item in arg]) for arg in args[len(lone) :]])

    def key(self, key: Any, op: str) -> Any:
        if isinstance(key, tuple) or (op == "getitem" and _reads_as_tuple(key)):
            return tuple([self._item(item, op) for item in key])
        return self._item(key, op)

    def _item(self, item: Any, op: str) -> Any:
        if isinstance(item, slice):
            return slice(slice_bound(item.start), slice_bound(item.stop), slice_bound(item.step))
        if item is None or item is ... or type(item) in (bool, int, torch.SymInt):
            return item
        if torch.compiler.is_dynamo_compiling() and isinstance(item, numpy.ndarray):
            return self._tensor_item(torch.as_tensor(item), op)
        if isinstance(item, (torch.Tensor, ChainMethods)):
            return self._tensor_item(item, op)
        if _is_sequence(item):
            return self._listed(item, op)
        if _is_array(item):
            if isinstance(item, (numpy.integer, numpy.bool_)):
                return item.item()
            if item.dtype.kind not in ("iubf" if op == "getitem" and item.ndim else "iub") and item.size:
                raise _bad_type(op, f"arrays used as indices must hold integers or bools, not {item.dtype}")
            native = item.astype(item.dtype.newbyteorder("=") if item.dtype.kind in "iub" else "int64", order="C")
            return self._tensor_item(torch.from_numpy(native), op)
        if hasattr(item, "__index__"):
            return int(operator.index(item))
        raise _bad_type(
            "" if isinstance(item, (str, bytes)) else op,
            "only integers, slices, `...`, None, bools and integer or boolean lists, arrays and tensors are valid "
            f"indices, not {type(item).__name__}",
        )

    def _listed(self, items: Any, op: str) -> Any:
        first, depth = items, 0
        while _is_sequence(first) and len(first) and depth <= MAX_RANK:
            first, depth = first[0], depth + 1
        if depth > MAX_RANK:
            raise ValueError(f"an index list may nest at most {MAX_RANK} deep")
        if depth == 1 and set(map(type, items)) == {int}:
            extremes = min(items), max(items)
            if extremes[0] < -(2**63) or extremes[1] >= 2**63:
                raise OutOfRangeError(f"index {max(extremes, key=abs)} does not fit in 64 bits")
            if self.positions is None:
                return Take(torch.tensor(items, dtype=torch.int64, device=self.device), extremes)
            words = array.array("q", list(items) if isinstance(items, bytearray) else items)
            return Take(self._entries(torch.frombuffer(words, dtype=torch.int64)), extremes)
        numbers = _unwrapped(items, 0)
        entries = torch.tensor(numbers, dtype=torch.uint8 if _is_uint8(items) else None, device="cpu")
        if entries.dtype in MASK_DTYPES:
            return self._tensor_item(entries, op)
        if op != "getitem" and entries.numel() and not is_integral(entries.dtype):
            raise TypeError(f"lists used as indices must hold integers or bools, not {entries.dtype}")
        if entries.dtype != torch.int64:
            entries = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        if entries.numel() == 0 or torch.compiler.is_compiling():
            return Take(entries.to(self.device))
        return Take(entries.to(self.device), (int(entries.min()), int(entries.max())))

    def _tensor_item(self, index: Any, op: str) -> Any:
        if not is_integral(index.dtype):
            raise _bad_type(op, f"tensors used as indices must hold integers or bools, not {index.dtype}")
        if index.dtype not in MASK_DTYPES and index.ndim:
            return self._entries(index)
        if isinstance(index, ChainMethods):
            index = index.get()  # type: ignore[attr-defined]
        if index.ndim == 0:
            if index.dtype in MASK_DTYPES:
                return bool(index)
            return Entry(index.item() if self.positions else index)
        if index.dtype == torch.uint8:
            warnings.warn("indexing with dtype torch.uint8 is deprecated: use torch.bool instead", stacklevel=2)
        if self.positions is None:
            return Where(self._entries(index), tuple(index.shape))
        return Mask(self._entries(self.positions(index)), tuple(index.shape))

    def _entries(self, index: Any) -> Any:
        if isinstance(index, ChainMethods):
            index = index._as_index(self.device)  # type: ignore[attr-defined]
            if not isinstance(index, torch.Tensor):
                return index
        if index.device == self.device:
            return index
        if index.device.type != "cpu":
            raise RuntimeError(
                f"indices must be on the CPU or on the source's device ({self.device}), not {index.device}"
            )
        return index.to(self.device)

    def _lookup(self, op: str, index: Any) -> Any:
        if not isinstance(index, (torch.Tensor, ChainMethods)):
            raise TypeError(f"the index of {op}() must be a tensor, not {type(index).__name__}")
        return self._entries(index)

    def _counts(self, repeats: Any, output_size: Any) -> Any:
        if isinstance(repeats, ChainMethods):
            repeats = repeats.get()  # type: ignore[attr-defined]
        if not isinstance(repeats, torch.Tensor):
            return integer(repeats, "the repeats of repeat_interleave()")
        if repeats.dim() > 1 or repeats.dtype not in (torch.int32, torch.int64):
            raise RuntimeError("repeats must be a 0-d or 1-D tensor of int32 or int64")
        if self.positions is None:
            return repeats
        if repeats.numel() == 1:
            return int(repeats)
        if repeats.device.type == "cpu" and bool((repeats < 0).any()):
            raise RuntimeError("repeats can not be negative")
        return Counts(self._entries(torch.repeat_interleave(repeats, output_size=output_size)), len(repeats))


def _unwrapped(items: Any, depth: int) -> Any:
    """Nested sequences with tensors and arrays opened into lists. As in torch, a tensor of one entry is a number."""
    if depth > MAX_RANK:
        raise ValueError(f"an index list may nest at most {MAX_RANK} deep")
    if _is_sequence(items):
        return [_unwrapped(item, depth + 1) for item in items]
    if isinstance(items, torch.Tensor) and items.numel() == 1:
        items = items.reshape(())
    return items.tolist() if hasattr(items, "tolist") else items


def _is_uint8(items: Any) -> bool:
    """Whether nested sequences hold only uint8 tensors, arrays and scalars, which makes them a mask."""
    if _is_sequence(items):
        return len(items) > 0 and all(_is_uint8(item) for item in items)
    return hasattr(items, "dtype") and f"{items.dtype}".endswith("uint8")


def _bad_type(op: str, message: str) -> Exception:
    return (IndexError if op == "getitem" else TypeError)(message)
