"""Runs the chosen parts of the benchmark, and gathers what they measured."""

from __future__ import annotations

import dataclasses
import sys
import traceback
from collections.abc import Collection, Sequence

import torch

from bench import first_call, tables
from bench.case import Case
from bench.cases import COMPILED
from bench.random_cases import RANDOM
from bench.tables import Table
from pyindex.tools.meters import machine
from pyindex.tools.report import Report, bytes_text, progress, time_text
from pyindex.tools.results import FLOOR, OURS, PEER, Result, speedup
from pyindex.tools.timer import first_line, measure
from pyindex.tools.ways import BY_HAND, COMPILE, FUNCTIONAL, FUSE, NUMPY, VIEW


@dataclasses.dataclass
class Run:
    device: torch.device
    scale: float
    seconds: float
    seed: int
    #: The names of the ways to leave out.
    skip: Collection[str]
    compile_all: bool
    results: list[Result] = dataclasses.field(default_factory=list)
    #: Pairs of results, the second at ten times the size of the first.
    scaling: list[tuple[Result, Result]] = dataclasses.field(default_factory=list)
    first_calls: list[dict] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)

    def measure_cases(self, cases: Sequence[Case]) -> None:
        quick = {*self.skip, COMPILE}
        jobs = [(case, self.scale, self.skip if self.compile_all or case in COMPILED else quick) for case in cases]
        self.results = [result for result in self._measure(jobs) if result]
        if all(case.group == RANDOM for case in cases):
            self.results.sort(key=lambda result: speedup(result.ours, result.fastest_peer))

    def measure_scaling(self, cases: Sequence[Case]) -> None:
        # Ten times a GPU's scale would not fit in every GPU.
        scale, skip = min(self.scale, 2.0), (FUSE, FUNCTIONAL, BY_HAND, NUMPY, COMPILE)
        results = self._measure([(case, scale * factor, skip) for case in cases for factor in (1, 10)])
        self.scaling = [
            (small, large) for small, large in zip(results[::2], results[1::2], strict=True) if small and large
        ]

    def measure_first_calls(self) -> None:
        self.first_calls = [first_call.in_new_process(way, self.device) for way in (VIEW, FUSE) if way not in self.skip]

    def _measure(self, jobs: Sequence[tuple[Case, float, Collection[str]]]) -> list[Result | None]:
        """A case that fails is reported and fails the run, but does not cost the others their results."""
        results: list[Result | None] = []
        with progress(len(jobs)) as bar:
            for case, scale, skip in jobs:
                on_step = bar(len(results), f"{case.group}: {case.name}")
                on_step("making data")
                try:
                    workload = case.workload(self.device, scale, self.seed, skip)
                    has_ours = any(way.role == OURS for way in workload.ways)
                    results.append(measure(workload, self.seconds, on_step) if has_ours else None)
                except Exception as error:
                    traceback.print_exc(file=sys.stderr)
                    self.failures.append(f"FAILED {case.group}: {case.name}: {first_line(error)}")
                    results.append(None)
                workload = None
        return results

    @property
    def report(self) -> Report:
        return Report(self.results, machine(self.device))

    def as_dict(self) -> dict:
        return self.report.as_dict() | {
            "scale": self.scale,
            "seed": self.seed,
            "means": tables.means(self.results),
            "scaling": [[small.as_dict(), large.as_dict()] for small, large in self.scaling],
            "first_calls": self.first_calls,
            "failures": self.failures,
        }

    def tables(self, every_peer: bool) -> list[Table]:
        found = tables.group_tables(self.results, every_peer)
        if self.results and self.results[0].group == RANDOM:
            commands = [f"{result.name}: `{result.expression}`" for result in self.results]
            found[0] = dataclasses.replace(found[0], notes=[*found[0].notes, *commands])
        found += [self._scaling_table()] if self.scaling else []
        found += [self._first_call_table()] if self.first_calls else []
        return found + ([tables.means_table(self.results, [self._compile_note()])] if self.results else [])

    def _compile_note(self) -> str:
        count = sum(any(timing.name == COMPILE for timing in result.timed(PEER)) for result in self.results)
        hint = "" if self.compile_all else "; --full adds it to the rest"
        return f"{COMPILE} is a peer in {count} of {len(self.results)} cases{hint}."

    def _scaling_table(self) -> Table:
        rows = [
            [
                f"{small.group}: {small.name}",
                f"{bytes_text(small.output_bytes)} to {bytes_text(large.output_bytes)}",
                f"{time_text(small.ours.seconds)} to {time_text(large.ours.seconds)}",
                *(f"{speedup(small.timed(role)[0], large.timed(role)[0]):.1f}x" for role in (OURS, PEER, FLOOR)),
            ]
            for small, large in self.scaling
        ]
        header = ["case", "output", "view", "view grows", "eager grows", "copy grows"]
        return Table(
            "Ten times the size", header, rows, ["Whatever outgrows a cache grows by more than 10x, a copy too."]
        )

    def _first_call_table(self) -> Table:
        rows = [
            [row["way"], time_text(row["import_seconds"]), time_text(row["first_call_seconds"])]
            for row in self.first_calls
        ]
        return Table("First call in a new process", ["`x[i][:, j]`", "import pyindex", "first call"], rows)
