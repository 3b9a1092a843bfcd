"""What the Triton back end computes: on a GPU if there is one, and otherwise in the interpreter."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pyindex as px
from bench.stand_in import forget_plans
from pyindex import k2
from pyindex.backends.triton import division
from pyindex.errors import OutOfRangeError
from tests.helpers import T, assert_same, counted, device_for
from tests.triton_cases import REDUCIBLE, TILED, data, deterministic, index

DEVICE = device_for("triton")


@pytest.fixture(autouse=True)
def triton_backend():
    with px.backend("triton"):
        yield


@pytest.fixture
def wide_integers(monkeypatch):
    """Kernels as they are for tensors past 2**31 elements."""
    monkeypatch.setattr(division, "NARROW", 0)
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize("name", TILED)
def test_each_kind_of_tile(name):
    x, chain = TILED[name](DEVICE)
    with counted() as work:
        result = chain(px.view(x)).get()
    assert_same(result, chain(x))
    assert work["launches"] == 1


@pytest.mark.parametrize("name", ["columns", "transposed rows", "odd rows", "reversed rows", "flattened window"])
def test_tiles_with_64_bit_offsets(name, wide_integers):
    x, chain = TILED[name](DEVICE)
    assert_same(chain(px.view(x)).get(), chain(x))
    assert "tl.int32)" not in chain(px.view(x)).explain().source.replace("tl.pointer_type(tl.int32)", "")


@pytest.mark.parametrize("name", ["columns", "rows then columns", "odd rows", "transpose"])
def test_tiles_of_gradients(name):
    x, chain = TILED[name](DEVICE)
    ours, theirs = (x.to(torch.float32, copy=True).requires_grad_() for _ in "ab")
    weight = data(chain(x).shape, torch.float32, DEVICE)
    chain(px.view(ours)).get().backward(weight)
    chain(theirs).backward(weight)
    assert_same(ours.grad, theirs.grad)


def test_a_plan_for_aligned_rows_does_not_serve_others():
    base, i = data((40 * 48 + 8,), torch.float16, DEVICE), index((9,), 40, DEVICE)
    for start, stride, first, width in itertools.product((0, 1), (48, 44), (0, 3), (32, 30)):
        x = base[start:].as_strided((40, 40), (stride, 1))
        assert_same(px.view(x)[i, first : first + width].get(), x[i, first : first + width])


def test_a_position_past_2_to_the_31_in_a_small_source():
    x, i = torch.arange(7, device=DEVICE), T([2**33 + 5, 2**31, -1], device=DEVICE)
    assert px.view(x).expand(2**31, 7).flatten()[i].get().tolist() == [(2**33 + 5) % 7, 2**31 % 7, 6]


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplication_is_exact(bits):
    rng, top = random.Random(0), 2 ** (bits - 1) - 1
    near_powers = [2**power + nudge for power in range(2, bits - 1) for nudge in (-1, 0, 1)]
    for divisor in [1, 2, top, *near_powers, *(rng.randint(1, top) >> rng.randrange(bits) or 1 for _ in range(300))]:
        magic, shift = division.reciprocal(divisor, bits)
        assert -(2 ** (bits - 1)) <= magic < 0
        last = top // divisor * divisor
        for dividend in (0, divisor - 1, divisor, last - 1, last, top, rng.randint(0, top)):
            assert 2 * dividend * (magic % 2**bits) >> (bits + shift) == dividend // divisor


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_wrapping_the_limits_of_int64(size):
    entries = [-(2**63), 1 - 2**63, -size - 1, -size, -1, 0, size, 2**32, 2**63 - 1]
    wrapped = px.view(torch.arange(size, device=DEVICE), mode="wrap")[T(entries, device=DEVICE)].get()
    assert wrapped.tolist() == [entry % size for entry in entries]


def test_rounding_to_bfloat16_at_every_tie():
    high = torch.arange(-(2**15), 2**15, 61, dtype=torch.int32)[:, None] << 16
    x = (high | T([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)).view(torch.float32).to(DEVICE)
    assert_same(px.view(x).bfloat16().get(), x.bfloat16())


@pytest.mark.parametrize("entry", [50, -51, 2**40 + 3, -(2**63), 2**63 - 1])
def test_the_first_bad_entry_is_reported_as_on_the_cpu(entry):
    x, i = torch.zeros(50, 8), torch.zeros(3000, dtype=torch.int64)
    i[1500], i[1501], i[2900] = entry, 77, -99
    with px.backend("cpu"), pytest.raises(OutOfRangeError) as expected:
        px.view(x)[i].get()
    with pytest.raises(OutOfRangeError) as actual:
        px.view(x.to(DEVICE), mode="check")[i.to(DEVICE)].get()
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("dtype", REDUCIBLE)
@pytest.mark.parametrize("reduce", ["sum", "amin", "amax"])
def test_reductions_of_every_dtype(dtype, reduce):
    i = index((40,), 5, "cpu")
    x, value = data((6, 3), dtype, "cpu"), data((40, 3), dtype, "cpu")
    if dtype.is_floating_point:
        x[0, 0] = value[3, 1] = torch.nan
    result = x.to(DEVICE, copy=True)
    px.view(result)[i.to(DEVICE)].put(value.to(DEVICE), reduce=reduce)
    with px.backend("cpu"):
        px.view(x)[i].put(value, reduce=reduce)
    assert_same(result, x)


@pytest.mark.parametrize("dtype", [torch.int16, torch.complex64])
def test_the_last_duplicate_wins_when_asked(dtype):
    x, i, value = data((9, 8), dtype, DEVICE), index((700,), 12, DEVICE), data((700, 8), dtype, DEVICE)
    expected = x.clone()
    for row, entry in enumerate(i.tolist()):
        if entry < 9:
            expected[entry] = value[row]
    with deterministic():
        px.view(x, mode="fill")[i] = value
    assert_same(x, expected)


@pytest.mark.parametrize("count", [2, 32, 33, 1025])
@pytest.mark.parametrize("equal", [0.0, 0.9])
def test_row_gradients_across_the_ends_of_chunks(count, equal):
    x, i = torch.zeros(70, 8, device=DEVICE, requires_grad=True), index((count,), 70, DEVICE)
    i[torch.rand(count) < equal] = 31
    weight = data((count, 8), torch.float32, DEVICE)
    px.view(x)[i].get().backward(weight)
    assert_same(x.grad, torch.zeros_like(x).index_add_(0, i, weight))


def test_row_gradients_repeat_bit_for_bit():
    x, i = torch.zeros(5, 4, device=DEVICE, requires_grad=True), index((500,), 5, DEVICE)
    weight = torch.randn(500, 4, device=DEVICE)
    first, second = (torch.autograd.grad(px.view(x)[i].get(), x, weight)[0] for _ in "ab")
    assert_same(first, second)


@pytest.mark.parametrize("copies", [3, 500])
def test_the_gradient_of_an_expand(copies):
    x, weight = torch.zeros(3, 1, 4, device=DEVICE, requires_grad=True), data((3, copies, 4), torch.float32, DEVICE)
    px.view(x).repeat(1, copies, 1).get().backward(weight)
    assert_same(x.grad, weight.sum(1, keepdim=True))


@pytest.mark.parametrize(("lengths", "kernels"), [([0, 3, 0, 0, 40, 1, 0], 1), ([0, 2, 1200, 0, 31, 33, 1, 0], 4)])
def test_ragged_sums(lengths, kernels):
    scores, entries = data((20,), torch.float32, DEVICE), index((sum(lengths),), 21, DEVICE).int() - 1
    splits = T([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=DEVICE)
    indexes = px.Ragged.from_splits(entries, splits)
    with counted() as work:
        sums = k2.index_and_sum(scores, indexes)
    terms = torch.where(entries < 0, 0, scores[entries])
    assert sums.tolist() == [part.sum().item() for part in terms.split(lengths)]
    assert work["launches"] == kernels


def test_new_sizes_compile_only_a_few_classes():
    x = data((300, 64), torch.float32, DEVICE)
    with counted() as work:
        for length in range(2, 40):
            i = index((length,), 100, DEVICE)
            assert_same(px.view(x)[length:][i, 1 : length + 1].get(), x[length:][i, 1 : length + 1])
            assert_same(px.view(x)[length:][i, :length].get(), x[length:][i, :length])
    assert work["compiles"] <= 3


def test_threads_share_the_interpreter_and_the_compiler():
    def work(width):
        x, i = data((9, width), torch.int32, DEVICE), index((5,), 9, DEVICE)
        with px.backend("triton"):
            assert_same(px.view(x)[i].flip(0).get(), x[i].flip(0))
            return px.view(x)[i].explain(target="sm_90").spills

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(2, 10))) == {0}


@pytest.mark.parametrize("equal", [0.0, 0.5, 1.0])
def test_atomic_sums_at_a_crowded_address(equal):
    x, i = torch.zeros(90, 70, device=DEVICE, requires_grad=True), index((257,), 90, DEVICE)
    j, weight = index((259,), 70, DEVICE), data((257, 259), torch.float32, DEVICE)
    i[torch.rand(257) < equal], j[torch.rand(259) < equal] = 5, 69
    ours, theirs = (torch.autograd.grad(y, x, weight)[0] for y in (px.view(x)[i][:, j].get(), x[i][:, j]))
    assert_same(ours, theirs)


@pytest.mark.parametrize("rows", [1, 2, 32, 33, 1024, 1025, 40_000])
def test_each_ragged_value_finds_its_row(rows):
    lengths = index((3000,), rows, "cpu").bincount(minlength=rows)
    lengths[-1] += 1500
    splits = torch.cat([T([0]), lengths.cumsum(0)]).to(DEVICE)
    ragged = px.Ragged.from_splits(torch.zeros(4500, device=DEVICE), splits)
    assert ragged.shape.row_ids(1).tolist() == torch.repeat_interleave(lengths).tolist()
