"""The sum of the elements that each row of a ragged index names. Each direction's derivative is the other."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.parse.chain import Policy, policy
from pyindex.ragged import eager, kernels
from pyindex.state import backend, forced

Tensor = torch.Tensor


def _is_ordinary(*tensors: Tensor) -> bool:
    return not torch.compiler.is_compiling() and all(map(private.is_plain, tensors))


def sum_rows(source: Tensor, index: Tensor, splits: Tensor, fill: Policy) -> Tensor:
    if not kernels.is_watched(source):
        return kernels.sum_rows(source, index, splits, fill).to(source.dtype)
    if not _is_ordinary(source, index):
        return eager.sum_rows(source, index, splits, fill).to(source.dtype)
    return _Sum.apply(source, index, splits, fill)


def _keep(ctx: Any, index: Tensor, splits: Tensor, size: int) -> None:
    # Backward may run in another thread, or after a `px.backend` block has ended.
    ctx.size, ctx.backend = size, forced.name
    if any(ctx.needs_input_grad):
        ctx.save_for_backward(index, splits)
    ctx.save_for_forward(index, splits)


def _sum(ctx: Any, source: Tensor) -> Tensor:
    index, splits = ctx.saved_tensors
    with backend(ctx.backend):
        return sum_rows(source, index, splits, policy("k2"))


def _spread(ctx: Any, sums: Tensor) -> Tensor:
    index, splits = ctx.saved_tensors
    if not _is_ordinary(sums):
        return eager.spread_rows(sums, index, splits, ctx.size).to(sums.dtype)
    with backend(ctx.backend):
        return _Spread.apply(sums, index, splits, ctx.size)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor, splits: Tensor, fill: Policy) -> Tensor:
        _keep(ctx, index, splits, source.shape[0])
        return kernels.sum_rows(source, index, splits, fill).to(source.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _spread(ctx, grads[0]), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        return _sum(ctx, tangents[0])


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, index: Tensor, splits: Tensor, size: int) -> Tensor:
        _keep(ctx, index, splits, size)
        return kernels.spread_rows(sums, index, splits, size).to(sums.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _sum(ctx, grads[0]), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        return _spread(ctx, tangents[0])
