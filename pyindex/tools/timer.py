"""Checks the ways to run a case against each other, then times them in turns."""

from __future__ import annotations

import dataclasses
import functools
import gc
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy
import torch

from pyindex.tools.meters import Args, Meter, Run, meter_for, seconds_kept_waiting
from pyindex.tools.outputs import compare, fresh_bytes, with_copies
from pyindex.tools.results import FLOOR, OURS, PEER, Result, Timing

MIN_RUNS, MAX_RUNS = 5, 41
#: Short calls are timed in batches of about this length, which the clock and a cold first call cannot distort.
_BATCH_SECONDS = 5e-4
_MAX_BATCH = 128
_MAX_WARM_UPS = 16
#: A round of warm-up calls is cheap below the first, and no compile takes less than the second.
_CHEAP_SECONDS, _COMPILE_SECONDS = 0.005, 0.05
#: A run is disturbed if it waits for a core for more than this share of its time.
_DISTURBED_SHARE = 0.1


class MismatchError(AssertionError):
    """pyindex's result is not torch's, so its time would mean nothing."""


@dataclasses.dataclass(frozen=True, eq=False)
class Way:
    """One way to run a case. Of several with one name, the fastest is reported."""

    name: str
    #: The call to time, or the reason why there is none.
    run: Run | str
    role: str = PEER
    #: Turns drawn arguments into those of `run`, untimed: a forward pass, say, or a conversion to NumPy.
    prepare: Callable[[Args], Args] = lambda args: args
    #: Turns the result into tensors for the check, untimed.
    unpack: Callable[[Any], Any] = lambda result: result


@dataclasses.dataclass(frozen=True)
class Workload:
    """A case, ready to run. Its first peer gives the expected values."""

    name: str
    device: torch.device
    #: Gives the arguments for one call.
    draw: Callable[[], Args]
    ways: Sequence[Way]
    group: str = ""
    #: The positions of the arguments that a call writes to.
    written: Sequence[int] = ()
    #: The bytes that a call produces, from its result and its arguments.
    size: Callable[[Any, Args], int] = fresh_bytes
    #: Whether the host's share of a call is the subject, so that a GPU is timed by the wall clock too.
    wall_clock: bool = False
    #: Whether pyindex must give the first peer's values bit for bit. Otherwise a difference in rounding is noted.
    bitwise: bool = False
    #: A second right answer, never timed, for sums that the first peer rounds coarsely.
    exact: Way | None = None
    #: What is computed, as a user would write it.
    expression: str = ""


def compiled(fn: Run) -> Run | str:
    """`torch.compile(fn)`, or why this Python or platform has none."""
    try:
        return torch.compile(fn)
    except Exception as error:
        return f"cannot run: {first_line(error)}"


def _silent(step: str) -> None:
    pass


def measure(workload: Workload, seconds: float = 1.0, on_step: Callable[[str], None] = _silent) -> Result:
    """Check every way, then time them for about `seconds` in all, or for `MIN_RUNS` runs if that takes longer."""
    meter = meter_for(workload.device, workload.wall_clock)
    rows = check(workload, meter, on_step)
    ways = [way for way, row in rows.items() if row.first_call_seconds is not None]
    on_step("warming up")
    estimates, draw_seconds = _warm_up(workload, ways, meter)
    calls, runs = _counts(estimates, draw_seconds, seconds, meter)
    batches = [[workload.draw() for _ in range(calls)] for _ in range(runs)]
    size_of = {id(args): _size(workload, args) for batch in batches for args in batch}
    typical = sorted(itertools.chain(*batches), key=lambda args: size_of[id(args)])[calls * runs // 2]
    with _collector_paused():
        peaks = {way: meter.peak_bytes(_callable(way), functools.partial(way.prepare, typical)) for way in ways}
    if any(size_of.values()):
        ways.append(_copy(workload.device, size_of))
        rows[ways[-1]] = Timing("copy", FLOOR)

    on_step("timing")
    start, waited = time.perf_counter(), seconds_kept_waiting()
    sampled = _sample(ways, batches, meter)
    disturbed = seconds_kept_waiting() - waited > _DISTURBED_SHARE * (time.perf_counter() - start)
    for way, samples in sampled.items():
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        rows[way] = dataclasses.replace(
            rows[way], seconds=median, spread=(high - low) / median, peak_bytes=peaks.get(way)
        )
    output_bytes = statistics.median(statistics.mean(size_of[id(args)] for args in batch) for batch in batches)
    timings = _best_by_name(list(rows.values()))
    return Result(workload.name, workload.group, round(output_bytes), runs, timings, workload.expression, disturbed)


def _counts(estimates: Sequence[float], draw_seconds: float, seconds: float, meter: Meter) -> tuple[int, int]:
    """How many calls make one sample, and how many samples each way gets. The second is odd, to have a median."""
    round_seconds = sum(estimates) + draw_seconds
    most = min(_MAX_BATCH, _BATCH_SECONDS / min(estimates), seconds / (MIN_RUNS * round_seconds))
    calls = max(1, int(most)) if meter.batches else 1
    return calls, int(max(MIN_RUNS, min(MAX_RUNS, seconds / (calls * round_seconds)))) | 1


def _callable(way: Way) -> Run:
    assert not isinstance(way.run, str)
    return way.run


def _first(workload: Workload, role: str) -> Way:
    return next(way for way in workload.ways if way.role == role)


def _size(workload: Workload, args: Args) -> int:
    way = _first(workload, OURS)
    return workload.size(way.unpack(_callable(way)(*way.prepare(args))), args)


@contextmanager
def _same_draws(device: torch.device) -> Iterator[None]:
    """Rewind the random generators of torch, NumPy and Python afterwards, so that each way meets the same numbers."""
    pythons, numpys = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(pythons)
        numpy.random.set_state(numpys)


def _first_call(workload: Workload, way: Way, args: Args, meter: Meter) -> tuple[tuple[Any, Any], float]:
    """The result and the written arguments of a call on copies of those, and its time."""
    own = with_copies(args, workload.written)
    with _same_draws(workload.device):
        meter.wait()
        start = time.perf_counter()
        result = _callable(way)(*way.prepare(own))
        meter.wait()
        elapsed = time.perf_counter() - start
    return (way.unpack(result), [own[at] for at in workload.written]), elapsed


def check(workload: Workload, meter: Meter, on_step: Callable[[str], None] = _silent) -> dict[Way, Timing]:
    """A row for each way, with its first call's time if it passed."""
    args, reference = workload.draw(), _first(workload, PEER)
    on_step(f"checking {reference.name}")
    expected, reference_seconds = _first_call(workload, reference, args, meter)
    answers = [expected, _first_call(workload, workload.exact, args, meter)[0]] if workload.exact else [expected]
    rows = {}
    for way in workload.ways:
        elapsed, note = (reference_seconds, "") if way is reference else (None, way.run)
        if way is not reference and not isinstance(way.run, str):
            on_step(f"checking {way.name}")
            elapsed, note = _check_way(workload, way, args, answers, meter)
        rows[way] = Timing(way.name, way.role, first_call_seconds=elapsed, note=str(note))
    return rows


def _check_way(workload: Workload, way: Way, args: Args, answers: list[Any], meter: Meter) -> tuple[float | None, str]:
    try:
        actual, elapsed = _first_call(workload, way, args, meter)
    except Exception as error:
        if way.role == OURS:
            raise
        return None, f"cannot run: {first_line(error)}"
    for expected in answers:
        try:
            equal = compare(actual, expected, workload.bitwise and way.role == OURS)
            return elapsed, "" if equal and expected is answers[0] else "differs from eager by rounding"
        except AssertionError as error:
            difference = error
    if way.role == OURS:
        raise MismatchError(f"{workload.name}: {way.name} does not match {_first(workload, PEER).name}: {difference}")
    if workload.exact and not workload.bitwise:
        # Like eager torch, a peer may round its sums coarsely or order its writes freely.
        return elapsed, f"differs from eager: {first_line(difference)}"
    return None, f"wrong result: {first_line(difference)}"


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return " ".join(lines[: 2 if lines[0].endswith(":") else 1])[:200]


def _warm_up(workload: Workload, ways: Sequence[Way], meter: Meter) -> tuple[list[float], float]:
    """A rough cost for each way and for a draw. New draws go on while they are cheap, or make a compiler work."""
    estimates, reference = [float("inf")] * len(ways), ways.index(_first(workload, PEER))
    for turn in range(_MAX_WARM_UPS):
        start = time.perf_counter()
        args = workload.draw()
        draw_seconds = time.perf_counter() - start
        costs = []
        for way in ways:
            start = time.perf_counter()
            meter.wall_seconds(_callable(way), [way.prepare(args)])
            costs.append(time.perf_counter() - start)
        estimates = list(map(min, estimates, costs))
        compiling = max(costs) > 10 * estimates[reference] + _COMPILE_SECONDS
        if turn and not compiling and sum(estimates) + draw_seconds > _CHEAP_SECONDS:
            break
    return estimates, draw_seconds


def _copy(device: torch.device, size_of: dict[int, int]) -> Way:
    """The floor: as many bytes as each call's output, between two buffers that exist already."""
    words = -(-max(size_of.values()) // 4)
    target, source = (torch.ones(words, dtype=torch.float32, device=device) for _ in range(2))

    def prepare(args: Args) -> Args:
        count = -(-size_of[id(args)] // 4)
        return target[:count], source[:count]

    return Way("copy", torch.Tensor.copy_, FLOOR, prepare)


@contextmanager
def _collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _sample(ways: Sequence[Way], batches: Sequence[Sequence[Args]], meter: Meter) -> dict[Way, list[float]]:
    """Each way meets each batch once, but in another round than its neighbours, who would warm the cache for it."""
    samples: dict[Way, list[float]] = {way: [] for way in ways}
    order, shuffler = list(enumerate(ways)), random.Random(0)
    with _collector_paused():
        for turn in range(len(batches)):
            shuffler.shuffle(order)
            for at, way in order:
                batch = batches[(turn + at) % len(batches)]
                prepared = [way.prepare(args) for args in batch]
                samples[way].append(meter.seconds(_callable(way), prepared))
                del prepared
    return samples


def _best_by_name(rows: Sequence[Timing]) -> tuple[Timing, ...]:
    names = dict.fromkeys(row.name for row in rows)
    return tuple(
        min((row for row in rows if row.name == name), key=lambda row: row.seconds or float("inf")) for name in names
    )
