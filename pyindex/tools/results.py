"""What a benchmark measured."""

from __future__ import annotations

import dataclasses
from typing import Any

#: The roles of the rows in a result, and the name of the row that the others are checked against.
OURS, PEER, FLOOR = "pyindex", "peer", "floor"
EAGER = "eager"


@dataclasses.dataclass(frozen=True)
class Timing:
    """One way to run a case. If it was not timed, `seconds` is `None` and `note` says why."""

    name: str
    role: str
    #: The median over the runs.
    seconds: float | None = None
    #: The interquartile range, as a share of the median.
    spread: float | None = None
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Result:
    """One case. `result[name]` is a `Timing`."""

    name: str
    group: str
    output_bytes: int
    #: How many timed samples each median is taken over.
    runs: int
    timings: tuple[Timing, ...]
    expression: str = ""
    #: Whether other work kept the timed calls waiting for a core, which slows threaded code most.
    disturbed: bool = False

    def __getitem__(self, name: str) -> Timing:
        return {timing.name: timing for timing in self.timings}[name]

    def timed(self, role: str) -> list[Timing]:
        return [timing for timing in self.timings if timing.role == role and timing.seconds]

    @property
    def ours(self) -> Timing:
        """The first of pyindex's ways, which stands for the case."""
        return self.timed(OURS)[0]

    @property
    def eager(self) -> Timing:
        """The peer that gave the expected values."""
        return self.timed(PEER)[0]

    @property
    def fastest_peer(self) -> Timing:
        return min(self.timed(PEER), key=lambda timing: timing.seconds or 0.0)

    def gigabytes_per_second(self, timing: Timing) -> float | None:
        """Counts each byte of the output twice: once read and once written."""
        return 2 * self.output_bytes / timing.seconds / 1e9 if timing.seconds and self.output_bytes else None

    def share_of_copy(self, timing: Timing) -> float | None:
        floors = self.timed(FLOOR)
        return speedup(timing, floors[0]) if floors and timing.seconds else None

    def as_dict(self) -> dict[str, Any]:
        timings = [
            dataclasses.asdict(timing)
            | {"gigabytes_per_second": self.gigabytes_per_second(timing), "share_of_copy": self.share_of_copy(timing)}
            for timing in self.timings
        ]
        return vars(self) | {"timings": timings}


def speedup(timing: Timing, other: Timing) -> float:
    """How many times faster `timing` is than `other`."""
    assert timing.seconds and other.seconds
    return other.seconds / timing.seconds
