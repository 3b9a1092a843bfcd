"""The View that tracers and transforms see: each step runs at once, as torch operations."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.backends import eager
from pyindex.backends.eager.entries import Context
from pyindex.parse.chain import Chain, Policy, scalar_tensor
from pyindex.parse.resolve import Resolver
from pyindex.run import sharded
from pyindex.run.masks import true_positions
from pyindex.run.write import check_reduction, check_repeats
from pyindex.state import counters
from pyindex.views.view import View, as_value, fills_a_mask


class ReplayedView(View):
    __slots__ = ("_repeated_by", "_result")

    def __init__(
        self, source: torch.Tensor, policy: Policy, steps: Any, result: torch.Tensor, repeated_by: str | None = None
    ) -> None:
        self._source = source
        self._policy = policy
        self._steps = steps
        self._result = result
        self._repeated_by = repeated_by
        self._shape = result.shape
        self._dtype = result.dtype
        self._device = result.device

    @staticmethod
    def of(chain: Chain) -> ReplayedView:
        view = ReplayedView(chain.source, chain.policy, None, chain.source)
        for op, args in chain.steps:
            view = view._step(op, args, resolved=True)
        return view

    def _step(self, op: str, args: tuple[Any, ...], resolved: bool = False) -> Any:
        if not resolved:
            args = Resolver(self._device, true_positions if private.has_data(self._result) else None).step(op, args)
        given = sharded.replicated(args, self._source) if sharded.is_dtensor(self._source) else args
        result = eager.replay_step(self._result, op, given, Context(self._policy, self._source.dtype))
        repeats = op in ("expand", "repeat", "repeat_interleave") and result.numel() > self._result.numel()
        overlaps = op == "unfold" and args[2] < args[1] and result.numel() > self._result.numel()
        repeated_by = self._repeated_by or (op if repeats or overlaps else None)
        return ReplayedView(self._source, self._policy, (self._steps, (op, args)), result, repeated_by)

    def get(self, out: torch.Tensor | None = None) -> torch.Tensor:
        if not torch.compiler.is_compiling():
            counters.delegated += 1
        if out is None:
            return self._result
        self._check_out(out)
        return out.copy_(self._result.clone())

    def put(self, value: Any, *, reduce: str | None = None) -> None:
        chain = self._chain()
        check_reduction(chain, reduce)
        check_repeats(self._repeated_by, reduce)
        eager.put(chain, self._tensor(value), reduce)

    def _tensor(self, value: Any) -> torch.Tensor:
        value = as_value(value)
        if isinstance(value, (View, torch.Tensor)):
            return value.get() if isinstance(value, View) else value
        return scalar_tensor(value, self._source.dtype)

    def _assign(self, op: str, key: Any, value: Any) -> None:
        if op == "getitem" and self._steps is None and fills_a_mask(key, value):
            self._source[key] = self._tensor(value).to(self._dtype)
        else:
            super()._assign(op, key, value)
