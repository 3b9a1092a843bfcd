"""Explains and benchmarks an indexing expression on torch tensors."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Sequence

import torch

from pyindex.errors import BackendError, OutOfRangeError
from pyindex.parse.chain import MODES
from pyindex.tools import options
from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.meters import machine
from pyindex.tools.probe import probe
from pyindex.tools.report import Report, progress
from pyindex.tools.results import Result
from pyindex.tools.specs import FORM, parse_specs
from pyindex.tools.timer import MismatchError, measure
from pyindex.tools.typed import typed_workload
from pyindex.tools.ways import COMPILE, backward_of

_EXAMPLE = "'x[i][:, j]' 'x=f16[8192,4096]' 'i=i64[2048]' 'j=i64[1024]'"
_BUILT_IN = [
    ("table[ids]", "table=f32[50257,768]", "ids=i64[8,512]"),
    ("x[i][:, j]", "x=f32[8192,4096]", "i=i64[2048]", "j=i64[1024]"),
    ("scores[a][b]", "scores=f32[8M]", "a=i32[4M]", "b=i32[1M]"),
    ("images[i].flip(-1).float()", "images=u8[10k,3,64,64]", "i=i64[512]"),
]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyindex", description=__doc__, epilog=f"Try: pyindex explain {_EXAMPLE}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, count: str | None) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary, epilog=f"Try: pyindex {name} {_EXAMPLE}")
        made.add_argument("expression", nargs=count, metavar="EXPR", help="such as 'x[i][:, j]'")
        made.add_argument("specs", nargs="*", default=[], metavar="NAME=SPEC", help=FORM.replace("%", "%%"))
        made.add_argument("--json", action="store_true", help="print JSON")
        return made

    add = command("explain", "show an expression's plan and kernel, and run nothing", None).add_argument
    add("--target", help="compile the Triton kernel for a GPU: sm_80, sm_90, sm_100 or gfx942")
    add("--assembly", action="store_true", help="print the target's assembly too")
    add("--mode", choices=MODES, default="raise", help="what an index that is out of range does")
    bench = command("bench", "check and time an expression, or with none a short built-in set", "?")
    bench.add_argument("--backward", action="store_true", help="time the gradient of the source")
    bench.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    options.add_timing(bench, seconds=1.0)
    return parser


def _explain(args: argparse.Namespace) -> None:
    expression = Expression(args.expression)
    if expression.writes:
        raise UsageError("explain describes a read: give the part before the '=', which has the same map")
    if args.assembly and not args.target:
        raise UsageError("--assembly needs a GPU to compile for, as in --target sm_90")
    view = probe(expression, parse_specs(expression, args.specs), args.mode).view
    try:
        explanation = view.explain(args.target)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if args.json:
        print(json.dumps(dataclasses.asdict(explanation), indent=2))
    else:
        print(explanation, *[explanation.assembly] * bool(args.assembly and explanation.assembly), sep="\n\n")


def _bench(args: argparse.Namespace) -> None:
    from rich.console import Console

    cases = _BUILT_IN if args.expression is None else [(args.expression, *args.specs)]
    results: list[Result] = []
    torch.manual_seed(0)
    with progress(len(cases)) as bar:
        for text, *specs in cases:
            expression = Expression(text)
            if args.backward and (expression.writes or args.expression is None):
                raise UsageError("--backward needs an expression that reads, such as 'x[i]'")
            skip = [COMPILE] * args.no_compile
            workload = typed_workload(expression, parse_specs(expression, specs), args.device, skip)
            workload = backward_of(workload) if args.backward else workload
            results.append(measure(workload, args.seconds, bar(len(results), text)))
    report = Report(results, machine(args.device))
    if args.json:
        print(report.to_json())
    else:
        Console().print(report)
    if args.plot:
        report.plot(args.plot)


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 2 for a mistake in the command, and with 1 for a wrong result or a back end that cannot run."""
    parser = _parser()
    # Specs may follow an option, where argparse has stopped collecting them.
    args, late = parser.parse_known_args(argv)
    if unknown := [text for text in late if text.startswith("-") or args.command is None]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if args.command is None:
        parser.print_help()
        return 0
    if late and args.expression is None:
        args.expression = late.pop(0)
    args.specs = [*args.specs, *late]
    try:
        {"explain": _explain, "bench": _bench}[args.command](args)
        sys.stdout.flush()
    except (UsageError, OutOfRangeError, MismatchError, BackendError) as error:
        print(f"pyindex {args.command}: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, (MismatchError, BackendError)) else 2
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it closes stdout.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
