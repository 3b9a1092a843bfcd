"""Checks one step of a View and gives the layout after it, at a cost that does not depend on the steps before."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.host.operand import Operand, leaves
from pyindex.host.site import Site, Sites
from pyindex.host.trace import Handle, Trace
from pyindex.parse.chain import Policy
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import apply_step
from pyindex.views.forms import blanked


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
        stamps = tuple(_stamp(trace, index) for index in leaves(bound, Operand))
        return plan.shape, plan.strides, plan.dtype, plan.last_copy > 0, *blanked((op, bound)), stamps

    return Site(plan_step, lambda *args: None)


def _stamp(trace: Trace, index: Operand) -> tuple[Any, ...]:
    version = Handle(private.VERSION.format(index.name))
    return index, version, Handle(f"{index.name}.data_ptr()"), index.shape, index.dtype


#: `steps[op, ndim, ...].run(shape, strides, dtype, device, policy, args)` gives the new shape, strides and dtype,
#: whether eager torch would copy, the step's blank and leaves, and a stamp for each index tensor. It gives `None` if
#: `args` need resolving.
steps = Sites(_step_site)
