"""Reads and writes as bare kernels. Autograd, overlap and other back ends are the caller's business."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import torch

from pyindex import backends, private
from pyindex.backends import Backend
from pyindex.backends.memory import allocate
from pyindex.errors import BackendError
from pyindex.host.operand import Operand
from pyindex.host.site import Site, Sites, binding
from pyindex.host.trace import Trace
from pyindex.parse.chain import Chain
from pyindex.plan import transfer, values
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import compose


def key_of(chain: Chain) -> Hashable:
    """Enough of a chain's structure to find its site; the site's guards do the rest."""
    return chain.source.dtype, chain.source.dim(), *[step[0] for step in chain.steps]


def launch_read(trace: Trace, backend: Backend, plan: AddressMap, out: Operand | None = None) -> Operand:
    """The chain's words, before any late cast, in `out` or a new tensor."""
    device = plan.source.device
    out = out or allocate(trace, plan.shape, transfer.result_strides(plan), plan.word_dtype, device)
    if 0 not in plan.shape:
        backend.launch(trace, transfer.read(plan, out), device)
    return out


def launch_write(
    trace: Trace, backend: Backend, plan: AddressMap, value: AddressMap | values.Scalar, reduce: str | None
) -> None:
    device = plan.source.device
    if 0 not in plan.shape and not plan.all_fill:
        write = transfer.write(plan, value, reduce)
        _launch_checks(trace, backend, write, device)
        backend.launch(trace, write, device)
    trace.call(private.increment_versions, (plan.source,))


def _launch_checks(trace: Trace, backend: Backend, write: transfer.Transfer, device: torch.device) -> None:
    if any(device.type == "cpu" or check.info.sync for check in write.checks):
        backend.launch(trace, write.checks_only(), device)


def compose_target(chain: Chain) -> AddressMap:
    return compose(chain, owned=not chain.source.may_overlap())


def kernel_backend(trace: Trace, device: torch.device) -> Backend:
    return backends.choose(trace, device) or _refuse()


def _refuse(*args: Any) -> NoReturn:
    raise BackendError("a kernel was given tensors that only torch's operators can handle")


def _plan_gather(trace: Trace, chain: Chain) -> Operand:
    return launch_read(trace, kernel_backend(trace, chain.source.device), compose(chain))


def _plan_scatter(trace: Trace, chain: Chain, value: Any, reduce: str | None) -> None:
    words = value if isinstance(value, values.Scalar) else compose(Chain(value))
    launch_write(trace, kernel_backend(trace, chain.source.device), compose_target(chain), words, reduce)


def _plan_check(trace: Trace, chain: Chain) -> None:
    plan, device = compose_target(chain), chain.source.device
    if 0 not in plan.shape and not plan.all_fill:
        write = transfer.write(plan, values.scalar(0, plan.dtype), None)
        _launch_checks(trace, kernel_backend(trace, device), write, device)


def sites(plan: Callable[..., Any]) -> Sites:
    return Sites(lambda key: Site(plan, _refuse))


_gathers, _scatters, _checks = (sites(binding(plan)) for plan in (_plan_gather, _plan_scatter, _plan_check))


def gather(chain: Chain) -> torch.Tensor:
    """A new tensor of the chain's words."""
    return _gathers[key_of(chain)].run(chain)


def scatter(chain: Chain, value: torch.Tensor | values.Scalar, reduce: str | None) -> None:
    _scatters[key_of(chain), reduce].run(chain, value, reduce)


def check(chain: Chain) -> None:
    """Raise as a write through the chain would, and write nothing."""
    _checks[key_of(chain)].run(chain)
