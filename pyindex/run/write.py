"""Writes through a chain, as if the value and the indices were read in full first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pyindex import backends
from pyindex.backends import eager
from pyindex.host.operand import map_leaves
from pyindex.host.site import Site, Sites, binding
from pyindex.host.sym import Int
from pyindex.host.trace import Handle, Trace
from pyindex.parse.chain import Chain, is_integral
from pyindex.plan import values
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import compose, describe_plan
from pyindex.plan.transfer import REDUCTIONS
from pyindex.run import gradients, kernels, sharded
from pyindex.run.read import check_writable, hand_over, overlaps, read

Value = Chain | values.Scalar


def check_reduction(chain: Chain, reduce: str | None) -> None:
    """Refuse what is wrong with a write whatever its shapes."""
    dtype = chain.source.dtype
    if reduce is not None and reduce not in REDUCTIONS:
        raise ValueError(f"unknown reduce {reduce!r}: choose one of {', '.join(REDUCTIONS)}")
    if any([op == "to" and args[0] != dtype for op, args in chain.steps]):
        raise RuntimeError("cannot write through a cast: put() casts the value to the source's dtype by itself")
    if reduce and dtype not in values.CASTABLE and not (dtype.is_complex and reduce == "sum"):
        raise RuntimeError(f"reduce={reduce!r} is not defined for {dtype}")


def check_repeats(repeated_by: str | None, reduce: str | None) -> None:
    if repeated_by and not reduce:
        raise RuntimeError(f"cannot write through {repeated_by}, which reaches elements more than once: pass reduce=")


def check_write(chain: Chain, plan: AddressMap, shape: Sequence[Int], reduce: str | None) -> None:
    check_reduction(chain, reduce)
    check_repeats(plan.repeated_by, reduce)
    wanted = [1] * (len(shape) - plan.ndim) + list(plan.shape)
    if not all(size == other or size == 1 for size, other in zip(reversed(shape), reversed(wanted), strict=False)):
        raise RuntimeError(f"a value of shape {list(shape)} cannot be broadcast to shape {list(plan.shape)}")


def _as_tensor(value: Value, target: torch.Tensor) -> torch.Tensor:
    tensor = read(value) if isinstance(value, Chain) else values.tensor_of(value, target.dtype)
    if target.is_cuda and tensor.is_cpu and tensor.dim() == 0:
        # A copy from the host would wait for the device, and could not be captured in a CUDA graph.
        return torch.empty((), dtype=target.dtype, device=target.device).fill_(tensor.to(target.dtype))
    return tensor.to(target.device, target.dtype)


def delegate(chain: Chain, value: Value, reduce: str | None) -> None:
    tensor = _as_tensor(value, chain.source)
    check_write(chain, describe_plan(chain), tensor.shape, reduce)
    if sharded.is_dtensor(chain.source):
        return sharded.put(chain, tensor, lambda part, words: write(part, words, reduce))
    hand_over((chain, value))
    eager.put(chain, tensor, reduce)


def _write_copies(chain: Chain, value: Value, reduce: str | None, recording: bool) -> None:
    """Write a value that has first been made a tensor of the target's dtype, apart from the target's memory."""
    target = chain.source.untyped_storage()

    def apart(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            storage = leaf.untyped_storage()
            if -storage.nbytes() < storage.data_ptr() - target.data_ptr() < target.nbytes():
                return leaf.clone()
        return leaf

    tensor = apart(_as_tensor(value, chain.source))
    scatter = gradients.scatter if recording else kernels.scatter
    scatter(chain._replace(steps=map_leaves(chain.steps, apart)), tensor, reduce)


def plan_write(trace: Trace, chain: Chain, value: Value, reduce: str | None) -> Handle | None:
    """Plan a write whose values are bound to the trace."""
    target = chain.source
    check_writable(trace, target)
    backend = backends.choose(trace, target.device)
    if backend is None:
        return trace.call(delegate, chain, value, reduce)
    plan = kernels.compose_target(chain)
    words = compose(value) if isinstance(value, Chain) else value
    check_write(chain, plan, words.shape if isinstance(words, AddressMap) else (), reduce)
    requires_grad = target.requires_grad or (isinstance(value, Chain) and value.source.requires_grad)
    recording = not is_integral(target.dtype) and gradients.is_recording(trace, requires_grad)
    fuses = not isinstance(words, AddressMap) or (
        words.source.device == target.device
        and not words.late_casts
        and (words.dtype == target.dtype or {words.dtype, target.dtype} <= values.CASTABLE)
    )
    if recording or not fuses or overlaps(trace, target, (chain.steps, value)):
        return trace.call(_write_copies, chain, value, reduce, recording)
    kernels.launch_write(trace, backend, plan, words, reduce)
    return None


#: `writes[key].run(chain, value, reduce)`, where any key will do that writes of one structure share.
writes = Sites(lambda key: Site(binding(plan_write), delegate))


def write(chain: Chain, value: Value, reduce: str | None = None) -> None:
    """Write through a chain whose arguments are resolved."""
    writes[kernels.key_of(chain), isinstance(value, Chain) and kernels.key_of(value), reduce].run(chain, value, reduce)
