"""`python -m bench`, at a size where only its checks count."""

import json
import shlex

import pytest
import torch

from bench import __main__ as command
from bench import tables
from bench.case import Case
from bench.cases import CASES
from bench.random_cases import random_cases
from pyindex.tools import cli
from pyindex.tools.meters import meter_for
from pyindex.tools.results import OURS, PEER, Result, Timing
from pyindex.tools.timer import Way, check

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
QUICK = ["--scale", "0.002", "--seconds", "0.001", "--peers", "hand,numpy"]


@pytest.mark.parametrize("case", CASES + random_cases(16, 0, 0.002), ids=lambda case: f"{case.group}: {case.name}")
def test_every_way_of_every_case_agrees(case):
    workload = case.workload(DEVICE, 0.002, skip=["torch.compile"])
    rows = check(workload, meter_for(DEVICE, wall_clock=True))
    ran = [row for way, row in rows.items() if callable(way.run)]
    assert all(row.first_call_seconds for row in ran), ran
    assert case.group == "random" or all(row.note in ("", "differs from eager by rounding") for row in ran), ran


def test_means_are_geometric_and_count_losses():
    def result(name, *seconds):
        roles = ("view", OURS), ("eager", PEER), ("by hand", PEER)
        return Result(
            name, "reads", 0, 5, tuple(Timing(*role, time) for role, time in zip(roles, seconds, strict=True))
        )

    (row,) = tables.means([result("wins", 1, 8, 4), result("loses", 4e-6, 8e-6, 1e-6)])
    assert row["all"] == {
        "cases": 2,
        "vs_eager": pytest.approx(4),
        "vs_fastest": pytest.approx(1),
        "losses": {"loses": 0.25},
    }
    assert row["large"]["cases"] == 1


def test_a_run_writes_json_markdown_and_a_chart(tmp_path, capsys):
    files = [
        f"--{kind}={tmp_path / name}" for kind, name in [("json", "a.json"), ("markdown", "a.md"), ("plot", "a.png")]
    ]
    assert command.main(["ROWS THEN", "scaling", "first call", "--ways", "view", *QUICK, *files]) == 0
    saved = json.loads((tmp_path / "a.json").read_text())
    assert [result["group"] for result in saved["results"]] == ["reads", "gradients", "gradients"]
    assert saved["scaling"][0][1]["output_bytes"] > 4 * saved["scaling"][0][0]["output_bytes"]
    assert [row["way"] for row in saved["first_calls"]] == ["view"]
    assert "| case | view | eager | torch by hand |" in (tmp_path / "a.md").read_text()
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "the time with uniform indices" in capsys.readouterr().out


def test_random_cases_come_worst_first_with_a_command_that_runs(tmp_path):
    assert command.main(["--random", "8", "--ways", "view", *QUICK, "--json", str(tmp_path / "a.json")]) == 0
    results = json.loads((tmp_path / "a.json").read_text())["results"]
    ratios = [
        min(each["seconds"] for each in result["timings"] if each["role"] == PEER) / result["timings"][0]["seconds"]
        for result in results
    ]
    assert ratios == sorted(ratios)
    for result in results:
        assert cli.main([*shlex.split(result["expression"])[1:], "--no-compile", "--seconds", "0.001"]) == 0


def test_a_seed_gives_the_same_cases():
    def commands(count, seed):
        return [case.build.__self__.command for case in random_cases(count, seed, 1)]

    assert commands(8, 1) == commands(16, 1)[:8] != commands(8, 2)


def test_a_wrong_case_fails_the_run_and_spares_the_rest(monkeypatch, capsys):
    def wrong(make):
        return make.workload("", lambda: (make.data((4,)),), [Way("view", torch.neg, OURS), Way("eager", torch.clone)])

    monkeypatch.setattr(command, "CASES", [Case("wrong", "reads", wrong), CASES[0]])
    assert command.main(["reads", *QUICK]) == 1
    out = capsys.readouterr().out
    assert "FAILED reads: wrong" in out
    assert CASES[0].name in out


def test_the_demo_shows_the_plan_the_check_and_the_times(capsys):
    assert command.main(["--demo", *QUICK]) == 0
    out = capsys.readouterr().out
    assert out.count(" kernel\n") == out.count("bit for bit") == out.count("vs eager") == 3


def test_a_filter_that_matches_nothing_is_an_error(capsys):
    with pytest.raises(SystemExit):
        command.main(["no such case"])
    assert "--list" in capsys.readouterr().err
