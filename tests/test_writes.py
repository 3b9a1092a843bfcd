import pytest
import torch

import pyindex as px
from tests.helpers import T, ar, assert_same, counted, deterministic


def test_the_value_is_read_before_an_overlapping_write(device):
    x = ar(2, 3, device=device)
    px.view(x)[:, 1:] = x[:, :-1]
    assert x.tolist() == [[0, 0, 1], [3, 3, 4]]
    px.view(x)[:, 1:] = px.view(x)[:, :-1]
    assert x.tolist() == [[0, 0, 0], [3, 3, 3]]


def test_the_index_is_read_before_an_overlapping_write(device):
    x = T([1, 2, 0], device=device)
    px.view(x)[x] = T([7, 8, 9], device=device)
    assert x.tolist() == [9, 7, 8]


def test_a_lazy_swap_is_refused_whole(device):
    x, a, b = ar(4, device=device), T([0]), T([3])
    view = px.view(x)
    with pytest.raises(RuntimeError, match=r"get\(\)"):
        view[a], view[b] = view[b], view[a]
    assert x.tolist() == [0, 1, 2, 3]


def test_duplicates(device):
    x, y, ones = ar(3, device=device), ar(3, device=device), T([1, 1, 1], device=device)
    with deterministic(device == "cuda"):
        px.view(x)[ones] = T([7, 8, 0], device=device)
    px.view(y)[ones] += 1
    assert (x.tolist(), y.tolist()) == ([0, 0, 2], [0, 2, 2])


def test_augmented_assignment_to_a_slice(device):
    x = ar(4, device=device)
    px.view(x)[1:3] += 10
    px.view(x)[x > 10] *= 2
    assert x.tolist() == [0, 22, 24, 3]


@pytest.mark.parametrize("reduce", [None, "sum"])
def test_a_failed_write_changes_nothing(reduce, device):
    x = ar(4, device=device)
    with pytest.raises(IndexError):
        px.view(x, mode="check")[T([0, 9])].put(-1, reduce=reduce)
    with pytest.raises(RuntimeError, match="broadcast"):
        px.view(x)[T([0, 1])].put(ar(3, device=device), reduce=reduce)
    with pytest.raises(IndexError):
        px.view(x)[:2].put(px.view(ar(2, device=device), mode="check")[T([1, 9])], reduce=reduce)
    assert x.tolist() == [0, 1, 2, 3]


def test_one_kernel_moves_data_between_two_tensors(device, backend):
    a, b = ar(4, 2, device=device), ar(3, 2, device=device).float() + 10
    with counted() as work:
        px.view(a, mode="clip")[T([3, 0])] = px.view(b, mode="clip")[T([1, 2])]
    assert a.tolist() == [[14, 15], [2, 3], [4, 5], [12, 13]]
    assert work["launches"] == 1 or backend != "cpu"


def test_a_scalar_through_a_mask_needs_no_count(monkeypatch):
    x = ar(2, 3).float()
    monkeypatch.setattr(torch.Tensor, "nonzero", None, raising=False)
    with counted() as work:
        px.view(x)[x > 2] = 0.5
    assert x.tolist() == [[0, 1, 2], [0.5] * 3]
    assert work["launches"] == 1


@pytest.mark.parametrize(
    "chain",
    [
        lambda v: v[None].expand(2, 4),
        lambda v: v.repeat(2),
        lambda v: v.repeat_interleave(2),
        lambda v: v.unfold(0, 2, 1),
    ],
)
def test_a_repeating_chain_needs_a_reduction(chain, device):
    x = torch.zeros(4, device=device)
    with pytest.raises(RuntimeError, match="reduce="):
        chain(px.view(x)).put(1)
    chain(px.view(x)).put(1, reduce="sum")
    assert x[1:3].tolist() == [2, 2]


def test_a_target_may_overlap_itself(device):
    x = ar(7, device=device)
    windows = px.view(x[1:6].unfold(0, 2, 1), mode="fill")
    windows[[0, 9]] = 9
    assert x.tolist() == [0, 9, 9, 3, 4, 5, 6]
    windows.put(1, reduce="sum")
    assert x.tolist() == [0, 10, 11, 5, 6, 6, 6]
    px.view(x.expand(3, 7))[1, [0]] = -1
    assert x.tolist() == [-1, 10, 11, 5, 6, 6, 6]


def test_a_write_through_a_cast_is_refused():
    with pytest.raises(RuntimeError, match="cast"):
        px.view(ar(3)).float().put(1)


def test_a_reduction_keeps_nan(device):
    x = T([1.0, torch.nan, 1.0], device=device)
    px.view(x)[T([0, 1, 2])].put(T([torch.nan, 5.0, 2.0], device=device), reduce="amax")
    assert_same(x, T([torch.nan, torch.nan, 2.0]))


def test_a_write_bumps_the_version(device):
    weight, x = torch.ones(3, requires_grad=True, device=device), torch.ones(3, device=device)
    loss = (weight * x).sum()
    px.view(x)[T([0])] = 5.0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors(device):
    with torch.inference_mode():
        x = ar(3, device=device)
        px.view(x)[T([0])] = 7
    with pytest.raises(RuntimeError, match="nference"):
        px.view(x)[T([1])] = 7
    assert px.view(x)[T([0, 1])].tolist() == [7, 1]


def test_a_leaf_that_requires_grad(device):
    x = torch.zeros(3, requires_grad=True, device=device)
    with pytest.raises(RuntimeError, match="leaf"):
        px.view(x)[T([0])] = 1.0
    with torch.no_grad():
        px.view(x)[T([1])] = 1.0
    assert x.tolist() == [0, 1, 0]


@pytest.mark.parametrize("row", [1, 16, 300])
@pytest.mark.parametrize("reduce", [None, "sum"])
def test_threads_keep_the_order_of_duplicates(row, reduce):
    x, index = torch.zeros(500, row), torch.randint(500, (200_000 // row,))
    value, expected = torch.randn(len(index), row), torch.zeros(500, row).numpy()
    px.view(x)[index].put(value, reduce=reduce)
    for at, new in zip(index.tolist(), value.numpy(), strict=True):
        expected[at] = expected[at] + new if reduce else new
    assert_same(x, torch.from_numpy(expected))
