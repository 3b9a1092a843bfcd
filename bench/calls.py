"""Calls on tiny tensors, where the host's work is all there is. Ints and index lengths change on every call."""

from __future__ import annotations

import dataclasses

import torch

from bench.case import Maker
from bench.pattern import Pattern
from pyindex.functional import index_select
from pyindex.tools.timer import Workload
from pyindex.tools.ways import VIEW


def _index(make: Maker) -> torch.Tensor:
    return make.index(make.random.randint(2, 16), 32)


def two_gathers(make: Maker) -> Pattern:
    x = make.data((32, 32))
    return Pattern("x[i][:, j]", lambda: (x, _index(make), _index(make)))


def two_gathers_and_ints(make: Maker) -> Pattern:
    x = make.data((4, 32, 32))
    return Pattern(
        "x[k][i][:, j][:n]",
        lambda: (x, make.random.randrange(4), _index(make), _index(make), make.random.randint(2, 16)),
    )


def lone_gather(make: Maker) -> Pattern:
    x = make.data((32, 32))
    return Pattern("x[i]", lambda: (x, _index(make)), functional=lambda x, i: index_select(x, 0, i))


def gather_by_list(make: Maker) -> Pattern:
    x = make.data((32, 32))
    return Pattern("x[rows]", lambda: (x, _index(make).tolist()))


def pure_view(make: Maker) -> Pattern:
    x = make.data((32, 32))
    return Pattern(
        "x[a:b, k]", lambda: (x, make.random.randrange(16), make.random.randint(18, 32), make.random.randrange(32))
    )


def list_subscript(make: Maker) -> Workload:
    """What `fuse` costs a subscript that is not a tensor's."""
    items = list(range(32))
    built = Pattern("items[k]", lambda: (items, make.random.randrange(32))).workload(make)
    return dataclasses.replace(built, ways=[way for way in built.ways if way.name != VIEW])
