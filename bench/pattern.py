"""A case that is one expression, with the other ways that people write it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from bench.case import Case, Maker
from pyindex.tools.expression import Expression
from pyindex.tools.meters import Args, Run
from pyindex.tools.results import OURS
from pyindex.tools.timer import Way, Workload
from pyindex.tools.ways import BY_HAND, FUNCTIONAL, backward_of, in_numpy, ways_of

READS, GRADIENTS, WRITES, CALLS = "reads", "gradients", "writes", "tiny calls"


@dataclasses.dataclass(frozen=True)
class Pattern:
    """`draw` gives, and every function takes, the values of the expression's names in order of first use."""

    expression: str
    draw: Callable[[], Args]
    by_hand: Sequence[Run] = ()
    numpy: Sequence[Run] = ()
    functional: Run | None = None
    #: Gradients written out in torch, which take the output's gradient last.
    backward_by_hand: Sequence[Run] = ()

    def workload(self, make: Maker) -> Workload:
        expression = Expression(self.expression)
        ways = ways_of(expression, self.draw(), make.skip)
        ways += [Way(FUNCTIONAL, self.functional, OURS)] if self.functional else []
        ways += [Way(BY_HAND, run) for run in self.by_hand]
        ways += [in_numpy(run) for run in self.numpy if make.device.type == "cpu"]
        ways.sort(key=lambda way: way.role != OURS)
        if not expression.writes:
            return make.workload(self.expression, self.draw, ways, bitwise=True)
        ways = [dataclasses.replace(way, unpack=lambda result: None) for way in ways]
        return make.workload(
            self.expression, self.draw, ways, written=[0], bitwise=True, size=lambda _, args: args[-1].nbytes
        )


def forward(name: str, group: str, pattern: Callable[..., Pattern], small: bool = False, **options: Any) -> Case:
    """The case of `pattern(make, **options)`."""
    return Case(name, group, lambda make: pattern(make, **options).workload(make), small)


def backward(name: str, pattern: Callable[..., Pattern], **options: Any) -> Case:
    """The case of a pattern's backward pass."""

    def build(make: Maker) -> Workload:
        made = pattern(make, **options)
        return backward_of(made.workload(make), [Way(BY_HAND, run) for run in made.backward_by_hand])

    return Case(name, GRADIENTS, build)
