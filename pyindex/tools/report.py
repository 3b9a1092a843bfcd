"""Shows results as a table or as JSON, and shows progress while they are measured."""

from __future__ import annotations

import dataclasses
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pyindex.tools.results import OURS, Result, Timing, speedup

if TYPE_CHECKING:
    from rich.console import RenderableType

DISTURBED = "Other processes took cores during the timing, so these times are unreliable"
_COLUMNS = ("time", "vs eager", "GB/s", "of copy", "peak", "first call")


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The results of a benchmark. It prints as a table, and `report[name]` is a row of its first result."""

    results: Sequence[Result]
    machine: dict[str, Any]

    def __getitem__(self, name: str) -> Timing:
        return self.results[0][name]

    def as_dict(self) -> dict[str, Any]:
        return {"machine": self.machine, "results": [result.as_dict() for result in self.results]}

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the results into a file, in the format that its suffix names."""
        from pyindex.tools.plot import plot

        plot(self.results, self.setting, path)

    @property
    def setting(self) -> str:
        huge = ", THP_MEM_ALLOC_ENABLE=1" * (self.machine["THP_MEM_ALLOC_ENABLE"] == "1")
        return "{device}, threads: {threads}, torch {torch}".format(**self.machine) + huge

    def __rich__(self) -> RenderableType:
        from rich.console import Group
        from rich.text import Text

        return Group(*map(table, self.results), Text(self.setting, style="dim"))

    def __str__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    __repr__ = __str__


def _scaled(value: float, units: Sequence[str]) -> str:
    power = next((at for at in range(len(units)) if value < 999.5 * 1000**at), len(units) - 1)
    number = value / 1000**power
    return f"{number:.3g} {units[power]}" if number < 999.5 else f"{number:.0f} {units[power]}"


def time_text(seconds: float | None) -> str:
    return "" if seconds is None else _scaled(seconds * 1e9, ("ns", "us", "ms", "s"))


def bytes_text(count: int | None) -> str:
    return "" if count is None else _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def _cells(result: Result, timing: Timing) -> list[str]:
    if not timing.seconds:
        return ["-"]
    rate, share = result.gigabytes_per_second(timing), result.share_of_copy(timing)
    return [
        time_text(timing.seconds),
        f"{speedup(timing, result.eager):.2f}x",
        "" if rate is None else f"{rate:.1f}",
        "" if share is None else f"{share:.0%}",
        bytes_text(timing.peak_bytes),
        time_text(timing.first_call_seconds),
    ]


def table(result: Result) -> RenderableType:
    from rich import box
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    rows = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in _COLUMNS:
        rows.add_column(column, justify="right", no_wrap=True)
    for timing in result.timings:
        rows.add_row(timing.name, *_cells(result, timing), style="bold green" if timing.role == OURS else None)
    checked = f"checked against {result.eager.name}; {bytes_text(result.output_bytes)} out; median of {result.runs}"
    notes = [Text(f"{timing.name}: {timing.note}", style="yellow") for timing in result.timings if timing.note]
    if result.disturbed:
        notes.append(Text(DISTURBED, style="yellow"))
    return Group(Text.assemble((result.name, "bold"), (f"  ({checked})", "dim")), rows, *notes, "")


@contextmanager
def progress(count: int) -> Iterator[Callable[[int, str], Callable[[str], None]]]:
    """A bar on stderr, if that is a terminal. Calling it with a case's number and name gives that case's `on_step`."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # No thread redraws the bar: it would take a core from the timed calls.
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task("", total=count)
        yield (
            lambda done, name: (
                lambda step: bar.update(task, completed=done, description=f"{name}: {step}", refresh=True)
            )
        )
