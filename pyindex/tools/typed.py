"""Turns an expression and its specs into a workload, with random inputs that suit it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import torch

from pyindex.parse.chain import is_integral
from pyindex.tools import data
from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.meters import Args, capacity_bytes
from pyindex.tools.probe import Findings, probe
from pyindex.tools.report import bytes_text
from pyindex.tools.specs import Specs, TensorSpec
from pyindex.tools.timer import Workload, first_line
from pyindex.tools.ways import in_order, ways_of


def typed_workload(expression: Expression, specs: Specs, device: torch.device, skip: Collection[str] = ()) -> Workload:
    """Data is made once. Indices and masks are drawn afresh for each call."""
    findings = probe(expression, specs)
    output_bytes = findings.view.numel() * findings.view.dtype.itemsize
    _check_room(specs, output_bytes, device)
    drawers = [_drawer(name, spec, findings, device, expression.writes) for name, spec in specs.items()]

    def draw() -> Args:
        return tuple(drawer() for drawer in drawers)

    args = draw()
    try:
        expression.eager()(*args)
    except (IndexError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"eager torch cannot run this, so nothing can be checked: {first_line(error)}") from error
    ways = ways_of(expression, args, skip)
    workload = Workload(expression.text, device, draw, ways, bitwise=True, expression=expression.text)
    if not expression.writes:
        return workload
    return dataclasses.replace(workload, written=[0], size=lambda *_: output_bytes, exact=in_order(expression.eager()))


def _check_room(specs: Specs, output_bytes: int, device: torch.device) -> None:
    """Beside the inputs, timing holds a result and the two buffers of the copy."""
    tensors = [spec for spec in specs.values() if isinstance(spec, TensorSpec)]
    needed = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in tensors) + 3 * output_bytes
    if needed > capacity_bytes(device):
        raise UsageError(
            f"this needs about {bytes_text(needed)}, and {device} has {bytes_text(capacity_bytes(device))}: "
            "use smaller sizes, or `pyindex explain`, which allocates nothing"
        )


def _drawer(
    name: str, spec: TensorSpec | int, findings: Findings, device: torch.device, writes: bool
) -> Callable[[], Any]:
    if isinstance(spec, int):
        return lambda: spec
    if name in findings.masks:
        return lambda: data.mask(spec.shape, spec.share_set, device).to(spec.dtype)
    if name not in findings.limits or not is_integral(spec.dtype) or spec.dtype == torch.bool:
        if spec.share is not None:
            raise UsageError(f"{name} is not used as a mask or an index, so it takes no share")
        values = data.values(spec.shape, spec.dtype, device)
        return lambda: values
    size, count = min(findings.limits[name], torch.iinfo(spec.dtype).max + 1), math.prod(spec.shape)
    if writes and count <= size and not spec.share:
        # On a GPU any of several writes to one place may win, so their results could not be checked.
        return lambda: torch.randperm(size, device=device)[:count].to(spec.dtype, copy=True).view(spec.shape)
    return functools.partial(data.index, spec.shape, size, spec.dtype, device, spec.share or 0.0)
