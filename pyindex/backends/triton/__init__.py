"""The Triton back end: kernels as Python text, compiled for a GPU or, on CPU tensors, run in Triton's interpreter.

A transfer passes through `collisions`, which decides how points that share an address take turns and may make several
kernels of it, then `tiling`, `kernel` and `runtime`.
"""

from __future__ import annotations

import torch

from pyindex.backends.triton import collisions
from pyindex.backends.triton.runtime import Launcher
from pyindex.backends.triton.targets import check_target
from pyindex.host.trace import Trace
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import simplify

__all__ = ["check_target", "launch"]


def launch(trace: Trace, transfer: Transfer, device: torch.device) -> None:
    if not (transfer.splits and transfer.axes[0].extent == 0):
        collisions.run(Launcher(trace, device), simplify(transfer))
