"""Joins FSAs into a vector, and selects from one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from pyindex.k2.fsa import Fsa, PerArc
from pyindex.k2.indexing import checked_index, expect
from pyindex.ragged import Ragged
from pyindex.ragged.select import Items, OutputSize, select_rows, spans_of
from pyindex.ragged.splits import dtype_for


def _joined_splits(pieces: Sequence[torch.Tensor], total: int) -> torch.Tensor:
    # Each piece starts again at 0, so the only steps down are the seams, which are no rows.
    steps = torch.cat(list(pieces)).diff()
    seams = torch.tensor([len(piece) for piece in pieces[:-1]], dtype=torch.int64, device=steps.device).cumsum(0) - 1
    lengths = steps[torch.ones_like(steps, dtype=torch.bool).index_fill_(0, seams, False)]
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=dtype_for(total)), (1, 0))


def _joined(pieces: Sequence[Any]) -> Any:
    """The rows of tensors, or of ragged tensors, one after another."""
    if isinstance(pieces[0], torch.Tensor):
        return torch.cat(list(pieces))
    values, splits = zip(*[piece._parts() for piece in pieces], strict=True)
    totals = [sum(sizes) for sizes in zip(*[piece.shape.tot_sizes()[1:] for piece in pieces], strict=True)]
    return Ragged._of(torch.cat(values), list(map(_joined_splits, zip(*splits, strict=True), totals)))


def _form(value: PerArc | None) -> str:
    """What must match for attributes to be joined."""
    if value is None:
        return "missing"
    if isinstance(value, Ragged):
        return f"ragged with {value.num_axes} axes of {_form(value.values)}"
    return f"{value.dtype}{list(value.shape[1:]) or ''}"


def _joined_attribute(name: str, fsas: Sequence[Fsa]) -> PerArc:
    """An FSA with no arcs need not have the attribute."""
    holders = [(position, fsa._per_arc.get(name)) for position, fsa in enumerate(fsas) if fsa.num_arcs]
    holders = holders or [next((at, fsa._per_arc[name]) for at, fsa in enumerate(fsas) if name in fsa._per_arc)]
    first, form = holders[0][0], _form(holders[0][1])
    for position, value in holders:
        if value is None or _form(value) != form:
            other = f", but {form} in fsas[{first}]" if position != first else ""
            raise ValueError(f"the attribute {name!r} is {_form(value)} in fsas[{position}]{other}")
    return _joined([value for _, value in holders])


def _shared_attributes(fsas: Sequence[Fsa]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for position, fsa in enumerate(fsas):
        for name, value in fsa._others.items():
            earlier = shared.setdefault(name, value)
            if earlier is not value and not torch.as_tensor(earlier == value).all():
                raise ValueError(
                    f"a vector has one value of {name!r}, but fsas[{position}] differs from an earlier one"
                )
    return shared


def create_fsa_vec(fsas: Iterable[Fsa]) -> Fsa:
    """A vector of FSAs with their scores and attributes, through which gradients reach them."""
    if isinstance(fsas, Fsa):
        raise TypeError("fsas must be a list of FSAs: write [fsa] for one")
    fsas = list(fsas)
    for position, fsa in enumerate(fsas):
        expect(fsa, f"fsas[{position}]", Fsa)
        if len(fsa.shape) != 2:
            raise ValueError(f"fsas[{position}] is already a vector of FSAs")
        if fsa.device != fsas[0].device:
            raise RuntimeError(f"fsas[{position}] is on {fsa.device}, but fsas[0] is on {fsas[0].device}")
    values, (splits,) = _joined([fsa._arcs for fsa in fsas or [Fsa.from_str("")]])._parts()
    states = torch.tensor([0, *(fsa._arcs.dim0 for fsa in fsas)], device=values.device).cumsum(0)
    arcs = Ragged._of(values, [states.to(dtype_for(len(splits) - 1)), splits])
    apart = any(fsa._own_scores() is not None for fsa in fsas)
    scores = torch.cat([fsa.scores for fsa in fsas]) if apart else None
    names = dict.fromkeys(name for fsa in fsas for name in fsa._per_arc)
    return Fsa._of(arcs, scores, {name: _joined_attribute(name, fsas) for name in names}, _shared_attributes(fsas))


def _ragged_rows(attribute: Ragged, arcs: Items) -> Ragged:
    """The arcs of one FSA are neighbours, so their rows are selected as one more axis below them."""
    values, splits = attribute._parts()
    kept, items = select_rows(splits, values.shape[0], arcs.spans, axis=1)
    return Ragged._of(items.gather(values), kept[1:])


def index_fsa(src: Fsa, indexes: torch.Tensor, *, output_size: OutputSize = None) -> Fsa:
    """The FSAs of a vector that `indexes` names, with their scores and attributes. -1 gives an empty FSA.

    `output_size`, the result's numbers of states and of arcs, avoids the sync, except one for each ragged attribute.
    """
    expect(src, "src", Fsa)
    if len(src.shape) != 3:
        raise ValueError("src must be a vector of FSAs: make one with k2.create_fsa_vec")
    values, splits = src._arcs._parts()
    for name, value in src.named_tensor_attr():
        src._check_rows(name, value)
    spans = spans_of(splits, src.num_arcs, checked_index(indexes, "indexes", src.device), "nothing")
    kept, arcs = select_rows(splits[1:], src.num_arcs, spans, output_size)

    def selected(value: PerArc) -> PerArc:
        return _ragged_rows(value, arcs) if isinstance(value, Ragged) else arcs.gather(value)

    return src._derived(Ragged._of(arcs.gather(values), kept), selected)
