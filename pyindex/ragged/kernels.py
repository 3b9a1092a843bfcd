"""The ragged operations, each on the back end that its tensors call for. Autograd is the caller's business."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from pyindex import backends, private
from pyindex.host.operand import Operand, leaves
from pyindex.host.site import Site, Sites, binding
from pyindex.host.trace import Trace
from pyindex.parse.chain import RAISE, Chain, Policy
from pyindex.ragged import eager, transfers
from pyindex.ragged.spans import Spans
from pyindex.run.read import hand_over, read


def _structure(arg: Any) -> Any:
    """Enough of an argument to find a site; the site's guards do the rest."""
    if type(arg) is Spans:
        return type(arg.rows), arg.negatives, arg.window is None
    return (arg.dtype, arg.dim()) if isinstance(arg, torch.Tensor) else None


def _operation(by_kernel: Callable[..., Operand], by_torch: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def delegate(*args: Any) -> torch.Tensor:
        hand_over(args)
        return by_torch(*args)

    def plan(trace: Trace, *args: Any) -> Any:
        device, *others = {operand.device for operand in leaves(args, Operand)}
        if others:
            raise RuntimeError(f"a ragged operation was given tensors on both {device} and {others[0]}")
        backend = backends.choose(trace, device)
        if backend is None:
            return trace.call(delegate, *args)
        return by_kernel(transfers.Launcher(trace, backend, device), *args)

    sites = Sites(lambda key: Site(binding(plan), delegate))

    def run(*args: Any) -> torch.Tensor:
        if is_compiling() or private.is_tracing():
            return by_torch(*args)
        return sites[tuple(map(_structure, args))].run(*args)

    return run


counts = _operation(transfers.counts, eager.counts)
edges_below = _operation(transfers.edges_below, eager.edges_below)
positions = _operation(transfers.positions, eager.positions)
gather = _operation(transfers.gather, eager.gather)
shifted = _operation(transfers.shifted, eager.shifted)
row_ids = _operation(transfers.row_ids, eager.row_ids)
pad = _operation(transfers.pad, eager.pad)
place_rows = _operation(transfers.place_rows, eager.pad)
sum_rows = _operation(transfers.sum_rows, eager.sum_rows)
spread_rows = _operation(transfers.spread_rows, eager.spread_rows)


def index_select(source: torch.Tensor, index: torch.Tensor, bad_entries: Policy = RAISE) -> torch.Tensor:
    """An ordinary read along dimension 0. Unlike the rest, it is differentiable."""
    if is_compiling() or private.is_tracing():
        return eager.index_select(source, index, bad_entries)
    return read(Chain(source, (("index_select", (0, index)),), bad_entries))


def is_watched(source: torch.Tensor) -> bool:
    """Whether autograd, in either mode, may need to hear of an operation on the tensor."""
    return (source.requires_grad and torch.is_grad_enabled()) or private.dual_level_active()
