import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pyindex.tools import cli
from tests.helpers import counted

CHAIN = "'x[i][:, j]' 'x=f16[8192,4096]' 'i=i64[2048]' 'j=i64[1024]'"
QUICK = "--no-compile --seconds 0.001"


@pytest.fixture
def run(capsys):
    def run(command):
        try:
            status = cli.main(shlex.split(command))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_the_module_runs_as_a_command():
    command = [sys.executable, "-m", "pyindex", "explain", *shlex.split(CHAIN)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1], check=True)
    assert "float16[2048, 1024]" in done.stdout
    assert "1 cpu kernel" in done.stdout


def test_no_command_prints_the_help(run):
    status, out, _ = run("")
    assert status == 0
    assert "pyindex explain 'x[i][:, j]'" in out


def test_explain_costs_nothing_at_any_size(run):
    with counted() as change:
        status, out, _ = run("explain 'x[m][:, j]' 'x=f16[1M,4096,64]' 'm=bool[1M,4096]:25%' 'j=i32[8]' --json")
    assert (status, json.loads(out)["kernels"], change["launches"]) == (0, 1, 0)
    assert "float16[1024000000, 8]" in out


def test_explain_compiles_for_a_gpu(run):
    pytest.importorskip("triton")
    status, out, _ = run(f"explain {CHAIN} --target sm_90 --json")
    fields = json.loads(out)
    assert (status, fields["backend"], fields["spills"]) == (0, "triton", 0)
    assert fields["assembly"] in run(f"explain --assembly {CHAIN} --target sm_90")[1]
    status, _, err = run(f"explain {CHAIN} --target h100x")
    assert status == 2
    assert "sm_90" in err


@pytest.mark.parametrize(
    "case",
    [
        "'x[i][:, j]' 'x=bf16[64,32]' 'i=i32[9]' 'j=i64[5]'",
        "'x[m].float()' 'x=u8[64,32]' 'm=bool[64]:30%'",
        "'x[k, :n]' 'x=f32[64,32]' k=3 n=4",
        "'x[i]' 'x=f32[0,32]' 'i=i64[0]'",
        "'x[:, i] = v' 'x=f32[4,32]' 'i=i64[9]' 'v=f32[4,9]'",
        "'x[i]' 'x=f16[64,32]' 'i=i64[900]:90%' --backward",
    ],
)
def test_bench_checks_and_times(run, case):
    status, out, _ = run(f"bench {case} {QUICK} --json")
    timings = json.loads(out)["results"][0]["timings"]
    assert status == 0
    assert [timing["name"] for timing in timings[:3]] == ["view", "fuse", "eager"]
    assert all(timing["seconds"] > 0 for timing in timings)


def test_bench_prints_a_table_and_draws(run, tmp_path):
    status, out, _ = run(f"bench {QUICK} 'x[i]' --plot {tmp_path}/a.svg 'x=f32[64,32]' 'i=i64[9]'")
    assert status == 0
    assert all(text in out for text in ("x[i]", "GB/s", "of copy", "peak", "first call"))
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_bench_has_a_built_in_set(run, monkeypatch):
    small = [(text, *(re.sub(r"\[\w+", "[16", spec) for spec in specs)) for text, *specs in cli._BUILT_IN]
    monkeypatch.setattr(cli, "_BUILT_IN", small)
    status, out, _ = run(f"bench {QUICK} --json")
    assert status == 0
    assert len(json.loads(out)["results"]) == 4


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain", "required: EXPR"),
        ("explain 'x[i]' 'x=f32[4]' 'i=[2]'", "'i=i64[2048]'"),
        ("explain 'x[0] = 1' 'x=f32[4]'", "describes a read"),
        ("bench 'x[i][0] = 1' 'x=f32[4]' 'i=i64[2]'", "temporary copy"),
        ("explain 'x[0]' 'x=f32[4]' --assembly", "--target sm_90"),
        ("explain 'x[0]' 'x=f32[4]' --tagret sm_90", "unrecognized arguments: --tagret"),
        ("bench 'x[i]' 'x=i32[4]' 'i=i64[2]' --backward --no-compile", "floating-point"),
        ("bench --backward", "needs an expression"),
        ("bench --plot chart.txt", ".png"),
        ("bench --plot no/such/folder.png", "folder that exists"),
        ("bench --device cuda:99", "no device"),
        ("bench --seconds -1", "not a positive number"),
    ],
)
def test_a_mistake_gets_a_message(run, command, message):
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err
