"""`px.bench`: checks and times a user's function."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

import pyindex
from pyindex import private
from pyindex.tools.meters import Args, machine
from pyindex.tools.outputs import copy_of, tensors_in, with_copies
from pyindex.tools.report import Report, progress
from pyindex.tools.results import EAGER, OURS
from pyindex.tools.timer import Way, Workload, compiled, measure
from pyindex.tools.ways import COMPILE, FUSE, in_order


def bench(fn: Callable[..., Any], *args: Any, seconds: float = 1.0, compile: bool = True) -> Report:
    """Check, then time, a plain-torch function fused, eager and under `torch.compile`, beside a copy of its output.

    `seconds` is about how long the timing lasts, and `compile=False` leaves out `torch.compile`. A module, and any
    argument that `fn` writes to, is copied first. Raises `AssertionError` if the fused result is not torch's.
    """
    if not callable(fn):
        raise TypeError(f"px.bench() takes a function and then its arguments, not {type(fn).__name__}")
    if not seconds > 0:
        raise ValueError(f"seconds must be positive, not {seconds}")

    def own() -> Any:
        return copy.deepcopy(fn) if isinstance(fn, torch.nn.Module) else fn

    eager = own()
    ways = [Way(FUSE, pyindex.fuse(own()), OURS), Way(EAGER, eager)]
    ways += [Way(COMPILE, compiled(own()))] if compile else []
    device, written = _rehearse(own(), args)
    timed_args = with_copies(args, written)
    name = getattr(fn, "__name__", type(fn).__name__)
    workload = Workload(
        name, device, lambda: timed_args, ways, written=written, exact=in_order(own()) if written else None
    )
    with progress(1) as bar:
        return Report([measure(workload, seconds, bar(0, name))], machine(device))


def _rehearse(fn: Callable[..., Any], args: Args) -> tuple[torch.device, list[int]]:
    """Call `fn` on copies, to learn which device it uses and which arguments it writes to."""
    with torch.inference_mode(False):
        copies = copy_of(args)
    before = [_stamps(arg) for arg in copies]
    result = fn(*copies)
    written = [at for at, arg in enumerate(copies) if _stamps(arg) != before[at]]
    devices = [tensor.device for tensor in tensors_in((args, result))]
    if not devices:
        raise ValueError("px.bench() needs a function that takes or returns a tensor")
    return next((device for device in devices if device.type != "cpu"), devices[0]), written


def _stamps(arg: Any) -> list[tuple[int, int]]:
    return [private.stamp(tensor) for tensor in tensors_in(arg)]
