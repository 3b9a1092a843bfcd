"""Draws results with matplotlib."""

from __future__ import annotations

import os
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from pyindex.tools.report import time_text
from pyindex.tools.results import FLOOR, OURS, PEER, Result, speedup

_COLOURS = {OURS: "#0072b2", PEER: "#999999", FLOOR: "#d9d9d9"}
_FASTEST_COLOUR = "#d55e00"


def plot(results: Sequence[Result], setting: str, path: str | os.PathLike[str]) -> None:
    """One case is drawn as its times, and several as their speed-ups."""
    height = 0.4 * len(results[0].timings) if len(results) == 1 else 0.19 * len(results)
    figure = Figure(figsize=(9, 1.6 + height), layout="constrained")
    axes = figure.subplots()
    if len(results) == 1:
        _draw_times(axes, results[0])
    else:
        _draw_speedups(axes, results)
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(setting, fontsize=8, color="#555555")
    figure.savefig(path, dpi=130)


def _draw_times(axes: Axes, result: Result) -> None:
    timed = [timing for timing in result.timings if timing.seconds]
    milliseconds = [(timing.seconds or 0.0) * 1e3 for timing in timed]
    bars = axes.barh([timing.name for timing in timed], milliseconds, color=[_COLOURS[each.role] for each in timed])
    axes.bar_label(bars, [time_text(timing.seconds) for timing in timed], padding=3)
    axes.set(title=result.name, xlabel="median time (ms)", xmargin=0.12)
    axes.invert_yaxis()


def _draw_speedups(axes: Axes, results: Sequence[Result]) -> None:
    rows = range(len(results))
    over_eager = [speedup(result.ours, result.eager) for result in results]
    over_fastest = [speedup(result.ours, result.fastest_peer) for result in results]
    axes.axvline(1, color="black", linewidth=0.8)
    axes.hlines(rows, over_fastest, over_eager, color=_COLOURS[FLOOR], zorder=1)
    axes.scatter(over_eager, rows, s=26, color=_COLOURS[OURS], label="against eager torch", zorder=2)
    axes.scatter(
        over_fastest, rows, s=12, marker="D", color=_FASTEST_COLOUR, label="against the fastest peer", zorder=3
    )
    for row in rows:
        if results[row].group and (row == 0 or results[row].group != results[row - 1].group):
            axes.axhline(row - 0.5, color=_COLOURS[PEER], linewidth=0.5)
            axes.text(1.01, row, results[row].group, transform=axes.get_yaxis_transform(), va="center", weight="bold")
    axes.set_yticks(rows, [result.name for result in results], fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="pyindex's speed-up (right of 1x is faster)", ylim=(len(results) - 0.5, -0.5))
    axes.grid(axis="x", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
