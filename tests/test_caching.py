"""Plans and kernels are cached by structure, in bounded memory, for any number of threads and processes."""

import gc
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pyindex as px
from pyindex.backends import common
from pyindex.host import site
from pyindex.plan import steps
from tests.helpers import T, ar, assert_same, counted, run_python


def _varied(draw, device="cpu"):
    rows, columns = draw.randint(4, 20), draw.randint(8, 20)
    x = torch.randn(rows, 3, columns, device=device)
    index = torch.randint(rows, (draw.randint(2, 9),), device=device)
    key = (index, draw.randrange(-3, 3), slice(draw.randint(0, 2), draw.randint(5, 30)))
    assert_same(px.view(x)[key].unsqueeze(0).get(), x[key].unsqueeze(0))


def test_new_numbers_compile_nothing(device):
    draw = random.Random(0)
    with counted() as work:
        for _ in range(100):
            _varied(draw, device)
    assert work["compiles"] <= 4


def test_new_numbers_plan_nothing(monkeypatch):
    draw = random.Random(0)
    for _ in range(100):
        _varied(draw)
    monkeypatch.setattr(site.Site, "_trace", None)
    for _ in range(100):
        _varied(draw)


def test_a_new_fill_or_scalar_compiles_nothing(device):
    x, index = ar(4, device=device), T([0, 9], device=device)
    with counted() as work:
        for number in range(20):
            px.view(x, mode="fill")[index] = number
            assert px.view(x, mode="fill", fill=-number)[index].tolist() == [number, -number]
    assert work["compiles"] <= 4


def test_caches_hold_no_tensors():
    x, index = torch.randn(7, 5, 3, 2), T([1, 2])
    px.view(x)[index].roll(1, 2).get()
    px.view(x)[:, index].flip(0).put(1.0)
    references = [weakref.ref(x), weakref.ref(index)]
    del x, index
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_changing_shapes_hold_memory_flat():
    draw = random.Random(0)

    def blocks_after(calls):
        for _ in range(calls):
            _varied(draw)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(1000)
    assert blocks_after(4000) - before < 400


def test_threads_compile_and_evict_each_others_kernels(monkeypatch):
    monkeypatch.setattr(common, "MAX_KERNELS", 1)
    monkeypatch.setattr(site, "MAX_SITES", 1)
    x, index = torch.randn(300, 7, 100), torch.randint(7, (9,))

    def work(seed):
        for dtype in random.Random(seed).choices([torch.int16, torch.float64, torch.half, torch.int8], k=6):
            assert_same(px.view(x)[:, index].flip(0).to(dtype).get(), x[:, index].flip(0).to(dtype))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_long_chain_plans_in_linear_work(monkeypatch):
    applied, apply_step = [], steps.apply_step
    monkeypatch.setattr(steps, "apply_step", lambda *args: applied.append(1) or apply_step(*args))
    x, order = ar(6, 5), T([4, 0, 3, 1, 2, 5])
    view, expected = px.view(x), x
    for _ in range(200):
        view, expected = (each[order].t().flip(0)[None][0].t()[:, :] for each in (view, expected))
    assert_same(view.get(), expected)
    assert len(applied) <= 2 * 1400


def test_limits_are_refused_at_once():
    view, index, nested = px.view(ar(1)), px.view(T([0])), [0]
    with pytest.raises(ValueError, match="64"):
        view[(None,) * 64]
    with pytest.raises(ValueError, match="nest"):
        for _ in range(100):
            index = view[index]
    for _ in range(10_000):
        nested = [nested]
    with pytest.raises(ValueError, match="nest"):
        view[nested, ...]


def test_the_import_is_light_and_the_cpu_needs_no_triton():
    run_python("""
        import sys, torch
        before = set(sys.modules)
        sys.modules["triton"] = None
        import pyindex as px
        view = px.view(torch.arange(3))[torch.tensor([2])]
        loaded = {name.split(".")[0] for name in set(sys.modules) - before}
        assert not loaded & {"llvmlite", "rich", "matplotlib", "sympy"}
        assert view.tolist() == [2]
        with px.backend("triton"):
            try:
                view.get()
            except px.BackendError as error:
                assert "triton" in str(error)
            else:
                raise AssertionError
    """)
