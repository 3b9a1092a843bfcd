import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import pyindex as px
from pyindex import k2
from tests.helpers import T, assert_same, counted, upstream_vectors
from tests.nested_lists import assert_holds, k2_index, levels, ragged, random_lists

ROWS = [[5, 6], [], [7]]


def ints(entries, device="cpu"):
    return T(entries, dtype=torch.int32, device=device)


def test_upstream_vectors(device):
    entries = [entry for entry in upstream_vectors("k2.") if entry["op"] != "k2.index_fsa"]
    assert entries
    for entry in entries:
        args, expected = dict(entry["args"]), entry["expected"]
        dtype, weights, bare = getattr(torch, args.pop("dtype")), args.pop("grad_output", 0), args.pop("shape_only", 0)
        for name in args.keys() & {"src", "index", "indexes"}:
            build = px.Ragged if isinstance(args[name][0], list) else T
            args[name] = build(args[name], dtype=dtype if name == "src" else torch.int32, device=device)
        args["src"] = args["src"].shape if bare else args["src"].requires_grad_(bool(weights))
        result = getattr(k2, entry["op"].removeprefix("k2."))(**args)
        if entry["op"] == "k2.index":
            result, value_indexes = result
            assert value_indexes.tolist() == expected.get("value_indexes", value_indexes.tolist()), entry
        if bare:
            assert result == px.Ragged(expected["values"]).shape, entry
        else:
            assert (result.tolist(), result.dtype) == (expected["values"], dtype), entry
        if weights:
            result.backward(T(weights, dtype=dtype, device=device))
            assert args["src"].grad.tolist() == expected["grad"], entry


def test_index_select_fills_exactly_at_any_rank(device):
    assert k2.index_select(T([4, 5, 6], device=device), ints([2, -1, 0]), 9).tolist() == [6, 9, 4]
    assert k2.index_select(T([[1, 2]], device=device), T([-1, 0]), 2**62 + 1).tolist() == [[2**62 + 1] * 2, [1, 2]]
    assert k2.index_select(torch.empty(0, 2, device=device), T([-1]), 0.5).tolist() == [[0.5, 0.5]]
    assert k2.index_select(T([False], device=device), T([0, -1]), True).tolist() == [False, True]
    assert k2.index_select(T([1.0], device=device), ints([])).shape == (0,)


def test_index_tensor_sums_only_floats(device):
    src, indexes = T([4, 5, 6], device=device), px.Ragged([[2, -1], [0]])
    assert k2.index_tensor(src, indexes).tolist() == [[6, 0], [4]]
    assert k2.index_tensor(src, indexes, default_value=-2).tolist() == [[6, -2], [4]]
    assert k2.index_tensor(src, T([-1, 1])).tolist() == [0, 5]
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        assert_same(k2.index_tensor(src.to(dtype), indexes), T([6, 4], dtype=dtype))
    assert k2.index_tensor(src.float(), indexes, default_value=0.5).tolist() == [6.5, 4]
    assert k2.index_tensor(src.float(), indexes, reduce=False).tolist() == [[6, 0], [4]]


def test_index_ragged(device):
    src, indexes = px.Ragged(ROWS, device=device), px.Ragged([[2, 0], [1], [], [-1, 2]])
    assert k2.index_ragged(src, indexes).tolist() == [[7, 5, 6], [], [], [7]]
    assert k2.index_ragged(src, indexes, remove_axis=False).tolist() == [[[7], [5, 6]], [[]], [], [[], [7]]]
    assert k2.index_ragged(src, T([2, -1]), output_size=1).tolist() == [[7], []]
    assert k2.index_ragged(px.Ragged([], device=device), px.Ragged([[-1], []])).tolist() == [[], []]


@pytest.mark.parametrize("num_axes", [2, 3, 4])
def test_random_indexes_agree_with_nested_lists(backend, device, num_axes):
    rng = random.Random(num_axes)
    for _ in range(15 if backend == "triton" else 150):
        lists, axis = random_lists(rng, num_axes), rng.randrange(num_axes)
        src = ragged(lists, num_axes, device)
        choices = range(-(axis == 0), src.shape.tot_size(axis))
        entries = rng.choices(choices, k=rng.randrange(7)) if choices else []
        if axis:
            parents = [row for row, items in enumerate(levels(lists, num_axes)[axis - 1]) for _ in items]
            assert src.shape.row_ids(axis).tolist() == parents
            entries.sort(key=parents.__getitem__)
        indexes = T(entries, dtype=rng.choice([torch.int32, torch.int64]))
        ans, value_indexes = k2.index(src, indexes, axis=axis)
        assert_holds(ans, k2_index(lists, num_axes, entries, axis), num_axes)
        assert value_indexes.dtype == torch.int32
        assert_same(src.values[value_indexes], ans.values)
        sizes = ans.shape.tot_sizes()[axis + 1 :]
        assert k2.index(src.shape, indexes, False, axis, output_size=sizes) == (ans.shape, None)


def test_more_axes_than_k2_allows():
    lists = [[1, 2], [3]]
    for _ in range(60):
        lists = [lists, []]
    assert k2.index(px.Ragged(lists), T([1, 0, -1, 0]))[0].tolist() == [[], lists[0], [], lists[0]]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64, torch.complex64])
def test_random_sums_agree_with_nested_lists(backend, device, dtype):
    rng = random.Random(0)
    for _ in range(8 if backend == "triton" else 40):
        src = torch.randint(-9, 9, (2 * rng.randrange(5),), device=device).to(dtype)[::2]
        src = (src * 1j).conj() if dtype.is_complex else src
        rows = [[rng.randrange(-1, len(src)) for _ in row] for row in random_lists(rng, 2)]
        zero = src.new_zeros(()).item()
        expected = [sum((src[entry].item() for entry in row if entry >= 0), zero) for row in rows]
        assert_same(k2.index_and_sum(src, ragged(rows)), T(expected, dtype=dtype))


def test_a_sum_is_one_kernel_that_ignores_what_minus_one_would_read(backend, device):
    with counted() as work:
        result = k2.index_and_sum(T([torch.nan, 2, torch.inf], device=device), px.Ragged([[-1, 1], [-1]]))
    assert result.tolist() == [2, 0]
    assert work["launches"] == (backend != "torch")


def test_half_precision_sums_in_float32(device):
    src = torch.ones(1, dtype=torch.bfloat16, device=device, requires_grad=True)
    totals = k2.index_and_sum(src, px.Ragged([[0] * 2000, [], [-1, 0]]))
    totals.backward(T([1, 1, 0], dtype=src.dtype, device=device))
    assert (totals.tolist(), src.grad.item()) == ([2000, 0, 1], 2000)


@pytest.mark.parametrize("huge_row", [0, 200_000])
def test_sums_that_threads_share(huge_row):
    counts = torch.randint(9, (30_000,)).index_fill(0, T([5]), huge_row)
    index, rows = torch.randint(-1, 300_000, (int(counts.sum()),)), torch.repeat_interleave(counts)
    indexes = px.Ragged.from_splits(index, torch.nn.functional.pad(counts.cumsum(0), (1, 0)))
    src, weights = torch.randn(300_000, dtype=torch.float64, requires_grad=True), torch.randn(30_000).double()
    expected = torch.zeros_like(weights).index_add(0, rows, src[index] * (index >= 0))
    result = k2.index_and_sum(src, indexes)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*[torch.autograd.grad(each, src, weights) for each in (result, expected)])
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        assert_same(k2.index_and_sum(src, indexes), result)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "operation",
    [
        lambda src: k2.index_select(src, T([2, -1, 2, 0]), 3),
        lambda src: k2.index_and_sum(src, px.Ragged([[0, 2, 2], [], [-1, 1]])),
        lambda src: k2.index_tensor(src, px.Ragged([[0, -1], [1]]), default_value=2),
        lambda src: k2.index(px.Ragged.from_splits(src, [0, 2, 3]), T([1, 0, 0, 2]), axis=1)[0].values,
        lambda src: k2.index_ragged(px.Ragged.from_splits(src, [0, 2, 3]), px.Ragged([[1, 0], [-1, 1]])).values,
    ],
)
def test_gradients(device, operation):
    src = torch.randn(3, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(operation, src, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(operation, src, fast_mode=True)


def test_sums_under_transforms():
    indexes = px.Ragged([[0, 2, 2], [], [-1, 1]])
    expected = T([[1.0, 0, 2], [0, 0, 0], [0, 1, 0]])

    def function(src):
        return k2.index_and_sum(src, indexes)

    assert_same(torch.func.jacrev(function)(torch.ones(3)), expected)
    assert_same(torch.func.jacfwd(function)(torch.ones(3)), expected)
    assert_same(torch.autograd.functional.jacobian(function, torch.ones(3), vectorize=True), expected)
    assert torch.compile(function, backend="eager")(torch.ones(3)).tolist() == [3, 0, 1]


def test_an_index_changed_before_backward_is_refused():
    indexes = px.Ragged([[0, 1]])
    total = k2.index_and_sum(torch.ones(2, requires_grad=True), indexes)
    indexes.values.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize(
    ("entries", "axis", "error", "message"),
    [
        ([0, -2], 0, IndexError, r"index -2 is out of range for axis 0 \(size 3\), at position 1"),
        ([3], 0, IndexError, r"index 3 .* at position 0"),
        ([0, -1], 1, IndexError, r"index -1 is out of range for axis 1 \(size 3\), at position 1"),
        ([0, 3], 1, IndexError, r"index 3 .* at position 1"),
        ([0, 2, 1], 1, ValueError, "entry 1 at position 2 is in row 0, after entry 2 in row 2"),
        ([0], 2, IndexError, "axis 2 is out of range"),
        ([0], -1, IndexError, "axis -1 is out of range"),
        ([[0]], 0, ValueError, "must be 1-D"),
        ([0.0], 0, TypeError, "float32"),
        ([True], 0, TypeError, "bool"),
    ],
)
def test_bad_indexes(device, entries, axis, error, message):
    with pytest.raises(error, match=message):
        k2.index(px.Ragged(ROWS, device=device), T(entries), axis=axis)


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("entry", [-2, 3, 2**63 - 1, -(2**63)])
def test_entries_out_of_range(backend, size, entry):
    with pytest.raises(IndexError, match=f"index {entry} is out of range"):
        k2.index_select(torch.ones(size), T([-1, entry]))
    with pytest.raises(IndexError, match=f"index {entry} is out of range"):
        k2.index_and_sum(torch.ones(size), px.Ragged([[-1], [entry]], torch.int64))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: k2.index_select([1], T([0])), TypeError, "src must be a Tensor"),
        (lambda: k2.index_select(T([1]), [0]), TypeError, "index must be a Tensor"),
        (lambda: k2.index_select(T(1), T([0])), ValueError, "at least 1 dimension"),
        (lambda: k2.index_select(T([1]), T([0]), 0.5), ValueError, "not exact"),
        (lambda: k2.index_and_sum(T([[1.0]]), px.Ragged([[0]])), ValueError, "must be 1-D"),
        (lambda: k2.index_and_sum(T([1.0]), px.Ragged([[[0]]])), ValueError, "2 axes"),
        (lambda: k2.index_and_sum(T([1.0]), px.Ragged([[0.0]])), TypeError, "float32"),
        (lambda: k2.index_and_sum(T([True]), px.Ragged([[0]])), TypeError, "cannot be summed"),
        (lambda: k2.index_and_sum(T([1.0]), T([0])), TypeError, "must be a Ragged"),
        (lambda: k2.index(T([1]), T([0])), TypeError, "a Ragged or a RaggedShape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
