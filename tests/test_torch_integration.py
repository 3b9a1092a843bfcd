"""Views and fused functions among the rest of PyTorch."""

import concurrent.futures
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import pyindex as px
from tests.helpers import T, ar, assert_same, counted, needs_torchscript

I, J = T([3, 0, 3]), T([5, 1])  # noqa: E741
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def eager(x, i, j):
    return x[i][:, j].flip(0).unsqueeze(0)


@px.fuse
def fused(x, i, j):
    return x[i][:, j].flip(0).unsqueeze(0)


def viewed(x, i, j):
    return px.view(x)[i][:, j].flip(0).unsqueeze(0).get()


@pytest.fixture(params=[fused, viewed])
def f(request):
    return request.param


def reads(x, i, j):
    v, bad = px.view(x), i * 3 - 5
    return (
        v[1:, ::-2, None][[0, 2]].roll(1, 0).T.get(),
        px.view(x, mode="fill", fill=-1)[bad].half().get(),
        px.view(x, mode="clip").index_select(0, bad).get(),
        px.view(x, mode="wrap").gather(0, bad[None]).get(),
        v.oindex[i, j].flatten().repeat(2).repeat_interleave(2).get(),
        v.vindex[px.view(i)[:2], j][None].expand(2, -1).contiguous().get(),
        v[x[:, 0] > 1].get(),
        v[np.array([1, 2]), i[0]].get(),
        torch.cat([v[i], x]) + v[i].sum() * len(v),
        px.functional.index_select(x, 1, j),
    )


def writes(x, i, j):
    y = x.clone()
    px.view(y)[:, j].flip(0).put(x[:, :2])
    px.view(y)[i] = px.view(x)[:3]
    px.view(y)[i].put(2, reduce="sum")
    px.view(y, mode="fill")[i + 1].put(x[0] * 9, reduce="amax")
    px.view(y)[y > 20] = 0
    px.view(y)[:, 1:] = y[:, :-1]
    cache = x.repeat(30, 2)
    px.view(cache)[i, 3:9] = x[:3]
    px.view(cache).T[j, i[:2]].put(x[0, 2:4], reduce="sum")
    return y, cache


@px.fuse
def statements(x, i, j):
    y, n = x.clone(), i.shape[0]
    y[:, j] = torch.flip(x[:, j], [0])
    y[n] = [x, y][n - 3][i][n - 1]
    return y, y[i].view(abs(n), -1)[:, : n - 1], *[y[k][j] for k in range(2)]


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i, j):
        return self.function(x, i, j)


def compiled(function, *args):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="eager")


def exported(function, *args):
    return torch.export.export(Calls(function), args).module()


@pytest.mark.parametrize("trace", [compiled, exported])
@pytest.mark.parametrize("function", [reads, writes, statements])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_traced_programs_take_new_values(trace, function):
    traced = trace(function, torch.zeros(4, 6) + 2, T([0, 1, 2]), T([0, 1]))
    for actual, expected in zip(traced(ar(4, 6).float(), I, J), function(ar(4, 6).float(), I, J), strict=True):
        assert_same(actual, expected)


def test_compile_with_gradients_and_changing_sizes(f):
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    traced = torch.compile(f, fullgraph=True, dynamic=True, backend=count)
    for rows in (7, 9):
        x, i = torch.rand(rows, 6, requires_grad=True), torch.randint(rows, (rows + 4,))
        torch.testing.assert_close(*[torch.autograd.grad(g(x, i, J).square().sum(), x) for g in (traced, eager)])
    assert len(graphs) == 1


def test_a_fused_module_compiles_and_exports():
    class Picker(nn.Module):
        def forward(self, x, i, j):
            return x[i][:, j].flip(0)[None]

    model, x = px.fuse(nn.ModuleList([Picker()]))[0], torch.rand(4, 6)
    assert_same(compiled(model)(x, I, J), eager(x, I, J))
    assert_same(compiled(Calls(model))(x, I, J), eager(x, I, J))
    for strict in (False, True):
        assert_same(torch.export.export(model, (x, I, J), strict=strict).module()(x, I, J), eager(x, I, J))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_graph_breaks(f):
    def broken(x, outside):
        v = px.view(x)[I]
        for _ in range(2):
            torch._dynamo.graph_break()
            x = x + f(x, I, J).sum()
        return x + v.get()[0] + outside.get()

    torch.compiler.reset()
    x = ar(4, 6).float()
    assert_same(torch.compile(broken, backend="eager")(x, px.view(x)[I][0]), broken(x, px.view(x)[I][0]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda g, x: torch.vmap(g, (0, None, None))(torch.stack([x, -x]), I, J),
        lambda g, x: torch.vmap(g, (None, 0, 0))(x, torch.stack([I, I - 1]), torch.stack([J, -J])),
        lambda g, x: torch.func.grad(lambda x: g(x, I, J).square().sum())(x),
        lambda g, x: torch.func.jvp(lambda x: g(x, I, J), (x,), (x * 2,))[1],
        lambda g, x: torch.func.hessian(lambda x: g(x, I, J).pow(3).sum())(x),
        lambda g, x: torch.func.grad(lambda w: (g(x, I, J) * w).sum())(T(2.0)),
        lambda g, x: torch.func.functionalize(g)(x, I, J) + 0,
        pytest.param(lambda g, x: torch.jit.trace(g, (x, I, J))(-x, I - 1, J), marks=needs_torchscript),
        lambda g, x: torch.fx.experimental.proxy_tensor.make_fx(g)(x, I, J)(-x, I - 1, J),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_transforms(f, transform):
    x = ar(4, 6).double()
    f(x, I, J)
    assert_same(transform(f, x), transform(eager, x))


def test_symbolic_tracing_sees_a_fused_function_as_written():
    assert torch.fx.symbolic_trace(fused).code == torch.fx.symbolic_trace(eager).code


def test_autocast(f, backend, device):
    x, w = torch.rand(4, 6, device=device, requires_grad=True), torch.rand(2, 2, device=device)
    with torch.autocast(device, torch.bfloat16), counted() as change:
        results = [(g(x, I.to(device), J.to(device)), g(x, I.to(device), J.to(device)) @ w) for g in (f, eager)]
    assert change["launches"] == (0 if backend == "torch" else 2)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(result[1].sum(), x) for result in results])


def test_float16_under_bfloat16_autocast(device):
    x = torch.zeros(2, dtype=torch.float16, device=device)
    with torch.autocast(device, torch.bfloat16):
        px.view(x)[[1]] = 3.0
        assert px.view(x, mode="fill", fill=7)[:0][[1]].tolist() == [7]
    assert x.tolist() == [0, 3]


def test_inference_mode(f):
    outside = nn.Parameter(torch.rand(4, 6))
    f(outside, I, J)
    with torch.inference_mode(), counted() as change:
        inside = outside.clone()
        results = f(outside, I, J), f(inside, I.clone(), J)
    assert change["launches"] == 2
    for result in results:
        assert result.is_inference() and not result.requires_grad
        assert_same(result, eager(inside, I, J))
    assert not f(inside, I, J).is_inference()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(f, reentrant):
    x = torch.rand(4, 6, requires_grad=True)
    with counted() as change:
        checkpoint(lambda x: f(x.sin(), I, J).square(), x, use_reentrant=reentrant).sum().backward()
    assert change["launches"] >= 3
    torch.testing.assert_close(x.grad, torch.autograd.grad(eager(x.sin(), I, J).square().sum(), x)[0])


class Tagged(torch.Tensor):
    pass


def test_parameters_and_subclasses(f):
    x = torch.rand(4, 6)
    with counted() as change:
        assert_same(f(nn.Parameter(x), I, J), eager(x, I, J))
    assert change["launches"] == 1
    for args in ((x.as_subclass(Tagged), I, J), (x, I, J.as_subclass(Tagged))):
        result = f(*args)
        assert type(result) is Tagged and torch.equal(result, eager(x, I, J))


def test_meta_and_fake_tensors(f):
    with counted() as change:
        meta = f(torch.empty(4, 6, device="meta"), I.to("meta"), J)
        with FakeTensorMode() as mode:
            fake = f(torch.empty(4, 6), mode.from_tensor(I), mode.from_tensor(J))
    assert meta.is_meta and fake.fake_mode is mode
    assert (meta.shape, fake.shape, change["launches"]) == ((1, 3, 2), (1, 3, 2), 0)


def test_threads(f):
    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for size in range(2, 40, 3):
            x = torch.rand(size, 6, generator=generator).to([torch.float32, torch.float64][seed % 2])
            i = torch.randint(size, (size + seed,), generator=generator)
            assert_same(f(x, i, J), eager(x, i, J))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


class Batches:
    """Each item is large enough for the CPU back end to share it among threads."""

    def __init__(self):
        self.x = torch.rand(600, 600)

    def __len__(self):
        return 2

    def __getitem__(self, number):
        i = ar(600).roll(number + 1)
        with counted() as change:
            same = [torch.equal(f(self.x, i, i), eager(self.x, i, i)) for f in (fused, viewed)]
        return all(same), change["launches"]


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_data_loader_workers_after_the_parent_has_used_its_threads(start):
    batches = Batches()
    assert batches[0] == (True, 2)
    loader = DataLoader(copy.copy(batches), None, num_workers=1, multiprocessing_context=start, timeout=120)
    assert list(loader) == [[True, 2]] * 2


@needs_gpu
def test_side_streams(f):
    stream = torch.cuda.Stream()
    x, i, j = torch.zeros(4, 6, device="cuda"), I.cuda(), J.cuda()
    f(x, i, j)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        result = f(x.fill_(3), i, j)
    stream.synchronize()
    assert_same(result, eager(x, i, j))


@needs_gpu
def test_cuda_graphs(f):
    @px.fuse
    def step(x, i, j):
        x[x < 0.5] = 0.0
        px.view(x)[x > 0.9] = 1.0
        return f(x, i, j)

    x, i, j, graph = torch.rand(4, 6, device="cuda"), I.cuda(), J.cuda(), torch.cuda.CUDAGraph()
    step(x, i, j)
    with torch.cuda.graph(graph):
        result = step(x, i, j)
    fresh = torch.rand_like(x)
    x.copy_(fresh)
    i.copy_(T([1, 2, 0]))
    graph.replay()
    assert_same(result, step(fresh, i, j))
