"""The form of a benchmark case.

A module lists its cases in `CASES`. Each builds its data when its turn comes, and returns a `Workload`:

    def row_selection(make: Maker, rows: int) -> Workload:
        x = make.data((make.size(rows), 64))
        ways = [Way("view", ours, OURS), Way("eager", as_written), Way("torch by hand", better)]
        return make.workload("x[i]", lambda: (x, make.index(make.size(1000), len(x))), ways)

    CASES = [Case("row selection", "reads", partial(row_selection, rows=200_000))]

The first of pyindex's ways stands for the case, and the first peer gives the expected values.
"""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from pyindex.tools import data
from pyindex.tools.meters import Args
from pyindex.tools.results import PEER
from pyindex.tools.timer import Way, Workload


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    group: str
    build: Callable[[Maker], Workload]
    #: A small case measures the cost of a call: it is never scaled up, and a GPU is timed by the wall clock.
    small: bool = False

    def workload(self, device: torch.device, scale: float = 1.0, seed: int = 0, skip: Collection[str] = ()) -> Workload:
        """The case, less the ways named in `skip`. It keeps its first peer, whose results the others must match."""
        torch.manual_seed(seed)
        built = self.build(Maker(device, min(scale, 1.0) if self.small else scale, random.Random(seed), skip))
        reference = next(way for way in built.ways if way.role == PEER)
        ways = [way for way in built.ways if way is reference or way.name not in skip]
        return dataclasses.replace(built, name=self.name, group=self.group, ways=ways, wall_clock=self.small)


@dataclasses.dataclass(frozen=True)
class Maker:
    """Makes a case's random inputs, on the device and at the scale of this run."""

    device: torch.device
    scale: float
    random: random.Random
    #: The names of the ways that will be dropped, so need not be built.
    skip: Collection[str] = ()

    def size(self, count: int) -> int:
        """A count at this run's scale. Scale one dimension of the source and one of the output."""
        return max(2, round(count * self.scale))

    def at_most(self, count: int) -> int:
        """A count that shrinks with the scale, but is too large to grow with it."""
        return min(count, self.size(count))

    def data(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return data.values(shape, dtype, self.device)

    def index(
        self, shape: int | Sequence[int], size: int, dtype: torch.dtype = torch.int64, equal: float = 0.0
    ) -> torch.Tensor:
        """Uniform entries below `size`, except that a share of `equal` are one and the same."""
        return data.index([shape] if isinstance(shape, int) else shape, size, dtype, self.device, equal)

    def workload(self, expression: str, draw: Callable[[], Args], ways: Sequence[Way], **options: Any) -> Workload:
        """`draw` gives fresh arguments for one call. `options` are further fields of `Workload`."""
        return Workload(expression, self.device, draw, ways, expression=expression, **options)
