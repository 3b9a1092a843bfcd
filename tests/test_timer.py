"""The timer and `px.bench`. No test depends on how long anything takes."""

import dataclasses
import json
import random

import numpy as np
import pytest
import torch

import pyindex as px
from pyindex.tools import timer
from pyindex.tools.meters import Meter, machine
from pyindex.tools.outputs import compare
from pyindex.tools.report import Report
from pyindex.tools.results import OURS
from pyindex.tools.timer import MismatchError, Way, Workload, measure
from pyindex.tools.ways import backward_of
from tests.helpers import T, ar, assert_same, counted

CPU = torch.device("cpu")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def rows(x, i):
    return x[i]


def ours(x, i):
    return px.view(x)[i].get()


def gather_workload(*ways, **options):
    x = ar(64, 256).float()
    return Workload("rows", CPU, lambda: (x, torch.randint(64, (1000,))), ways, **options)


def test_a_wrong_result_of_ours_is_never_timed():
    with pytest.raises(MismatchError, match="view does not match eager"):
        measure(gather_workload(Way("view", lambda x, i: x[i].flip(0), OURS), Way("eager", rows)), 0.001)


def test_one_wrong_bit_in_a_read_is_a_mismatch():
    ways = Way("view", lambda x, i: x[i].nextafter(T(1e9)), OURS), Way("eager", rows)
    assert "rounding" in measure(gather_workload(*ways), 0.001)["view"].note
    with pytest.raises(MismatchError):
        measure(gather_workload(*ways, bitwise=True), 0.001)


def test_a_peer_that_fails_is_named_and_left_out():
    peers = Way("eager", rows), Way("wrong", lambda x, i: x[i] + 1), Way("broken", lambda x, i: 1 / 0)
    result = measure(gather_workload(Way("view", ours, OURS), *peers), 0.001)
    assert result["wrong"].seconds is result["broken"].seconds is None
    assert result["wrong"].note.startswith("wrong result")
    assert result["broken"].note == "cannot run: division by zero"
    assert result.fastest_peer.name == "eager"


def test_every_way_meets_the_same_draws_in_turns(monkeypatch):
    samples = []

    def seconds(self, run, batch):
        samples.append((run, batch[0][1]))
        return {ours: 1.0, rows: 4.0, torch.Tensor.copy_: 0.5}.get(run, 2.0)

    monkeypatch.setattr(Meter, "seconds", seconds)
    by_hand = Way("by hand", rows), Way("by hand", lambda x, i: x.index_select(0, i))
    result = measure(gather_workload(Way("view", ours, OURS), Way("eager", lambda x, i: rows(x, i)), *by_hand), 0.001)
    seen = [sorted(id(index) for run, index in samples if run is way) for way in (ours, rows)]
    assert seen[0] == seen[1]
    assert len(set(seen[0])) == result.runs >= timer.MIN_RUNS
    assert all(len({run for run, _ in samples[at : at + 5]}) == 5 for at in range(0, len(samples), 5))
    assert result["by hand"].seconds == 2.0
    assert result.share_of_copy(result["view"]) == 0.5
    assert result.gigabytes_per_second(result["view"]) == 2 * 1000 * 256 * 4 / 1e9


@pytest.mark.parametrize("waited", [0, 1000])
def test_a_busy_machine_is_noted(monkeypatch, waited):
    monkeypatch.setattr(timer, "seconds_kept_waiting", iter([0, waited]).__next__)
    result = measure(gather_workload(Way("view", ours, OURS), Way("eager", rows)), 0.001)
    assert ("Other processes" in str(Report([result], machine(CPU)))) == bool(waited)


def test_peak_memory_counts_intermediates_in_torch_and_numpy():
    in_numpy = Way("NumPy", lambda x, i: np.take(x.numpy(), i.numpy(), 0).copy())
    result = measure(gather_workload(Way("view", ours, OURS), Way("eager", lambda x, i: x[i] * 1), in_numpy), 0.001)
    peaks = [result[name].peak_bytes / result.output_bytes for name in ("view", "eager", "NumPy")]
    assert peaks == pytest.approx([1, 2, 2], abs=0.05)


def test_a_half_gradient_may_be_more_exact_than_its_peers():
    x, i = torch.ones(2, 8, dtype=torch.bfloat16), torch.zeros(50_000, dtype=torch.int64)
    ways = [Way("view", ours, OURS), Way("eager", rows), Way("reversed", lambda x, i: x[i].flip(0))]
    result = measure(backward_of(Workload("sum", CPU, lambda: (x, i), ways)), 0.001)
    assert all(timing.seconds for timing in result.timings)
    assert result.output_bytes == x.nbytes
    with pytest.raises(MismatchError):
        wrong = Way("view", lambda x, i: 2 * ours(x, i), OURS)
        measure(backward_of(Workload("sum", CPU, lambda: (x, i), [wrong, *ways[1:]])), 0.001)


def test_bench_reports_fused_eager_and_copy(tmp_path):
    def chain(x, i, j):
        return x[i][:, j]

    with counted() as change:
        report = px.bench(
            chain, ar(9, 9, device=DEVICE), *T([[1, 2], [3, 4]], device=DEVICE), seconds=0.001, compile=False
        )
    assert change["launches"] > 0
    assert [line.split()[0] for line in str(report).splitlines()[3:6]] == ["fuse", "eager", "copy"]
    assert report["fuse"].first_call_seconds > 0
    assert json.loads(report.to_json())["results"][0]["output_bytes"] == 32
    report.plot(tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_bench_times_torch_compile(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda fn: compile(fn, backend="eager"))
    assert px.bench(rows, ar(9, 9), T([1]), seconds=0.001)["torch.compile"].seconds > 0


@pytest.mark.parametrize("inference", [False, True])
def test_bench_leaves_written_arguments_as_they_were(inference):
    def bump(x, i):
        x[i] += 1

    with torch.inference_mode(inference):
        x = ar(8)
        report = px.bench(bump, x, T([1, 5]), seconds=0.001, compile=False)
    assert report["fuse"].seconds > 0
    assert_same(x.clone(), ar(8))


@dataclasses.dataclass(slots=True)
class Output:
    rows: torch.Tensor


class Cache:
    def __init__(self, rows):
        self.rows, self.itself, self.method = rows, self, self.__init__


@pytest.mark.parametrize("wrap", [Output, Cache, torch.Tensor.to_sparse])
def test_bench_checks_the_tensors_inside_a_result(wrap):
    report = px.bench(lambda x, i: wrap(x[i]), ar(4, 4), T([1, 2]), seconds=0.001, compile=False)
    assert report["fuse"].seconds > 0
    with pytest.raises(AssertionError):
        compare(wrap(ar(2)), wrap(ar(2) + 1))


def test_bench_leaves_an_object_that_it_writes_to_as_it_was():
    def bump(cache, i):
        cache.rows[i] += 1

    cache = Cache(ar(8))
    px.bench(bump, cache, T([1, 5]), seconds=0.001, compile=False)
    assert_same(cache.rows, ar(8))


def test_bench_gives_every_way_the_same_random_numbers():
    def shuffled(x):
        return x[np.random.permutation(9)][:, random.sample(range(9), 9)]

    assert px.bench(shuffled, ar(9, 9), seconds=0.001, compile=False)["fuse"].note == ""


class Noisy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(8, 4))
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, i):
        return {"out": torch.dropout(self.norm(self.table[i].flip(0)), 0.5, True)}


def test_bench_takes_a_module_that_draws_random_numbers_and_leaves_it_alone():
    model = Noisy()
    assert px.bench(model, T([1, 5, 2]), seconds=0.001, compile=False).results[0].name == "Noisy"
    assert model.norm.num_batches_tracked == 0
    with counted() as change:
        model(T([1, 2]))
    assert change["launches"] == 0


@pytest.mark.parametrize("kind", ["function", "method", "module"])
def test_bench_compares_what_is_fused_already_with_its_plain_form(kind, monkeypatch):
    launches = {}

    def seconds(self, run, batch):
        with counted() as change:
            run(*batch[0])
        launches[run] = change["launches"]
        return 1.0

    monkeypatch.setattr(Meter, "seconds", seconds)
    model = Noisy()
    targets = {"function": lambda i: model.table[i].flip(0), "method": model.forward, "module": model}
    px.bench(px.fuse(targets[kind]), T([1, 2]), seconds=0.001, compile=False)
    assert sorted(launches.values()) == [0, 0, 1]


def test_bench_refuses_what_it_cannot_time():
    with pytest.raises(TypeError, match="takes a function"):
        px.bench(ar(3), T([0]))
    with pytest.raises(ValueError, match="takes or returns a tensor"):
        px.bench(rows, [1, 2], 0)
    with pytest.raises(ValueError, match="only CPU and CUDA"):
        px.bench(rows, ar(3, device="meta"), 0, compile=False)
    with pytest.raises(TypeError, match="returns a View"):
        px.bench(lambda x, i: px.view(x)[i], ar(3), T([0]))
    with pytest.raises(IndexError):
        px.bench(rows, ar(3), T([3]))
