"""Building, converting and printing ragged tensors."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch

import pyindex as px
from tests.helpers import T, assert_same
from tests.nested_lists import assert_holds, ragged, random_lists

ROWS = [[5, 6], [], [7]]


def test_layout(device):
    r = px.Ragged([ROWS, [], [[8]]], device=device)
    assert (r.dim0, r.num_axes, r.shape.tot_sizes(), r.shape.tot_size(1)) == (3, 3, (3, 4, 4), 4)
    assert_same(r.shape.row_splits(2), T([0, 2, 2, 3, 4], dtype=torch.int32))
    assert_same(r.shape.row_ids(1), T([0, 0, 0, 2], dtype=torch.int32))
    assert_same(r.shape.row_ids(2), T([0, 0, 2, 3], dtype=torch.int32))
    for call, axis in [(r.shape.row_splits, 0), (r.shape.row_ids, 3), (r.shape.tot_size, -1)]:
        with pytest.raises(IndexError, match=f"axis {axis} is out of range"):
            call(axis)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (ROWS, torch.int32),
        ([], torch.int32),
        ([[], []], torch.int32),
        ([[1], [2.5]], torch.float32),
        ([[-(2**31), 2**31 - 1]], torch.int32),
        ([[2**53 + 1]], torch.int64),
        ([[True], [False]], torch.bool),
        ([[1j]], torch.complex64),
    ],
)
def test_default_dtypes(data, dtype):
    r = px.Ragged(data)
    assert (r.tolist(), r.dtype, r.num_axes) == (data, dtype, 2)


@pytest.mark.parametrize(
    "data",
    [
        ((5, 6), (), (7,)),
        [range(5, 7), [], [np.int64(7)]],
        [T([5, 6]), T([]), T([7])],
        [np.array([6, 5])[::-1], np.array([]), np.array([7], dtype=">i4")],
        [T([5, 6]), [], np.array([7])],
        np.array(ROWS, dtype=object),
        px.Ragged(ROWS),
        px.Ragged(ROWS).to_nested(),
        "[ [ 5 6 ] [ ] [ 7 ] ]",
        "[[5,6],[],[7],]",
        "\ufeff\r\n[\t[ +5,\u00a06 ]\r\n\r\n [ ] ,\r[ 007 ]\n]\n\n",
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_as_people_write_it(data):
    r = px.Ragged(data)
    assert_holds(r, ROWS, 2)
    assert not r.dtype.is_floating_point


def test_tensors_as_data():
    rows = [torch.ones(2, 3, requires_grad=True), torch.zeros(1, 3)]
    r = px.Ragged(rows, torch.float64)
    assert (r.num_axes, r.values.shape, r.dtype) == (2, (3, 3), torch.float64)
    r.values.sum().backward()
    assert_same(rows[0].grad, torch.ones(2, 3))
    assert_holds(px.Ragged(np.arange(4).reshape(2, 1, 2)), [[[0, 1]], [[2, 3]]], 3)
    assert px.Ragged([[rows[0].sum()], []]).requires_grad
    assert px.Ragged([[1, 2]], torch.float16).dtype == torch.float16


@pytest.mark.parametrize(
    ("data", "dtype", "error", "message"),
    [
        ([1, 2], None, ValueError, r"item \[0\] .* list of lists"),
        ([[1], 2], None, ValueError, r"item \[1\]"),
        ([[], [1, [2]]], None, ValueError, r"item \[1\]\[1\] is a list"),
        ([[[1]], [], [[], 2]], None, ValueError, r"item \[2\]\[1\] is of type int"),
        ([[1], ["a"]], None, TypeError, r"item \[1\]\[0\] must be a number, not str"),
        ([[None]], None, TypeError, "not NoneType"),
        ([[1, 300]], torch.uint8, ValueError, r"item \[0\]\[1\], 300, does not fit"),
        ([[2**70]], None, ValueError, "does not fit"),
        ("[ [ 1.5 ] ]", torch.int32, ValueError, "1.5, does not fit"),
        ([torch.ones(1, 2), torch.ones(1, 3)], None, ValueError, r"row \[1\] has shape \[1, 3\]"),
        (T([1, 2]), None, ValueError, "at least 2 axes"),
        (5, None, TypeError, "not int"),
        (ROWS, "cpu", TypeError, "torch.dtype"),
        (px.RaggedShape("[ ]"), T([]), TypeError, "from_shape"),
    ],
)
def test_bad_data(data, dtype, error, message):
    with pytest.raises(error, match=message):
        px.Ragged(data, dtype)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1 .* expected '\\['"),
        ("5", "expected '\\[', not '5'"),
        ("[ 1 2 ]", "column 3 .* must be at depth 2"),
        ("[ [ 1 ]\r\n  [ 2 x ] ]", "line 2, column 7 .* 'x' is not a number"),
        ("[ [ 1_0 ] ]", "not a number"),
        ("[ [ 1 ] [ 2 ", "column 9 .* never closed"),
        ("[ [ 1 ] ] ]", "column 11 .* follows the last"),
        ("[ [ 1 ] ] [ ]", "follows the last"),
        ("[ [ 1 [ 2 ] ] ]", "column 7 .* other rows have values"),
        ("[ [ [ ] ] [ 1 ] ]", "column 13 .* must be at depth 3"),
        pytest.param(f"[ [ {'9' * 10_000} ] ]", "does not fit in 64 bits", id="long number"),
        pytest.param("[" * 1_000_000, "column 65 .* at most 64 axes", id="deep"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(ValueError, match=message):
        px.Ragged(text)


def test_lists_that_nest_too_deep():
    deep, doubling = [1], []
    for _ in range(10_000):
        deep = [deep]
    doubling += [doubling, doubling]
    for data in (deep, doubling):
        with pytest.raises(ValueError, match="at most 64 axes"):
            px.Ragged(data)


def test_text_round_trips():
    rng = random.Random(0)
    for _ in range(30):
        r = px.Ragged(random_lists(rng, rng.randint(2, 4)))
        assert px.Ragged(r.to_str()) == r
        assert px.RaggedShape(r.shape.to_str()) == r.shape
    floats = px.Ragged([[0.1, -0.0, 1e-40, 3e38], [float("nan"), -float("inf"), 2]])
    assert_same(px.Ragged(floats.to_str()).values, floats.values)
    assert px.Ragged(ROWS).to_str() == "[ [ 5 6 ] [ ] [ 7 ] ]"
    assert px.Ragged(ROWS).shape.to_str() == "[ [ x x ] [ ] [ x ] ]"


def test_splits_of_any_kind():
    values = T([5, 6, 7])
    for splits in ([0, 2, 2, 3], np.array([0, 2, 2, 3], dtype=np.uint32), T([0, 9, 2, 9, 2, 9, 3]).int()[::2]):
        r = px.Ragged.from_splits(values, splits)
        assert_holds(r, ROWS, 2)
        assert r.values is values
    assert px.RaggedShape.from_splits([0, 1, 3], [0, 2, 2, 3]) == px.RaggedShape("[ [[x x]] [[] [x]] ]")


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("splits", "error", "message"),
    [
        ([[1, 3]], ValueError, r"row_splits\(1\)\[0\] is 1"),
        ([[0, 2, 1, 3]], ValueError, r"row_splits\(1\) .* from 2 to 1 at position 2"),
        ([[0, 2]], ValueError, "ends with 2 at position 1, but axis 1 has 3 items"),
        ([[0, 2**32 + 3]], ValueError, "ends with 4294967299"),
        ([[0, 2**63 - 1, -5, 3]], ValueError, "at position 2"),
        ([[0, 3], [0, 3]], ValueError, "axis 1 has 1 items"),
        ([[0, 2], [0, 4, 3]], ValueError, r"row_splits\(2\)"),
        ([[]], ValueError, "must be 1-D and start with 0"),
        ([[[0, 3]]], ValueError, "must be 1-D"),
        ([[0.0, 3.0]], TypeError, "integers"),
        (["0 3"], TypeError, r"row_splits\(1\) must be a tensor"),
        ([], ValueError, "needs row splits"),
    ],
)
def test_bad_splits(splits, error, message, sync):
    with pytest.raises(error, match=message):
        px.Ragged.from_splits(T([5, 6, 7]), *splits, sync=sync)


def test_jagged_tensors():
    rows = [torch.randn(length, 2, requires_grad=True) for length in (2, 0, 1)]
    r = px.Ragged.from_nested(torch.nested.as_nested_tensor(rows, layout=torch.jagged))
    assert r.tolist() == [row.tolist() for row in rows]
    nested = r[[2, 0, 2]].to_nested()
    assert [row.tolist() for row in nested.unbind()] == [rows[row].tolist() for row in (2, 0, 2)]
    nested.values().sum().backward()
    assert rows[2].grad.tolist() == [[2, 2]]
    with pytest.raises(ValueError, match="transpose it back"):
        px.Ragged.from_nested(nested.transpose(1, 2))
    with pytest.raises(ValueError, match="have 2 axes"):
        px.Ragged([[[1]]]).to_nested()
    with pytest.raises(TypeError, match=r"torch\.jagged"):
        px.Ragged.from_nested(torch.ones(2, 2))


def test_jagged_tensors_with_gaps():
    values = torch.arange(8)
    gapped = torch.nested.nested_tensor_from_jagged(values, T([1, 4, 8]), T([2, 3]))
    assert px.Ragged.from_nested(gapped).tolist() == [[1, 2], [4, 5, 6]]
    inner = torch.nested.nested_tensor_from_jagged(values, T([1, 4, 5]))
    assert px.Ragged.from_nested(inner).tolist() == [[1, 2, 3], [4]]


def test_python_protocols():
    r = px.Ragged(ROWS)
    assert len(r) == 3 and r and not px.Ragged([])
    assert [row.tolist() for row in r] == [row.tolist() for row in reversed(r)][::-1] == ROWS
    assert list(px.Ragged([ROWS, []])) == [r, px.Ragged([])]
    assert r == px.Ragged(ROWS, torch.float32)
    assert r not in (px.Ragged([[5], [6], [7]]), px.Ragged([[5, 6], [], [8]]), px.Ragged([ROWS]), None)
    r.values *= 2
    assert r.to(torch.float64).tolist() == [[10, 12], [], [14]]
    with pytest.raises(ValueError, match="holds 3 values"):
        r.values = T([1])
    with pytest.raises(TypeError, match="unhashable"):
        hash(r)


def test_copies():
    r, file = ragged([ROWS, []], 3, dtype=torch.float32).requires_grad_(), io.BytesIO()
    torch.save(r, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (pickle.loads(pickle.dumps(r)), copy.deepcopy(r), r.clone(), loaded):
        assert other == r and other.requires_grad
        assert other.values.data_ptr() != r.values.data_ptr()
    assert not r.detach().requires_grad


def test_repr():
    assert repr(px.Ragged(ROWS)) == "Ragged([[5, 6], [], [7]], dtype=torch.int32)"
    assert repr(px.Ragged(ROWS).shape) == "RaggedShape('[[x, x], [], [x]]')"
    assert repr(px.Ragged([[0.1]]).requires_grad_()) == "Ragged([[0.1]], dtype=torch.float32, requires_grad=True)"
    assert repr(px.Ragged([torch.ones(1, 2), torch.ones(0, 2)])) == "Ragged([[[1.0, 1.0]], []], dtype=torch.float32)"
    assert repr(px.Ragged([range(1000)])) == "Ragged([[0, 1, 2, ..., 997, 998, 999]], dtype=torch.int32)"
    assert repr(px.Ragged(ROWS).to("meta")) == "Ragged(tot_sizes=(3, 3), dtype=torch.int32, device='meta')"
    assert len(repr(px.Ragged(torch.zeros(7, 7, 7, 7, 7, 7)))) < 2000


def test_a_given_device_overrides_the_default_one():
    with torch.device("meta"):
        assert px.Ragged([[1, 2], []], device="cpu").tolist() == [[1, 2], []]
