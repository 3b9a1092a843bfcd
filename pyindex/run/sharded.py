"""Chains over a DTensor. One that leaves the sharded dimensions alone runs on each rank's own part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pyindex import private
from pyindex.host.operand import describe, map_leaves
from pyindex.host.sym import hint
from pyindex.parse.chain import Chain, Step
from pyindex.plan.address_map import AddressMap
from pyindex.plan.steps import apply_step
from pyindex.plan.transfer import result_strides

#: Steps that depend on the sizes of dimensions which they do not move.
_RESHAPES = ("reshape", "view", "flatten", "unflatten", "squeeze")


class _Local(NamedTuple):
    """This rank's steps, how their result is spread over the mesh, and the map of the whole chain."""

    steps: tuple[Step, ...]
    placements: list[Any]
    plan: AddressMap


def is_dtensor(value: Any) -> bool:
    """Asks nothing of `torch.distributed.tensor`, which is slow to import."""
    return isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")


def replicated(values: Any, source: Any) -> Any:
    """Plain tensors in `values` as DTensors on the source's mesh. Every rank must hold the same ones."""
    from torch.distributed.tensor import DTensor

    def spread(leaf: Any) -> Any:
        is_plain = isinstance(leaf, torch.Tensor) and not is_dtensor(leaf)
        return DTensor.from_local(leaf, source.device_mesh, run_check=False) if is_plain else leaf

    return map_leaves(values, spread)


def unwrapped(values: Any) -> Any:
    """Replicated DTensors in `values` as plain tensors."""

    def unwrap(leaf: Any) -> Any:
        return leaf.to_local() if is_dtensor(leaf) and all(each.is_replicate() for each in leaf.placements) else leaf

    return map_leaves(values, unwrap)


def _positions(plan: AddressMap, dims: Sequence[int]) -> dict[int, int] | None:
    """Where each of these source dimensions is in the result so far, if all are whole and in their own order."""
    found = {
        dim: position
        for dim in dims
        for position, each in enumerate(plan.dims)
        if len(each.axes) == 1 and each.axes[0] is plan.roots[dim]
    }
    return found if len(found) == len(set(dims)) else None


def _local(chain: Chain) -> _Local | None:
    from torch.distributed.tensor import Replicate, Shard

    placements, sizes = chain.source.placements, chain.source.to_local().shape
    if any(type(each) not in (Shard, Replicate) for each in placements):
        return None
    sharded = [each.dim % len(sizes) for each in placements if each.is_shard()]
    described = describe(chain)
    plan, steps = AddressMap(described.source, chain.policy), []
    positions = _positions(plan, sharded)
    for plan.step, (op, args) in enumerate(chain.steps, 1):
        apply_step(plan, *described.steps[plan.step - 1])
        if (positions := _positions(plan, sharded)) is None:
            return None
        own = {position: sizes[dim] for dim, position in positions.items()}
        shape = tuple(own.get(position, hint(size)) for position, size in enumerate(plan.shape))
        steps.append(("reshape", (shape,)) if op in _RESHAPES else (op, (shape,) if op == "expand" else args))
    assert positions is not None
    moved = [Shard(positions[each.dim % len(sizes)]) if each.is_shard() else each for each in placements]
    return _Local(tuple(steps), moved, plan)


def read_locally(chain: Chain, read: Callable[[Chain], torch.Tensor]) -> torch.Tensor | None:
    """The chain's value with no communication, or `None` if it moves a sharded dimension."""
    from torch.distributed.tensor import DTensor

    if (local := _local(chain)) is None:
        return None
    part = read(Chain(chain.source.to_local(), local.steps, chain.policy))
    strides = result_strides(local.plan) if local.plan.last_copy else local.plan.strides
    layout = {"shape": torch.Size(map(hint, local.plan.shape)), "stride": tuple(map(hint, strides))}
    return DTensor.from_local(part, chain.source.device_mesh, local.placements, run_check=False, **layout)  # type: ignore[arg-type]


def put(chain: Chain, value: torch.Tensor, write: Callable[[Chain, Chain], None]) -> None:
    """Write each rank's own part if that is enough, and otherwise a gathered copy of the source."""
    source, local = chain.source, _local(chain)
    spread = replicated(value, source)
    if local is None or (torch.is_grad_enabled() and (source.requires_grad or value.requires_grad)):
        whole = source.full_tensor().clone()
        write(chain._replace(source=whole), Chain(spread.full_tensor()))
        source.copy_(replicated(whole, source).redistribute(placements=source.placements))
        return
    shape = [1] * (value.dim() - local.plan.ndim) + list(local.plan.shape)
    part = spread.expand(shape).view(local.plan.shape).redistribute(placements=local.placements).to_local()
    write(Chain(source.to_local(), local.steps, chain.policy), Chain(part))
    private.increment_versions((source,))
