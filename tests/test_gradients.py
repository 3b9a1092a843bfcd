import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import pyindex as px
from pyindex import private
from pyindex.run import sums
from tests.chains import ALL, FILL, RandomChain
from tests.helpers import T, assert_same, counted


def _leaf(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


@pytest.mark.parametrize("form", range(8))
def test_first_second_and_forward_derivatives(form, backend, device):
    ops = tuple(op for op in ALL if op != "to")
    chain = RandomChain(form + 50, 0, ops, (torch.float64, torch.complex128), points=6, device=device)

    def read(x):
        return chain.applied(px.view(x, mode=chain.mode, fill=FILL)).get()

    x = chain.source.clone().requires_grad_()
    options = {"fast_mode": True, "nondet_tol": 1e-12 * x.is_cuda}
    assert gradcheck(read, x, check_forward_ad=True, check_batched_grad=backend == "torch", **options)
    assert gradgradcheck(read, x, check_fwd_over_rev=True, **options)


def test_batched_gradients():
    assert gradcheck(lambda x: px.view(x)[T([2, 0, 2])].flip(1).get(), _leaf(3, 2), check_batched_grad=True)


@pytest.mark.parametrize("reduce", [None, "sum", "amin", "amax"])
def test_the_gradient_of_a_write(reduce, device):
    index = T([2, 0, 2] if reduce else [2, 0, 3], device=device)

    def write(x, value):
        x = x.clone()
        px.view(x).t()[1:, index].put(value, reduce=reduce)
        return x

    inputs = _leaf(4, 3, device=device), _leaf(1, 3, device=device)
    assert gradcheck(write, inputs, check_forward_ad=True, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(write, inputs, fast_mode=True, nondet_tol=1e-12)


def test_every_duplicate_of_a_write_gets_the_gradient_as_in_torch(device):
    x, value = torch.zeros(3, dtype=torch.float64, device=device), _leaf(2, device=device)
    px.view(x)[T([1, 1])] = value
    (x * T([1, 2, 3], device=device)).sum().backward()
    assert value.grad.tolist() == [2, 2]


def test_a_gradient_flows_to_a_view_given_as_the_value(device):
    x, source = torch.zeros(3, device=device), _leaf(4, device=device)
    px.view(x)[T([0, 2])] = px.view(source)[T([3, 3])]
    x.sum().backward()
    assert source.grad.tolist() == [0, 0, 0, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_accumulates_in_float32(dtype, device):
    x = _leaf(1, device=device, dtype=dtype)
    px.view(x)[torch.zeros(3008, dtype=torch.int64)].get().sum().backward()
    assert x.grad.item() == 3008


def test_gradients_pass_back_through_casts(device):
    x, index = _leaf(4, 3, device=device, dtype=torch.float32), T([3, 0, 1], device=device)
    weight = torch.randn(3, 3, device=device, dtype=torch.float64)
    (ours,) = torch.autograd.grad(px.view(x).half()[index].double().get(), x, weight)
    assert_same(ours, torch.autograd.grad(x.half()[index].double(), x, weight)[0])
    assert not px.view(x)[index].long().get().requires_grad


def test_a_changed_index_is_caught_and_a_changed_source_is_not_needed(device):
    x, index = _leaf(3, device=device), T([0, 2], device=device)
    source = x * 1
    result = px.view(source)[index].get()
    source.zero_()
    result.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [1, 0, 1]
    index.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_result_may_be_changed_in_place(device):
    x = _leaf(3, 2, device=device)
    px.view(x)[T([2, 2])].t().reshape(-1).get().mul_(3).sum().backward()
    assert x.grad.tolist() == [[0, 0], [0, 0], [6, 6]]


def test_a_one_to_one_map_is_one_kernel_of_plain_stores():
    x = _leaf(4, 6, dtype=torch.float16)
    result = px.view(x).roll(1, 0).t().flip(0).get()
    with counted() as work:
        result.backward(torch.ones_like(result))
    assert work["launches"] == 1
    assert x.grad.eq(1).all()


@pytest.mark.parametrize("shape", [(3, 1000), (1, 1000), (70, 100)])
def test_a_skewed_gradient_repeats_bit_for_bit_on_any_threads(shape):
    x, index = _leaf(*shape, dtype=torch.float32), torch.randint(100, (100_000,)) * (torch.rand(100_000) > 0.9)
    weight, threads, grads = torch.randn(shape[0], 100_000), torch.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            grads += torch.autograd.grad(px.view(x)[:, index].get(), x, weight)
    finally:
        torch.set_num_threads(threads)
    assert_same(grads[0], grads[1])
    assert_same(grads[0], grads[2])
    torch.testing.assert_close(grads[0], torch.zeros(shape).index_add(1, index, weight), atol=0.05, rtol=1e-3)


def test_backward_allocates_no_expansion():
    x, ranges = _leaf(2, 50, 64, dtype=torch.float32), torch.randint(50, (2, 100, 5))
    result = px.view(x)[:, None].expand(2, 100, 50, 64).gather(2, ranges[..., None].expand(2, 100, 5, 64)).get()
    weight = torch.ones_like(result)
    assert sum(size for size in private.cpu_allocations(lambda: result.backward(weight)) if size > 0) == x.nbytes


@pytest.mark.parametrize("form", range(12))
def test_a_sparse_half_precision_gradient_is_summed_in_rows(form, device, monkeypatch):
    monkeypatch.setattr(sums, "SPARSE_ELEMENTS", 0)
    x = _leaf(3, 40, 17 + form, device=device, dtype=[torch.float16, torch.bfloat16][form % 2])
    index = torch.randint(-3, 3, (7,), device=device) + 45 * (form % 3 == 0) * (torch.arange(7, device=device) == 2)
    key = [(slice(None), index), (1, index, slice(1, None)), (index % 3, index), (T([[2], [2]]), index)][form % 4]
    exact, weight = x.detach().double().requires_grad_(), None
    for source in (x, exact):
        result = px.view(source, mode="fill" if form % 3 == 0 else "raise")[key].flip(0).get()
        weight = torch.randint(200, result.shape, device=device) if weight is None else weight
        result.backward(weight.to(result.dtype))
    assert_same(x.grad, exact.grad.to(x.dtype))


def test_a_sparse_half_precision_gradient_needs_no_wide_copy_of_the_source():
    x = _leaf(4096, 128, dtype=torch.bfloat16)
    result = px.view(x)[torch.randint(4096, (100,))].get()
    weight = torch.ones_like(result)
    assert sum(size for size in private.cpu_allocations(lambda: result.backward(weight)) if size > 0) < 1.2 * x.nbytes


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.complex32], ids=str)
def test_gradients_of_dtypes_that_have_no_sum(dtype, device):
    x = torch.ones(3, device=device).to(dtype).requires_grad_()
    result = px.view(x)[T([2, 2, 0])].get()
    (grad,) = torch.autograd.grad(result, x, T([1.0, 2.0, 4.0], device=device).to(dtype))
    assert_same(grad, T([4.0, 0.0, 3.0]).to(dtype))


def test_a_write_to_a_target_that_overlaps_itself(device):
    old, new = (torch.ones(size, requires_grad=True, device=device) for size in (5, 2))
    x = old.clone()
    px.view(x.unfold(0, 2, 1))[1] = new * 3
    assert x.tolist() == [1, 3, 3, 1, 1]
    x.backward(torch.arange(5.0, device=device))
    assert (old.grad.tolist(), new.grad.tolist()) == ([0, 0, 0, 3, 4], [3, 6])


def _written(x, wrap=px.view):
    y = x.sin()
    wrap(y)[T([2, 0])] = x[1].cos()
    return y.sin()


def test_a_write_under_checkpointing(device):
    x = _leaf(3, 2, device=device)
    expected = torch.autograd.grad(_written(x, lambda y: y).sum(), x)
    torch.testing.assert_close(torch.autograd.grad(checkpoint(_written, x, use_reentrant=False).sum(), x), expected)


def test_batched_gradients_of_a_write():
    assert gradcheck(_written, _leaf(3, 2), check_batched_grad=True)


@pytest.mark.parametrize("backend", ["cpu", "triton"], indirect=True)
def test_a_refused_write_leaves_the_history_alone(device):
    with torch.inference_mode():
        index = T([0], device=device)
    x = _leaf(2, device=device)
    y = x.clone()
    with pytest.raises(RuntimeError, match="Inference tensors"):
        px.view(y)[index] = 5
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 1]


def test_an_undefined_gradient_stays_undefined(device):
    class Cut(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    x = _leaf(3, device=device)
    Cut.apply(px.view(x)[T([0, 2], device=device)].get()).sum().backward()
    assert x.grad is None
