"""What no input may do to a ragged operation, and what each may cost."""

import contextlib
import itertools
import random

import pytest
import torch

import pyindex as px
from pyindex import k2, private
from tests.fenced import fenced
from tests.helpers import T, assert_same

ROWS = [[1, 2, 3], [4], [5, 6]]
DEEP = [[[1, 2], [3]], [], [[4, 5, 6]]]
OPERATIONS = [
    lambda r: r[T([2, 0, 1, 2])],
    lambda r: r.take(T([2, 0]), output_size=[2] * (r.num_axes - 1)),
    lambda r: r[::-1, ::-2],
    lambda r: r[1:],
    lambda r: r[1],
    lambda r: r.to_padded(),
    lambda r: r.to_padded(output_size=[4] * (r.num_axes - 1)),
    lambda r: k2.index(r, T([0, 2]), axis=1),
    lambda r: k2.index_and_sum(torch.ones(9, requires_grad=True), r).sum().backward(),
]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    "change",
    [
        lambda r: r.shape.row_splits(1)[1].fill_(99),
        lambda r: r.shape.row_splits(1).resize_(2),
        lambda r: r.values.resize_(2),
    ],
)
def test_a_change_in_place_is_reported(operation, change):
    r = px.Ragged(ROWS)
    r.values = r.values.clone()
    change(r)
    with pytest.raises(ValueError, match=r"row_splits\(1\)|holds 6 values"):
        operation(r)


def test_a_sound_change_in_place_is_followed():
    r = px.Ragged(ROWS)
    r.shape.row_splits(1)[1] = 0
    assert r[T([1, 0])].tolist() == [[1, 2, 3, 4], []]


@pytest.mark.parametrize("name", ["cpu", "triton"])
def test_splits_changed_unseen_reach_no_other_memory(name):
    rng, refused = random.Random(0), 0
    for _, lists in itertools.product(range(40 if name == "cpu" else 2), (ROWS, DEEP, [[7] * 13, [], [1]])):
        built, at_end = px.Ragged(lists), rng.random() < 0.5
        r = px.Ragged.from_splits(*[fenced(part, at_end) for part in (built.values, *built.shape.splits)])
        for splits in r.shape.splits:
            splits.numpy()[rng.randrange(len(splits))] = rng.choice([-(2**31), -1, 0, 2, 5, 7, 15, 40])
        for operation in [*OPERATIONS, lambda r: r.shape.row_ids(1)]:
            try:
                with px.backend(name):
                    operation(r)
            except (IndexError, ValueError):
                refused += 1
    assert refused


def test_sound_operations_stay_inside_their_tensors():
    lengths = torch.randint(40, (3000,))
    splits = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    plain = px.Ragged.from_splits(torch.randint(9, (int(splits[-1]),), dtype=torch.int32), splits)
    for at_end in (False, True):
        r = px.Ragged.from_splits(fenced(plain.values, at_end), fenced(splits, at_end))
        rows = fenced(torch.randperm(3000), at_end)
        assert r[rows, ::-1] == plain[rows, ::-1] and r[rows] == plain[rows]
        assert r[:, 3:].tolist() == [row[3:] for row in plain.tolist()]
        assert r[::-1].tolist() == plain.tolist()[::-1]
        assert_same(r.to_padded(), plain.to_padded(output_size=39))


def test_freed_storage_is_reported():
    r = px.Ragged(ROWS)
    r.values = r.values.clone()
    r.values.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="shrunk or freed"):
        r[T([0])]


@pytest.mark.parametrize("size", [0, 4, 6, 2**40])
def test_a_wrong_output_size(backend, size):
    with pytest.raises(ValueError, match=f"output_size is {size}, but the result has 5 items"):
        k2.index(px.Ragged(ROWS), T([2, 0]), output_size=size)
    with pytest.raises(ValueError, match=rf"output_size is \[2, {size}\], but the result has \[2, 3\]"):
        px.Ragged(DEEP).take([0], output_size=(2, size))


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [(-1, ValueError, "negative"), (2.0, TypeError, "integer"), ((1, 2), ValueError, "has 2 sizes")],
)
def test_a_malformed_output_size(size, error, message):
    with pytest.raises(error, match=message):
        px.Ragged(ROWS).take([2], output_size=size)


def test_a_bad_row_is_named_even_with_output_size(backend):
    with pytest.raises(IndexError, match=r"index 3 .* at position 1"):
        k2.index(px.Ragged(ROWS), T([0, 3]), output_size=3)


@pytest.mark.parametrize("name", ["cpu", "triton"])
def test_kernels_that_run_before_a_failed_assert_is_seen_stay_inside(monkeypatch, name):
    monkeypatch.setattr(private, "assert_async", lambda condition, message: None)
    built = px.Ragged(DEEP)
    r = px.Ragged.from_splits(*map(fenced, (built.values, *built.shape.splits)))
    for rows, sizes in itertools.product(([2, 0], [3, 2, -9, 0], []), [(1, 1), (9, 2), (2, 40), (0, 3)]):
        with px.backend(name):
            ans, _ = k2.index(r, T(rows, dtype=torch.int32), output_size=sizes)
        assert ans.shape.tot_sizes() == (len(rows), *sizes)


@contextlib.contextmanager
def syncs():
    """Counts the times that Python reads a tensor's data."""
    reads = []
    with pytest.MonkeyPatch.context() as patch:
        for name in ("tolist", "item", "nonzero", "__bool__", "__int__", "__index__"):
            read = getattr(torch.Tensor, name)
            patch.setattr(torch.Tensor, name, lambda tensor, read=read: reads.append(read) or read(tensor))
        yield reads


@pytest.mark.parametrize(
    ("operation", "sizes", "expected"),
    [
        (lambda r, rows, size: r.take(rows, output_size=size), (3, 6), 1),
        (lambda r, rows, size: r.take((rows, slice(None), slice(1)), output_size=size), (3, 3), 2),
        (lambda r, rows, size: r.take(slice(1, None), output_size=size), (1, 3), 2),
        (lambda r, rows, size: r.to_padded(output_size=size), (2, 3), 1),
        (lambda r, rows, size: k2.index(r, rows, output_size=size), (3, 6), 1),
        (lambda r, rows, size: k2.index(r, rows, axis=1, output_size=size), 5, 2),
        (lambda r, rows, size: k2.index(r, rows, axis=2, output_size=size), 2, 1),
    ],
)
def test_syncs(operation, sizes, expected):
    r, rows = px.Ragged(DEEP), T([0, 2])
    for size, count in [(None, expected), (sizes, 0)]:
        operation(r, rows, size)
        with syncs() as reads:
            operation(r, rows, size)
        assert len(reads) == count
    operation(r.to("meta"), rows.to("meta"), sizes)


def test_memory_is_the_output_and_its_splits():
    r, rows = px.Ragged(torch.ones(5000, 20)), torch.randperm(5000)
    peak = max(itertools.accumulate(private.cpu_allocations(lambda: r[rows])))
    assert peak <= r.values.nbytes + r.shape.row_splits(1).nbytes + 64


def test_a_source_past_32_bits(backend):
    total = 2**31 + 5
    values = torch.empty(total, dtype=torch.uint8)
    values[:2], values[-3:] = T([1, 2]), T([7, 8, 9])
    r = px.Ragged.from_splits(values, [0, 2, total - 3, total])
    ans, value_indexes = k2.index(r, T([2, 0], dtype=torch.int32))
    assert (r.shape.row_splits(1).dtype, ans.shape.row_splits(1).dtype) == (torch.int64, torch.int32)
    assert (ans.tolist(), value_indexes.tolist()) == ([[7, 8, 9], [1, 2]], [total - 3, total - 2, total - 1, 0, 1])
    assert r[::-2, ::-1].tolist() == [[9, 8, 7], [2, 1]]
    assert r.to_padded(output_size=2)[2].tolist() == [7, 8]


def test_splits_past_32_bits(backend):
    shape = px.RaggedShape.from_splits([0, 2], [0, 1, 2**30])
    ans, _ = k2.index(shape, T([0, 0, 0], dtype=torch.int32), need_value_indexes=False)
    assert_same(ans.row_splits(1), T([0, 2, 4, 6], dtype=torch.int32))
    assert_same(ans.row_splits(2), T([0, 1, 2**30, 2**30 + 1, 2**31, 2**31 + 1, 3 * 2**30]))


def test_a_result_past_32_bits():
    row = torch.randint(256, (2**20 + 1,), dtype=torch.uint8)
    result = px.Ragged([row])[torch.zeros(2**11, dtype=torch.int32)]
    assert (result.shape.row_splits(1).dtype, len(result.values)) == (torch.int64, 2**31 + 2**11)
    assert_same(result[-1], row)
