"""Resolves a mask into positions."""

from __future__ import annotations

import numpy
import torch

from pyindex import private


def true_positions(mask: torch.Tensor) -> torch.Tensor:
    """The flat positions of the mask's true elements, in order."""
    if mask.is_cpu and private.is_plain(mask) and private.has_data(mask):
        # Several times as fast as torch's, which branches on each element. `numpy()` would forbid resizing the mask.
        return torch.from_numpy(numpy.flatnonzero(numpy.from_dlpack(mask)))
    return mask.reshape(-1).nonzero().view(-1)
