import itertools
import random

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import pyindex as px
from tests.helpers import T, assert_same, counted
from tests.nested_lists import assert_holds, padded, ragged, random_lists, subscript

ROWS = [[1, 2, 3], [4], [5, 6]]


def test_what_jagged_tensors_refuse(device):
    r = px.Ragged(ROWS, device=device)
    assert r[T([2, 0])].tolist() == [[5, 6], [1, 2, 3]]
    assert r[1:].tolist() == [[4], [5, 6]]
    assert r[:, :2].tolist() == [[1, 2], [4], [5, 6]]
    assert r[T([-1, 0]), -2:].tolist() == [[5, 6], [2, 3]]


def random_slice(rng):
    bound = [None, None, *range(-5, 6), 10**30, -(10**30)]
    return slice(rng.choice(bound), rng.choice(bound), rng.choice([None, None, None, 1, 2, 3, -1, -2, 10**30]))


def random_key(rng, size, num_axes):
    rows = [rng.randrange(-size, size) for _ in range(rng.randrange(6))] if size else []
    first = rng.choice([rows, rows, [rng.random() < 0.5 for _ in range(size)], random_slice(rng), rng.randint(-2, 2)])
    inner = [random_slice(rng) if rng.random() < 0.85 else rng.randint(-2, 1) for _ in range(rng.randrange(num_axes))]
    return first, *inner


@pytest.mark.parametrize("num_axes", [2, 3, 4])
def test_random_keys_agree_with_nested_lists(backend, device, num_axes):
    rng = random.Random(num_axes)
    for _ in range(25 if backend == "triton" else 250):
        lists = random_lists(rng, num_axes)
        r, key = ragged(lists, num_axes, device), random_key(rng, len(lists), num_axes)
        first = T(key[0]) if isinstance(key[0], list) and key[0] and rng.random() < 0.7 else key[0]
        try:
            expected = subscript(lists, key)
        except IndexError:
            with pytest.raises(IndexError):
                r[first, *key[1:]]
            continue
        result, axes = r[first, *key[1:]], num_axes - sum(isinstance(item, int) for item in key)
        assert_holds(result, expected, axes)
        if axes > 1:
            assert r.take((first, *key[1:]), output_size=result.shape.tot_sizes()[1:]) == result


@pytest.mark.parametrize("name", ["cpu", "torch"])
def test_every_small_slice_within_rows(name):
    lists = [list(range(length)) for length in range(5)]
    r, bounds = px.Ragged(lists), [None, -5, -2, -1, 0, 1, 3, 5]
    with px.backend(name):
        for key in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, -1, -3])):
            assert r[:, key].tolist() == [row[key] for row in lists], key


@pytest.mark.parametrize("num_axes", [2, 3])
def test_padding_agrees_with_nested_lists(backend, device, num_axes):
    rng = random.Random(num_axes)
    for _ in range(10 if backend == "triton" else 60):
        lists = random_lists(rng, num_axes)
        assert_same(ragged(lists, num_axes, device).to_padded(-7), padded(lists, num_axes, -7))


def test_padding_to_a_given_size(device):
    r = px.Ragged(ROWS, device=device)
    assert r.to_padded(0, output_size=2).tolist() == [[1, 2], [4, 0], [5, 6]]
    assert r.to_padded(9, output_size=(3, 4)).tolist() == [[1, 2, 3, 9], [4, 9, 9, 9], [5, 6, 9, 9]]
    assert r.to_padded(output_size=0).shape == (3, 0)
    assert ragged([[], []], device=device).to_padded(9, output_size=1).tolist() == [[9], [9]]
    with pytest.raises(ValueError, match="output_size"):
        r.to_padded(output_size=(2, 4))
    with pytest.raises(ValueError, match="not exact"):
        r.to_padded(0.5)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.float8_e4m3fn, torch.complex64])
def test_strided_values_with_dense_dimensions(device, dtype):
    values = torch.randint(3, (2, 12, 3)).to(dtype).to(device)[:, ::2].transpose(0, 1)
    values = (values * 1j).conj() if dtype.is_complex else values
    r = px.Ragged.from_splits(values, [0, 3, 4, 6])
    assert_same(r[T([2, 0])].values, px.view(values)[[4, 5, 0, 1, 2]].get())
    assert_same(r[:, ::-2, 1, 1:].values, px.view(values)[[2, 0, 3, 5], 1, 1:].get())
    assert_same(r[..., 0].values, values[..., 0])
    assert_same(r.to_padded(1), px.view(values, mode="fill", fill=1)[T([[0, 1, 2], [3, 9, 9], [4, 5, 9]])].get())


def test_dense_dimension_of_size_zero(device):
    r = px.Ragged.from_splits(torch.empty(3, 0, device=device), [0, 1, 3])
    assert r[T([1, 1])].tolist() == [[[], []], [[], []]]
    assert r.to_padded().shape == (2, 2, 0)


@pytest.mark.parametrize("dense", [(), (4,), (19,)])
@pytest.mark.parametrize("lengths", ["short", "long", "one huge", "mostly empty"])
def test_sizes_that_threads_share(lengths, dense):
    counts = {
        "short": torch.randint(9, (20_000,)),
        "long": torch.randint(2000, (100,)),
        "one huge": torch.randint(4, (20_000,)).index_fill(0, T([777]), 60_000),
        "mostly empty": (torch.rand(30_000) < 0.003) * 700,
    }[lengths]
    splits = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    r = px.Ragged.from_splits(torch.randn(int(splits[-1]), *dense), splits)
    rows = torch.randperm(len(counts))

    def results():
        selections = r[rows], r[rows, 1:-1], r[:, :5], r[::-2], r[::-1, ::-1]
        return *selections, r[:, :30].to_padded(1), r.to_padded(1, output_size=6), r.shape.row_ids(1)

    with px.backend("torch"):
        expected = results()
    for ours, theirs in zip(results(), expected, strict=True):
        assert ours == theirs if isinstance(ours, px.Ragged) else torch.equal(ours, theirs)


def test_keys_as_people_write_them():
    r = px.Ragged(ROWS)
    same = [(2, 0), np.array([2, 0]), np.array([0, 2])[::-1], range(2, -1, -2), T([2, 9, 0])[::2], [np.int8(2), T(0)]]
    same += [T([2, 0], dtype=dtype) for dtype in (torch.int8, torch.int32, torch.uint16, torch.uint64)]
    for key in [*same, px.view(T([0, 2])).flip(0)]:
        assert r[key, :].tolist() == [[5, 6], [1, 2, 3]]
    for key in (np.int64(2), T(2), np.array(-1), (2, ...)):
        assert r[key].tolist() == [5, 6]
    for key in ([True, False, True], np.array([True, False, True]), T([True, False, True])):
        assert r[key].tolist() == [[1, 2, 3], [5, 6]]
    assert r[:, : T(1)].tolist() == r[..., : np.int32(1)].tolist() == [[1], [4], [5]]
    assert r[0, [2, 0]].tolist() == [3, 1]
    assert r[:, -1].tolist() == [3, 4, 6]
    assert r[[]].tolist() == []
    assert r[()] == r[...] == r[:] == r


def test_a_row_and_a_run_of_rows_are_views():
    r = px.Ragged(ROWS)
    r[0][0] = 7
    r[1:].values.neg_()
    assert r.tolist() == [[7, 2, 3], [-4], [-5, -6]]


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, IndexError, r"index 3 .* axis 0 \(size 3\)"),
        ((1, 1), IndexError, r"index 1 .* axis 1 \(size 1\)"),
        ([0, -4], IndexError, r"index -4 .* axis 0 \(size 3\), at position 1"),
        (T([0, 1, 2**63 - 1]), IndexError, "at position 2"),
        (T([-(2**63)]), IndexError, "at position 0"),
        (T([2**64 - 1], dtype=torch.uint64), IndexError, "at position 0"),
        ((slice(None), 1), IndexError, r"index 1 .* axis 1 in selected row 1 \(size 1\)"),
        (T([True, False]), IndexError, "mask has 2 entries"),
        (T([[0]]), IndexError, "must be 1-D"),
        (T([0.0]), IndexError, "integers or bools"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((slice(None), [0]), IndexError, "only an int or a slice"),
        (None, IndexError, "cannot gain an axis"),
        (T(True), IndexError, "cannot gain an axis"),
        ((..., ...), IndexError, "single ellipsis"),
        (slice(None, None, 0), ValueError, "cannot be zero"),
        ((slice(None), slice(None, None, 0)), ValueError, "cannot be zero"),
        ("row", TypeError, "not str"),
        (px.Ragged([[0]]), TypeError, "k2.index_ragged"),
    ],
)
def test_bad_keys(device, key, error, message):
    with pytest.raises(error, match=message):
        px.Ragged(ROWS, device=device)[key]


def test_no_rows_to_select(device):
    with pytest.raises(IndexError, match=r"size 0"):
        px.Ragged([], device=device)[T([0])]


@pytest.mark.parametrize(
    "operation", [lambda r: r[T([2, 0, 2])].values, lambda r: r[:, ::-2].values, px.Ragged.to_padded]
)
def test_gradients(backend, device, operation):
    values = torch.randn(4, 2, dtype=torch.float64, device=device, requires_grad=True)

    def function(values):
        return operation(px.Ragged.from_splits(values, [0, 3, 3, 4]))

    assert gradcheck(function, values, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, values, fast_mode=True)


def test_under_transforms_and_the_compiler():
    splits, rows, batch = T([0, 3, 4, 6]), T([2, 0, 2]), torch.randn(2, 6)

    def function(values):
        return px.Ragged.from_splits(values, splits)[rows].to_padded().square().sum()

    expected = 2 * batch * T([1, 1, 1, 0, 2, 2])
    torch.testing.assert_close(torch.vmap(torch.func.grad(function))(batch), expected)
    torch.testing.assert_close(torch.compile(function, backend="eager")(batch[0]), function(batch[0]))
    with torch.inference_mode():
        assert px.Ragged(ROWS)[rows].tolist() == [[5, 6], [1, 2, 3], [5, 6]]


def test_a_selection_is_two_kernels_and_new_sizes_compile_nothing():
    def select(rows, start, stop):
        return px.Ragged([list(range(row % 7)) for row in range(rows)])[torch.arange(3, rows), start:stop]

    select(20, 1, 5)
    with counted() as work:
        for rows, start, stop in [(21, -3, None), (30, None, 2), (47, 2, -1)]:
            select(rows, start, stop)
    assert work == {"launches": 6, "compiles": 0, "delegated": 0}
