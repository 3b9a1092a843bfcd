"""A stand-in for a GPU's driver.

CPU tensors take the GPU's road: Triton's argument binding, its compiler and its loader. Only the compiled code
is not run: the launcher gives the arguments that it receives to the interpreter, or drops them.
"""

from __future__ import annotations

import contextlib
import gc
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import pyindex as px
from pyindex import private
from pyindex.backends.common import KernelCache
from pyindex.backends.triton import runtime, targets
from pyindex.host.site import Site


class Launch(NamedTuple):
    device: int
    stream: int
    grid: tuple[int, int, int]
    args: tuple[Any, ...]
    source: str


class Driver:
    def __init__(self, target: str, runs: bool) -> None:
        self.target = GPUTarget(*targets.TARGETS[target])
        self.runs = runs
        self.device = 0
        self.stream = 0
        self.launches: list[Launch] = []
        #: Each kernel that Triton has loaded, with the types and the hints that it was compiled for.
        self.loaded: list[Any] = []
        self.utils = types.SimpleNamespace(
            load_binary=lambda *args: (object(), object(), 0, 0, 1024),
            get_device_properties=lambda device: {"max_shared_mem": 227 * 1024},
        )

    @property
    def binaries(self) -> list[Any]:
        kernels = dict.fromkeys(source.fn for source in self.loaded)
        return [binary for kernel in kernels for cache in kernel.device_caches.values() for binary in cache[0].values()]

    @property
    def compiled(self) -> list[targets.Compiled]:
        """The code of each kernel that has been launched."""
        return list(map(targets.describe, self.binaries))

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> int:
        return self.device

    def get_current_stream(self, device: int) -> int:
        return self.stream

    @contextlib.contextmanager
    def on(self, device: int | None) -> Iterator[None]:
        outer, self.device = self.device, device or 0
        yield
        self.device = outer

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        self.loaded.append(source)

        def launch(x: int, y: int, z: int, stream: int, *rest: Any) -> None:
            if self.runs:
                args = rest[5:]
                self.launches.append(Launch(self.device, stream, (x, y, z), args, source.fn.src))
                private.triton_interpret(source.fn.fn, x, args)

        return launch


def forget_plans() -> None:
    for each in gc.get_objects():
        if type(each) is Site:
            each.__init__(each._plan, each._slow)


@contextlib.contextmanager
def stand_in(target: str = "sm_90", devices: int = 1, runs: bool = True) -> Iterator[Driver]:
    driver, kernels = Driver(target, runs), KernelCache(runtime._build)
    cuda = {"device": driver.on, "current_device": driver.get_current_device, "device_count": lambda: devices}
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.multiple(runtime, is_interpreted=lambda device: False, kernels=kernels, _loaded={}),
        mock.patch.multiple(torch.cuda, **cuda),
        px.backend("triton"),
    ):
        forget_plans()
        try:
            yield driver
        finally:
            forget_plans()
            # Triton would ask whichever driver is active later to unload them.
            for binary in driver.binaries:
                binary.module = None
