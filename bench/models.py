"""Reads as transformers and their servers do them."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from torch.nn.functional import embedding

import pyindex as px
from bench.case import Maker
from bench.pattern import Pattern
from pyindex import functional
from pyindex.tools.meters import Args


def embedding_rows(make: Maker, batch: int, length: int, equal: float = 0.0) -> Pattern:
    table = make.data((make.size(50257), 768))
    return Pattern(
        "table[ids]",
        lambda: (table, make.index((batch, make.size(length)), len(table), equal=equal)),
        by_hand=[lambda table, ids: embedding(ids, table)],
        numpy=[lambda table, ids: table.take(ids, 0)],
        backward_by_hand=[lambda table, ids, grad: add_rows(table, ids.flatten(), grad.flatten(0, 1))],
    )


def add_rows(like: torch.Tensor, rows: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    """The gradient of a gather of rows. Given an expanded index, `scatter_add_` has a parallel path on the CPU."""
    return torch.zeros_like(like).scatter_add_(0, rows[:, None].expand_as(grad), grad)


def paged_kv_read(make: Maker, longest: int) -> Pattern:
    pool = make.data((make.size(32768), 16, 2, 128), torch.bfloat16)
    longest = max(18, make.size(longest))

    def draw() -> Args:
        table = make.index((8, longest // 16 + 1), len(pool), torch.int32)
        length = make.random.randint(18, longest)
        return pool, table, make.random.randrange(8), -(-length // 16), length

    def by_hand(pool, table, s, nb, length):
        tokens = pool.index_select(0, table[s, :nb]).view(-1, 2, 1, 128)[:length]
        return tokens.expand(-1, -1, 4, -1).flatten(1, 2)

    return Pattern(
        "pool[table[s, :nb]].flatten(0, 1)[:L].repeat_interleave(4, 1)",
        draw,
        by_hand=[by_hand],
        numpy=[lambda pool, table, s, nb, n: pool.take(table[s, :nb], 0).reshape(-1, 2, 128)[:n].repeat(4, 1)],
    )


def two_level_lookup(make: Maker) -> Pattern:
    pool = make.data((make.size(100_000), 8, 128), torch.bfloat16)
    longest = make.size(4096)

    def draw() -> Args:
        start = make.random.randrange(longest)
        numbers = make.random.randrange(4), start, start + make.random.randint(longest // 2, longest)
        slots = make.index((4, 2 * longest), len(pool), torch.int32)
        return pool, slots, *(torch.tensor(number, device=make.device) for number in numbers)

    return Pattern(
        "pool[slots[r, lo:hi]].movedim(0, 1)",
        draw,
        by_hand=[lambda pool, slots, r, lo, hi: pool.index_select(0, slots[r, lo:hi]).movedim(0, 1)],
        numpy=[lambda pool, slots, r, lo, hi: pool.take(slots[r, lo:hi], 0).swapaxes(0, 1)],
    )


def beam_reorder(make: Maker) -> Pattern:
    first = make.size(256)
    lengths = itertools.cycle(range(first, first + 64))
    memory = make.data((first + 64, 32 * 8 * 128), torch.bfloat16)
    return Pattern(
        "cache.index_select(0, parent)",
        lambda: (memory[: next(lengths)].view(32, 8, -1, 128), make.index(32, 32)),
        by_hand=[lambda cache, parent: cache[parent]],
        numpy=[lambda cache, parent: cache.take(parent, 0)],
        functional=lambda cache, parent: functional.index_select(cache, 0, parent),
    )


def rope_table(make: Maker, positions: int) -> Pattern:
    table = make.data((4096, 128))
    shape = (8, positions if positions == 1 else make.size(positions))

    def draw() -> Args:
        length = make.random.randint(2049, 4096)
        return table, length, make.index(shape, length)

    return Pattern(
        "table[:L].to(torch.bfloat16)[pos][:, None]",
        draw,
        by_hand=[
            lambda table, length, pos: embedding(pos, table).bfloat16()[:, None],
            lambda table, length, pos: embedding(pos, table[:length].bfloat16())[:, None],
        ],
    )


def repeat_kv(make: Maker) -> Pattern:
    kv = make.data((2, make.size(2048), 8, 128), torch.bfloat16).transpose(1, 2)
    expanded = (2, 8, 4, kv.shape[2], 128)
    return Pattern(
        "kv.unsqueeze(2).expand(-1, -1, 4, -1, -1).flatten(1, 2)",
        lambda: (kv,),
        by_hand=[lambda kv: kv.repeat_interleave(4, 1)],
        numpy=[lambda kv: kv.repeat(4, 1)],
        functional=lambda kv: functional.expand(functional.unsqueeze(px.view(kv), 2), expanded).flatten(1, 2).get(),
    )


def position_bias(make: Maker) -> Pattern:
    table = make.data((169, 12))
    return Pattern(
        "table[rel.flatten()].view(49, 49, -1).permute(2, 0, 1).contiguous()[None]",
        lambda: (table, make.index((49, 49), 169)),
        by_hand=[
            lambda table, rel: table.t().index_select(1, rel.flatten()).view(1, -1, 49, 49),
            lambda table, rel: table.t().gather(1, rel.view(1, -1).expand(12, -1)).view(1, -1, 49, 49),
        ],
        numpy=[lambda table, rel: table.T.take(rel, 1)[None]],
    )


def shifted_windows(make: Maker) -> Pattern:
    x = make.data((make.size(32), 56, 56, 96), torch.float16)
    # By hand, the shuffle is worked out once, as a list of rows.
    rows = torch.arange(len(x) * 56 * 56, device=make.device).view(-1, 56, 56).roll((-3, -3), (1, 2))
    rows = rows.view(-1, 8, 7, 8, 7).transpose(2, 3).flatten()
    rows_array, inverse = rows.cpu().numpy(), rows.argsort()
    return Pattern(
        "x.roll((-3, -3), (1, 2)).view(B, 8, 7, 8, 7, C).transpose(2, 3).contiguous().view(-1, 49, C)",
        lambda: (x, len(x), 96),
        by_hand=[lambda x, b, c: x.view(-1, c).index_select(0, rows).view(-1, 49, c)],
        numpy=[lambda x, b, c: x.reshape(-1, c).take(rows_array, 0).reshape(-1, 49, c)],
        backward_by_hand=[lambda x, b, c, grad: grad.view(-1, c).index_select(0, inverse).view_as(x)],
    )


def patch_masking(make: Maker, equal: float = 0.0) -> Pattern:
    x = make.data((make.size(64), 196, 1024))
    starts = torch.arange(len(x), device=make.device)[:, None] * 196

    def draw() -> Args:
        shuffled = torch.rand(len(x), 196, device=make.device).argsort(1)
        return x, make.index(shuffled.shape, 196, equal=equal) if equal else shuffled, 1024

    def rows(order):
        return (order[:, :49] + starts).flatten()

    return Pattern(
        "x.gather(1, order[:, :49, None].repeat(1, 1, D))",
        draw,
        by_hand=[
            lambda x, order, d: x.gather(1, order[:, :49, None].expand(-1, -1, d)),
            lambda x, order, d: x.view(-1, d).index_select(0, rows(order)).view(-1, 49, d),
        ],
        numpy=[lambda x, order, d: x[np.arange(len(x))[:, None], order[:, :49]]],
        backward_by_hand=[lambda x, order, d, grad: add_rows(x.view(-1, d), rows(order), grad.view(-1, d)).view_as(x)],
    )


def router_weights(make: Maker) -> Pattern:
    p = make.data((make.size(8192), 256))
    tokens = len(p)
    return Pattern(
        "p.t().contiguous().flatten()[order]",
        lambda: (p, make.index(make.size(65536), p.numel())),
        by_hand=[
            lambda p, order: p.t().take(order),
            lambda p, order: p.view(-1).index_select(0, order % tokens * 256 + order // tokens),
        ],
        numpy=[lambda p, order: p.take(order % tokens * 256 + order // tokens)],
    )


def unpad(make: Maker) -> Pattern:
    x = make.data((make.size(32), 512, 1024), torch.bfloat16)
    return Pattern(
        "x[mask]",
        lambda: (x, torch.rand(x.shape[:2], device=make.device) < 0.6),
        by_hand=[lambda x, mask: x.flatten(0, 1).index_select(0, mask.flatten().nonzero().flatten())],
        numpy=[lambda x, mask: x[mask]],
    )


def pruned_rnnt(make: Maker) -> Pattern:
    x = make.data((make.size(8), 100, 512))
    starts = torch.arange(len(x), device=make.device)[:, None, None] * 100

    def draw() -> Args:
        ranges = make.index((len(x), 200, 1), 96).sort(1).values + torch.arange(5, device=make.device)
        return x, len(x), 200, 100, 512, ranges

    def backward(x, b, t, s, c, ranges, grad):
        return add_rows(x.view(-1, c), (ranges + starts).flatten(), grad.view(-1, c)).view_as(x)

    return Pattern(
        "x[:, None].expand(B, T, S, C).gather(2, r[..., None].expand(B, T, 5, C))",
        draw,
        by_hand=[lambda x, b, t, s, c, ranges: embedding(ranges + starts, x.view(-1, c))],
        backward_by_hand=[backward],
    )
