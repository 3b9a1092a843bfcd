"""Arranges a run's results as tables, for a terminal or as Markdown."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table as RichTable
from rich.text import Text

from bench.cases import SKEWED
from pyindex.tools.report import DISTURBED, bytes_text, time_text
from pyindex.tools.results import FLOOR, OURS, PEER, Result, Timing, speedup

#: Above this, a time is the kernel's more than the call's.
LARGE_SECONDS = 100e-6
#: A speed-up below this is a loss.
LOSS = 0.95


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    #: A cell that starts with "**" stands out.
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        lines = [f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows)]
        notes = ["", *(f"- {note}" for note in self.notes)] if self.notes else []
        return "\n".join([f"### {self.title}", "", *lines, *notes, ""])

    def show(self, console: Console) -> None:
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for at, name in enumerate(self.header):
            grid.add_column(Text(name.strip("`")), justify="right" if at else "left", no_wrap=True)
        for row in self.rows:
            grid.add_row(*(Text(cell.strip("*"), style="bold red" if "**" in cell else "") for cell in row))
        # A narrow terminal wraps the lines, where a narrow table would cut the figures.
        grid.width = Measurement.get(console, console.options.update_width(1000), grid).maximum
        console.print(Text(self.title, style="bold"))
        console.print(grid, crop=False)
        for note in self.notes:
            console.print(Text(note, style="dim"), soft_wrap=True)
        console.print()


def ratio_text(ratio: float) -> str:
    return f"**{ratio:.2f}x**" if ratio < LOSS else f"{ratio:.2f}x"


def _names(results: Sequence[Result], role: str) -> list[str]:
    return list(dict.fromkeys(timing.name for result in results for timing in result.timed(role)))


def _time(result: Result, name: str) -> str:
    return next((time_text(timing.seconds) for timing in result.timings if timing.name == name), "")


def _by_group(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.group, []).append(result)
    return groups


def group_tables(results: Sequence[Result], every_peer: bool) -> list[Table]:
    """A table for each group. Its ratios and its peak are those of pyindex's first way."""
    return [_group_table(group, members, every_peer) for group, members in _by_group(results).items()]


def _group_table(group: str, results: Sequence[Result], every_peer: bool) -> Table:
    ours, floor = _names(results, OURS), _names(results, FLOOR)
    peers = _names(results, PEER) if every_peer else []
    rows = []
    for result in results:
        eager, fastest = result.eager, result.fastest_peer
        others = [] if every_peer else [time_text(eager.seconds), f"{fastest.name} {time_text(fastest.seconds):>7}"]
        rows.append(
            [
                result.name,
                *(_time(result, name) for name in ours + peers),
                *others,
                *(_time(result, name) for name in floor),
                ratio_text(speedup(result.ours, eager)),
                ratio_text(speedup(result.ours, fastest)),
                bytes_text(result.output_bytes),
                bytes_text(result.ours.peak_bytes),
            ]
        )
    header = ["case", *ours, *(peers or ["eager", "fastest peer"]), *floor, "vs eager", "vs fastest", "output", "peak"]
    notes = [
        f"{result.name}, {timing.name}: {timing.note}" for result in results for timing in result.timings if timing.note
    ]
    if disturbed := [result.name for result in results if result.disturbed]:
        notes.append(f"{DISTURBED}: {'; '.join(disturbed)}")
    return Table(group.capitalize(), header, rows, [*_skew_notes(results), *notes])


def _skew_notes(results: Sequence[Result]) -> list[str]:
    by_name = {result.name: result for result in results}
    pairs = [(result, by_name[result.name + SKEWED]) for result in results if result.name + SKEWED in by_name]
    return [
        f"{skewed.name}: {speedup(even.ours, skewed.ours):.2f}x the time with uniform indices" for even, skewed in pairs
    ]


def means(results: Sequence[Result]) -> list[dict]:
    """For each group and each of pyindex's ways, its speed-ups' geometric means and its losses."""
    summary = []
    for group, members in _by_group(results).items():
        for name in _names(members, OURS):
            timed = [(result, way) for result in members for way in result.timed(OURS) if way.name == name]
            large = [(result, way) for result, way in timed if (result.eager.seconds or 0) > LARGE_SECONDS]
            summary.append({"group": group, "way": name, "all": _means(timed), "large": _means(large)})
    return summary


def _means(timed: Sequence[tuple[Result, Timing]]) -> dict | None:
    if not timed:
        return None
    over_fastest = {result.name: speedup(way, result.fastest_peer) for result, way in timed}
    return {
        "cases": len(timed),
        "vs_eager": geometric_mean(speedup(way, result.eager) for result, way in timed),
        "vs_fastest": geometric_mean(over_fastest.values()),
        "losses": {name: ratio for name, ratio in over_fastest.items() if ratio < LOSS},
    }


def means_table(results: Sequence[Result], notes: Sequence[str]) -> Table:
    def cells(mean: dict | None) -> list[str]:
        if mean is None:
            return [""] * 4
        return [
            str(mean["cases"]),
            ratio_text(mean["vs_eager"]),
            ratio_text(mean["vs_fastest"]),
            str(len(mean["losses"])),
        ]

    rows = [[f"{row['group']}: {row['way']}", *cells(row["all"]), *cells(row["large"])] for row in means(results)]
    header = ["", "cases", "vs eager", "vs fastest", "losses", "large cases", "vs eager", "vs fastest", "losses"]
    legend = (
        f"A loss is below {LOSS}x of the fastest peer. A large case takes eager torch over {time_text(LARGE_SECONDS)}."
    )
    return Table("Geometric means", header, rows, [legend, *notes])
