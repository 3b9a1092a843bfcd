"""Reads a chain: as a view if eager torch would give one, and otherwise by one kernel."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import backends, private
from pyindex.backends import eager
from pyindex.errors import BackendError
from pyindex.host.operand import Operand, leaves
from pyindex.host.site import Site, Sites, binding
from pyindex.host.sym import code, hint
from pyindex.host.trace import Handle, Trace
from pyindex.parse.chain import Chain, Step, is_integral, moves_of
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import compose, describe_plan
from pyindex.run import gradients, kernels, sharded
from pyindex.state import counters, forced


def hand_over(what: Any) -> None:
    """Count a chain that goes to torch's operators. A forced kernel back end refuses, outside `torch.func`."""
    if forced.name in ("cpu", "triton") and not private.under_transform():
        for tensor in leaves(what, torch.Tensor):
            if not private.is_plain(tensor):
                raise BackendError(
                    f"the {forced.name!r} back end takes plain strided tensors with no dispatch mode active, "
                    f"and this {type(tensor).__name__} is not one"
                )
    counters.delegated += 1


def delegate(chain: Chain) -> torch.Tensor:
    is_sharded = sharded.is_dtensor(chain.source)
    if is_sharded and (result := sharded.read_locally(chain, read)) is not None:
        return result
    if describe_plan(chain).last_copy:
        hand_over(chain)
    return eager.replay(sharded.replicated(chain, chain.source) if is_sharded else chain)


def split_views(chain: Chain, plan: AddressMap) -> tuple[Chain, AddressMap, tuple[Step, ...]]:
    """The part of a copying chain that a kernel computes, its map, and the steps that stay views of its result."""
    after: tuple[Step, ...] = ()
    unfolds = [at for at in range(plan.last_copy, len(chain.steps)) if chain.steps[at][0] == "unfold"]
    if unfolds:
        chain, after = chain._replace(steps=chain.steps[: unfolds[0]]), moves_of(chain.steps[unfolds[0] :])
        plan = compose(chain)
    repeated = [number for number, dim in enumerate(plan.dims) if dim.stride == 0 and dim.size > 1]
    if repeated and 0 not in plan.shape:
        after = (("expand", (plan.shape,)), *after)
        chain = chain._replace(steps=(*chain.steps, *(("narrow", (number, 0, 1)) for number in repeated)))
        plan = compose(chain)
    return chain, plan, after


def _is_differentiable(chain: Chain) -> bool:
    return not any(map(is_integral, [chain.source.dtype, *(args[0] for op, args in chain.steps if op == "to")]))


def _strided_view(trace: Trace, chain: Chain, plan: AddressMap) -> Handle:
    """A chain that copies nothing, as one `as_strided`. Autograd, and steps that may give the source, need a replay."""
    source = chain.source
    if (
        0 in plan.shape
        or all(op in ("to", "contiguous", "flatten") for op, _ in chain.steps)
        or source.requires_grad
        or gradients.is_recording(trace, False)
    ):
        return trace.call(eager.replay, chain)
    offset = Handle(f"{source.name}.storage_offset() + {code(plan.first_element())}")
    return trace.evaluate(f"{source.name}.as_strided{trace.text((plan.shape, plan.strides, offset))}")


def plan_read(trace: Trace, chain: Chain) -> Handle | Operand:
    """Plan the read of a chain whose values are bound to the trace."""
    plan = compose(chain)
    if not plan.last_copy:
        return _strided_view(trace, chain, plan)
    backend = backends.choose(trace, chain.source.device)
    if backend is None:
        return trace.call(delegate, chain)
    chain, plan, after = split_views(chain, plan)
    out = kernels.launch_read(trace, backend, plan)
    result: Handle | Operand = out
    if _is_differentiable(chain) and gradients.is_recording(trace, chain.source.requires_grad):
        result = gradients.record_read(trace, chain, out)
    for dtype in plan.late_casts:
        result = trace.call(torch.Tensor.to, result, dtype)
    if after and isinstance(result, Operand):
        return _strided_view(trace, Chain(result, after), compose(Chain(result, after)))
    return trace.call(eager.replay, Chain(result, after)) if after else result


#: `reads[key].run(chain)`, where any key will do that chains of one structure share.
reads = Sites(lambda key: Site(binding(plan_read), delegate))


def read(chain: Chain) -> torch.Tensor:
    """The value of a chain whose arguments are resolved."""
    return reads[kernels.key_of(chain)].run(chain)


def overlaps(trace: Trace, target: Operand, others: Any) -> bool:
    """Whether any operand in `others` may share memory with the target."""

    def reach(operand: Operand) -> tuple[Any, Any]:
        start: Any = trace.pointer(operand)
        return start, start + operand.span * operand.dtype.itemsize

    for other in leaves(others, Operand):
        if 0 not in target.shape and 0 not in other.shape:
            (start, end), (other_start, other_end) = reach(target), reach(other)
            test = f"{code(start)} < {code(other_end)} and {code(other_start)} < {code(end)}"
            if trace.test(test, hint(start) < hint(other_end) and hint(other_start) < hint(end)):
                return True
    return False


def check_writable(trace: Trace, target: Operand) -> None:
    assert target.example is not None
    inference = trace.test(f"{target.name}.is_inference()", target.example.is_inference())
    if inference and not trace.ask(torch.is_inference_mode_enabled):
        raise RuntimeError("a tensor made in inference mode cannot be written outside it: write to a clone")


def read_then_copy(chain: Chain, out: torch.Tensor) -> torch.Tensor:
    result = read(chain)
    return out.copy_(result if describe_plan(chain).last_copy else result.clone())


def plan_read_into(trace: Trace, chain: Chain, out: Operand) -> Handle | Operand:
    plan, backend = compose(chain), backends.choose(trace, out.device)
    if (
        backend is None
        or plan.late_casts
        or out.may_overlap()
        or overlaps(trace, out, chain)
        or gradients.is_recording(trace, False)
    ):
        return trace.call(read_then_copy, chain, out)
    check_writable(trace, out)
    trace.call(private.increment_versions, (out,))
    return kernels.launch_read(trace, backend, plan, out)
