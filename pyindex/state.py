"""Process state: the work counters, and the back end that a thread has forced."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

BACKENDS = ("triton", "cpu", "torch")


class _Counters:
    launches = 0
    compiles = 0
    delegated = 0


class _Forced(threading.local):
    name: str | None = None


counters = _Counters()
forced = _Forced()


class Stats(dict[str, int]):
    """A snapshot of the counters, read by attribute or by key."""

    @property
    def launches(self) -> int:
        """Generated kernels run."""
        return self["launches"]

    @property
    def compiles(self) -> int:
        """Kernels built."""
        return self["compiles"]

    @property
    def delegated(self) -> int:
        """Chains handed to torch's operators."""
        return self["delegated"]


def stats() -> Stats:
    """Count the work done so far in this process."""
    return Stats(launches=counters.launches, compiles=counters.compiles, delegated=counters.delegated)


@contextmanager
def backend(name: str | None) -> Iterator[None]:
    """Force the "triton", "cpu" or "torch" back end in this thread; `None` chooses by device."""
    if name is not None and name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}: choose one of {', '.join(BACKENDS)}")
    outer, forced.name = forced.name, name
    try:
        yield
    finally:
        forced.name = outer
