"""The transpose of a read: sums a gradient back through the chain's map."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from pyindex.backends import Backend
from pyindex.backends.memory import allocate
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, is_const, product
from pyindex.host.trace import Trace
from pyindex.parse.chain import Chain
from pyindex.plan import layout, transfer, values
from pyindex.plan.address_map import AddressMap
from pyindex.plan.expr import Axis, Expr, apply, axes_of, load, terms_of, weighted
from pyindex.plan.steps import compose
from pyindex.plan.transfer import Transfer
from pyindex.run import kernels
from pyindex.schedule.nest import simplify

#: A half-precision gradient of at least this many elements is summed in rows, if it touches few enough.
SPARSE_ELEMENTS = 1 << 18


def _zeros(trace: Trace, like: Operand) -> Operand:
    out = allocate(trace, like.shape, like.strides, like.dtype, like.device)
    trace.act(f"{out.name}.zero_()")
    return out


def _into(target: Operand, chain: Chain, value: AddressMap, reduce: str | None) -> Transfer:
    return replace(transfer.write(compose(chain._replace(source=target)), value, reduce), repeatable=True)


def _row_axis(write: Transfer) -> Axis | None:
    """The last axis, if it runs along whole rows of the target."""
    *outer, inner = write.axes
    stride = terms_of(write.address)[0].get(inner, 0)
    if not (outer and inner.owned and is_const(stride, 1) and inner.extent >= 16):
        return None
    others = [write.address - inner, *write.checks, *([write.valid] if write.valid else [])]
    return None if inner in axes_of(*others) else inner


def _sum_in_rows(trace: Trace, backend: Backend, write: Transfer, inner: Axis, like: Operand) -> Operand:
    """Keeps wide sums only for the rows that are touched. The last point that touches a row gives it its slot."""
    outer, device, wide = write.axes[:-1], like.device, write.dtype
    extents: list[Int] = [axis.extent for axis in outer]
    slots = _zeros(trace, Operand([like.numel // inner.extent], [1], torch.int64, device))
    totals = _zeros(trace, Operand([product(extents) * inner.extent], [1], wide, device))
    out = _zeros(trace, like)
    row = apply("div", write.address - inner, inner.extent)
    number = weighted(zip(outer, layout.dense_strides(extents), strict=True))
    slot = Expr("cast", "i64", number, info=(torch.int64, torch.int64))
    at = apply("offset", load(slots, row)) * inner.extent + inner
    for work in (
        replace(write, axes=outer, target=slots, address=row, value=slot, reduce="amax", coordinates=()),
        replace(write, target=totals, address=at),
        replace(write, target=out, value=values.cast(load(totals, at), wide, like.dtype), reduce=None),
    ):
        backend.launch(trace, work, device)
    return out


def _plan_accumulate(trace: Trace, shape: Any, strides: Any, chain: Chain, dtypes: Any, first_sum: int) -> Any:
    trace.guard(f"len(a0) == {len(shape)}")
    shape, strides = trace.bind_layout("a0", shape, "a1", strides)
    chain, dtypes, first_sum = trace.bind("a2", chain), trace.bind("a3", dtypes), int(trace.bind("a4", first_sum))
    gradient, dtype, device = chain.source, dtypes[0], chain.source.device
    backend, strides = kernels.kernel_backend(trace, device), layout.preserved_strides(shape, strides)
    like = Operand(shape, strides, dtype, device)
    probe = compose(chain._replace(source=like))
    if 0 in probe.shape or probe.all_fill:
        return _zeros(trace, like)
    distinct = all(dim.owned for dim in probe.dims)

    def value() -> AddressMap:
        plan = compose(Chain(gradient))
        for earlier in reversed(dtypes[0 if distinct else first_sum : -1]):
            plan.cast(earlier)
        return plan

    if distinct:
        covers = probe.valid is None and probe.numel == like.numel
        out = allocate(trace, shape, strides, dtype, device) if covers else _zeros(trace, like)
        backend.launch(trace, _into(out, chain, value(), None), device)
        return out
    wide = Operand(shape, strides, values.accumulator(dtype), device)
    if dtype in values.HALF_TYPES and like.numel >= SPARSE_ELEMENTS and like.numel >= 3 * probe.numel:
        write = simplify(_into(wide, chain, value(), "sum"))
        if inner := _row_axis(write):
            return _sum_in_rows(trace, backend, write, inner, like)
    if dtype not in values.CASTABLE and dtype != wide.dtype:
        widened = trace.evaluate(f"{gradient.name}.to({trace.text(wide.dtype)}).contiguous()").text
        gradient = Operand(probe.shape, layout.dense_strides(probe.shape), wide.dtype, device, widened)
    total = _zeros(trace, wide)
    backend.launch(trace, _into(total, chain, value(), "sum"), device)
    if dtype not in values.CASTABLE or dtype == wide.dtype:
        return trace.call(torch.Tensor.to, total, dtype)
    return kernels.launch_read(trace, backend, compose(Chain(total, (("to", (dtype,)),))))


_accumulations = kernels.sites(_plan_accumulate)


def accumulate(
    shape: tuple[int, ...], strides: tuple[int, ...], chain: Chain, dtypes: tuple[torch.dtype, ...], first_sum: int
) -> torch.Tensor:
    """Sums `chain.source` back through `chain.steps`, into a tensor of this layout.

    `dtypes` are those that the read passed through. The value is cast back through `dtypes[first_sum:]` before it is
    summed, or through all of them if nothing needs summing.
    """
    return _accumulations[kernels.key_of(chain), dtypes].run(shape, strides, chain, dtypes, first_sum)
