"""Autograd for reads and writes. A read is linear, so its derivatives of every order are reads and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pyindex import private
from pyindex.backends import eager
from pyindex.backends.memory import addresses, overlaps_itself
from pyindex.host.operand import Operand, leaves, map_leaves
from pyindex.host.trace import Handle, Trace
from pyindex.parse.chain import Chain, Policy, Step, moves_of, policy
from pyindex.plan import values
from pyindex.run import kernels, sums
from pyindex.state import backend, forced

_REPEATING_OPS = ("expand", "repeat", "repeat_interleave", "unfold")
#: Stands for an index tensor, which autograd keeps.
_SAVED = object()


def is_recording(trace: Trace, requires_grad: bool) -> bool:
    """Whether autograd, in either mode, may need to hear of this operation."""
    dual = private.DUAL_LEVEL_ACTIVE.format(trace.reference(private.dual_levels))
    return (requires_grad and trace.ask(torch.is_grad_enabled)) or trace.test(dual, private.dual_level_active())


class Linear(NamedTuple):
    """A chain as a linear map. It holds no tensors: each use is given the indices."""

    moves: tuple[Step, ...]
    policy: Policy
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtypes: tuple[torch.dtype, ...]
    first_sum: int
    #: Backward may run in another thread, or after the `px.backend` block has ended.
    backend: str | None

    @staticmethod
    def of(chain: Chain) -> tuple[Linear, list[Any]]:
        """The map and the indices of a chain, whose tensors are `Operand`s if it is bound to a trace."""
        source, mode = chain.source, chain.policy.mode
        kind, strides = (Operand, source.strides) if isinstance(source, Operand) else (torch.Tensor, source.stride())
        dtypes, first_sum, fused = [source.dtype], 0, True
        for op, args in chain.steps:
            if op == "to" and args[0] != dtypes[-1]:
                fused = fused and {dtypes[-1], args[0]} <= values.CASTABLE
                dtypes += [args[0]] * fused
            elif op in _REPEATING_OPS or leaves(args, kind):
                first_sum = len(dtypes) - 1
        moves = map_leaves(moves_of(chain.steps), lambda leaf: _SAVED if isinstance(leaf, kind) else leaf)
        zero_fill = policy("raise" if mode == "check" else mode)
        linear = Linear(moves, zero_fill, tuple(source.shape), strides, tuple(dtypes), first_sum, forced.name)
        return linear, leaves(chain.steps, kind)

    def chain(self, source: torch.Tensor, indices: Sequence[torch.Tensor], casts: bool = False) -> Chain:
        remaining = iter(indices)
        moves = map_leaves(self.moves, lambda leaf: next(remaining) if leaf is _SAVED else leaf)
        return Chain(source, moves + tuple(("to", (dtype,)) for dtype in self.dtypes[1:] if casts), self.policy)

    def read(self, source: torch.Tensor, indices: Sequence[torch.Tensor]) -> torch.Tensor:
        chain = self.chain(source, indices, casts=True)
        if not private.is_plain(source):
            return eager.replay(chain)
        with backend(self.backend):
            return _Read.apply(self, [kernels.gather(chain)], source, *indices)

    def transpose(self, value: torch.Tensor, indices: Sequence[torch.Tensor]) -> torch.Tensor:
        if not private.is_plain(value):
            return eager.accumulate(self.chain(value, indices), self.shape, self.dtypes[0], value)
        with backend(self.backend):
            if (value.requires_grad and torch.is_grad_enabled()) or private.dual_level_active():
                return _Transpose.apply(self, value, *indices)
            return self.sum_back(value, indices)

    def write(
        self, target: torch.Tensor, value: torch.Tensor, reduce: str | None, indices: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        chain = self.chain(target, indices)
        if private.is_plain(target) and private.is_plain(value):
            with backend(self.backend):
                scatter(chain, value, reduce)
        else:
            eager.put(chain, value, reduce)
        return target

    def sum_back(self, value: torch.Tensor, indices: Sequence[torch.Tensor]) -> torch.Tensor:
        return sums.accumulate(self.shape, self.strides, self.chain(value, indices), self.dtypes, self.first_sum)


def _keep(ctx: Any, linear: Linear, indices: Sequence[torch.Tensor]) -> None:
    ctx.linear, ctx.has_indices = linear, bool(indices)
    if any(ctx.needs_input_grad):
        ctx.save_for_backward(*indices)
    ctx.save_for_forward(*indices)


def _kept(ctx: Any) -> tuple[torch.Tensor, ...]:
    """The indices, which checkpointing lets a backward ask for only once.

    As in torch, a step that saves nothing may be differentiated again after its graph was freed.
    """
    return ctx.saved_tensors if ctx.has_indices else ()


class _Read(torch.autograd.Function):
    """Records a read that has run. Its result comes in a list, where autograd does not take it for an input."""

    @staticmethod
    def forward(ctx: Any, linear: Linear, result: list[Any], source: torch.Tensor, *indices: torch.Tensor) -> Any:
        _keep(ctx, linear, indices)
        ctx.set_materialize_grads(False)
        return result[0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        indices, (grad,) = _kept(ctx), grads
        return None, None, None if grad is None else ctx.linear.transpose(grad, indices), *[None] * len(indices)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        return ctx.linear.read(tangents[2], _kept(ctx))


class _Transpose(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linear: Linear, value: torch.Tensor, *indices: torch.Tensor) -> Any:
        _keep(ctx, linear, indices)
        return linear.sum_back(value, indices)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        indices = _kept(ctx)
        return None, ctx.linear.read(grads[0], indices), *[None] * len(indices)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        return ctx.linear.transpose(tangents[1], _kept(ctx))


def record_read(trace: Trace, chain: Chain, result: Operand) -> Handle:
    """The result of a kernel, with its place in autograd's graph."""
    linear, indices = Linear.of(chain)
    return trace.call(_Read.apply, linear, Handle(f"[{result.name}]"), chain.source, *indices)


class _Write(torch.autograd.Function):
    """Records a write and leaves the writing to `scatter`: autograd refuses a leaf only after `forward` has run.

    `shares` is empty, or for amin and amax, the part of each result that comes from the old element and from the value.
    """

    @staticmethod
    def forward(ctx: Any, target: torch.Tensor, value: torch.Tensor, how: list[Any], *indices: torch.Tensor) -> Any:
        linear, ctx.reduce, ctx.shares = how
        ctx.value_shape = value.shape
        _keep(ctx, linear, indices)
        ctx.mark_dirty(target)
        return target

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        indices, (grad,) = _kept(ctx), grads
        of_target = of_value = None
        if ctx.needs_input_grad[0]:
            of_target = grad * ctx.shares[0] if ctx.shares else grad
            if not ctx.reduce:
                of_target = ctx.linear.write(grad.clone(), grad.new_zeros(()), None, indices)
        if ctx.needs_input_grad[1]:
            of_value = ctx.linear.read(grad, indices)
            of_value = of_value * ctx.shares[1] if ctx.shares else of_value
            padding = [1] * (len(ctx.value_shape) - of_value.dim())
            of_value = of_value.reshape([*padding, *of_value.shape]).sum_to_size(ctx.value_shape)
        return of_target, of_value, None, *[None] * len(indices)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        target, value = tangents[:2]
        if ctx.shares:
            target, value = target.mul_(ctx.shares[0]), value * ctx.shares[1]
        return ctx.linear.write(target, value, ctx.reduce and "sum", _kept(ctx))


def _shares(
    linear: Linear, indices: Sequence[torch.Tensor], old: torch.Tensor, value: torch.Tensor, reduce: str
) -> Any:
    """Ties share the gradient evenly, as in `scatter_reduce`."""
    new = old.clone()
    kernels.scatter(linear.chain(new, indices), value, reduce)
    reached = linear.read(new, indices)
    old_wins, value_wins = old == new, (reached == value).reshape(reached.shape).to(old.dtype)
    part = 1 / (old_wins + linear.transpose(value_wins, indices))
    return old_wins * part, value_wins * linear.read(part, indices)


def scatter(chain: Chain, value: torch.Tensor, reduce: str | None) -> None:
    """`kernels.scatter`, differentiable."""
    kernels.check(chain)
    if overlaps_itself(chain.source):
        # Autograd would pass the old gradient on through the other elements that share a written address.
        memory, places = addresses(chain.source)
        chain = Chain(memory, (("getitem", (places,)), *moves_of(chain.steps)), chain.policy)
    linear, indices = Linear.of(chain)
    saves = torch.is_grad_enabled() and (chain.source.requires_grad or value.requires_grad)
    if saves and any(index.is_inference() for index in indices):
        # Autograd would refuse too, but only after it had put the write into the target's history.
        raise RuntimeError("Inference tensors cannot be saved for backward: index with a clone")
    shares = ()
    if reduce and reduce != "sum":
        shares = _shares(linear, indices, chain.source.detach(), value.detach(), reduce)
    _Write.apply(chain.source, value, [linear, reduce, shares], *indices)
    kernels.scatter(chain, value, reduce)
