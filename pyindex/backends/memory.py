"""Allocation from host functions, and the memory behind a tensor."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence

import torch

from pyindex import private
from pyindex.host.operand import Operand, describe
from pyindex.host.sym import Int, product
from pyindex.host.trace import Trace

HUGE_PAGE = 2 << 20
_HUGE_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
if _HUGE_ADVICE is not None:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


def _advise_huge_pages(tensor: torch.Tensor) -> None:
    """Page faults cost a large fresh output more than its copy does, unless the pages are huge."""
    start = tensor.data_ptr()
    skip = -start % mmap.PAGESIZE
    _madvise(start + skip, tensor.nbytes - skip, _HUGE_ADVICE)


def is_current(trace: Trace, gpu: int) -> bool:
    """Whether the GPU with this number is the thread's current one, with a guard that it stays so."""
    current = torch.cuda.current_device
    return torch.cuda.device_count() < 2 or trace.test(f"{trace.reference(current)}() == {gpu}", current() == gpu)


def allocate(
    trace: Trace, shape: Sequence[Int], strides: Sequence[Int], dtype: torch.dtype, device: torch.device
) -> Operand:
    """An uninitialised tensor with dense strides."""
    layout = tuple(shape), tuple(strides)
    if device.type == "cpu":
        tensor = trace.call(private.empty_strided_cpu, *layout, dtype)
        if _HUGE_ADVICE is not None and product(shape) * dtype.itemsize >= 2 * HUGE_PAGE:
            trace.call(_advise_huge_pages, tensor)
    elif device.type == "cuda" and is_current(trace, device.index):
        tensor = trace.call(private.empty_strided_gpu, *layout, dtype)
    else:
        options = f"dtype={trace.text(dtype)}, device={trace.text(device)}"
        tensor = trace.evaluate(f"{trace.reference(torch.empty_strided)}(*{trace.text(layout)}, {options})")
    return Operand(shape, strides, dtype, device, tensor.text)


def overlaps_itself(tensor: torch.Tensor) -> bool:
    return not tensor.is_contiguous() and describe(tensor).may_overlap()


def addresses(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A flat view of the memory that the tensor spans, and where each of its elements lies in that."""
    span = describe(tensor).span
    places = torch.arange(span, device=tensor.device).as_strided(tensor.shape, tensor.stride())
    return tensor.as_strided([span], [1]), places
