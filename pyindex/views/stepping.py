"""Checks one step of a View and gives the layout after it, at a cost that does not depend on the steps before."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.host.operand import Operand, leaves
from pyindex.host.site import Site, Sites
from pyindex.host.trace import Trace
from pyindex.parse.chain import Policy
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import apply_step


def _step_site(key: tuple[Any, ...]) -> Site:
    op, ndim = key[:2]

    def plan_step(
        trace: Trace, shape: Any, strides: Any, dtype: torch.dtype, device: Any, policy: Policy, args: Any
    ) -> Any:
        assert len(shape) == ndim
        layout = trace.bind_layout("a0", shape, "a1", strides)
        plan = AddressMap(Operand(*layout, trace.bind("a2", dtype), trace.bind("a3", device)), trace.bind("a4", policy))
        bound = trace.bind("a5", args)
        apply_step(plan, op, bound)
        stamps = tuple((index, trace.call(private.stamp, index)) for index in leaves(bound, Operand))
        return plan.shape, plan.strides, plan.dtype, plan.last_copy > 0, stamps

    return Site(plan_step, lambda *args: None)


#: `steps[op, ndim, ...].run(shape, strides, dtype, device, policy, args)` gives the new shape, strides and dtype,
#: whether eager torch would copy, and the index tensors with their stamps; or `None` if `args` need resolving.
steps = Sites(_step_site)  # type: ignore[arg-type]
