"""Turns an expression and its specs into a workload, with random inputs that suit it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import torch

from pyindex.parse.chain import is_integral
from pyindex.tools import data
from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.meters import Args
from pyindex.tools.probe import Findings, probe
from pyindex.tools.specs import Specs, TensorSpec
from pyindex.tools.timer import Workload
from pyindex.tools.ways import in_order, ways_of


def typed_workload(expression: Expression, specs: Specs, device: torch.device, skip: Collection[str] = ()) -> Workload:
    """Data is made once. Indices and masks are drawn afresh for each call."""
    findings = probe(expression, specs)
    drawers = [_drawer(name, spec, findings, device, expression.writes) for name, spec in specs.items()]

    def draw() -> Args:
        return tuple(drawer() for drawer in drawers)

    ways = ways_of(expression, draw(), skip)
    if not expression.writes:
        return Workload(expression.text, device, draw, ways, expression=expression.text)
    written = findings.view.numel() * findings.view.dtype.itemsize
    exact = in_order(expression.eager())
    return Workload(
        expression.text,
        device,
        draw,
        ways,
        written=[0],
        size=lambda *_: written,
        exact=exact,
        expression=expression.text,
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
