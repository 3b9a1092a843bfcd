"""What the Triton back end compiles to, and how it launches. None of it needs a GPU."""

import ast
import re
import subprocess
import sys

import pytest
import torch
import triton

import pyindex as px
from bench.gpu_code import access_widths
from bench.stand_in import stand_in
from pyindex import k2
from pyindex.backends.triton import runtime
from pyindex.errors import BackendError, OutOfRangeError
from tests.helpers import T, assert_same
from tests.triton_cases import TILED, data, deterministic, index


def meta(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="meta")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64, torch.complex64])
def test_rows_of_any_multiple_of_16_bytes_move_as_vectors(dtype):
    views = [
        px.view(meta(100, vectors * 16 // dtype.itemsize, dtype=dtype))[meta(count)]
        for vectors in (1, 3, 9, 16, 257)
        for count in (5, 100_000)
    ]
    for view in {view.explain(target="sm_90").source: view for view in views}.values():
        code = view.explain(target="sm_90")
        assert access_widths(code.assembly, "ld") == [128, 64]
        assert access_widths(code.assembly, "st") == [128]
        assert code.spills == 0


@pytest.mark.parametrize("name", TILED)
def test_each_kind_of_tile_compiles_well(name):
    x, chain = TILED[name]("cpu")
    code = chain(px.view(x)).explain(target="sm_90")
    assert code.spills == 0 and code.registers <= 96
    assert not re.search(r"\b(div|rem)\.[su]", code.assembly)
    if name in ("reversed bytes", "narrowing", "rolled", "flattened window", "transpose"):
        assert access_widths(code.assembly, "ld")[0] == access_widths(code.assembly, "st")[0] == 128
    calls = [node for node in ast.walk(ast.parse(code.source)) if isinstance(node, ast.Call)]
    accesses = [call for call in calls if ast.unparse(call.func) in ("tl.load", "tl.store")]
    assert accesses and all(call.keywords[0].arg == "mask" for call in accesses)


def test_a_gather_on_the_last_axis_loads_along_its_rows():
    """With its threads across the rows, the whole tile would pass through shared memory to be stored."""
    source = px.view(meta(4096, 256, dtype=torch.float32))[:, meta(128)].explain(target="sm_90").source
    assert runtime.Kernel(source, 0).binary_for("sm_90").metadata.shared <= 1024


@pytest.mark.parametrize(("target", "text"), [("sm_80", ".target sm_80"), ("sm_100", "sm_100"), ("gfx942", "gfx942")])
def test_other_targets(target, text):
    for name in ("narrowing", "rows then columns"):
        x, chain = TILED[name]("cpu")
        code = chain(px.view(x)).explain(target=target)
        assert text in code.assembly
        assert code.spills == (None if target == "gfx942" else 0)


def test_an_unknown_target():
    with pytest.raises(ValueError, match=r"unknown target 'h100'.*sm_90"):
        px.view(meta(4))[meta(2)].explain(target="h100")


@pytest.mark.parametrize("mode", ["raise", "check", "fill", "clip", "wrap"])
def test_only_the_default_mode_asserts(mode):
    code = px.view(meta(9, 4), mode=mode)[meta(5)].explain(target="sm_90")
    assert ("__assertfail" in code.assembly) == (mode == "raise")
    assert code.spills == 0


def test_a_simple_slice_has_no_division():
    assert "divide" not in px.view(meta(900))[5:700].float().explain(target="sm_90").source


def test_one_compiled_kernel_serves_every_value_of_its_arguments():
    x = data((40, 8), torch.float32, "cpu")
    with stand_in() as driver:
        for start, count in [(1, 16), (16, 3), (7, 700), (32, 2)]:
            i = index((count,), 8, "cpu")
            assert_same(px.view(x)[start:][i].get(), x[start:][i])
    (loaded,) = driver.loaded
    assert set(loaded.signature.values()) == {"i64"} and not loaded.constants and not any(loaded.attrs.values())
    assert [launch.grid for launch in driver.launches] == [(1, 1, 1), (1, 1, 1), (3, 1, 1), (1, 1, 1)]
    assert all(type(arg) is int and -(2**63) <= arg < 2**63 for launch in driver.launches for arg in launch.args)


def test_a_launch_takes_the_current_stream_and_leaves_the_current_device():
    x, i = torch.ones(4), T([1, 2])
    with stand_in(devices=2) as driver:
        for driver.device, driver.stream in [(0, 11), (1, 12), (0, 13)]:
            device = driver.device
            px.view(x)[i].get()
            assert driver.device == device
    assert [launch[:2] for launch in driver.launches] == [(0, 11), (0, 12), (0, 13)]


def test_only_check_mode_waits_for_the_device(monkeypatch):
    reads, read_report = [], runtime._read_report
    monkeypatch.setattr(runtime, "_read_report", lambda *args: reads.append(args) or read_report(*args))
    with stand_in():
        px.view(torch.ones(4))[T([1, 2])].get()
        assert not reads
        with pytest.raises(OutOfRangeError, match="index 4 "):
            px.view(torch.ones(4), mode="check")[T([1, 4])].get()


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx942"])
def test_writes_gradients_and_ragged_kernels_compile_without_spills(target):
    x, i = torch.zeros(9, 8, requires_grad=True), index((40,), 9, "cpu")
    rows = px.Ragged([[0, 2], [], [-1, 1]], dtype=torch.int32)
    with stand_in(target) as driver:
        px.view(x)[i].get().sum().backward()
        px.view(x).repeat(3, 1).get().sum().backward()
        px.view(torch.zeros(9, 8, dtype=torch.uint8))[i].put(1, reduce="amax")
        px.view(torch.zeros(9, 8, dtype=torch.float16))[i].put(1, reduce="sum")
        with deterministic():
            px.view(torch.zeros(9, 8))[i] = torch.ones(40, 8)
        assert k2.index_and_sum(T([1.0, 2.0, 4.0]), rows).tolist() == [5, 0, 2]
        assert rows[T([2, 0])].tolist() == [[-1, 1], [0, 2]]
    assert_same(x.grad, (i.bincount(minlength=9) + 3.0)[:, None].expand(9, 8))
    assert driver.compiled and not any(code.spills for code in driver.compiled)


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx942"])
def test_atomic_sums_of_bfloat16_compile(target):
    with stand_in(target, runs=False) as driver:
        px.view(torch.zeros(9, 8, dtype=torch.bfloat16))[T([1, 1])].put(1, reduce="sum")
    assert "atomic_add" in driver.loaded[-1].fn.src


def test_atomics_are_kept_from_sums_that_must_repeat():
    x, i = torch.zeros(9, 8, requires_grad=True), index((20, 8), 9, "cpu")

    def is_atomic(chain):
        driver.launches.clear()
        chain(px.view(x)).get().sum().backward()
        return any("atomic_add" in launch.source for launch in driver.launches)

    with stand_in() as driver:
        assert not is_atomic(lambda x: x[i[:, 0]])
        assert is_atomic(lambda x: x.gather(0, i))
        with deterministic():
            assert not is_atomic(lambda x: x.gather(0, i))


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with triton.knobs.cache.scope(), pytest.raises(BackendError, match="TRITON_CACHE_DIR"):
        triton.knobs.cache.dir = str(tmp_path / "file" / "cache")
        px.view(meta(9))[meta(5)].explain(target="sm_90")


def test_a_damaged_cache_is_named_or_rebuilt(tmp_path):
    view = px.view(meta(9))[meta(5)]
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        assembly = view.explain(target="sm_90").assembly
        for file in tmp_path.rglob("*.json"):
            file.write_text("{")
        try:
            assert view.explain(target="sm_90").assembly == assembly
        except BackendError as error:
            assert str(tmp_path) in str(error)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
class TestOnAGpu:
    def test_a_cuda_graph_replays_reads_writes_and_gradients(self):
        x, i = data((50, 8), torch.float32, "cuda"), index((70,), 50, "cuda")
        mask, results = x > 0, []

        def step():
            leaf = x.clone().requires_grad_()
            rows = px.view(leaf)[i].get()
            masked = x.clone()
            px.view(masked)[mask] = 0.0
            results[:] = rows.detach(), torch.autograd.grad(rows, leaf, torch.ones_like(rows))[0], masked

        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph):
            step()
        i.random_(50)
        graph.replay()
        counts = i.bincount(minlength=50).float()[:, None].expand(50, 8)
        for result, expected in zip(results, [x[i], counts, x.masked_fill(mask, 0)], strict=True):
            assert_same(result, expected)

    def test_a_bad_entry_is_a_device_assert(self):
        code = "import torch, pyindex; pyindex.view(torch.ones(3).cuda())[torch.tensor([1, 3]).cuda()].get().cpu()"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode != 0 and "an index is out of range" in done.stdout + done.stderr
