"""Back ends print and launch kernels, and know no indexing rules. `eager`, known to users as "torch", replays steps."""

from __future__ import annotations

import importlib
from typing import Protocol, cast

import torch

from pyindex.errors import BackendError
from pyindex.host.trace import Trace
from pyindex.plan.transfer import Transfer
from pyindex.state import forced

_BY_DEVICE = {"cpu": "cpu", "cuda": "triton"}
_DEVICES = {"cpu": ("cpu",), "triton": ("cuda", "cpu")}
_LIBRARIES = {"cpu": "llvmlite", "triton": "triton"}


class Backend(Protocol):
    def launch(self, trace: Trace, transfer: Transfer, device: torch.device) -> None:
        """Add the actions that run a transfer of at least one point to the host function."""


def name_for(device: torch.device) -> str:
    """The back end that plain tensors on this device get in this thread."""
    name = forced.name or _BY_DEVICE.get(device.type, "torch")
    if name == "torch" or device.type == "meta":
        return "torch"
    if device.type not in _DEVICES[name]:
        raise BackendError(f"the {name!r} back end cannot run tensors on {device}")
    return name


def load(name: str) -> Backend:
    try:
        return cast(Backend, importlib.import_module(f"pyindex.backends.{name}"))
    except ImportError as error:
        raise BackendError(
            f"the {name!r} back end needs {_LIBRARIES[name]}, which cannot be imported ({error}): "
            "install it, or use px.backend('torch')"
        ) from error


def choose(trace: Trace, device: torch.device) -> Backend | None:
    """The kernel back end for this call, or `None` for torch's operators."""
    trace.guard(f"{trace.reference(forced)}.name {'==' if forced.name else 'is'} {trace.text(forced.name)}")
    name = name_for(device)
    return None if name == "torch" else load(name)
