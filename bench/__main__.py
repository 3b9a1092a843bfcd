"""Checks and times pyindex against its peers, on indexing as real programs do it."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from rich.console import Console
from rich.text import Text

from bench import demo
from bench.case import Case
from bench.cases import CASES, DEMO, SCALED
from bench.ragged import AWKWARD, BAG
from bench.random_cases import random_cases
from bench.run import Run
from pyindex.tools import options
from pyindex.tools.meters import l2_bytes
from pyindex.tools.report import table
from pyindex.tools.ways import BY_HAND, COMPILE, FUNCTIONAL, FUSE, NUMPY, VIEW

_WAYS = {"view": VIEW, "fuse": FUSE, "functional": FUNCTIONAL}
_PEERS = {"eager": None, "hand": BY_HAND, "numpy": NUMPY, "compile": COMPILE, "awkward": AWKWARD, "bag": BAG}
_FIRST_CALL = "first call"
#: At scale 1 the cases are several times a cache of this size.
_CACHE_BYTES = 6 << 20


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", metavar="NAME", help="run only the cases whose 'group: name' contains one of these")
    add("--list", action="store_true", help="print the chosen cases' names, and run nothing")
    add("--demo", action="store_true", help="show the plan, the check and the timings of a few cases")
    add("--random", type=options.count, nargs="?", const=48, metavar="N", help="N random cases, the worst first")
    add("--seed", type=int, default=0)
    add("--full", action="store_true", help="time torch.compile in every case, which takes several times as long")
    add("--ways", type=options.some_of(_WAYS), default=[*_WAYS], help=f"any of {','.join(_WAYS)}")
    add("--peers", type=options.some_of(_PEERS), help=f"any of {','.join(_PEERS)}; eager always runs")
    add("--scale", type=options.positive, help="a factor on the sizes (default: 1, and past the L2 cache on a GPU)")
    options.add_timing(parser, seconds=0.5)
    add("--verbose", "-v", action="store_true", help="also print GB/s, peak memory and first call for every way")
    add("--json", type=options.output_file, metavar="FILE")
    add("--markdown", type=options.output_file, metavar="FILE")
    return parser


def _chosen(label: str, filters: Sequence[str]) -> bool:
    return not filters or any(text.lower() in label.lower() for text in filters)


def _label(case: Case) -> str:
    return f"{case.group}: {case.name}"


def _default_scale(device: torch.device) -> float:
    return max(1, round(l2_bytes(device) / _CACHE_BYTES)) if device.type == "cuda" else 1


def _write(run: Run, args: argparse.Namespace, console: Console) -> None:
    footer = f"{run.report.setting}, scale {run.scale:g}, seed {run.seed}"
    if args.verbose:
        console.print(*map(table, run.results))
    for each in run.tables(every_peer=False):
        each.show(console)
    console.print(
        Text(footer, style="dim"), *(Text(line, style="red") for line in run.failures), sep="\n", soft_wrap=True
    )
    if args.json:
        Path(args.json).write_text(json.dumps(run.as_dict(), indent=2) + "\n")
    if args.markdown:
        parts = [each.markdown() for each in run.tables(every_peer=True)]
        Path(args.markdown).write_text("\n".join([*parts, footer, *run.failures, ""]))
    if args.plot and run.results:
        run.report.plot(args.plot)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    scale, console = args.scale or _default_scale(args.device), Console()
    if args.demo:
        for case in DEMO:
            demo.show(case, args.device, scale, console)
        return 0

    every = random_cases(args.random, args.seed, scale) if args.random else CASES
    cases = [case for case in every if _chosen(_label(case), args.filters)]
    scaled = [case for case in SCALED if not args.random and _chosen("scaling", args.filters)]
    first_calls = not args.random and _chosen(_FIRST_CALL, args.filters)
    if not (cases or scaled or first_calls):
        parser.error(f"no case's name contains {' or '.join(map(repr, args.filters))}: --list prints the names")
    if args.list:
        print(*map(_label, cases), *["scaling"] * bool(scaled), *[_FIRST_CALL] * first_calls, sep="\n")
        return 0

    wanted = [*args.ways, *(args.peers or _PEERS)]
    skip = {name for option, name in (_WAYS | _PEERS).items() if name and option not in wanted}
    run = Run(args.device, scale, args.seconds, args.seed, skip, args.full or "compile" in (args.peers or ()))
    try:
        run.measure_cases(cases)
        run.measure_scaling(scaled)
        if first_calls:
            run.measure_first_calls()
    except KeyboardInterrupt:
        return 130
    _write(run, args, console)
    return 1 if run.failures else 0


if __name__ == "__main__":
    sys.exit(main())
