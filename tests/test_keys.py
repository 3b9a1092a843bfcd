import warnings

import numpy as np
import pytest
import torch

import pyindex as px
from tests.helpers import T, ar, assert_same, counted

KEYS = [
    "1, :, [0, 1]",
    ":, True, :, 1",
    ":, [0, 1], ..., [1, 0]",
    "[[0, 1], [1, 0]]",
    "[slice(1), slice(2)]",
    "[0, 1], [1, 2]",
    "[]",
    "()",
    "False",
    "True, None, False",
    "..., None",
    "3:9",
    "range(2)",
    "(0, 1), (2, 0)",
    "[True, False]",
    "[T(1), T(0)]",
    ":, [T([2]), T([[0]]), 1]",
    "[T([1])] * 32",
    "[np.uint8(1), np.uint8(0)]",
    ":, [T(1, dtype=torch.uint8)] * 3",
    "np.uint8(1), np.array(1, dtype=np.uint8)",
    "bytearray([1] * 8)",
    "np.int64(1), np.array([2, 0], dtype=np.int32)",
    "np.array([True, False]), 1",
    "np.array(1)",
    "np.array([[1], [0]]), :, np.array([3, 2, 1])",
    "T(1), T(0):T(2)",
    "T(True)",
    "T([1, 0], dtype=torch.uint8)",
    "T([[True, False, True], [False, False, True]])",
    ":, T([[True] * 4, [False] * 4, [True, False] * 2])",
    "T([True, False]), :, T([[1], [2]])",
]


def _key(text):
    return eval(f"np.s_[{text}]")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", KEYS)
def test_a_key_reads_as_in_torch(text, device):
    x = ar(2, 3, 4, device=device)
    assert_same(px.view(x)[_key(text)].get(), x[_key(text)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "text",
    [
        *("2", "-3", "0, 0, 0, 0", "[2]", "T([0, 2])", ":, T([-4])", "T(5)", "::0", "1.0", "'a'", "T([0.5])", "1.5:"),
        *("T([True])", "[0, 1], [0, 1, 2]", "{}", "[[0], [0, 1]] * 20", "2**70", "..., 0, ..., 0"),
    ],
)
def test_a_bad_key_raises_what_torch_does(text, device):
    with pytest.raises(Exception) as expected:
        ar(2, 3, 4)[_key(text)]
    with pytest.raises(expected.type):
        px.view(ar(2, 3, 4, device=device), mode="check")[_key(text)].get()


def test_a_short_nested_list_warns_as_in_torch():
    def caught(x):
        with warnings.catch_warnings(record=True) as messages:
            warnings.simplefilter("always")
            x[[[0, 1], [2, 0]]]
        return [message.category for message in messages]

    assert caught(px.view(ar(3, 3))) == caught(ar(3, 3))


def test_an_error_names_the_value_dimension_size_and_step(device):
    view = px.view(ar(4, 6, device=device), mode="check")[:, :5].index_select(1, T([0, 9]))
    with pytest.raises(px.OutOfRangeError, match=r"^index 9 .* dim 1 \(size 5\) in step 2, index_select$"):
        view.get()
    assert all(issubclass(px.OutOfRangeError, kind) for kind in (IndexError, RuntimeError, ValueError))


def test_an_entry_is_judged_at_its_own_step(device):
    view = px.view(ar(6, device=device), mode="check")
    assert view[:3][T([-1])].tolist() == [2]
    for bad in (
        view[:3][T([4])],
        view.index_select(0, T([-1])),
        view.gather(0, T([-1])),
        view.take_along_dim(T([7]), 0),
    ):
        with pytest.raises(IndexError):
            bad.get()
    with pytest.raises(IndexError):
        view[:0][T([0])].get()
    with pytest.raises(RuntimeError):
        view.narrow(0, 5, 2)


def test_a_list_of_floats_is_not_rounded():
    with pytest.raises(IndexError, match="index 16777217 "):
        px.view(ar(3))[[2.0**24 + 1]]


def test_negative_steps(device):
    assert px.view(ar(6, device=device))[::-2].tolist() == [5, 3, 1]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.uint16, torch.uint32, torch.uint64])
def test_every_integer_dtype_indexes(dtype, device):
    x = ar(120, 300, device=device)
    assert_same(px.view(x)[T([119, 0, 1], dtype=dtype), 7].get(), x[[119, 0, 1], 7])


def test_outer_indexing_does_not_pair_its_indices(device):
    view = px.view(ar(3, 3, device=device))
    assert view[[0, 2], [1, 2]].tolist() == [1, 8]
    assert view.oindex[[0, 2], [1, 2]].tolist() == [[1, 2], [7, 8]]
    assert view.oindex[[True, False, True], [-2, 2]].tolist() == [[1, 2], [7, 8]]
    assert view.index_select(0, T([0, 2])).index_select(1, T([1, 2])).tolist() == [[1, 2], [7, 8]]
    with pytest.raises(TypeError):
        view.oindex[T([[0]])]
    with pytest.raises(ValueError):
        view.oindex[0, 0, 0]


def test_vectorised_indexing_puts_its_axes_first(device):
    x = ar(2, 3, 4, device=device)
    assert_same(px.view(x).vindex[:, [0, 2], [1, 3]].get(), x[:, [0, 2], [1, 3]].T)


def test_a_view_as_an_index_is_fused(backend, device):
    x, a, b = ar(5, 2, device=device), T([[4, 0], [1, 3]], device=device), T([1, 1, 0], device=device)
    with counted() as work:
        result = px.view(x)[px.view(a)[b].flip(1)].get()
    assert_same(result, x[a[b].flip(1)])
    assert work["launches"] == (backend != "torch")


def test_a_mode_governs_its_own_steps_only(device):
    index = px.view(T([2, 1], device=device), mode="fill", fill=9)[T([0, 5])]
    assert px.view(ar(3, device=device) + 10, mode="fill", fill=-1)[index].tolist() == [12, -1]
    assert px.view(ar(4, device=device) + 10, mode="wrap")[index].tolist() == [12, 11]


def test_a_0d_index_gives_a_view(device):
    x = ar(3, 2, device=device)
    assert px.view(x)[T(1)].get().data_ptr() == x[1].data_ptr()


def test_channels_last_survives(device):
    x = ar(4, 3, 2, 2, device=device).contiguous(memory_format=torch.channels_last)
    assert px.view(x)[T([2, 0])].get().stride() == (12, 1, 6, 3)


def test_a_trailing_expand_or_unfold_stays_a_view(device):
    rows = px.view(ar(4, 6, device=device))[T([2, 0])]
    assert rows[:, None].expand(2, 1000, 6).get().stride()[1] == 0
    assert rows.unfold(1, 3, 1).get().stride() == (6, 1, 1)


def test_lists_and_arrays_are_copied_as_they_are_applied():
    rows, columns = [0, 1], np.array([2])
    view = px.view(ar(3, 3)).oindex[rows, columns]
    rows[0] = columns[0] = 1
    assert view.tolist() == [[2], [5]]


def test_a_mask_may_be_resized_after_use():
    mask = T([True, False, True])
    assert px.view(ar(3))[mask].tolist() == [0, 2]
    assert torch.gt(ar(1000), 0, out=mask.resize_(0)).sum() == 999
