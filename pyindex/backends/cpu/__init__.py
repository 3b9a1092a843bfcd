"""The CPU back end: LLVM text, compiled by llvmlite, run on torch's thread pool."""

from __future__ import annotations

from typing import NamedTuple

import torch

from pyindex.backends.common import Arguments, count_launch, describe_checks, report
from pyindex.backends.cpu import jit
from pyindex.backends.cpu.loops import NestPrinter
from pyindex.backends.cpu.schedule import TUNED_POINTS, choose_style, find_runs
from pyindex.backends.cpu.sharing import SUM_CHUNKS, Loop, Sharing, share
from pyindex.host.trace import Handle, Trace
from pyindex.plan.expr import Axis, Expr, apply, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence, simplify

#: Work is shared among threads from this many bytes. A point that is not in a vector counts as `SCALAR_BYTES`.
PARALLEL_BYTES = 1 << 18
SCALAR_BYTES = 12


class Kernel(NamedTuple):
    source: str


def _without_division(transfer: Transfer, run: Axis, dividend: Expr, divisor: Expr) -> Transfer:
    # e // n -> run and e % n -> e - run * n, while run * n <= e < (run + 1) * n
    parts = {"div": run, "mod": dividend - run * divisor.info[1]}
    found = {
        expr: parts[expr.op] for expr in walk(transfer.roots) if expr.op in parts and expr.args == (dividend, divisor)
    }
    return transfer.rewritten(transfer.axes, found)


def _with_runs(sharing: Sharing, run: Axis, dividend: Expr, divisor: Expr) -> Sharing:
    *outer, (axis, start, stop) = sharing.loops
    base, length = dividend - axis, divisor.info[1]
    runs = Loop(run, apply("div", base + start, divisor), apply("div", base + stop + (length - 1), divisor))
    first = run * length - base
    return sharing._replace(
        loops=[*outer, runs, Loop(axis, apply("max", start, first), apply("min", stop, first + length))]
    )


def launch(trace: Trace, transfer: Transfer, device: torch.device) -> None:
    transfer, depends, run = simplify(transfer), Dependence(), Axis(0)
    tuned = transfer.size >= TUNED_POINTS
    runs = find_runs(transfer, depends) if tuned and not transfer.splits else None
    if runs:
        transfer = _without_division(transfer, run, *runs)
    transfer, style = choose_style(transfer, depends, tuned, whole_rows=not runs)
    cost = word_bytes(transfer.value.kind) if style.lanes > 1 else SCALAR_BYTES
    large = tuned and transfer.size * cost >= PARALLEL_BYTES
    sharing = share(transfer, style, depends, large, may_skip=not runs)
    sharing = _with_runs(sharing, run, *runs) if runs else sharing
    prefetches = tuned and not runs and style.name != "tile"
    arguments = Arguments(trace)
    printer = NestPrinter(transfer, style, sharing, prefetches, arguments, depends)
    source = printer.source()
    trace.kernels.append(Kernel(source))
    if trace.dry:
        return
    code = jit.kernels[source]
    trace.reference(code)
    threads: Handle | int = int(large)
    chunks: Handle | int = 1
    if large and sharing.chunks_per_thread:
        threads = trace.call(jit.thread_count)
        chunks = SUM_CHUNKS if sharing.carries else Handle(f"{threads.text} * {sharing.chunks_per_thread}")
    functions = code.address("body"), code.address("settle") if sharing.carries else 0
    failure = trace.call(jit.runner(), *functions, threads, chunks, sharing.tasks, *arguments.values.values())
    count_launch(trace)
    if printer.checks:
        checks = trace.text(describe_checks(printer.checks))
        trace.act(f"if {failure.text}: {trace.reference(report)}({failure.text}, {checks})")
