"""Reads and writes that a program cannot tell from eager torch's.

A `View` accepts more than torch does, closes the gaps in a result and casts the value of a write. Each plan here
narrows that to torch's own behaviour, and gives `None` where torch's operators should run instead.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from pyindex import backends
from pyindex.backends import eager
from pyindex.backends.memory import allocate
from pyindex.host.operand import Operand, leaves, map_leaves
from pyindex.host.sym import Int
from pyindex.host.trace import Handle, Trace, UnplannableError
from pyindex.parse.chain import Chain, is_integral, policy
from pyindex.parse.indexers import key_items
from pyindex.parse.methods import LOOKUP_OPS
from pyindex.plan import layout, values
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import USER_ERRORS, compose
from pyindex.run import gradients, kernels, read, write
from pyindex.state import counters

INDEX_TYPES = (torch.int32, torch.int64)
#: This many elements cost little to allocate or to copy.
SMALL = 4096
#: The gap left between rows, which keeps them aligned.
GAP_BYTES = 64


def contains(value: Any, kind: type) -> bool:
    """Whether there is a `kind` in nested tuples and slices. Unlike `leaves`, it finds a kind that is a tuple."""
    parts = (value.start, value.stop, value.step) if isinstance(value, slice) else value
    return isinstance(value, kind) or (isinstance(parts, tuple) and any(contains(part, kind) for part in parts))


def _is_as_in_torch(op: str, args: tuple[Any, ...]) -> bool:
    """Whether torch takes this step."""
    items = key_items(args[0]) if op == "getitem" else args[1:] if op in LOOKUP_OPS else ()
    if any(isinstance(item, slice) and item.step is not None and item.step < 0 for item in items):
        return False
    indices = [
        compose(item) if isinstance(item, Chain) else item for item in items if isinstance(item, (Operand, Chain))
    ]
    return all(index.dtype in ((torch.int64,) if op == "take_along_dim" else INDEX_TYPES) for index in indices)


def _composed(chain: Chain) -> AddressMap | None:
    """The chain's map, if torch takes the chain and the result is not empty."""
    try:
        plan = compose(chain)
    except USER_ERRORS:
        return None
    return plan if all(_is_as_in_torch(op, args) for op, args in chain.steps) and 0 not in plan.shape else None


def is_index(chain: Chain) -> bool:
    """Whether a kernel can look entries up through this chain."""
    try:
        plan = _composed(chain)
    except UnplannableError:
        return False
    return plan is not None and plan.ndim > 0 and plan.dtype in INDEX_TYPES and not _takes_along(chain)


def _takes_along(chain: Chain) -> bool:
    return any(op == "take_along_dim" for op, _ in chain.steps)


def _with_torch_bounds(chain: Chain) -> Chain | None:
    """torch's `take_along_dim` wraps its entries. On the CPU a bad entry raises, and torch then has its turn."""
    if chain.source.device.type == "cpu" or not _takes_along(chain):
        return chain
    lookups = [step for step in chain.steps if leaves(step, Operand)]
    return chain._replace(policy=policy("wrap")) if len(lookups) == 1 else None


def _backend(trace: Trace, device: torch.device) -> Any:
    backend = backends.choose(trace, device)
    if backend is None:
        trace.act(f"{trace.reference(counters)}.delegated += 1")
    return backend


def _with_own_indices(trace: Trace, chain: Chain) -> Chain:
    """Torch saves a computed index for backward, so a program may change the tensors that it came from."""

    def cloned(leaf: Any) -> Any:
        return trace.call(torch.Tensor.clone, leaf) if isinstance(leaf, Operand) else leaf

    def own(value: Any) -> Any:
        if isinstance(value, Chain) and (plan := compose(value)).last_copy:
            inputs = sum(operand.numel for operand in leaves(value, Operand))
            if inputs <= SMALL or inputs <= plan.numel:
                return map_leaves(value, cloned)
            return read.plan_read(trace, value)
        return tuple(map(own, value)) if type(value) is tuple else value

    return chain._replace(steps=own(chain.steps))


def _gapped_strides(plan: AddressMap) -> list[Int]:
    """Eager torch's strides or, if those would waste much memory, strides with narrow gaps in the same places.

    The gaps decide whether a later `reshape` or `contiguous` copies.
    """
    span = Operand(plan.shape, plan.strides, plan.dtype, plan.source.device).span
    if span <= SMALL or span <= plan.numel * 2:
        return list(plan.strides)
    strides: list[Int] = [0] * plan.ndim
    theirs: Int = 1
    ours: Int = 1
    for dim in reversed(layout.stride_order(plan.shape, plan.strides)):
        size, stride = plan.shape[dim], plan.strides[dim]
        if size > 1:
            ours += 0 if stride == theirs else 1 if ours == 1 else GAP_BYTES // plan.dtype.itemsize
            theirs = stride * size
        strides[dim] = ours
        ours *= size
    return strides


def plan_read(trace: Trace, given: Chain) -> Handle | Operand | None:
    plan, chain = _composed(given), _with_torch_bounds(given)
    if plan is None or chain is None or not plan.last_copy:
        return None
    device = chain.source.device
    if not (backend := _backend(trace, device)):
        return None
    core, plan, views = read.split_views(chain, compose(chain))
    recording = not is_integral(plan.dtype) and gradients.is_recording(trace, chain.source.requires_grad)
    result: Handle | Operand
    if Operand(plan.shape, plan.strides, plan.dtype, device).is_dense():
        result = _plan_dense_read(trace, core, recording)
    else:
        result = allocate(trace, plan.shape, _gapped_strides(plan), plan.dtype, device)
        if recording or plan.late_casts:
            trace.call(torch.Tensor.copy_, result, _plan_dense_read(trace, core, recording))
        else:
            kernels.launch_read(trace, backend, plan, result)
    return trace.call(eager.replay, Chain(result, views)) if views else result


def _plan_dense_read(trace: Trace, chain: Chain, recording: bool) -> Handle | Operand:
    if recording and contains(chain.steps, Chain):
        return trace.call(read.read, _with_own_indices(trace, chain))
    return read.plan_read(trace, chain)


def plan_write(trace: Trace, chain: Chain, value: Chain | values.Scalar) -> bool | None:
    target, plan = chain.source, _composed(chain)
    if plan is None or not (plan.last_copy or plan.valid) or target.may_overlap():
        return None
    requires_grad, shape = target.requires_grad, ()
    if isinstance(value, Chain):
        words = _composed(value)
        if words is None or (words.dtype, words.source.device) != (target.dtype, target.device) or _takes_along(value):
            return None
        if not words.last_copy and read.overlaps(trace, target, value):
            return None
        requires_grad, shape = requires_grad or value.source.requires_grad, words.shape  # type: ignore[assignment]
    if gradients.is_recording(trace, requires_grad) or read.overlaps(trace, target, chain.steps):
        return None
    try:
        write.check_write(chain, plan, shape, None)
        read.check_writable(trace, target)
    except USER_ERRORS:
        return None
    if not _backend(trace, target.device):
        return None
    write.plan_write(trace, chain, value, None)
    return True


@functools.lru_cache(maxsize=1024)
def _words(number: complex, spelling: str, dtype: torch.dtype) -> values.Scalar | None:
    try:
        # Torch checks a half's range only when it fills more than one element.
        return values.words_of(torch.empty(2, dtype=dtype, device="cpu").fill_(number)[0])
    except (*USER_ERRORS, OverflowError):
        return None


def scalar(number: complex, dtype: torch.dtype) -> values.Scalar | None:
    """A number as torch would store it, or `None` if it does not fit."""
    return None if type(number) is int and number >= 2**63 else _words(number, repr(number), dtype)
