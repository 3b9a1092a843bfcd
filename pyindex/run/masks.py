"""Resolves a mask into positions."""

from __future__ import annotations

import torch


def true_positions(mask: torch.Tensor) -> torch.Tensor:
    """The flat positions of the mask's true elements, in order."""
    return mask.reshape(-1).nonzero().view(-1)
