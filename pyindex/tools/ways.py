"""The usual ways to run a case: through pyindex, in eager torch, compiled, in NumPy, and the backward pass of each."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import torch

import pyindex
from pyindex.tools import data
from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.meters import Args, Run
from pyindex.tools.results import EAGER, OURS, PEER
from pyindex.tools.timer import Way, Workload, compiled

VIEW, FUSE, FUNCTIONAL = "view", "fuse", "functional"
BY_HAND, COMPILE, NUMPY = "torch by hand", "torch.compile", "NumPy"


def ways_of(expression: Expression, args: Args, skip: Collection[str] = ()) -> list[Way]:
    """The expression through `px.view` and `px.fuse`, as written, and compiled, less the names in `skip`."""
    tensors = [name for name, arg in zip(expression.names, args, strict=True) if getattr(arg, "ndim", 0)]
    builders = {
        VIEW: lambda: Way(VIEW, expression.through_view({expression.names[0], *tensors}), OURS),
        FUSE: lambda: Way(FUSE, pyindex.fuse(expression.eager()), OURS),
        EAGER: lambda: Way(EAGER, expression.eager()),
        COMPILE: lambda: Way(COMPILE, compiled(expression.eager())),
    }
    return [build() for name, build in builders.items() if name not in skip]


def in_numpy(run: Run) -> Way:
    """A peer that takes the arguments as arrays over the same memory. bfloat16 comes as int16."""

    def array(arg: Any) -> Any:
        if not isinstance(arg, torch.Tensor):
            return arg
        return arg.detach().view(torch.int16 if arg.dtype == torch.bfloat16 else arg.dtype).numpy()

    return Way(NUMPY, run, prepare=lambda args: tuple(map(array, args)))


def in_order(run: Run) -> Way:
    """`run` with the last of equal indices winning a write, which eager torch promises only in this mode."""

    def ordered(*args: Any) -> Any:
        before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            return run(*args)
        finally:
            torch.use_deterministic_algorithms(before[0], warn_only=before[1])

    return Way(EAGER, ordered)


def backward_of(read: Workload, direct: Sequence[Way] = ()) -> Workload:
    """Time the gradient of a read's first argument, after an untimed forward pass.

    The peers in `direct` need no forward pass: they take the read's arguments and then the output's gradient.
    """
    eager: Any = next(way.run for way in read.ways if way.role == PEER)
    args = read.draw()
    output = eager(*args)
    if not (args[0].is_floating_point() and output.is_floating_point()):
        raise UsageError(f"a backward pass needs floating-point types, not {args[0].dtype} to {output.dtype}")
    grad = data.whole_numbers(output.shape, output.dtype, read.device)

    def draw() -> Args:
        source, *rest = read.draw()
        return source.detach().requires_grad_(), *rest, grad

    def in_float32(source: torch.Tensor, *rest: Any) -> Args:
        wide = source.detach().float().requires_grad_()
        result = eager(wide, *rest[:-1])
        return (torch.autograd.grad(result, wide, grad.to(result.dtype))[0].to(source.dtype),)

    ways = [_backward(way) for way in read.ways if way.name != NUMPY]
    rounds = min(output.element_size(), args[0].element_size()) < 4
    exact = Way(EAGER, in_float32) if rounds else None
    return dataclasses.replace(read, draw=draw, ways=[*ways, *direct], bitwise=False, exact=exact)


def _backward(way: Way) -> Way:
    forward = way.run
    if isinstance(forward, str):
        return way
    return Way(way.name, torch.autograd.grad, way.role, lambda args: (forward(*args[:-1]), args[0], args[-1]))
