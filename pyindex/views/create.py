"""Starts a chain."""

from __future__ import annotations

from typing import Any

import torch
from torch.compiler import is_compiling

from pyindex import private
from pyindex.parse.chain import MODES, RAISE, checked_fill, policy
from pyindex.views.lazy import start
from pyindex.views.replayed import ReplayedView
from pyindex.views.view import View


def _has_fixed_layout(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and all(type(size) is int for size in x.shape)


def view(x: torch.Tensor, *, mode: str = "raise", fill: Any = 0) -> View:
    """Start a lazy chain over `x`. Index it as you would a tensor, and end with `get()` or `put()`.

    `mode` says what an out-of-range entry of an index list or tensor does: "raise" (on a GPU, a device-side assert),
    "check" (`IndexError` on every device), "fill" (reads give `fill`; writes are dropped), "clip" or "wrap".
    """
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"px.view() takes a torch.Tensor, not {type(x).__name__}")
    if mode == "raise":
        chosen = RAISE
    elif mode in MODES:
        chosen = policy(mode, checked_fill(fill, x.dtype) if mode == "fill" else 0)
    else:
        raise ValueError(f"unknown mode {mode!r}: choose one of {', '.join(MODES)}")
    if is_compiling():
        return ReplayedView(x, chosen, None, x)
    address = private.address(x)
    if private.is_tracing() or not ((address and not x.is_nested) or _has_fixed_layout(x)):
        return ReplayedView(x, chosen, None, x)
    return start(x, chosen, address)
