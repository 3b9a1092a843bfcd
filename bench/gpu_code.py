"""What the GPU kernel of each case compiles to, and what launching it costs the host. It needs no GPU.

python -m bench.gpu_code [NAME...] [--target sm_90] [--markdown] [--source]
"""

from __future__ import annotations

import argparse
import re
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from rich.console import Console

from bench import cases, ragged
from bench.case import Case
from bench.pattern import READS, WRITES
from bench.stand_in import forget_plans, stand_in
from bench.tables import Table
from pyindex.backends import cpu, triton
from pyindex.backends.triton import targets
from pyindex.backends.triton.runtime import Kernel
from pyindex.backends.triton.tiling import THREADS
from pyindex.host.trace import Trace
from pyindex.plan.transfer import Transfer
from pyindex.tools.results import OURS

CPU = torch.device("cpu")
_ACCESS = re.compile(r"\b(ld|st|atom|red)\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.(?:[bsuf]|bf)(\d+)(x2)?\b")
_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4}\*/\s+(?!NOP)")


def _call(case: Case, scale: float) -> Callable[[], Any]:
    """One call of the case through pyindex, with any forward pass done."""
    workload = case.workload(CPU, scale, skip=("torch.compile", "NumPy", ragged.AWKWARD))
    way = next(way for way in workload.ways if way.role == OURS)
    return partial(way.run, *way.prepare(workload.draw()))


def kernels_of(case: Case, scale: float) -> list[Kernel]:
    """The kernels that a GPU would run. The CPU does the work, since some cases' sizes depend on their results."""
    call, on_cpu, found = _call(case, scale), cpu.launch, []

    def launch(trace: Trace, transfer: Transfer, device: torch.device) -> None:
        if transfer.target is not None:
            with mock.patch.multiple(trace, dry=True, kernels=found):
                triton.launch(trace, transfer, device)
        on_cpu(trace, transfer, device)

    forget_plans()
    with mock.patch.object(cpu, "launch", launch):
        call()
    return list(dict.fromkeys(found))


def access_widths(ptx: str, *ops: str) -> list[int]:
    """The widths in bits of these accesses to global memory, widest first."""
    found = [match for match in _ACCESS.findall(ptx) if match[0] in ops]
    return sorted({int(lanes or 1) * int(bits) * (2 if pair else 1) for _, lanes, bits, pair in found}, reverse=True)


def _facts(kernel: Kernel, target: str) -> list[str]:
    binary = kernel.binary_for(target)
    ptx, registers, spills = targets.describe(binary)
    points = kernel.points / THREADS
    divisions = len(re.findall(r"\b(?:mul\.hi|div|rem)\.[su]\d+", ptx))
    instructions = len(_INSTRUCTION.findall(targets.dump(binary, "-sass")))
    widths = [", ".join(map(str, access_widths(ptx, *ops))) for ops in (["ld"], ["st", "atom", "red"])]
    sizes = registers, spills, binary.metadata.shared
    return [*widths, *map(str, sizes), f"{divisions / points:.2f}", f"{instructions / points:.1f}"]


def _code_rows(chosen: Sequence[Case], options: argparse.Namespace) -> Iterator[list[str]]:
    """A case that runs the same kernels as the one before is left out."""
    before: list[Kernel] = []
    for case in chosen:
        kernels = kernels_of(case, options.scale)
        for number, kernel in enumerate([] if kernels == before else kernels):
            if options.source:
                print(f"# {case.name}\n{kernel.source}")
            name = re.findall(r"def pyindex_(\w+)", kernel.source)[0]
            yield ["" if number else case.name, name, *_facts(kernel, options.target)]
        before = kernels


def _host_rows(chosen: Sequence[Case], target: str) -> Iterator[list[str]]:
    for case in chosen:
        call = _call(case, scale=0.001)
        with stand_in(target, runs=False):
            seconds = min(timeit.repeat(call, number=20, repeat=100)) / 20
        yield [case.name, f"{seconds * 1e6:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the cases whose name or group holds one")
    parser.add_argument("--target", default="sm_90", choices=[name for name in targets.TARGETS if name[0] == "s"])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--markdown", action="store_true")
    parser.add_argument("--source", action="store_true", help="print each kernel too")
    options = parser.parse_args()
    header = ["case", "kernel", "loads", "stores", "registers", "spills", "shared", "divisions", "instructions"]
    groups: dict[str, list[Case]] = {}
    for case in cases.CASES:
        named = not options.names or any(name in f"{case.group} {case.name}" for name in options.names)
        if named and cases.SKEWED not in case.name and case.group != cases.CALLS:
            groups.setdefault(case.group, []).append(case)
    tables = [Table(group.capitalize(), header, list(_code_rows(groups[group], options))) for group in groups]
    timed = [*groups.get(READS, ()), *groups.get(WRITES, ())]
    note = "A whole call on small CPU tensors, up to the driver's own launch."
    tables.append(Table("The host's share", ["case", "call, µs"], list(_host_rows(timed, options.target)), [note]))
    for table in tables:
        print(table.markdown()) if options.markdown else table.show(Console())


if __name__ == "__main__":
    main()
