"""What every View offers, however its steps are carried out."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any, Self

import torch

from pyindex.parse.chain import Chain, Policy, unlinked
from pyindex.parse.indexers import MASK_DTYPES, key_items
from pyindex.parse.methods import ChainMethods, same_device
from pyindex.views.protocols import TensorProtocols

if TYPE_CHECKING:
    from pyindex.run.explain import Explanation


class View(ChainMethods, TensorProtocols):
    """An immutable, lazy chain of indexing steps over a tensor. Make one with `px.view`, and end it with `get`."""

    __slots__ = ("_device", "_dtype", "_policy", "_shape", "_source", "_steps")
    _source: torch.Tensor
    #: A linked list, `(earlier, step)` or `None`, so that a step costs the same however many came before.
    _steps: Any
    _policy: Policy
    _shape: tuple[builtins.int, ...]
    _dtype: torch.dtype
    _device: torch.device

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._shape)

    @property
    def ndim(self) -> builtins.int:
        return len(self._shape)

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def device(self) -> torch.device:
        return self._device

    def dim(self) -> builtins.int:
        return len(self._shape)

    def size(self, dim: builtins.int | None = None) -> Any:
        if dim is not None and not -self.ndim <= dim < self.ndim:
            raise IndexError(f"dimension {dim} is out of range for a View of {self.ndim} dimensions")
        return self.shape if dim is None else self._shape[dim]

    def numel(self) -> builtins.int:
        return math.prod(self._shape)

    def __len__(self) -> builtins.int:
        if not self._shape:
            raise TypeError("len() of a 0-d View")
        return self._shape[0]

    def __repr__(self) -> str:
        steps = [op for op, _ in self._chain().steps]
        fields = f"shape={list(self._shape)}, dtype={self._dtype}, device='{self._device}', mode={self._policy.mode!r}"
        return f"View({fields}, steps={steps})"

    def __getitem__(self, key: Any) -> Self:
        return self._step("getitem", (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign("getitem", key, value)

    @property
    def oindex(self) -> Subscriber:
        """Outer indexing: each list or 1-D tensor selects along its own axis, and no axis moves."""
        return Subscriber(self, "oindex")

    @property
    def vindex(self) -> Subscriber:
        """Vectorised indexing: index tensors broadcast together, and their axes come first."""
        return Subscriber(self, "vindex")

    def get(self, out: torch.Tensor | None = None) -> torch.Tensor:
        """The chain's value: a view of the source if eager torch would give one, and otherwise one kernel's output."""
        raise NotImplementedError

    def put(self, value: Any, *, reduce: str | None = None) -> None:
        """Write a scalar, tensor or View into the source. `reduce` is "sum", "amin" or "amax"."""
        raise NotImplementedError

    def explain(self, target: str | None = None) -> Explanation:
        """Describe the plan and the kernel. A `target` such as "sm_90" or "gfx942" compiles it for that GPU."""
        from pyindex.run.explain import explain

        return explain(self._chain(), target)

    def _assign(self, op: str, key: Any, value: Any) -> None:
        self._step(op, (key,)).put(value)

    def _chain(self) -> Chain:
        return Chain(self._source, unlinked(self._steps), self._policy)

    def _as_index(self, device: torch.device) -> Chain | torch.Tensor:
        """This View as the index of a chain on `device`."""
        return self.get()

    def _unfused(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.get(), name)(*args, **kwargs)

    def _to_device(self, device: Any) -> builtins.bool:
        return same_device(device, self._device)

    def _check_out(self, out: Any) -> None:
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"out must be a tensor, not {type(out).__name__}")
        if torch.is_grad_enabled() and (out.requires_grad or self._source.requires_grad):
            raise RuntimeError("get(out=) is not differentiable, but a tensor requires grad: use torch.no_grad()")
        if (out.shape, out.dtype, out.device) != (self.shape, self._dtype, self._device):
            raise RuntimeError(
                f"out must have shape {list(self._shape)} and dtype {self._dtype} on {self._device}, "
                f"not {list(out.shape)} and {out.dtype} on {out.device}"
            )


class Subscriber:
    """`view.oindex` or `view.vindex`."""

    def __init__(self, view: View, op: str) -> None:
        self._view = view
        self._op = op

    def __getitem__(self, key: Any) -> View:
        return self._view._step(self._op, (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._view._assign(self._op, key, value)


def fills_a_mask(key: Any, value: Any) -> bool:
    """Whether `x[key] = value` puts one number through one mask, which needs no count of the mask."""
    arrays = [item for item in key_items(key) if not (item is None or item is ... or type(item) in (int, slice))]
    return (
        len(arrays) == 1
        and isinstance(arrays[0], torch.Tensor)
        and arrays[0].dtype in MASK_DTYPES
        and arrays[0].dim() > 0
        and (isinstance(value, (int, float, complex)) or (isinstance(value, torch.Tensor) and value.dim() == 0))
    )


def as_value(value: Any) -> Any:
    """The value of a write as a View, a tensor or a Python number."""
    if isinstance(value, (View, torch.Tensor, int, float, complex, torch.SymInt, torch.SymFloat)):
        return value
    if hasattr(value, "__array_interface__"):
        return torch.from_numpy(value.copy()) if value.ndim else value.item()
    raise TypeError(f"the value must be a number, a tensor or a View, not {type(value).__name__}")
