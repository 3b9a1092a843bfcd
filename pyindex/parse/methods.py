"""The chain methods, with `torch.Tensor`'s signatures. Each one names a step and puts its arguments in order."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any, Self

import torch

if TYPE_CHECKING:
    _int = builtins.int
    _bool = builtins.bool


def _many(name: str, given: tuple[Any, ...], keyword: Any = None) -> tuple[Any, ...]:
    """Integers that may come spread out, as one sequence, or by keyword."""
    if bool(given) == (keyword is not None):
        raise TypeError(f"{name}() takes its sizes or dimensions once, by position or by keyword")
    return _tuple(keyword if not given else given[0] if len(given) == 1 else given)


def _tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list, range)) else (value,)


class ChainMethods:
    """Shared by `View`, which plans each step as it comes, and by `fuse`, which collects them."""

    __slots__ = ()

    def _step(self, op: str, args: tuple[Any, ...]) -> Self:
        raise NotImplementedError

    def _unfused(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Handle an overload of a chain method that no kernel covers."""
        raise NotImplementedError

    def _to_device(self, device: Any) -> _bool:
        """Whether the chain's result is on this device already."""
        raise NotImplementedError

    def narrow(self, dim: _int, start: _int | torch.Tensor, length: _int) -> Self:
        return self._step("narrow", (dim, start, length))

    def select(self, dim: _int, index: _int) -> Self:
        return self._step("select", (dim, index))

    def squeeze(self, *dims: Any, dim: Any = None) -> Self:
        return self._step("squeeze", (_many("squeeze", dims, dim) if dims or dim is not None else None,))

    def unsqueeze(self, dim: _int) -> Self:
        return self._step("unsqueeze", (dim,))

    def expand(self, *sizes: Any, size: Any = None, implicit: _bool = False) -> Self:
        return self._step("expand", (_many("expand", sizes, size),))

    def expand_as(self, other: Any) -> Self:
        if not hasattr(other, "shape"):
            raise TypeError(f"expand_as() takes a tensor, not {type(other).__name__}")
        return self._step("expand", (tuple(other.shape),))

    def broadcast_to(self, *sizes: Any, size: Any = None) -> Self:
        return self._step("expand", (_many("broadcast_to", sizes, size),))

    def index_select(self, dim: _int, index: Any) -> Self:
        return self._step("index_select", (dim, index))

    def gather(self, dim: _int, index: Any, *, sparse_grad: _bool = False) -> Self:
        if sparse_grad:
            return self._unfused("gather", dim, index, sparse_grad=True)
        return self._step("gather", (dim, index))

    def take_along_dim(self, indices: Any, dim: _int | None = None) -> Self:
        return self._step("take_along_dim", (dim, indices))

    def permute(self, *order: Any, dims: Any = None) -> Self:
        return self._step("permute", (_many("permute", order, dims),))

    def transpose(self, dim0: _int, dim1: _int) -> Self:
        return self._step("transpose", (dim0, dim1))

    def movedim(self, source: Any, destination: Any) -> Self:
        return self._step("movedim", (_tuple(source), _tuple(destination)))

    def t(self) -> Self:
        return self._step("t", ())

    @property
    def T(self) -> Self:
        return self._step("T", ())

    @property
    def mT(self) -> Self:
        return self._step("mT", ())

    def flip(self, *given: Any, dims: Any = None) -> Self:
        return self._step("flip", (_many("flip", given, dims),))

    def roll(self, shifts: Any, dims: Any = ()) -> Self:
        return self._step("roll", (_tuple(shifts), () if dims is None else _tuple(dims)))

    def diagonal(self, offset: _int = 0, dim1: _int = 0, dim2: _int = 1) -> Self:
        return self._step("diagonal", (offset, dim1, dim2))

    def unfold(self, dimension: _int, size: _int, step: _int) -> Self:
        return self._step("unfold", (dimension, size, step))

    def reshape(self, *sizes: Any, shape: Any = None) -> Self:
        return self._step("reshape", (_many("reshape", sizes, shape),))

    def view(self, *sizes: Any, size: Any = None, dtype: torch.dtype | None = None) -> Self:
        if dtype is not None or (sizes and isinstance(sizes[0], torch.dtype)):
            return self._unfused("view", dtype or sizes[0])
        return self._step("view", (_many("view", sizes, size),))

    def flatten(self, start_dim: _int = 0, end_dim: _int = -1) -> Self:
        return self._step("flatten", (start_dim, end_dim))

    def unflatten(self, dim: _int, sizes: Any) -> Self:
        return self._step("unflatten", (dim, _tuple(sizes)))

    def repeat(self, *counts: Any, repeats: Any = None) -> Self:
        return self._step("repeat", (_many("repeat", counts, repeats),))

    def repeat_interleave(self, repeats: Any, dim: _int | None = None, *, output_size: _int | None = None) -> Self:
        return self._step("repeat_interleave", (dim, repeats, output_size))

    def contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> Self:
        return self._step("contiguous", (memory_format,))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Cast. A move to another device, `copy=True` or a new memory format ends the chain and gives a tensor."""
        dtype, device, rest = kwargs.get("dtype"), kwargs.get("device"), args
        if rest and hasattr(rest[0], "device"):
            dtype, device, rest = rest[0].dtype, rest[0].device, rest[1:]
        elif rest and isinstance(rest[0], (str, torch.device)):
            device, rest = rest[0], rest[1:]
        if rest and isinstance(rest[0], torch.dtype):
            dtype, rest = rest[0], rest[1:]
        usual = {"dtype": dtype, "device": device, "copy": False, "memory_format": torch.preserve_format}
        if (
            rest
            or not isinstance(dtype, (torch.dtype, type(None)))
            or any(name != "non_blocking" and value is not usual.get(name, ...) for name, value in kwargs.items())
            or (device is not None and not self._to_device(device))
        ):
            return self._unfused("to", *args, **kwargs)
        return self if dtype is None else self._step("to", (dtype,))

    def double(self, **options: Any) -> Self:
        return self.to(torch.float64, **options)

    def float(self, **options: Any) -> Self:
        return self.to(torch.float32, **options)

    def half(self, **options: Any) -> Self:
        return self.to(torch.float16, **options)

    def bfloat16(self, **options: Any) -> Self:
        return self.to(torch.bfloat16, **options)

    def long(self, **options: Any) -> Self:
        return self.to(torch.int64, **options)

    def int(self, **options: Any) -> Self:
        return self.to(torch.int32, **options)

    def short(self, **options: Any) -> Self:
        return self.to(torch.int16, **options)

    def char(self, **options: Any) -> Self:
        return self.to(torch.int8, **options)

    def byte(self, **options: Any) -> Self:
        return self.to(torch.uint8, **options)

    def bool(self, **options: Any) -> Self:
        return self.to(torch.bool, **options)

    def cfloat(self, **options: Any) -> Self:
        return self.to(torch.complex64, **options)

    def cdouble(self, **options: Any) -> Self:
        return self.to(torch.complex128, **options)


CHAIN_METHODS = frozenset(name for name in vars(ChainMethods) if not name.startswith("_"))
KEY_OPS = ("getitem", "oindex", "vindex")
LOOKUP_OPS = ("index_select", "gather", "take_along_dim")


def same_device(device: Any, actual: torch.device) -> bool:
    """Whether `tensor.to(device)` leaves a tensor on `actual` where it is."""
    wanted = torch.device(device)
    if wanted.type == "cuda" == actual.type and wanted.index is None:
        return torch.cuda.device_count() == 1
    return wanted == actual
