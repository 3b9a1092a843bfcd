"""Replays the steps of a read."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.backends.eager.entries import Context, filled, moved, positions, with_a_row
from pyindex.errors import step_place
from pyindex.parse.chain import Chain
from pyindex.parse.indexers import Entry, Flag, Index, Mask, NewAxis, Slice, Take, Where, block_position, covers, parse
from pyindex.parse.methods import KEY_OPS, LOOKUP_OPS
from pyindex.parse.resolve import Counts


def replay(chain: Any) -> torch.Tensor:
    """The value of a chain, or a tensor as it is."""
    if not isinstance(chain, Chain):
        return chain
    result = chain.source
    for number, (op, args) in enumerate(chain.steps, 1):
        result = replay_step(result, op, args, Context(chain.policy, chain.source.dtype, step_place(number, op)))
    return result


def replay_step(tensor: torch.Tensor, op: str, args: tuple[Any, ...], context: Context) -> torch.Tensor:
    if op in KEY_OPS:
        return _subscript(tensor, parse(args[0], tensor.dim(), op), op, context)
    if op in LOOKUP_OPS:
        return _look_up(tensor, op, args[0], replay(args[1]), context)
    if op in ("T", "mT"):
        return tensor.mT if op == "mT" else tensor.permute(list(range(tensor.dim()))[::-1])
    if op == "contiguous":
        return tensor.contiguous(memory_format=args[0])
    if op == "squeeze" and args[0] is None:
        return tensor.squeeze()
    if op == "repeat_interleave":
        dim, repeats, size = args
        if isinstance(repeats, Counts):
            return _look_up(tensor.flatten() if dim is None else tensor, "index_select", dim or 0, repeats[0], context)
        return moved(lambda words: words.repeat_interleave(repeats, dim, output_size=size), tensor)
    if op in ("flip", "roll", "repeat"):
        return moved(lambda words: getattr(words, op)(*args), tensor)
    return getattr(tensor, op)(*args)


def _look_up(tensor: torch.Tensor, op: str, dim: int | None, index: torch.Tensor, context: Context) -> torch.Tensor:
    if dim is None:
        tensor, index, dim = tensor.flatten(), index.flatten(), 0
    size = tensor.size(dim) if tensor.dim() else 1
    number = dim % max(tensor.dim(), 1)
    if op == "take_along_dim":
        others = [[*shape[:number], 1, *shape[number + 1 :]] for shape in (tensor.shape, index.shape)]
        sizes = [-1 if at == number else each for at, each in enumerate(torch.broadcast_shapes(*others))]
        tensor, index = tensor.expand(sizes), index.expand(sizes)
    at, inside = positions(index, size, number, op == "take_along_dim", context)
    rows = with_a_row(tensor, number, context) if tensor.dim() else tensor
    if op == "index_select":
        result = moved(lambda words: words.index_select(number, at), rows)
        if inside is not None and not tensor.dim():
            inside = inside.reshape(())
        return filled(result, inside, max(tensor.dim() - number - 1, 0), context)
    return filled(moved(lambda words: words.gather(number, at), rows), inside, 0, context)


def _sliced(tensor: torch.Tensor, dim: int, start: Any, stop: Any, step: Any) -> torch.Tensor:
    """The elements of a slice, in rising order whatever its step."""
    if step is not None and step < 0:
        size = tensor.shape[dim]
        first = size - 1 if start is None else min(start, size - 1) if start >= 0 else max(start + size, -1)
        last = -1 if stop is None else min(stop, size - 1) if stop >= 0 else max(stop + size, -1)
        step = min(-step, max(size, 1))
        start, stop = (first - (first - last - 1) // step * step, first + 1) if first > last else (0, 0)
    elif step is not None and step > 2**31:
        step = min(step, max(tensor.shape[dim], 1))
    return tensor[(slice(None),) * dim + (slice(start, stop, step),)]


def _entry(tensor: torch.Tensor, dim: int, number: int, position: Any, context: Context) -> torch.Tensor:
    size = tensor.shape[dim]
    if not isinstance(position, torch.Tensor):
        if context.policy.raises or -size <= position < size:
            return tensor.select(dim, position)
        position = torch.tensor(position, dtype=torch.int64 if position < 2**63 else torch.uint64)
    elif context.policy.mode == "raise" and position.dtype in (torch.int32, torch.int64):
        if torch.compiler.is_compiling() and not private.under_transform():
            return tensor.select(dim, position.item())  # type: ignore[arg-type]
        return tensor[(slice(None),) * dim + (position,)]
    at, inside = positions(position.to(tensor.device).reshape(1), size, number, True, context)
    result = moved(lambda words: words.index_select(dim, at), with_a_row(tensor, dim, context))
    return filled(result, inside, tensor.dim() - dim - 1, context).squeeze(dim)


def _subscript(tensor: torch.Tensor, indexers: list[Any], op: str, context: Context) -> torch.Tensor:
    dim, number, reversed_dims, pending = 0, 0, [], []
    for indexer in indexers:
        if isinstance(indexer, Index):
            tensor = tensor.select(dim, indexer.position)
        elif isinstance(indexer, Entry):
            tensor = _entry(tensor, dim, number, indexer.position, context)
        elif isinstance(indexer, Slice):
            if not (indexer.start is None and indexer.stop is None and indexer.step is None):
                tensor = _sliced(tensor, dim, indexer.start, indexer.stop, indexer.step)
            reversed_dims += [dim] if indexer.step is not None and indexer.step < 0 else []
        elif isinstance(indexer, (NewAxis, Flag)):
            tensor = tensor.unsqueeze(dim)
        if isinstance(indexer, (Take, Mask, Where, Flag)):
            pending.append((indexer, number, dim))
        dim += 0 if isinstance(indexer, (Index, Entry)) else max(covers(indexer), 1)
        number += covers(indexer)
    if reversed_dims:
        tensor = moved(lambda words: words.flip(reversed_dims), tensor)
    if not pending:
        return tensor
    lookups = [each for item in pending for each in _lookups(tensor, item[0], item[1], item[2], context)]
    for dim, _, _ in lookups:
        tensor = with_a_row(tensor, dim, context)
    if op != "oindex":
        return _broadcast(tensor, lookups, block_position(indexers, op), op, context)
    for dim, at, inside in lookups:
        at = torch.where(at < 0, at + tensor.shape[dim], at)
        selected = moved(lambda words, dim=dim, at=at: words.index_select(dim, at), tensor)
        tensor = filled(selected, inside, tensor.dim() - dim - 1, context)
    return tensor


def _lookups(tensor: torch.Tensor, indexer: Any, number: int, dim: int, context: Context) -> list[Any]:
    """For each dimension that an advanced indexer covers: its place, its positions, and where they are real."""
    if isinstance(indexer, Flag):
        return [(dim, torch.zeros(int(indexer.keep), dtype=torch.int64, device=tensor.device), None)]
    entries = replay(indexer.entries)
    if isinstance(indexer, Take):
        if context.policy.mode in ("raise", "check") and entries.dtype.is_signed:
            if private.has_data(entries):
                positions(entries, tensor.shape[dim], number, True, context)
            # The caller's own tensor, so that autograd notices if it changes.
            return [(dim, entries if entries.dtype == torch.int32 else entries.long(), None)]
        return [(dim, *positions(entries, tensor.shape[dim], number, True, context))]
    if tuple(indexer.shape) != tuple(tensor.shape[dim : dim + len(indexer.shape)]):
        raise IndexError(f"the mask of shape {list(indexer.shape)} does not match dim {number}{context.place}")
    if isinstance(indexer, Where):
        return [(dim + offset, at, None) for offset, at in enumerate(entries.nonzero().unbind(1))]
    digits = []
    for size in indexer.shape[:0:-1]:
        digits.append(entries % max(size, 1))
        entries = entries // max(size, 1)
    return [(dim + offset, at, None) for offset, at in enumerate([entries, *digits[::-1]])]


def _broadcast(tensor: torch.Tensor, lookups: list[Any], at: int | None, op: str, context: Context) -> torch.Tensor:
    key: list[Any] = [slice(None)] * tensor.dim()
    inside = None
    for dim, entries, real in lookups:
        key[dim] = entries
        inside = inside if real is None else real if inside is None else inside & real
    result = moved(lambda words: words[tuple(key)], tensor)
    rank = result.dim() - tensor.dim() + len(lookups)
    first = lookups[0][0]
    if op == "vindex" and lookups[-1][0] - first < len(lookups):
        result = result.movedim(list(range(first, first + rank)), list(range(rank)))
    return filled(result, inside, result.dim() - rank - (at or 0), context)
