"""Compiles LLVM text for this machine, and runs it on torch's threads."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from importlib import resources
from typing import Any

import llvmlite.binding as llvm
import torch

from pyindex import private
from pyindex.backends.common import KernelCache

_PYTHON_FUNCTIONS = (
    "PyLong_AsUnsignedLongLongMask",
    "PyLong_FromLongLong",
    "Py_BuildValue",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)
_METH_FASTCALL = 0x80

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Code:
    """Machine code, which lives as long as this object. It has a context of its own, so that nothing outlives it."""

    def __init__(self, source: str, optimise: bool = True) -> None:
        # The garbage collector would close these in any order, and a context must outlive what is in it.
        owned = ExitStack()
        weakref.finalize(self, owned.close).atexit = False
        features = llvm.get_host_cpu_features().flatten()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), features, opt=2 if optimise else 0, jit=True
        )
        module = owned.enter_context(llvm.parse_assembly(source, owned.enter_context(llvm.create_context())))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimise:
            options = llvm.create_pipeline_tuning_options(speed_level=1)
            options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
        self._engine = owned.enter_context(llvm.create_mcjit_compiler(module, machine))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)


kernels = KernelCache(Code)


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_openmp = private.openmp_parallel()
_may_use_threads = _openmp is not None


def _stop_using_threads() -> None:
    """A forked child has the parent's OpenMP pool without its threads, and would wait for them for ever."""
    global _may_use_threads
    _may_use_threads = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_using_threads)


def thread_count() -> int:
    return torch.get_num_threads() if _may_use_threads else 1


@functools.cache
def runner() -> Callable[..., Any]:
    """The function of runtime.ll, as a builtin: a call costs a tenth of one through ctypes."""
    symbols = {name: getattr(ctypes.pythonapi, name) for name in _PYTHON_FUNCTIONS}
    for name, function in {**symbols, "GOMP_parallel": _openmp or ctypes.pythonapi.Py_FatalError}.items():
        llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    with kernels.lock:
        code = Code(resources.files(__package__).joinpath("runtime.ll").read_text(), optimise=False)
    method = _Method(b"run", code.address("run"), _METH_FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), (code, method), None)
