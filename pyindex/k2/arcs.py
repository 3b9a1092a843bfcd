"""Arcs: `(n, 4)` int32 rows of source state, destination state, label and the bits of a float32 score."""

from __future__ import annotations

from collections.abc import Callable

import torch

from pyindex.ragged import Ragged
from pyindex.ragged.splits import dtype_for, first_true, narrowest

LABEL, SCORE = 2, 3
FINAL_LABEL = -1
#: Names the arc at a position, for a message.
Place = Callable[[int], str]


def scores_in(arcs: torch.Tensor) -> torch.Tensor:
    """The scores, as a view."""
    return arcs[:, SCORE].view(torch.float32).detach()


def check_layout(arcs: torch.Tensor) -> None:
    if arcs.dtype != torch.int32:
        raise TypeError(f"arcs must be int32, not {arcs.dtype}")
    if arcs.dim() != 2 or arcs.shape[1] != 4:
        raise ValueError(f"arcs must have shape (n, 4), not {list(arcs.shape)}")


def _check(arcs: torch.Tensor, final: torch.Tensor | int, misplaced: torch.Tensor, how: str, place: Place) -> None:
    source, destination, label = arcs[:, :SCORE].unbind(1)
    faults = {
        "its source is not a state from 0 to the final one": (source < 0) | (source > final),
        "its destination is not a state from 0 to the final one": (destination < 0) | (destination > final),
        how: misplaced,
        "its label is below -1": label < FINAL_LABEL,
        "it enters the final state, so its label must be -1": (destination == final) & (label != FINAL_LABEL),
        "only an arc into the final state may have the label -1": (destination != final) & (label == FINAL_LABEL),
    }
    flags = torch.stack(list(faults.values()))
    position = first_true(flags.any(0))
    if position is not None:
        fault = list(faults)[first_true(flags[:, position]) or 0]
        raise ValueError(f"{place(position)} ({' '.join(map(str, arcs[position, :SCORE].tolist()))}): {fault}")


def grouped(arcs: torch.Tensor, states: int, place: Place = "arc {}".format) -> Ragged:
    """The arcs of one FSA, checked and cut by their source state."""
    sources = arcs[:, 0].contiguous()
    falls = sources.diff(prepend=sources[:1]) < 0
    _check(arcs, states - 1, falls, "arcs must be listed by ascending source state", place)
    firsts = torch.arange(states + 1, dtype=dtype_for(states), device=arcs.device)
    return Ragged._of(arcs, [narrowest(torch.searchsorted(sources, firsts), len(arcs))])


def check_grouped(arcs: Ragged) -> None:
    """Check the arcs of an FSA, with axes [state][arc], or of several, with [fsa][state][arc]."""
    check_layout(arcs.values)
    if arcs.num_axes not in (2, 3):
        raise ValueError(f"arcs must have the axes [state][arc] or [fsa][state][arc], but it has {arcs.num_axes}")
    state = arcs.shape.row_ids(arcs.num_axes - 1)
    final: torch.Tensor | int = arcs.dim0 - 1
    if arcs.num_axes == 3:
        fsa, firsts = arcs.shape.row_ids(1)[state], arcs.shape.row_splits(1)
        state, final = state - firsts[fsa], firsts.diff()[fsa] - 1
    _check(arcs.values, final, arcs.values[:, 0] != state, "it is not in its source state's row", "arc {}".format)
