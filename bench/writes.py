"""Assignments."""

from __future__ import annotations

import operator

import torch

import pyindex as px
from bench.case import Maker
from bench.pattern import Pattern
from pyindex.tools import data
from pyindex.tools.meters import Args
from pyindex.tools.results import EAGER, OURS
from pyindex.tools.timer import Way, Workload, compiled
from pyindex.tools.ways import BY_HAND, COMPILE, VIEW, in_numpy


def kv_write(make: Maker, most: int) -> Pattern:
    pool = make.data((make.size(100_000), 8, 128), torch.bfloat16)
    most = most if most == 1 else make.size(most)
    new = make.data((most, 8, 128), torch.bfloat16)
    # Padding tokens all write one value to slot 0, so the result is the same whichever of them wins.
    new[9::10] = 1

    def draw() -> Args:
        count = make.random.randint(1, most)
        loc = torch.tensor(make.random.sample(range(1, len(pool)), count), device=make.device)
        loc[9::10] = 0
        return pool, loc, new[:count]

    return Pattern(
        "pool[loc] = new",
        draw,
        by_hand=[lambda pool, loc, new: pool.index_copy_(0, loc, new)],
        numpy=[operator.setitem],
    )


def cache_update(make: Maker, count: int) -> Pattern:
    cache = make.data((make.size(8), 8, 4096, 128), torch.bfloat16)
    new = make.data((len(cache), 8, count, 128), torch.bfloat16)
    return Pattern(
        "cache[:, :, pos] = new",
        lambda: (cache, torch.arange(count, device=make.device) + make.random.randrange(4096 - count), new),
        by_hand=[lambda cache, pos, new: cache.index_copy_(2, pos, new)],
        numpy=[lambda cache, pos, new: operator.setitem(cache, (slice(None), slice(None), pos), new)],
    )


def expert_combine(make: Maker) -> Workload:
    y = data.whole_numbers((make.size(8192), 1024), torch.float32, make.device)
    values = data.whole_numbers((len(y) // 2, 1024), torch.float32, make.device)

    def draw() -> Args:
        count = make.random.randint(0, len(values))
        return y, torch.randperm(len(y), device=make.device)[:count].sort().values, values[:count]

    def eager(y, rows, v):
        y.index_add_(0, rows, v)

    def scattered(y, rows, v):
        y.scatter_add_(0, rows[:, None].expand_as(v), v)

    def distinct(y, rows, v):
        y[rows] += v

    ways = [
        Way(VIEW, lambda y, rows, v: px.view(y)[rows].put(v, reduce="sum"), OURS),
        Way(EAGER, eager),
        Way(BY_HAND, scattered),
        Way(BY_HAND, distinct),
    ]
    ways += [] if COMPILE in make.skip else [Way(COMPILE, compiled(eager))]
    ways += [in_numpy(distinct)] if make.device.type == "cpu" else []
    return make.workload("y.index_add_(0, rows, v)", draw, ways, written=[0], size=lambda _, args: args[-1].nbytes)
