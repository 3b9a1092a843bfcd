import threading

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import pyindex as px
from tests.fusing import assert_alike, intercepted, outcome
from tests.helpers import T, ar, assert_same, counted


def _assigned(x, key, value):
    x[key] = value
    return x


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: x[i],
        lambda x, i: x[1:, None, i],
        lambda x, i: x[[2, 0], i[:2]],
        lambda x, i: x[x > 4],
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.index_select(index=i, dim=-1),
        lambda x, i: torch.index_select(input=x, dim=0, index=i),
        lambda x, i: x.gather(0, i[None], sparse_grad=False),
        lambda x, i: torch.gather(x, 1, index=i[None]),
        lambda x, i: _assigned(x, i, 7),
        lambda x, i: _assigned(x, (..., i), x[:, :3] * 2),
        lambda x, i: _assigned(x, x > 4, 0.5),
    ],
)
def test_operations_run_as_kernels(call, backend, device):
    x, i = ar(4, 6, device=device).float(), T([3, 0, 1], device=device)
    with counted() as change:
        actual = intercepted(call)(x.clone(), i)
    assert_alike(actual, call(x.clone(), i))
    assert change["delegated" if backend == "torch" else "launches"] >= 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: x[1:, None][0, ..., T(2)],
        lambda x, i: x[i + 1],
        lambda x, i: x[i, ::-1],
        lambda x, i: x["a"],
        lambda x, i: x[[[0, 1], [2, 0]]],
        lambda x, i: x.index_select(0, -i),
        lambda x, i: torch.index_select(x, 0, i, out=torch.empty(0)),
        lambda x, i: x.gather(0, i[None], sparse_grad=True),
        lambda x, i: x.to("meta")[i].shape,
        lambda x, i: x.to_sparse().index_select(0, i).to_dense(),
        lambda x, i: _assigned(x, i + 1, 7),
        lambda x, i: _assigned(x, i, x[:3]),
        lambda x, i: _assigned(x, i, i[0]),
        lambda x, i: _assigned(x, slice(1, None), x[:-1].clone()),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_everything_else_is_as_in_torch(call):
    ours, theirs, i = ar(4, 6).float(), ar(4, 6).float(), T([3, 0, 1])
    assert_alike(outcome(intercepted(call), ours, i), outcome(call, theirs, i))
    assert_same(ours, theirs)


def test_it_covers_its_own_block_and_thread():
    x, i = ar(4), T([3, 0])
    with counted() as change:
        with pytest.raises(IndexError), px.intercept(), px.intercept():
            x[i]
            thread = threading.Thread(target=lambda: x[i])
            thread.start()
            thread.join()
            x[9]
        x[i]
    assert change["launches"] == 1


def test_views_and_fused_chains_stay_one_kernel():
    x, i, fused = ar(4, 4), T([3, 0]), px.fuse(lambda x, i: x[i][:, i])
    with px.intercept(), counted() as change:
        results = fused(x, i), px.view(x)[i][:, i].get()
    for result in results:
        assert_same(result, x[i][:, i])
    assert change["launches"] == 2


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradients_with_checkpointing(reentrant):
    def f(x):
        return x.sin().gather(1, T([[1, 1], [0, 2]]))[T([1, 1, 0])].square()

    x = torch.rand(2, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(f(x).sum(), x)
    with px.intercept():
        (checkpoint(f, x, use_reentrant=reentrant) + f(x)).sum().backward()
    torch.testing.assert_close(x.grad, 2 * expected)


def test_compile_and_transforms_inside_the_block():
    def f(x):
        return x[T([2, 0])].index_select(0, T([1, 1])) * 2

    x = torch.rand(3, 3)
    with px.intercept():
        results = torch.compile(f, fullgraph=True, backend="eager")(x[0]), torch.vmap(f)(x)[0]
    for result in results:
        assert_same(result, f(x[0]))
