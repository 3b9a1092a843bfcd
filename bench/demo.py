"""A short tour: for a few cases, the plan, the check against torch and the timings."""

from __future__ import annotations

import torch
from rich.console import Console
from rich.text import Text

import pyindex as px
from bench.case import Case
from pyindex.tools.expression import Expression
from pyindex.tools.report import progress, table
from pyindex.tools.timer import measure
from pyindex.tools.ways import BY_HAND, COMPILE, FUNCTIONAL, NUMPY, VIEW


def show(case: Case, device: torch.device, scale: float, console: Console) -> None:
    workload = case.workload(device, scale, skip=(FUNCTIONAL, BY_HAND, NUMPY, COMPILE))
    source, *rest = workload.draw()
    console.rule(Text(case.name, style="bold"), align="left")
    console.print(Text(workload.expression, style="cyan"), "", sep="\n", soft_wrap=True)
    console.print(Text(Expression(workload.expression).eager()(px.view(source), *rest).explain().plan), soft_wrap=True)
    with progress(1) as bar:
        result = measure(workload, 0.5, bar(0, case.name))
    check = result[VIEW].note or "equal to eager torch, bit for bit"
    console.print(Text.assemble("check     ", (check, "green")), "", table(result), sep="\n")
