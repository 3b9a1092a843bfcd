"""Dtypes, casts, fills, and torch's lazy sign bits."""

import math

import pytest
import torch

import pyindex as px
from pyindex.plan.values import CASTABLE
from tests.helpers import T, ar, assert_same, counted

DTYPES = sorted(CASTABLE, key=str)
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def _samples(source, target):
    if not source.is_floating_point:
        words = torch.randint(256, (64, source.itemsize), dtype=torch.uint8)
        return words[:, 0] > 127 if source == torch.bool else words.view(source)[:, 0]
    if not (target.is_floating_point or target == torch.bool):
        return (torch.rand(64) * 250 - 125 * target.is_signed).clamp(max=127).to(source)
    corners = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 6e-8, 65519.0, 65520.0, 1.00390625, 1 + 2**-11 + 2**-30]
    return torch.cat([T(corners, dtype=torch.float64), torch.randn(53, dtype=torch.float64) * 100]).to(source)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_round_as_in_torch(source, backend, device):
    at = DTYPES.index(source)
    for target in DTYPES[at % 3 :: 3] if device == "cuda" else DTYPES:
        x = _samples(source, target).view(8, 8)
        with counted() as work:
            result = px.view(x.to(device))[T([*range(8)])].to(target).get()
        assert_same(result, x.to(target))
        assert work["launches"] == (backend != "torch")


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_float64_beside_each_tie_rounds_as_in_torch(half, backend, device):
    values = torch.arange(2**15, dtype=torch.int32).short().view(half).double()
    ties = (values[:-1] + values[1:]) / 2
    x = ties[:, None] * T([1 - 2**-52, 1, 1 + 2**-52, 1 + 2**-30, -1 - 2**-30, -1 + 2**-30], dtype=torch.float64)
    x = x[ties.isfinite()]
    assert_same(px.view(x.to(device)).flip(0).to(half).get(), x.flip(0).to(half))


def test_two_casts_are_not_merged(device):
    x = T([1.001, 300.7], device=device)
    assert_same(px.view(x).bfloat16()[[1, 0]].double().get(), x.bfloat16()[[1, 0]].double())


@pytest.mark.parametrize(
    "dtype", [torch.uint16, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2, torch.complex32, torch.bool], ids=str
)
def test_the_bytes_of_any_dtype_move(dtype, device):
    raw = torch.randint(2 if dtype == torch.bool else 100, (4, 3 * dtype.itemsize), dtype=torch.uint8, device=device)
    x, rows = raw.clone().view(dtype), T([3, 0], device=device)
    read = px.view(x)[rows].get()
    assert torch.equal(read.view(torch.uint8), raw[rows])
    px.view(x)[rows.flip(0)] = read
    assert torch.equal(x.view(torch.uint8), raw[[3, 1, 2, 0]])


def test_integers_with_the_negation_bit():
    x, rows = ar(4), T([3, 1])
    assert px.view(torch._neg_view(x))[rows].tolist() == [-3, -1]
    px.view(x)[rows] = torch._neg_view(rows)
    assert x.tolist() == [0, -1, 2, -3]
    px.view(torch._neg_view(x))[rows] = 7
    assert x.tolist() == [0, -7, 2, -7]
    assert px.Ragged.from_splits(torch._neg_view(x), T([0, 1, 4]))[[1]].tolist() == [[7, -2, 7]]


def test_the_conjugate_and_negation_bits(device):
    base = T([1 + 2j, 3 - 4j], device=device)
    z = base.conj()
    assert px.view(z)[T([1])].tolist() == [3 + 4j]
    assert px.view(z.imag)[T([1])].tolist() == [4.0]
    px.view(z)[T([0])] = T([5 + 6j], device=device)
    px.view(z.imag)[T([1])].put(9.0, reduce="amax")
    assert base.tolist() == [5 - 6j, 3 - 9j]


@pytest.mark.parametrize(
    ("mode", "expected"), [("fill", [7, 0, 3, 3, 7]), ("clip", [0, 0, 3, 3, 3]), ("wrap", [3, 0, 3, 3, 1])]
)
def test_lenient_modes(mode, expected, device):
    view, entries = px.view(ar(4, device=device), mode=mode, fill=7), [-5, -4, -1, 3, 9]
    assert view[T(entries)].tolist() == view[entries].tolist() == expected
    with pytest.raises(IndexError):
        view[4]


def test_an_empty_axis_in_each_mode(device):
    x = ar(0, 2, device=device)
    assert px.view(x, mode="fill", fill=3)[T([0])].tolist() == [[3, 3]]
    for mode in ("clip", "wrap", "check"):
        with pytest.raises(IndexError):
            px.view(x, mode=mode)[T([0])].get()


def test_a_complex_fill_keeps_both_parts_beside_a_nan(device):
    source = torch.zeros(2, dtype=torch.complex64, device=device)
    for parts in ([math.nan, 2.0], [2.0, math.nan], [math.nan, math.nan]):
        assert_same(torch.view_as_real(px.view(source, mode="fill", fill=complex(*parts))[[5]].get())[0], T(parts))


def test_the_fill_passes_through_casts(device):
    view = px.view(torch.zeros(2, device=device), mode="fill", fill=1.001)
    assert view[T([5])].bfloat16().float().tolist() == [1.0]


@pytest.mark.parametrize(("fill", "dtype"), [(0.5, torch.int32), (256, torch.uint8), (math.nan, torch.int64)])
def test_the_fill_must_be_exact_in_an_integer_dtype(fill, dtype):
    with pytest.raises(ValueError, match="not exact"):
        px.view(torch.zeros(2, dtype=dtype), mode="fill", fill=fill)
