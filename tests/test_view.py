"""A View as an object: laziness, `out=`, and standing in for a tensor."""

import copy
import pickle

import numpy as np
import pytest
import torch

import pyindex as px
from tests.helpers import T, ar, assert_same, counted


def test_building_and_inspecting_run_nothing():
    with counted() as work:
        view = px.view(ar(4, 3))[T([2, 0])].t().float()
        assert (view.shape, view.ndim, view.dtype, view.device.type) == ((3, 2), 2, torch.float32, "cpu")
        assert (view.size(), view.size(-1), view.numel(), len(view)) == ((3, 2), 2, 6, 3)
        assert "shape=[3, 2]" in repr(view)
    assert not any(work.values())


def test_a_copying_view_refuses_changed_data():
    x, index = ar(4), T([1])
    for changed in (x, index):
        view = px.view(x)[index][None]
        changed.add_(1)
        with pytest.raises(px.StaleViewError, match=r"get\(\)"):
            view.get()


def test_a_nested_index_is_watched_too():
    inner = T([1, 0])
    view = px.view(ar(4))[px.view(inner)[1:]]
    inner.add_(1)
    with pytest.raises(px.StaleViewError):
        view.get()


def test_a_view_that_does_not_copy_sees_changes():
    x = ar(4)
    view = px.view(x)[1:]
    x.add_(1)
    assert view.tolist() == [2, 3, 4]
    assert view[T([0])].tolist() == [2]


def test_other_uses_read_first():
    view, expected = px.view(ar(3))[T([2, 0])], T([2, 0])
    assert_same(view + 1, expected + 1)
    assert_same(1 - view, 1 - expected)
    assert_same(expected * view, expected * expected)
    assert_same(view == 2, expected == 2)
    assert_same(torch.cat([view, expected]), expected.repeat(2))
    assert_same(ar(5)[view], expected)
    assert (view.sum().item(), bool(view[0]), int(view[0]), [each.item() for each in view]) == (2, True, 2, [2, 0])
    assert np.asarray(view).tolist() == [2, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda view: view.add_(1),
        lambda view: torch.relu_(input=view),
        lambda view: torch.nn.init.constant_(view, 1),
        lambda view: torch.ops.aten.add_.Scalar(view, 1),
        lambda view: torch._foreach_add_([view], 1),
        lambda view: torch.sort(T([5]), out=(view, T([0]))),
    ],
)
def test_an_in_place_operation_names_put(change):
    with pytest.raises(RuntimeError, match=r"put\(\)"):
        change(px.view(ar(3))[T([0])])


def test_a_view_can_be_copied_and_pickled():
    view = px.view(ar(4), mode="fill", fill=7)[T([3, 9])]
    for other in (copy.copy(view), copy.deepcopy(view), pickle.loads(pickle.dumps(view))):
        assert other.tolist() == [3, 7]


def test_methods_take_torchs_keywords():
    def chain(x):
        x = x.narrow(dim=1, start=1, length=2).index_select(dim=0, index=T([1, 0])).unsqueeze(dim=0)
        x = x.expand(size=(2, -1, -1, -1)).transpose(dim0=0, dim1=3).flip(dims=(0,)).roll(shifts=1, dims=1)
        return x.flatten(start_dim=1).repeat_interleave(repeats=2, dim=0).to(dtype=torch.half).reshape(shape=(-1,))

    assert_same(chain(px.view(ar(2, 3, 4))).get(), chain(ar(2, 3, 4)))


def test_out_may_overlap_the_source(device):
    x = ar(4, device=device)
    assert px.view(x)[T([3, 2, 1, 0])].get(out=x).tolist() == [3, 2, 1, 0]
    assert px.view(x)[:3].get(out=x[1:]).tolist() == [3, 2, 1]


def test_a_bad_out_is_left_alone():
    for out in (torch.zeros(3, dtype=torch.int64), torch.zeros(2)):
        with pytest.raises(RuntimeError, match="out must have"):
            px.view(ar(4))[T([3, 2])].get(out=out)
        assert not out.any()


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="list"):
        px.view([1, 2])
    with pytest.raises(ValueError, match="clip"):
        px.view(ar(2), mode="clamp")
    with pytest.raises(ValueError, match="triton"), px.backend("cuda"):
        pass


def test_a_forced_back_end_hands_nothing_over():
    class Subclass(torch.Tensor):
        pass

    view = px.view(ar(3).as_subclass(Subclass))[T([1])]
    assert type(view.get()) is Subclass
    with px.backend("cpu"), pytest.raises(px.BackendError):
        view.get()


@pytest.mark.parametrize("dims", [(1, 1, 5), (1, -2, -4), (5, 1, 1), (1, 5, 1)])
@pytest.mark.parametrize(
    "step",
    [
        lambda x, dims: x.permute(dims),
        lambda x, dims: x.flip(dims),
        lambda x, dims: x.squeeze(dims),
        lambda x, dims: x.movedim(dims, (0, 1, 2)),
        lambda x, dims: x.movedim((0, 0, 2), dims),
    ],
)
def test_dims_with_two_faults_raise_as_in_torch(step, dims):
    x = torch.zeros(2, 1, 3)
    with pytest.raises((IndexError, RuntimeError)) as expected:
        step(x, dims)
    with pytest.raises(expected.type):
        step(px.view(x), dims).get()
