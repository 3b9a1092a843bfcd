"""Writes by torch's operators: the chain is read from a tensor of flat positions, and the value scattered to those."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from pyindex import private
from pyindex.backends.eager.entries import NATIVE, moved, with_zeros
from pyindex.backends.eager.reads import replay
from pyindex.backends.memory import addresses, overlaps_itself
from pyindex.parse.chain import Chain, Policy, moves_of
from pyindex.plan.values import accumulator

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _flat_positions(chain: Chain, shape: Sequence[int], device: torch.device) -> torch.Tensor:
    """The source element behind each of the chain's. One past the last stands for those that are dropped."""
    count = math.prod(shape)
    policy = Policy(chain.policy.mode, count)
    return replay(Chain(torch.arange(count, device=device).view(shape), moves_of(chain.steps), policy))


def accumulate(chain: Chain, shape: Sequence[int], dtype: torch.dtype, value: torch.Tensor) -> torch.Tensor:
    """The sum of `value` through the chain's steps, into zeros of this shape."""
    at = _flat_positions(chain, shape, value.device).reshape(-1)
    total = value.new_zeros(math.prod(shape) + 1, dtype=accumulator(dtype))
    return total.index_add(0, at, value.reshape(-1).to(total.dtype))[:-1].reshape(shape).to(dtype)


def put(chain: Chain, value: torch.Tensor, reduce: str | None) -> None:
    source = chain.source
    at = _flat_positions(chain, source.shape, source.device)
    value = value.to(source.device, source.dtype)
    while value.dim() > at.dim() and value.shape[0] == 1:
        value = value[0]
    value, at = value.expand(at.shape).reshape(-1), at.reshape(-1)
    if private.has_data(source) and private.is_plain(source) and overlaps_itself(source):
        source, places = addresses(source)
        at = torch.cat([places.reshape(-1), at.new_full([1], len(source))])[at]
    if _is_sparse(chain, at, value):
        # Duplicates share a slot, so they all write the same result.
        ranked = at.sort().values
        slot = torch.searchsorted(ranked, at)
        new = _updated(source[_coordinates(ranked, source.shape)], slot, value, reduce)
        source.index_put_(_coordinates(at, source.shape), new[slot])
    else:
        old = with_zeros(source.reshape(-1), 0)
        source.copy_(_updated(old, at, value, reduce)[:-1].view(source.shape))


def _is_sparse(chain: Chain, at: torch.Tensor, value: torch.Tensor) -> bool:
    """Whether a compiled graph should touch only the elements written. Gradients and dropped writes need the rest."""
    source = chain.source
    if not torch.compiler.is_compiling() or private.under_transform() or source.requires_grad or value.requires_grad:
        return False
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return chain.policy.mode != "fill" and source.dtype in NATIVE and guard_or_false(at.numel() * 16 < source.numel())


def _coordinates(at: torch.Tensor, shape: Sequence[int]) -> tuple[torch.Tensor, ...]:
    return tuple([at // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)])


def _updated(old: torch.Tensor, at: torch.Tensor, value: torch.Tensor, reduce: str | None) -> torch.Tensor:
    if reduce:
        return _reduced(old, at, value, reduce)
    return moved(lambda old, value: _last_wins(old, at, value), old, value)


def _last_wins(old: torch.Tensor, at: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    order = torch.arange(at.numel(), device=at.device)
    last = at.new_zeros(old.shape).scatter_reduce(0, at, order, "amax")[at]
    if not (value.requires_grad and private.has_data(value)):
        return old.index_put((at,), value if value.requires_grad else value[last])
    # In torch every duplicate gets the gradient, so autograd must not see the winners being picked.
    new = old.index_put((at,), value)
    new.detach().index_put_((at,), value.detach()[last])
    return new


def _reduced(old: torch.Tensor, at: torch.Tensor, value: torch.Tensor, reduce: str) -> torch.Tensor:
    if old.dtype in _SIGNED:
        # Flipping the top bit gives unsigned words the order of signed ones.
        signed = _SIGNED[old.dtype]
        flip = 0 if reduce == "sum" else torch.iinfo(signed).min
        return (_reduced(old.view(signed) ^ flip, at, value.view(signed) ^ flip, reduce) ^ flip).view(old.dtype)
    if old.dtype == torch.complex32:
        return _reduced(old.to(torch.complex64), at, value.to(torch.complex64), reduce).to(old.dtype)
    return old.index_put((at,), value, accumulate=True) if reduce == "sum" else old.scatter_reduce(0, at, value, reduce)
