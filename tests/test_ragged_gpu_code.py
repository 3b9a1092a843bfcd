"""Compiles each ragged kernel for GPUs that need not be present."""

import re

import pytest
import torch

from pyindex import backends
from pyindex.host.trace import Trace
from pyindex.parse.chain import policy
from pyindex.ragged import transfers
from pyindex.ragged.spans import Spans, Window

pytest.importorskip("triton")

ROWS, TOTAL = 5000, 100_000
SPLITS, INDEX = torch.empty(ROWS + 1, dtype=torch.int32), torch.empty(TOTAL, dtype=torch.int32)
WHOLE = Spans(SPLITS, TOTAL, INDEX[:ROWS], "nothing")
SLICED = Spans(SPLITS.long(), TOTAL, INDEX[:ROWS].long(), "from_end", Window.of(slice(-2, None, -3), TOTAL))
SCORES, ARCS, FILL = torch.empty(TOTAL), torch.empty(TOTAL, 4, dtype=torch.int32), policy("k2")

CALLS = {
    "counts": (transfers.counts, SLICED),
    "edges_below": (transfers.edges_below, WHOLE, INDEX),
    "positions": (transfers.positions, SLICED, SPLITS.long(), 2**32, torch.int64),
    "gather": (transfers.gather, SCORES, WHOLE, SPLITS, TOTAL),
    "gather arcs": (transfers.gather, ARCS, WHOLE, SPLITS, TOTAL),
    "shifted": (transfers.shifted, INDEX, WHOLE, SPLITS, TOTAL, SPLITS[1:], torch.int32),
    "row_ids": (transfers.row_ids, SPLITS, TOTAL, torch.int32),
    "pad": (transfers.pad, SCORES, SPLITS, 20, FILL),
    "sum_rows": (transfers.sum_rows, SCORES.half(), INDEX, SPLITS, FILL),
    "sum_rows, few": (transfers.sum_rows, SCORES, INDEX[:100], SPLITS, FILL),
    "spread_rows": (transfers.spread_rows, SCORES[:ROWS], INDEX, SPLITS, TOTAL),
}


def kernels_of(plan, *args):
    trace = Trace(dry=True)
    run = transfers.Launcher(trace, backends.load("triton"), torch.device("cpu"))
    plan(run, *[trace.bind(f"a{position}", arg) for position, arg in enumerate(args)])
    assert trace.kernels
    return trace.kernels


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
@pytest.mark.parametrize("name", CALLS)
def test_no_spills(name, target):
    for kernel in kernels_of(*CALLS[name]):
        compiled = kernel.compile_for(target)
        if target.startswith("sm"):
            assert compiled.spills == 0
        else:
            assert re.findall(r"\.vgpr_spill_count:\s*(\d+)", compiled.assembly) == ["0"]


def test_an_arc_moves_as_one_128_bit_word():
    (kernel,) = kernels_of(*CALLS["gather arcs"])
    assembly = kernel.compile_for("sm_90").assembly
    assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", assembly)
    assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", assembly)
