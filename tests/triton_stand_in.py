"""A stand-in for a GPU driver. CPU tensors take the GPU's road: `kernel[grid](...)`, Triton's argument binding and its
compiler. Only the compiled code is not run: the launcher gives its arguments to the interpreter."""

import contextlib
import gc
import types

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

import pyindex as px
from pyindex import private
from pyindex.backends.common import KernelCache
from pyindex.backends.triton import runtime, targets
from pyindex.host.site import Site


class StandIn:
    def __init__(self, target):
        self.target = GPUTarget(*targets.TARGETS[target])
        self.device = 0
        self.stream = 0
        self.loaded = []
        self.launches = []
        self.utils = types.SimpleNamespace(
            load_binary=lambda name, binary, shared, device: (object(), object(), 0, 0, 1024),
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 48 * 1024},
        )

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    @contextlib.contextmanager
    def on(self, device):
        outer, self.device = self.device, device or 0
        yield
        self.device = outer

    def launcher_cls(self, source, metadata):
        assert set(source.signature.values()) == {"i64"}
        assert not source.constants and not any(source.attrs.values())
        self.loaded.append(source.fn.src)

        def launch(x, y, z, stream, function, packed, described, enter, leave, *args):
            assert type(x) is int and 0 < x < 2**31 and y == z == 1
            assert len(args) == len(source.signature)
            assert all(type(arg) is int and -(2**63) <= arg < 2**63 for arg in args)
            self.launches.append((self.device, stream, source.fn.src))
            private.triton_interpret(source.fn.fn, x, args)

        return launch


def forget_plans():
    for each in gc.get_objects():
        if type(each) is Site:
            each.__init__(each._plan, each._slow)


@contextlib.contextmanager
def stand_in(target="sm_90", devices=1):
    driver = StandIn(target)
    with pytest.MonkeyPatch.context() as patch, px.backend("triton"):
        patch.setattr(triton.runtime.driver, "_active", driver)
        patch.setattr(runtime, "is_interpreted", lambda device: False)
        patch.setattr(runtime, "kernels", KernelCache(runtime._build))
        patch.setattr(torch.cuda, "device", driver.on)
        patch.setattr(torch.cuda, "current_device", driver.get_current_device)
        patch.setattr(torch.cuda, "device_count", lambda: devices)
        forget_plans()
        try:
            yield driver
        finally:
            forget_plans()
