"""Bounded caches of host functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from pyindex import private
from pyindex.host.trace import Trace, UnplannableError

MAX_VARIANTS = 48
MAX_SITES = 2048
_MISSED = object()


def _missed(*args: Any) -> object:
    return _MISSED


class Site:
    """Runs `plan` through host functions, tracing a new one when the guards of all others fail.

    `plan(trace, *args)` binds its arguments, which the host function knows as `a0`, `a1` and so on. Arguments that
    it finds unplannable go to `slow`. Call `run`, which is the function that last matched.

    No lock is needed: a race between threads traces twice, or forgets a variant.
    """

    __slots__ = ("_plan", "_slow", "_variants", "run")

    def __init__(self, plan: Callable[..., Any], slow: Callable[..., Any]) -> None:
        self._plan = plan
        self._slow = slow
        self._variants: tuple[Callable[..., Any], ...] = ()
        self.run: Callable[..., Any] = self._search

    @private.hidden_from_dynamo
    def _search(self, *args: Any) -> Any:
        variants = self._variants
        for position, variant in enumerate(variants):
            result = variant(*args, _missed)
            if result is not _MISSED:
                self._promote(variant, variants[:position] + variants[position + 1 :])
                return result
        variant = self._trace(args)
        self._promote(variant, variants[: MAX_VARIANTS - 1])
        result = variant(*args, _missed)
        if result is _MISSED:
            raise RuntimeError("a tensor's shape or storage changed while pyindex was planning on it")
        return result

    def _promote(self, variant: Callable[..., Any], others: tuple[Callable[..., Any], ...]) -> None:
        self._variants = (variant, *others)
        self.run = variant

    def _trace(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        trace = Trace()
        names = [f"a{position}" for position in range(len(args))]
        try:
            result = self._plan(trace, *args)
        except UnplannableError:
            result = trace.evaluate(f"{trace.reference(self._slow)}({', '.join(names)})")
        source = trace.source(names, result)
        namespace = {**trace.namespace, "miss": self._search}
        exec(compile(source, "<pyindex host function>", "exec"), namespace)
        return private.hidden_from_dynamo(namespace.pop("host"))


def binding(plan: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a plan that takes its arguments already bound."""

    def bind_all(trace: Trace, *args: Any) -> Any:
        return plan(trace, *[trace.bind(f"a{position}", arg) for position, arg in enumerate(args)])

    return bind_all


class Cache[Entry](dict[Hashable, Entry]):
    """Entries made on demand by `make(key)`. Past `MAX_SITES` it starts afresh; the kernels stay compiled."""

    def __init__(self, make: Callable[[Any], Entry]) -> None:
        super().__init__()
        self._make = make

    def __missing__(self, key: Hashable) -> Entry:
        if len(self) >= MAX_SITES:
            self.clear()
        return self.setdefault(key, self._make(key))


Sites = Cache[Site]
