"""The ragged tensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pyindex import private
from pyindex.ragged import keys, lists, text
from pyindex.ragged.padding import padded
from pyindex.ragged.select import OutputSize, select_rows
from pyindex.ragged.shape import Device, RaggedShape, splits_from_lists
from pyindex.ragged.spans import Spans
from pyindex.ragged.splits import as_tensor, checked, narrowest


class Ragged:
    """Rows of different lengths, nested to any depth: flat `values`, and a `shape` that cuts them into rows.

    `data` is nested lists, a list of tensors or arrays, or k2's text form. Without `dtype`, whole numbers become int32
    (int64 if they need it) and others float32.
    """

    __slots__ = ("_shape", "_values")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any, dtype: torch.dtype | None = None, device: Device = None) -> None:
        if isinstance(data, RaggedShape):
            raise TypeError("to give values to a RaggedShape, use Ragged.from_shape(shape, values)")
        if dtype is not None and not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}: row splits go to from_splits")
        if isinstance(data, (str, list, tuple)) or (lists.is_array(data) and data.dtype == object):
            values, edges = lists.flattened(text.parse(data) if isinstance(data, str) else data, dtype, device)
            splits: Sequence[torch.Tensor] = splits_from_lists(edges, values.device)
        elif isinstance(data, Ragged) or getattr(data, "is_nested", False):
            values, splits = (data if isinstance(data, Ragged) else Ragged.from_nested(data))._parts()
            values = values.clone()
        elif lists.is_array(data):
            values, splits = _regular(as_tensor(data, "the data"))
        else:
            raise TypeError(f"Ragged() takes nested lists, text, a tensor or an array, not {type(data).__name__}")
        self._values = values.to(device, dtype)
        self._shape = RaggedShape._of([each.to(device) for each in splits], len(values))

    @staticmethod
    def _of(values: torch.Tensor, splits: Sequence[torch.Tensor]) -> Ragged:
        """A ragged tensor from splits that are known to be sound."""
        ragged = object.__new__(Ragged)
        ragged._values = values
        ragged._shape = RaggedShape._of(splits, values.shape[0])
        return ragged

    def _parts(self) -> keys.Parts:
        _check_fit(self._shape, self._values)
        return self._values, self._shape.splits

    @staticmethod
    def from_splits(values: Any, *row_splits: Any, sync: bool = True) -> Ragged:
        """Cut `values`, which is shared and may have dense dimensions after its first, by splits, outermost first.

        With `sync=False`, bad splits on a GPU are a device-side assert rather than a `ValueError`.
        """
        values = _as_values(values)
        return Ragged._of(values, checked(row_splits, values.shape[0], values.device, sync)[0])

    @staticmethod
    def from_shape(shape: RaggedShape, values: Any) -> Ragged:
        """Give a shape these values, which are shared."""
        if not isinstance(shape, RaggedShape):
            raise TypeError(f"shape must be a RaggedShape, not {type(shape).__name__}")
        ragged = object.__new__(Ragged)
        ragged._shape = shape
        ragged.values = values
        return ragged

    @staticmethod
    def from_nested(nested: torch.Tensor) -> Ragged:
        """From a nested tensor of layout `torch.jagged`. The values are shared unless its rows have gaps."""
        if not isinstance(nested, torch.Tensor) or nested.layout != torch.jagged:
            raise TypeError("from_nested() takes a nested tensor made with layout=torch.jagged")
        jagged: Any = nested
        if not isinstance(jagged.shape[1], torch.SymInt):
            raise ValueError(f"dim 1 must be the jagged one, but the shape is {list(jagged.shape)}: transpose it back")
        values, offsets, lengths = jagged.values(), jagged.offsets(), jagged.lengths()
        if lengths is None:
            start, stop = offsets[[0, -1]].tolist()
            whole = (start, stop) == (0, len(values))
            return Ragged.from_splits(values if whole else values[start:stop], offsets - start)
        edges = torch.stack([offsets[:-1], offsets[:-1] + lengths], 1).flatten()
        splits, items = select_rows((), len(values), Spans.between(edges, len(values)))
        return Ragged._of(items.gather(values), splits)

    def to_nested(self) -> torch.Tensor:
        """A nested tensor of layout `torch.jagged` that shares the values."""
        values, splits = self._parts()
        if len(splits) != 1:
            raise ValueError(f"torch's jagged tensors have 2 axes, and this ragged tensor has {self.num_axes}")
        return torch.nested.nested_tensor_from_jagged(values, splits[0].long())

    def to_padded(self, fill: Any = 0, *, output_size: OutputSize = None) -> torch.Tensor:
        """A dense tensor, in which `fill` makes each row as long as the longest on its axis.

        `output_size`, a width for each ragged axis or the whole shape, avoids the sync and cuts longer rows short.
        """
        return padded(*self._parts(), fill, output_size)

    def tolist(self) -> list[Any]:
        values, splits = self._parts()
        return lists.nested(values.tolist(), splits)

    def to_str(self) -> str:
        """The whole tensor in k2's text form, which `Ragged()` reads."""
        values, splits = self._parts()
        if values.dim() != 1 or values.is_complex():
            raise ValueError("the text form holds only real values with no dense dimensions: use tolist()")
        return text.written(text.spelled(values), splits)

    @property
    def values(self) -> torch.Tensor:
        return self._values

    @values.setter
    def values(self, values: Any) -> None:
        values = _as_values(values, self._shape.device)
        _check_fit(self._shape, values)
        self._values = values

    @property
    def shape(self) -> RaggedShape:
        return self._shape

    @property
    def dim0(self) -> int:
        return self._shape.dim0

    @property
    def num_axes(self) -> int:
        return self._shape.num_axes

    @property
    def dtype(self) -> torch.dtype:
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        return self._values.device

    @property
    def requires_grad(self) -> bool:
        return self._values.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Ragged:
        self._values.requires_grad_(requires_grad)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Ragged:
        """Change the device or the values' dtype, with the arguments of `Tensor.to`."""
        values = self._values.to(*args, **kwargs)
        return self if values is self._values else Ragged.from_shape(self._shape.to(values.device), values)

    def clone(self) -> Ragged:
        return Ragged.from_shape(self._shape, self._values.clone())

    def detach(self) -> Ragged:
        return Ragged.from_shape(self._shape, self._values.detach())

    def take(self, key: Any, *, output_size: OutputSize = None) -> Any:
        """`self[key]`. With `output_size`, the number of items on each ragged axis of the result, there is no sync."""
        values, splits = keys.apply_key(*self._parts(), key, output_size)
        return Ragged._of(values, splits) if splits else values

    def __getitem__(self, key: Any) -> Any:
        """A `Ragged`, or a tensor if no ragged axis is left."""
        return self.take(key)

    def __len__(self) -> int:
        return self._shape.dim0

    def __iter__(self) -> Iterator[Any]:
        values, splits = self._parts()
        if len(splits) > 1:
            return map(self.take, range(self.dim0))
        return (values[start:stop] for start, stop in itertools.pairwise(splits[0].tolist()))

    def __eq__(self, other: object) -> bool:
        """Whether the shapes and the values are equal."""
        if not isinstance(other, Ragged):
            return NotImplemented
        return self._shape == other._shape and torch.equal(self._values, other._values.to(self.device))

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged.from_shape, (self._shape, self._values)

    def __repr__(self) -> str:
        values, splits = self._parts()
        notes = f"dtype={values.dtype}" + f", device='{values.device}'" * (values.device.type != "cpu")
        notes += ", requires_grad=True" * values.requires_grad
        if not private.has_data(values):
            return f"Ragged(tot_sizes={self._shape.tot_sizes()}, {notes})"
        return f"Ragged({lists.summary(splits, len(values), lambda position: _shown(values[position]))}, {notes})"


def _shown(value: torch.Tensor) -> str:
    if value.dim() > 1 or value.numel() > 8:
        return f"<{' x '.join(map(str, value.shape))}>"
    words = text.spelled(value.reshape(-1)) if value.is_floating_point() else map(str, value.reshape(-1).tolist())
    return f"[{', '.join(words)}]" if value.dim() else "".join(words)


def _as_values(data: Any, device: torch.device | None = None) -> torch.Tensor:
    values = as_tensor(data, "values", device)
    if values.is_nested or values.layout != torch.strided:
        raise TypeError("values must be an ordinary strided tensor")
    if values.dim() == 0:
        raise ValueError("values must have at least 1 dimension")
    return values


def _check_fit(shape: RaggedShape, values: torch.Tensor) -> None:
    if values.dim() == 0 or values.shape[0] != shape.numel():
        raise ValueError(f"the ragged shape holds {shape.numel()} values, but values has shape {list(values.shape)}")
    if values.device != shape.device:
        raise RuntimeError(f"the ragged shape is on {shape.device}, but the values are on {values.device}")


def _regular(tensor: torch.Tensor) -> keys.Parts:
    """A copy of a dense tensor, with each dimension as an axis."""
    if tensor.dim() < 2:
        raise ValueError(f"a ragged tensor has at least 2 axes, but the data has shape {list(tensor.shape)}")
    rows, splits = tensor.shape[0], []
    for size in tensor.shape[1:]:
        splits.append(narrowest(torch.arange(rows + 1, device=tensor.device) * size, rows * size))
        rows *= size
    return tensor.clone(memory_format=torch.contiguous_format).view(-1), tuple(splits)
