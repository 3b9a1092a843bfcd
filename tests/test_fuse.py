"""What `fuse` makes one kernel of, and that its tensors are eager torch's."""

import collections
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import pyindex as px
from tests.fusing import check, check_random_read, check_random_write, run_cell
from tests.helpers import T, ar, assert_same, counted

Window = collections.namedtuple("Window", "start stop")


def _arguments(device="cpu"):
    module = nn.Module()
    module.width, module.inner = 2, types.SimpleNamespace(sizes=[3, -1], window=Window(1, 4))
    module.register_buffer("columns", T([4, 0], device=device))
    tensors = {
        "x": ar(4, 6).float(),
        "cube": ar(2, 4, 6).half(),
        "i": T([3, 0, 3]),
        "j": T([5, 1], dtype=torch.int32),
        "order": T([[2, 0, 3, 1], [1, 3, 0, 2]]),
        "mask": T([True, False, True, True]),
        "zero_d": T(1),
    }
    others = {
        "m": module,
        "n": 2,
        "rows": [2, 0],
        "array": np.array([1, 3]),
        "number": np.int64(1),
        "span": slice(1, 3),
    }
    return {name: tensor.to(device) for name, tensor in tensors.items()} | others


def check_text(body, kernels=None, device="cpu"):
    arguments = _arguments(device)
    function = run_cell(f"def f({', '.join(arguments)}):\n    {body}\n")["f"]
    return check(function, *arguments.values(), kernels=kernels)


WORKLOADS = [
    "x[i][:, j]",
    "cube.narrow(1, n - 1, n).index_select(0, i % 2).unsqueeze(1).index_select(3, j).squeeze(1)",
    "cube[order[n - 1, 1:][1:n]].flatten(0, 1)[: n + 1].repeat_interleave(4, 1)",
    "x[order[zero_d, zero_d : zero_d + 2]].movedim(0, 1)",
    "x[:n].to(torch.bfloat16)[order % 2][:, None]",
    "cube.unsqueeze(1).expand(-1, n, -1, -1).flatten(0, 1)",
    "x[order.flatten()].view(2, 4, -1).permute(2, 0, 1).contiguous()[None]",
    "cube.roll((-1, -n), (1, 2)).view(2, 2, 2, 3, 2).transpose(2, 3).contiguous().view(-1, 4)",
    "cube.gather(1, order[:, :n, None].repeat(1, 1, cube.size(-1)))",
    "torch.gather(cube, dim=1, index=order.unsqueeze(-1).expand(-1, -1, cube.shape[2]))",
    "x.index_select(0, order[0])",
    "x[mask]",
    "x.flatten().unfold(0, 5, 1)[i].long()",
]


@pytest.mark.parametrize("text", WORKLOADS)
def test_workloads_are_one_kernel(text, backend, device):
    assert torch.is_tensor(check_text(f"return {text}", kernels=int(backend != "torch"), device=device))


@pytest.mark.parametrize(
    "text",
    [
        "x[i][:, m.columns][:, : m.width]",
        "x[i][:, m.inner.window.start : m.inner.window[1]].reshape(m.inner.sizes)",
        "x[i].view(*m.inner.sizes).narrow(1, min(n, 1), max(len(rows), x.dim()))",
        "x[i].reshape(i.shape + (x.numel() // x.size(0) % 7,))[:, rows[n - 2] : -int(zero_d)]",
        "x[i].view(*i.shape[:1], -1, x.ndim).to(cube.dtype).to(x.device)",
        "x[i].to(device='cpu', dtype=torch.int32, non_blocking=True).to(cube).mT",
        "x[i][:, j - 1][:, span]",
        "x[i][:, x[0] > 2.5]",
        "x[:, j][~mask]",
        "x[rows][:, array]",
        "x[[1, n]][:, [0, n, 5]][number]",
        "x[i][:, None].expand(-1, 2, -1)",
        "x[i].unfold(1, 3, 1)",
        "x[i.flip(0)[:n]][order[0, 1]]",
        "x[i.sort().values[:n].flip(0)]",
        "x[torch.arange(2)[:, None], order[order[0] % 2][:2]]",
        "x[i].repeat_interleave(i, dim=0)",
        "torch.flip(torch.roll(torch.index_select(input=x, dim=0, index=i), 1, 0), [1])",
        "torch.take_along_dim(x[:n], order - 1, 1).T",
        "x[i].repeat_interleave(order[0][i], dim=0)",
        "x[torch.tensor([3, 0])][:, torch.tensor([[n], [-1]], dtype=torch.int32)]",
        "x[i][torch.arange(len(i), device=x.device)[:, None], j]",
        "x[i].index_select(1, torch.arange(0, x.shape[1], n))",
        "x[i][:, range(n)].flip(0)[slice(1, None)].flip(1)",
        "x[i][:, number : number + 2].roll(number, 1)",
        "x[i].view(torch.int32)[0]",
        "x.to(torch.float64, copy=True)[i][:, j]",
    ],
)
def test_ordinary_arguments_do_not_cut_a_chain(text):
    assert torch.is_tensor(check_text(f"return {text}", kernels=1))


@pytest.mark.parametrize(
    "text",
    ["x[n]", "x[span].t()[None]", "x[zero_d][n:]", "x[number]", "x.view(-1).reshape(n, -1).float()", "x[m.width]"],
)
def test_views_stay_views(text):
    check_text(f"y = {text}; y.zero_(); return y", kernels=0)


@pytest.mark.parametrize(
    "text",
    [
        "x[i][::-1]",
        "x[i.short()]",
        "x[j[None, 1:], order.t()]",
        "x[i].gather(0, order.short())",
        "x.take_along_dim(j[None], 1)",
        "x.take_along_dim(order[:1] * 5, 1)",
        "x[i + 1]",
        "x[[0, 9]]",
        "x.index_select(0, -i)",
        "x[i][9]",
        "x[i].t().view(-1)",
        "x[i][:, 1:].view(-1)",
        "x[i][mask]",
        "x[i].flip(0, 0)",
        "x[i].flip(axis=0)",
        "torch.flip(x[i], 0)",
        "torch.reshape(x[i], 9, 2)",
        "x[i].reshape(shape=18)",
        "x[i].unflatten(1, 6)",
        "x[i].movedim(0, (1,))",
        "x[i].half(non_blocking=True)",
        "x[i].contiguous(torch.contiguous_format)",
        "x[i].flatten(1.0)",
        "x[i].narrow(0, True, 1)",
        "x[i[:0]].flip(0)",
        "x[i][[]]",
        "x[i][[[0, 1], [2, 0]]]",
        "x[i].narrow(0, i[1:2], 1)",
        "x[i].unsqueeze(mask[0])",
        "x[i][:, j.short() - 1]",
        "x[i][zero_d + 1][zero_d > 0]",
        "x[i][1.5]",
        "x[i][torch.tensor([1.5])]",
        "x[i][torch.arange(-n)]",
        "x[i][slice()]",
        "x[i].flip(range(n))",
        "x[i][torch.tensor(n)].flip(0)",
        "x[i][:, 'a']",
        "x[mask.byte()]",
        "x[i].to('meta').shape",
        "torch.repeat_interleave(i.flip(0))",
        "torch.index_select(x[i], 1, j, out=torch.empty(0))",
        "x.gather(0, order, sparse_grad=True)",
        "x.to_sparse().index_select(0, i).to_dense()",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_decides_what_is_accepted_and_what_is_raised(text):
    check_text(f"return {text}")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_list_of_0_d_tensors_is_read_as_torch_reads_it():
    assert check_text("return x[i][[zero_d, n]]").tolist() == 2
    assert check_text("both = [zero_d, zero_d, n]; return x[i][both[1:]]").tolist() == 2
    assert check_text("x[[zero_d, n]] = cube[0, 0, j][0].float(); return x[1]").tolist() == [6, 7, 5, 9, 10, 11]


def test_take_along_dim_wraps_as_in_torch(backend, device):
    assert torch.is_tensor(check_text("return x.flip(0).take_along_dim(order[:1] * 5, 1)", device=device))


def test_a_result_is_a_copy_wherever_eager_torchs_is():
    check_text("y = x[i].view(-1); y += 1; x[i][0] = 7; x[n][j] = 7; return y")
    check_text("y = x[i][:, :n]; y.contiguous().zero_(); y.reshape(-1).zero_(); return y", kernels=1)


@pytest.mark.parametrize("key", [(..., 0), (..., slice(3)), (slice(None), slice(2), slice(None, None, 50))])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_wide_gaps_are_narrowed_but_kept(key, requires_grad):
    def f(x, i):
        return x[i][key]

    x, i = torch.rand(9, 5, 400, requires_grad=requires_grad), T([8, 1, 1, 0])
    actual, expected = px.fuse(f)(x, i), f(x, i)
    assert_same(actual, expected)
    assert actual.untyped_storage().nbytes() * 10 < expected.untyped_storage().nbytes()
    for dim in range(actual.dim() - 1):
        ours, theirs = (y.flatten(dim, dim + 1).data_ptr() == y.data_ptr() for y in (actual, expected))
        assert ours == theirs
    assert not actual.is_contiguous()


@pytest.mark.parametrize(
    "body",
    [
        "x[i] = 1.5",
        "x[:, j] = x.new_ones(2)",
        "x[mask] = 0",
        "x[x > 7] = zero_d.float()",
        "x[mask] = x[:3] + 1",
        "x[rows, n:] = cube[0, :2, 2:].float()",
        "x[i[:2]] = x[i[1:]]",
        "cube[n - 1][order[0]] = x.half()[order[1]].flip(1)",
        "x[:, m.columns] = cube.float()[0][:, j]",
    ],
)
def test_assignments_run_as_kernels(body, backend, device):
    with counted() as change:
        check_text(body, device=device)
    assert (change["launches"] > 0) == (backend != "torch")


def test_a_copy_between_two_tensors_needs_no_temporary():
    def direct(a, i, b, j):
        a[i] = b[j]

    def by_view(a, i, b, j):
        px.view(a)[i] = px.view(b)[j]

    arguments = torch.zeros(4, 3), T([0, 2]), torch.ones(5, 3), T([4, 4])
    with counted() as change:
        by_view(*arguments)
    check(direct, *arguments, kernels=change["launches"])


@pytest.mark.parametrize(
    "body",
    [
        "x[1:] = x[:-1].clone()",
        "x[i[:2]], x[i[1:]] = x[i[1:]], x[i[:2]]",
        "x[i] += 1",
        "x[i] = x[:3]",
        "x[i] = cube[0, :3]",
        "x[i] = x[:2] + 1",
        "x[i] = [1.0]",
        "x[i + 1] = -1",
        "i[i // 3] = 2",
        "order[order % 2] = 2**70",
        "y = x.byte(); y[i] = 300; y[j % 4] = -1; return y",
        "cube[i % 2] = 1e9",
        "cube[i % 2] = 65519.0",
        "y = x.bfloat16(); y[i] = 1e39; return y",
        "x[:1].expand(4, 6)[i[:1]] = 5",
        "x[:, 0] = x[:, j][:, 0]",
        "rows[n - 2] = x[i][:, j]; return rows",
        "x.requires_grad_()[i] = 1",
        "w = torch.ones(6, requires_grad=True); y = x * w; x[i] = 0; y.sum().backward()",
        "w = torch.ones(6, requires_grad=True); x[i] = w * 2; x.sum().backward(); return w.grad",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_assignments_do_as_torch_does(body):
    check_text(body)


def test_gradients(backend, device):
    body = "x.requires_grad_(); y = x[i][:, j].flip(0); y += 1; return torch.autograd.grad((y * y).sum(), x)"
    check_text(body, device=device)


def test_a_graph_that_saves_nothing_can_be_walked_twice():
    check_text("y = x.requires_grad_().t().flip(0); y.sum().backward(); y.sum().backward(); return x.grad")


def test_a_value_is_fused_where_its_assignment_is_not():
    check_text("cube[0, span, :2] = x[i[:2]][:, j]; cube[0][span] = x[i][1:]", kernels=2)


@pytest.mark.parametrize("length", [4, 10_000])
def test_the_inputs_of_a_nested_index_may_change_before_backward(length):
    def f(x, table, i):
        y = x.requires_grad_()[table[i]]
        table.zero_()
        i.zero_()
        return torch.autograd.grad(y.sum(), x)

    assert check(f, torch.rand(3), ar(length) % 3, T([1, 2, 2]))[0].tolist() == [0, 1, 2]


def test_new_numbers_and_lengths_compile_nothing():
    f = px.fuse(lambda x, i, a: x[i][:, a : a + x.shape[0] // 4].flip(0))
    x = torch.rand(40, 50)
    f(x, torch.randint(40, (20,)), 2)
    with counted() as change:
        for n in range(21, 30):
            i = torch.randint(40, (n,))
            assert_same(f(x, i, n), x[i][:, n : n + 10].flip(0))
    assert (change["launches"], change["compiles"]) == (9, 0)


def test_one_site_serves_values_of_every_kind():
    def f(x, key, m):
        return x[key][m.key]

    fused, x = px.fuse(f), ar(4, 4, 4)
    keys = [1, T([1, 2]), slice(1, 3), [0, 3], None, ..., T(2), (0, T([1, 3])), True, np.array([2, 0])]
    for first in keys * 2:
        for second in (0, T([0]), slice(1)):
            holder = types.SimpleNamespace(key=second)
            assert_same(fused(x, first, holder), f(x, first, holder))


def test_a_function_mode_sees_every_step():
    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    f, x, i, seen = px.fuse(lambda x, i: x[i].flip(0)), ar(3), T([1, 2]), []
    f(x, i)
    with Log():
        f(x, i)
    with torch.device("cpu"), counted() as change:
        f(x, i)
    assert (seen, change["launches"]) == (["__getitem__", "flip"], 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("check_random", [check_random_read, check_random_write])
def test_random_programs(check_random):
    with counted() as change:
        for form in range(24):
            for size in range(2):
                check_random(form, size)
    assert change["launches"] > 20
