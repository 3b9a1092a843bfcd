"""Two gloo ranks on loopback. They start once and run every scenario; each test reads one scenario's verdict."""

import copy
import datetime
import os
import traceback

import pytest
import torch
import torch.distributed as dist
from torch import nn

import pyindex as px
from tests.helpers import T, ar, assert_same, counted

pytestmark = pytest.mark.skipif(not (dist.is_available() and dist.is_gloo_available()), reason="needs gloo")
I, J = T([3, 0, 3]), T([5, 1])  # noqa: E741


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 6))
        self.head = nn.Linear(2, 1)

    def forward(self, rows, columns):
        return self.head(self.table[rows][:, columns]).square().mean()


def trains_under_ddp(rank, mesh):
    plain = Embedder()
    models = [nn.parallel.DistributedDataParallel(each) for each in (px.fuse(copy.deepcopy(plain)), plain)]
    with counted() as change:
        for model in models:
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range(3):
                optimizer.zero_grad()
                model((I + rank + step) % 4, J - rank).backward()
                optimizer.step()
    assert change["launches"] >= 6
    torch.testing.assert_close(*[model.state_dict() for model in models])


def _spread(x, mesh, dim):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    return distribute_tensor(x, mesh, [Replicate() if dim is None else Shard(dim)])


def _collectives(call):
    with torch.profiler.profile() as profile:
        result = call()
    return result, sum("c10d" in event.name for event in profile.events())


def reads_locally(rank, mesh):
    for rows in (3, 2, 4):
        x = ar(rows, 4, 6).float()
        for chain, dim in (
            (lambda v: v[:, I][..., J], 0),
            (lambda v: v.index_select(2, J).permute(1, 2, 0)[None].half(), 3),
            (lambda v: v[:, I, :1].squeeze().flip(1), 0),
            (lambda v: v[:, [1, 2]].flatten(1).view(len(v), 3, 4)[:, None].expand(len(v), 2, -1, -1).contiguous(), 0),
        ):
            source = _spread(x, mesh, 0)
            with counted() as change:
                y, collectives = _collectives(chain(px.view(source)).get)
            assert (collectives, change["launches"], change["delegated"]) == (0, 1, 0)
            assert (y.placements[0].dim, y.stride()) == (dim, chain(x).stride())
            assert_same(y.full_tensor(), chain(x))
    assert _collectives(y.full_tensor)[1] > 0


def takes_distributed_indices(rank, mesh):
    x, order = ar(4, 6).float(), ar(4, 2) % 6
    with counted() as change:
        y = px.view(_spread(x, mesh, 1))[_spread(I, mesh, None)].get()
    assert change["launches"] == 1
    assert_same(y.full_tensor(), x[I])
    y = px.view(_spread(x, mesh, 0))[:, J % 2].repeat(1, 3).gather(1, _spread(order, mesh, 0)).get()
    assert_same(y.full_tensor(), x[:, J % 2].repeat(1, 3).gather(1, order))


def hands_over_a_sharded_dimension(rank, mesh):
    x = ar(4, 6).float()
    for chain in (
        lambda v: v[I][:, J],
        lambda v: v.index_select(0, I),
        lambda v: v[1:3, J],
        lambda v: v.reshape(2, 12)[:, J],
    ):
        with counted() as change:
            y = chain(px.view(_spread(x, mesh, 0))).get()
        assert (change["launches"], change["delegated"]) == (0, 1)
        assert_same(y.full_tensor(), chain(x))


def keeps_modes(rank, mesh):
    x, bad = ar(4, 6).float(), T([1, 9])
    for dim in (0, 1, None):
        for mode in ("fill", "clip", "wrap"):
            y = px.view(_spread(x, mesh, dim), mode=mode, fill=-1)[bad].get()
            assert_same(y.full_tensor(), px.view(x, mode=mode, fill=-1)[bad].get())
        with pytest.raises(IndexError):
            px.view(_spread(x, mesh, dim))[bad].get()


def has_gradients(rank, mesh):
    x = ar(4, 6).float().requires_grad_()
    x.index_select(0, I).square().sum().backward()
    for dim in (1, None):
        source = _spread(x.detach(), mesh, dim).requires_grad_()
        px.view(source).index_select(0, I).get().square().sum().backward()
        assert_same(source.grad.full_tensor(), x.grad)


def writes(rank, mesh):
    row = ar(2, 6).float()
    for dim in (0, 1, None):
        for value, given in ((2.5, 2.5), (row, row), (row, _spread(row, mesh, 1))):
            x = ar(4, 6).float()
            target = _spread(x.clone(), mesh, dim)
            px.view(target)[I[:2]] = given
            x[I[:2]] = value
            assert_same(target.full_tensor(), x)


def fuse_runs_dtensors_as_written(rank, mesh):
    f, x = px.fuse(lambda x, j: x.index_select(1, j)[:, :1].contiguous()), ar(4, 6).float()
    source, index = _spread(x, mesh, 0), _spread(J, mesh, None)
    y, collectives = _collectives(lambda: f(source, index))
    assert collectives == 0
    assert_same(y.full_tensor(), f(x, J))


SCENARIOS = (
    *(trains_under_ddp, reads_locally, takes_distributed_indices, hands_over_a_sharded_dimension),
    *(keeps_modes, has_gradients, writes, fuse_runs_dtensors_as_written),
)


def _rank(rank, folder):
    from torch.distributed.device_mesh import init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(seconds=60), 2, rank)
    mesh = init_device_mesh("cpu", (2,))
    for scenario in SCENARIOS:
        torch.manual_seed(0)
        try:
            scenario(rank, mesh)
            verdict = "passed"
        except Exception:
            verdict = traceback.format_exc()
        (folder / f"{scenario.__name__}.{rank}").write_text(verdict)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(_rank, (folder,), nprocs=2)
    return folder


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_two_ranks(scenario, verdicts):
    for rank in range(2):
        verdict = (verdicts / f"{scenario.__name__}.{rank}").read_text()
        assert verdict == "passed", verdict
