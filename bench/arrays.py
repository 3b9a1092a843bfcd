"""Reads of plain arrays, graphs, point clouds and data sets."""

from __future__ import annotations

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn.functional import embedding

import pyindex as px
from bench.case import Maker
from bench.models import add_rows
from bench.pattern import Pattern
from pyindex.functional import index_select, squeeze, unsqueeze
from pyindex.tools.meters import Args


def rows_then_columns(make: Maker, equal: float = 0.0) -> Pattern:
    x = make.data((make.size(8192), 4096))

    def backward(x, i, j, grad):
        rows = grad.new_zeros(len(i), x.shape[1]).scatter_add_(1, j.expand_as(grad), grad)
        return add_rows(x, i, rows)

    return Pattern(
        "x[i][:, j]",
        lambda: (x, make.index(make.size(2048), len(x), equal=equal), make.index(1024, 4096, equal=equal)),
        by_hand=[
            lambda x, i, j: x[i[:, None], j],
            lambda x, i, j: x.index_select(0, i).gather(1, j.expand(len(i), -1)),
        ],
        numpy=[lambda x, i, j: x.take(i, 0).take(j, 1), lambda x, i, j: x[i[:, None], j]],
        functional=lambda x, i, j: index_select(index_select(px.view(x), 0, i), 1, j).get(),
        backward_by_hand=[backward],
    )


def basic_chain(make: Maker) -> Pattern:
    x = make.data((make.size(4096), 64, 256), torch.float16)

    def in_functions(x, a, n, i, j):
        return squeeze(index_select(unsqueeze(index_select(px.view(x).narrow(1, a, n), 0, i), 1), 3, j), 1).get()

    return Pattern(
        "x.narrow(1, a, n).index_select(0, i).unsqueeze(1).index_select(3, j).squeeze(1)",
        lambda: (x, make.random.randint(0, 32), 32, make.index(make.size(2048), len(x)), make.index(96, 256)),
        by_hand=[
            lambda x, a, n, i, j: x[i, a : a + n].gather(2, j.expand(len(i), n, -1)),
            lambda x, a, n, i, j: x[:, a : a + n].gather(2, j.expand(len(x), n, -1)).index_select(0, i),
        ],
        numpy=[lambda x, a, n, i, j: x[i, a : a + n].take(j, 2)],
        functional=in_functions,
    )


def index_of_an_index(make: Maker) -> Pattern:
    scores = make.data((make.size(20_000_000),))
    a = make.index(make.size(10_000_000), len(scores), torch.int32)
    return Pattern(
        "scores[a][b]",
        lambda: (scores, a, make.index(make.size(2_000_000), len(a), torch.int32)),
        by_hand=[
            lambda scores, a, b: scores.index_select(0, a.index_select(0, b)),
            lambda scores, a, b: scores.gather(0, a.gather(0, b.long()).long()),
        ],
        numpy=[lambda scores, a, b: scores.take(a.take(b))],
        functional=lambda scores, a, b: index_select(index_select(px.view(scores), 0, a), 0, b).get(),
    )


def edge_gather(make: Maker, equal: float = 0.0, skewed: bool = True) -> Pattern:
    x = make.data((make.size(170_000), 32))
    shape, nodes = (2, make.size(1_200_000)), torch.randperm(len(x), device=make.device)

    def draw() -> Args:
        if not skewed:
            return x, make.index(shape, len(x), equal=equal)
        # A power law: a tenth of the nodes have nearly half of the edges.
        return x, nodes[(torch.rand(shape, device=make.device) ** 3 * (len(x) - 1)).long()]

    return Pattern(
        "x.index_select(0, edges[0])",
        draw,
        by_hand=[lambda x, edges: x.gather(0, edges[0, :, None].expand(-1, 32))],
        numpy=[lambda x, edges: x.take(edges[0], 0)],
        functional=lambda x, edges: index_select(x, 0, edges[0]),
    )


def neighbour_grouping(make: Maker, channels: int) -> Pattern:
    f = make.data((make.size(32), channels, 1024))
    b = torch.arange(len(f), device=make.device).view(-1, 1, 1)
    return Pattern(
        "f.transpose(1, 2)[b, nbr]",
        lambda: (f, b, make.index((len(f), 512, 32), 1024)),
        by_hand=[lambda f, b, nbr: embedding(b * 1024 + nbr, f.transpose(1, 2).reshape(-1, channels))],
        numpy=[lambda f, b, nbr: f.swapaxes(1, 2).reshape(-1, channels).take(b * 1024 + nbr, 0)],
    )


def replay_buffer(make: Maker) -> Pattern:
    obs = make.data((make.at_most(100_000), 1, 4, 84, 84), torch.uint8)
    count = make.size(256)
    return Pattern(
        "obs[t, e].float()",
        lambda: (obs, make.index(count, len(obs)), make.index(count, 1)),
        by_hand=[lambda obs, t, e: obs.flatten(0, 1).index_select(0, t * obs.shape[1] + e).float()],
        numpy=[lambda obs, t, e: obs[t, e].astype(np.float32)],
    )


def token_windows(make: Maker, count: int) -> Pattern:
    # torch's uint16 lacks many CUDA kernels, and int16 moves the same bytes.
    dtype = torch.uint16 if make.device.type == "cpu" else torch.int16
    tokens = make.data((1024 + make.at_most(200_000_000),), dtype)

    def by_hand(tokens, start):
        return tokens.view(torch.int16).unfold(0, 1024, 1)[start].view(dtype).long()

    return Pattern(
        "tokens.unfold(0, 1024, 1)[start].long()",
        lambda: (tokens, make.index(make.size(count), len(tokens) - 1023)),
        by_hand=[by_hand],
        numpy=[lambda tokens, start: sliding_window_view(tokens, 1024)[start].astype(np.int64)],
    )


def shuffle_then_crop(make: Maker) -> Pattern:
    x = make.data((20, 1000, 37, 3))
    return Pattern(
        "x[perm][a:a + 4, r:r + 256]",
        lambda: (x, torch.randperm(20, device=make.device), make.random.randint(0, 16), make.random.randint(0, 744)),
        by_hand=[
            lambda x, perm, a, r: x[perm[a : a + 4], r : r + 256],
            lambda x, perm, a, r: x[:, r : r + 256].index_select(0, perm[a : a + 4]),
        ],
        numpy=[lambda x, perm, a, r: x[perm[a : a + 4], r : r + 256]],
    )


def columns(make: Maker, dtype: torch.dtype) -> Pattern:
    x = make.data((make.size(8192), 1024), dtype)
    return Pattern(
        "x[:, j]",
        lambda: (x, make.index(256, 1024)),
        by_hand=[lambda x, j: x.index_select(1, j), lambda x, j: x.gather(1, j.expand(len(x), -1))],
        numpy=[lambda x, j: x.take(j, 1)],
        functional=lambda x, j: index_select(x, 1, j),
    )


def strided_rows(make: Maker, dtype: torch.dtype) -> Pattern:
    x = make.data((make.size(8192), 1024), dtype)
    return Pattern(
        "x[i, ::2]",
        lambda: (x, make.index(make.size(4096), len(x))),
        by_hand=[lambda x, i: x[:, ::2].index_select(0, i), lambda x, i: x.index_select(0, i)[:, ::2].contiguous()],
        numpy=[lambda x, i: x[i, ::2]],
        functional=lambda x, i: index_select(x[:, ::2], 0, i),
    )


def reversed_rows(make: Maker, dtype: torch.dtype) -> Pattern:
    x = make.data((make.size(8192), 1024), dtype)
    return Pattern(
        "x[i].flip(-1)",
        lambda: (x, make.index(make.size(4096), len(x))),
        by_hand=[lambda x, i: x.index_select(0, i).flip(-1)],
        numpy=[lambda x, i: x[i, ::-1]],
    )
