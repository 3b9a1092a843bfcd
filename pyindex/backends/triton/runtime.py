"""Turns source text into kernels, and adds their launches to a host function."""

from __future__ import annotations

import inspect
import json
import linecache
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from pyindex import private
from pyindex.backends.common import Arguments, KernelCache, count_launch, describe_checks, report
from pyindex.backends.memory import is_current
from pyindex.backends.triton import library, targets
from pyindex.backends.triton.kernel import KernelPrinter
from pyindex.backends.triton.tiling import THREADS, WARP, tile
from pyindex.errors import BackendError
from pyindex.host.sym import Int
from pyindex.host.trace import Handle, Trace
from pyindex.plan.expr import walk
from pyindex.plan.transfer import Transfer

_FILE = "<pyindex kernel>"
_NO_FAILURE = 2**63 - 1


def _options(backend: str) -> dict[str, Any]:
    # Triton drops device asserts without `debug`, and with it would assert on every integer operation too.
    common = {"num_warps": THREADS // WARP, "debug": True, "sanitize_overflow": False, "enable_fp_fusion": False}
    # Given no limit, ptxas guesses a low one, and spills to meet it.
    return {**common, "maxnreg": 168} if backend == "cuda" else common


def _build(source: str) -> Any:
    """A kernel that is compiled once for a device, whatever its arguments. Triton reads its source from `linecache`."""
    scope = {**vars(library), "__name__": "pyindex", "triton": triton, "core": tl.core}
    linecache.cache[_FILE] = len(source), None, source.splitlines(keepends=True), _FILE
    try:
        exec(compile(source, _FILE, "exec", dont_inherit=True), scope)
        function = scope.popitem()[1].fn
        return triton.JITFunction(function, do_not_specialize=list(inspect.signature(function).parameters))
    finally:
        del linecache.cache[_FILE]


#: Its lock also keeps compilation apart from the interpreter, which patches `triton.language` while it runs.
kernels = KernelCache(_build)
#: Kernels that a GPU has loaded are never dropped: Triton would unload one that a stream or a CUDA graph still needs.
_loaded: dict[str, Any] = {}


@contextmanager
def _compiling() -> Iterator[None]:
    try:
        with kernels.lock:
            yield
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BackendError(
            f"Triton could not compile a kernel ({error}). If its cache, {triton.knobs.cache.dir}, is read-only, full "
            "or damaged, delete it or set TRITON_CACHE_DIR to another folder"
        ) from error


class Kernel(NamedTuple):
    """A kernel as `explain` sees it. A program takes `points` points at once."""

    source: str
    points: int

    def binary_for(self, target: str) -> Any:
        with _compiling():
            kernel, gpu = _build(self.source), targets.TARGETS[target]
            return private.triton_compile(kernel, gpu, [0] * len(kernel.params), _options(gpu[0]))

    def compile_for(self, target: str) -> targets.Compiled:
        return targets.describe(self.binary_for(target))


def is_interpreted(device: torch.device) -> bool:
    return device.type == "cpu"


def _interpret(kernel: Any, programs: int, *args: int) -> None:
    with kernels.lock:
        private.triton_interpret(kernel.fn, programs, args)


def _call_on(device: int, launch: Callable[..., None], *args: Any) -> None:
    with torch.cuda.device(device):
        launch(*args)


def _empty_report(device: torch.device) -> torch.Tensor:
    return torch.full((4,), _NO_FAILURE, dtype=torch.int64, device=device)


def _read_report(words: torch.Tensor, checks: Sequence[tuple[Any, ...]]) -> None:
    """Wait for the kernel, and raise if it has recorded a failure: see `library.record`."""
    parts = words.tolist()
    if parts[0] != _NO_FAILURE:
        entry = sum((part & 0xFFFF) << (16 * place) for place, part in enumerate(parts))
        report(((parts[0] >> 16) % len(checks), entry - 2**64 * (entry >= 2**63)), checks)


class Launcher:
    """Adds kernels to a host function. A dry trace gets those of a GPU, wherever its tensors are."""

    def __init__(self, trace: Trace, device: torch.device) -> None:
        self.trace = trace
        self.device = device
        self.interprets = is_interpreted(device) and not trace.dry

    def __call__(self, transfer: Transfer, atomic: bool = False) -> None:
        """Run a transfer as one kernel, in which the points take no turns."""
        trace, arguments = self.trace, Arguments(self.trace)
        tiling = tile(trace, transfer, self.interprets)
        records = self.interprets or any(expr.op == "check" and expr.info.sync for expr in walk(transfer.roots))
        printer = KernelPrinter(tiling, arguments, atomic, records)
        source = printer.source()
        trace.kernels.append(Kernel(source, math.prod(side.block for side in tiling.sides)))
        if trace.dry:
            return
        words = trace.call(_empty_report, self.device) if records and printer.checks else None
        args = [*arguments.values.values(), *([Handle(f"{words.text}.data_ptr()")] if words else [])]
        self._launch(source, tiling.programs, args)
        count_launch(trace)
        if words:
            trace.call(_read_report, words, describe_checks(printer.checks))

    def _launch(self, source: str, programs: Int, args: Sequence[Any]) -> None:
        trace = self.trace
        if self.interprets:
            trace.call(_interpret, kernels[source], programs, *args)
            return
        driver, index = triton.runtime.driver.active, self.device.index or 0
        # Loading now keeps it under the lock, and ahead of the first of several kernels that write.
        with _compiling(), torch.cuda.device(index):
            kernel = _loaded[source] = _loaded.get(source) or kernels[source]
            launch, handles = private.triton_load(kernel, len(args), _options(driver.get_current_target().backend))
        stream = Handle(f"{trace.reference(driver.get_current_stream)}({index})")
        args = [programs, 1, 1, stream, *(Handle(trace.reference(handle)) for handle in handles), *args]
        if is_current(trace, index):
            trace.call(launch, *args)
        else:
            trace.call(_call_on, index, launch, *args)
