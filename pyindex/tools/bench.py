"""`px.bench`: checks and times a user's function."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

import pyindex
from pyindex import private
from pyindex.fusion.rewrite import HELPERS
from pyindex.tools.meters import Args, machine
from pyindex.tools.outputs import copy_of, flatten, tensors_in, with_copies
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

    fused = Way(FUSE, pyindex.fuse(_copied(fn)), OURS)
    ways = [fused, Way(EAGER, _plain(fn)), *([Way(COMPILE, compiled(_plain(fn)))] if compile else [])]
    device, written = _rehearse(_plain(fn), args)
    timed_args = with_copies(args, written)
    name = getattr(fn, "__name__", type(fn).__name__)
    exact = in_order(_plain(fn)) if written else None
    workload = Workload(name, device, lambda: timed_args, ways, written=written, exact=exact)
    with progress(1) as bar:
        return Report([measure(workload, seconds, bar(0, name))], machine(device))


def _is_fused(function: Any) -> bool:
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    return code is not None and HELPERS in code.co_freevars


def _copied(fn: Any) -> Any:
    """Calls change a module, and so does `px.fuse`, so each way gets its own."""
    return copy.deepcopy(fn) if isinstance(getattr(fn, "__self__", fn), torch.nn.Module) else fn


def _plain(fn: Any) -> Any:
    """A copy of `fn` without `px.fuse`."""
    own = _copied(fn)
    if isinstance(own, torch.nn.Module):
        for module in own.modules():
            if _is_fused(module.forward):
                module.forward = _unfused(module.forward)
    return _unfused(own) if _is_fused(own) else own


def _unfused(fn: Any) -> Any:
    return MethodType(fn.__func__.__wrapped__, fn.__self__) if hasattr(fn, "__self__") else fn.__wrapped__


def _rehearse(fn: Callable[..., Any], args: Args) -> tuple[torch.device, list[int]]:
    """Call `fn` on copies, to learn which device it uses and which arguments it writes to."""
    with torch.inference_mode(False):
        copies = copy_of(args)
    before = [_stamps(arg) for arg in copies]
    result = fn(*copies)
    if any(isinstance(leaf, pyindex.View) for leaf in flatten(result)):
        raise TypeError("the function returns a View, which moves no data: end its chain with get()")
    written = [at for at, arg in enumerate(copies) if _stamps(arg) != before[at]]
    devices = [tensor.device for tensor in tensors_in((args, result))]
    if not devices:
        raise ValueError("px.bench() needs a function that takes or returns a tensor")
    return next((device for device in devices if device.type != "cpu"), devices[0]), written


def _stamps(arg: Any) -> list[tuple[int, int]]:
    return [private.stamp(tensor) for tensor in tensors_in(arg)]
