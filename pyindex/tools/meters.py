"""Reads the time and the peak memory of a call on one device."""

from __future__ import annotations

import contextlib
import os
import platform
import time
import tracemalloc
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

from pyindex import private

Args = tuple[Any, ...]
Run = Callable[..., Any]

#: Reading this much takes a GPU longer than the host needs to queue a call, so its events see no launch delay.
_LEAST_FLUSH_BYTES = 256 << 20


class Meter:
    """The wall clock and the host's allocators."""

    #: Whether one sample may cover several calls.
    batches = True

    def wait(self) -> None:
        """Wait for the work queued on the device."""

    def wall_seconds(self, run: Run, batch: Sequence[Args]) -> float:
        """The mean time of a call as its caller sees it, with the allocation and release of its result."""
        self.wait()
        start = time.perf_counter()
        for args in batch:
            run(*args)
        self.wait()
        return (time.perf_counter() - start) / len(batch)

    def seconds(self, run: Run, batch: Sequence[Args]) -> float:
        return self.wall_seconds(run, batch)

    def peak_bytes(self, run: Run, prepare: Callable[[], Args]) -> int | None:
        """The most memory that a call holds at once, its result included; `None` if a profiler is in the way."""
        if private.is_profiling() or tracemalloc.is_tracing():
            return None
        in_python = 0
        args: list[Any] = []
        # The allocator must have seen a block to report its release, as when a backward pass frees what was saved.
        private.cpu_allocations(lambda: args.extend(prepare()))

        def traced() -> None:
            # NumPy reports its arrays to tracemalloc; torch does not.
            nonlocal in_python
            tracemalloc.start()
            try:
                run(*args)
                in_python = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        in_torch = max(accumulate(private.cpu_allocations(traced), initial=0))
        return in_torch + in_python


class GpuWallMeter(Meter):
    """The wall clock around calls on a GPU, for work so small that the host's share is what counts."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def wait(self) -> None:
        torch.cuda.synchronize(self.device)

    def peak_bytes(self, run: Run, prepare: Callable[[], Args]) -> int:
        args = prepare()
        self.wait()
        torch.cuda.reset_peak_memory_stats(self.device)
        held = torch.cuda.memory_allocated(self.device)
        run(*args)
        self.wait()
        return torch.cuda.max_memory_allocated(self.device) - held


class GpuEventMeter(GpuWallMeter):
    """Device events around one call, with the L2 cache emptied of its inputs first."""

    batches = False

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        size = max(_LEAST_FLUSH_BYTES, 4 * l2_bytes(device))
        self.filler = torch.zeros(size // 4, dtype=torch.float32, device=device)

    def seconds(self, run: Run, batch: Sequence[Args]) -> float:
        (args,) = batch
        stream = torch.cuda.current_stream(self.device)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Read the filler. Writing it would leave dirty lines for the timed call to write back.
        self.filler.sum()
        start.record(stream)
        run(*args)
        end.record(stream)
        end.synchronize()
        return start.elapsed_time(end) / 1000


def seconds_kept_waiting() -> float:
    """How long this process's threads have waited for a core, as Linux counts it. Elsewhere it is 0."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        # A thread may end between the listing and the read.
        with contextlib.suppress(OSError):
            total += int(path.read_text().split()[1])
    return total / 1e9


def l2_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).L2_cache_size


def capacity_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def meter_for(device: torch.device, wall_clock: bool = False) -> Meter:
    if device.type == "cuda":
        return GpuWallMeter(device) if wall_clock else GpuEventMeter(device)
    if device.type != "cpu":
        raise ValueError(f"only CPU and CUDA tensors can be timed, not tensors on {device}")
    return Meter()


def machine(device: torch.device) -> dict[str, Any]:
    """What a reader needs to know to repeat a measurement."""
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu_name(),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "THP_MEM_ALLOC_ENABLE": os.environ.get("THP_MEM_ALLOC_ENABLE", "0"),
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()
