"""The list of cases."""

from __future__ import annotations

import torch

from bench import arrays, calls, models, ragged, writes
from bench.case import Case
from bench.pattern import CALLS, GRADIENTS, READS, WRITES, backward, forward

#: The end of the name of a gradient case that is another with most of its indices made equal.
SKEWED = ", 90% equal"

_BY_TYPE = [
    forward(f"{name}, {label}", READS, pattern, dtype=dtype)
    for name, pattern in [
        ("columns", arrays.columns),
        ("strided rows", arrays.strided_rows),
        ("reversed rows", arrays.reversed_rows),
    ]
    for label, dtype in [("f32", torch.float32), ("u8", torch.uint8)]
]

CASES = [
    forward("embedding rows, 8x512", READS, models.embedding_rows, batch=8, length=512),
    forward("embedding rows, 32x1024", READS, models.embedding_rows, batch=32, length=1024),
    forward("rows then columns", READS, arrays.rows_then_columns),
    forward("basic chain", READS, arrays.basic_chain),
    forward("index of an index", READS, arrays.index_of_an_index),
    forward("paged KV read, 18..128", READS, models.paged_kv_read, small=True, longest=128),
    forward("paged KV read, 18..8000", READS, models.paged_kv_read, longest=8000),
    forward("two-level lookup", READS, models.two_level_lookup),
    forward("beam reorder", READS, models.beam_reorder),
    forward("RoPE table, 8x1", READS, models.rope_table, small=True, positions=1),
    forward("RoPE table, 8x2048", READS, models.rope_table, positions=2048),
    forward("repeat_kv", READS, models.repeat_kv),
    forward("position bias", READS, models.position_bias, small=True),
    forward("shifted windows", READS, models.shifted_windows),
    forward("patch masking", READS, models.patch_masking),
    forward("router weights", READS, models.router_weights),
    forward("unpad", READS, models.unpad),
    forward("edge gather", READS, arrays.edge_gather),
    forward("neighbour grouping, C=3", READS, arrays.neighbour_grouping, channels=3),
    forward("neighbour grouping, C=128", READS, arrays.neighbour_grouping, channels=128),
    forward("replay buffer", READS, arrays.replay_buffer),
    forward("token windows, 12", READS, arrays.token_windows, small=True, count=12),
    forward("token windows, 512", READS, arrays.token_windows, count=512),
    forward("shuffle then crop", READS, arrays.shuffle_then_crop, small=True),
    *_BY_TYPE,
    backward("embedding rows, 8x512", models.embedding_rows, batch=8, length=512),
    backward("embedding rows, 32x1024", models.embedding_rows, batch=32, length=1024),
    backward(f"embedding rows, 32x1024{SKEWED}", models.embedding_rows, batch=32, length=1024, equal=0.9),
    backward("edge gather, power law", arrays.edge_gather),
    backward("edge gather", arrays.edge_gather, skewed=False),
    backward(f"edge gather{SKEWED}", arrays.edge_gather, skewed=False, equal=0.9),
    backward("patch masking", models.patch_masking),
    backward(f"patch masking{SKEWED}", models.patch_masking, equal=0.9),
    backward("shifted windows", models.shifted_windows),
    backward("rows then columns", arrays.rows_then_columns),
    backward(f"rows then columns{SKEWED}", arrays.rows_then_columns, equal=0.9),
    backward("pruned RNN-T", models.pruned_rnnt),
    forward("KV write, 1", WRITES, writes.kv_write, small=True, most=1),
    forward("KV write, 1..8192", WRITES, writes.kv_write, most=8192),
    forward("cache update, 1", WRITES, writes.cache_update, small=True, count=1),
    forward("cache update, 256", WRITES, writes.cache_update, count=256),
    Case("expert combine", WRITES, writes.expert_combine),
    *ragged.CASES,
    forward("two gathers", CALLS, calls.two_gathers, small=True),
    forward("two gathers and ints", CALLS, calls.two_gathers_and_ints, small=True),
    forward("lone gather", CALLS, calls.lone_gather, small=True),
    forward("gather by a list", CALLS, calls.gather_by_list, small=True),
    forward("pure view", CALLS, calls.pure_view, small=True),
    Case("list subscript", CALLS, calls.list_subscript, small=True),
]


def _named(group: str, *names: str) -> list[Case]:
    by_name = {case.name: case for case in CASES if case.group == group}
    return [by_name[name] for name in names]


#: Inductor takes seconds a case, so only these meet `torch.compile` unless every case is asked to.
COMPILED = _named(READS, "embedding rows, 8x512", "rows then columns", "basic chain", "shifted windows")
DEMO = _named(READS, "rows then columns", "basic chain", "shifted windows")
#: These are timed once more at ten times the size.
SCALED = [
    *_named(READS, "embedding rows, 8x512", "rows then columns", "router weights", "columns, u8"),
    *_named(GRADIENTS, "patch masking"),
]
