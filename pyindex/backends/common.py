"""What both kernel back ends need: arguments, a cache, and reports of failed checks."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from pyindex.errors import out_of_range
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, code
from pyindex.host.trace import Trace
from pyindex.plan.expr import Expr
from pyindex.state import counters

MAX_KERNELS = 512


class Arguments:
    """A kernel's parameters, named as the printer asks for them. Each is an integer; a tensor is its address."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        #: The value of each parameter, in order, for `Trace.text`.
        self.values: dict[str, Any] = {}
        self._names: dict[object, str] = {}

    def _add(self, key: object, prefix: str, value: Callable[[], Any]) -> str:
        if key not in self._names:
            self._names[key] = name = f"{prefix}{sum(name.startswith(prefix) for name in self.values)}"
            self.values[name] = value()
        return self._names[key]

    def integer(self, number: Int) -> str:
        return self._add(code(number), "n", lambda: number)

    def bits(self, expr: Expr) -> str:
        """The word of a `bits` expression. It is a parameter, so that a new fill or scalar compiles nothing."""
        return self._add(expr, "word", lambda: expr.info)

    def pointer(self, operand: Operand) -> str:
        return self._add(operand, "ptr", lambda: self.trace.pointer(operand))


class KernelCache[Kernel]:
    """Kernels by source text. A host function keeps its own reference, so eviction never frees one that can run."""

    def __init__(self, build: Callable[[str], Kernel]) -> None:
        self._build = build
        self._kernels: dict[str, Kernel] = {}
        self.lock = lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __getitem__(self, source: str) -> Kernel:
        with self.lock:
            kernel = self._kernels.pop(source, None)
            if kernel is None:
                kernel = self._build(source)
                counters.compiles += 1
            self._kernels[source] = kernel
            while len(self._kernels) > MAX_KERNELS:
                del self._kernels[next(iter(self._kernels))]
            return kernel


def count_launch(trace: Trace) -> None:
    trace.act(f"{trace.reference(counters)}.launches += 1")


def describe_checks(checks: Sequence[Expr]) -> tuple[tuple[Any, ...], ...]:
    """What `report` needs to know of each check."""
    unsigned = [check.args[2].op == "cast" and check.args[2].info[0] == torch.uint64 for check in checks]
    return tuple((*check.info[:3], flag) for check, flag in zip(checks, unsigned, strict=True))


def report(failure: Sequence[int], checks: Sequence[tuple[Any, ...]]) -> NoReturn:
    """Raise the error for a kernel's `(check number, entry)`."""
    dim, size, place, unsigned = checks[failure[0]]
    raise out_of_range(failure[1] % 2**64 if unsigned else failure[1], dim, size, place)
