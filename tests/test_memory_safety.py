"""Inputs that would make a careless kernel stray. The random chains lie against protected pages too."""

import _thread
import contextlib
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pyindex as px
from pyindex import private
from tests.fenced import fenced
from tests.helpers import T, ar, assert_same, device_for


def _untouched(*shape, device="cpu"):
    """A large tensor of bytes whose pages cost nothing until they are written."""
    if device != "cpu":
        return torch.zeros(shape, dtype=torch.uint8, device=device)
    memory = mmap.mmap(-1, torch.Size(shape).numel(), flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=torch.uint8).view(shape)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64, torch.uint32, torch.uint64], ids=str)
def test_indices_at_the_limits_of_their_type(dtype, device):
    x = fenced(ar(5, 3)).to(device)
    for entry in {torch.iinfo(dtype).min, torch.iinfo(dtype).max} - {0}:
        index = T([1, entry], dtype=dtype)
        with pytest.raises(IndexError, match=str(entry)):
            px.view(x, mode="check")[index].get()
        with pytest.raises(IndexError, match=str(entry)):
            px.view(x, mode="check")[index] = 0
        assert px.view(x, mode="fill", fill=-1)[index, 0].tolist() == [3, -1]
        assert px.view(x, mode="clip")[index, 0].tolist() == [3, 12 * (entry > 0)]
        assert px.view(x, mode="wrap")[index, 0].tolist() == [3, entry % 5 * 3]


def test_a_bad_entry_deep_in_a_threaded_read_is_the_first_one():
    x, index = fenced(torch.randn(100_000, 8)), torch.randint(100_000, (200_000,))
    index[[60_000, 150_000]] = T([2**40, -(2**50)])
    with pytest.raises(IndexError, match=str(2**40)):
        px.view(x)[fenced(index)].get()


@pytest.mark.parametrize("misalign", [1, 2, 7])
def test_unaligned_read_only_sources(misalign):
    for x in (torch.randn(9, 33), torch.randn(300, 257).double()):
        source, index = fenced(x, misalign=misalign, read_only=True), torch.randperm(len(x))
        assert_same(px.view(source)[fenced(index, misalign=misalign, read_only=True)].get(), x[index])
        assert_same(px.view(source).t().contiguous().get(), x.t())


@pytest.mark.parametrize(
    "change",
    [
        lambda each: each.resize_(1),
        lambda each: each.set_(T([0])),
        lambda each: each.untyped_storage().resize_(0),
        lambda each: setattr(each, "data", T([0])),
        lambda each: setattr(each, "data", each.data[:1]),
        lambda each: setattr(each, "data", each.data.view(torch.int32)[:4]),
    ],
)
@pytest.mark.parametrize("changed", [0, 1])
@pytest.mark.parametrize("inference", [False, True])
def test_a_tensor_replaced_after_the_view_was_built(change, changed, inference):
    with torch.inference_mode(inference):
        tensors = ar(4), T([3, 2, 1, 0])
        view = px.view(tensors[0])[tensors[1]]
        view.get()
        change(tensors[changed])
        for use in (view.get, lambda: view.put(1)):
            with pytest.raises(RuntimeError):
                use()


def test_a_tensor_whose_storage_was_freed():
    x = ar(4, 4)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        px.view(x)[T([3])].get()


@pytest.mark.parametrize("name", ["cpu", "triton"])
def test_a_source_past_2_to_the_31(name):
    x = _untouched(20001, 131072, device=device_for(name))
    index = T([20000], dtype=torch.int32)
    x[20000, -3:] = 7
    with px.backend(name):
        assert px.view(x)[index, -4:].tolist() == [[0, 7, 7, 7]]
        assert px.view(x).t()[-1][index].tolist() == [7]
        px.view(x).flatten()[T([x.numel() - 1])] = 9
    assert x[-1, -1] == 9


@pytest.mark.parametrize("name", ["cpu", "triton"][: 1 + torch.cuda.is_available()])
def test_an_output_past_2_to_the_31_in_more_than_65535_tiles(name):
    device = device_for(name)
    x = torch.randint(256, (3, 4099), dtype=torch.uint8, device=device)
    index = torch.arange(524_300, device=device) % 3
    with px.backend(name):
        result = px.view(x)[index].get()
    assert result.numel() > 2**31
    for part in (slice(-500, None), slice(None, None, 997)):
        assert_same(result[part], x[index[part]])


def test_peak_memory_is_the_output_alone():
    x, rows, columns = torch.randn(500, 400), torch.randint(500, (300,)), torch.randint(400, (200,))
    view = px.view(x)[rows][:, columns].flip(0).half()
    assert [size for size in private.cpu_allocations(view.get) if size > 0] == [300 * 200 * 2]


def test_an_allocation_failure_is_an_error_and_no_more():
    view = px.view(ar(3, 2))[T([2, 0])]
    with pytest.raises((RuntimeError, MemoryError), match="alloc"):
        view.repeat(2**28, 2**28).get()
    assert view.repeat(1, 2).tolist() == [[4, 5, 4, 5], [0, 1, 0, 1]]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("rank", "delay"), [(2, 0.001), (3, 0.004), (4, 0.01), (5, 0.02), (6, 0.05)])
def test_ctrl_c_at_any_moment_leaves_everything_usable(rank, delay):
    x, index = torch.randn([3] * rank).to(torch.bfloat16), T([2, 0, 1])

    def chain(x):
        return x[..., index].mT.roll(1, 0).double()

    timer = threading.Timer(delay, _thread.interrupt_main)
    with contextlib.suppress(KeyboardInterrupt):
        timer.start()
        while timer.is_alive():
            chain(px.view(x)).get()
    with ThreadPoolExecutor(1) as other:
        assert_same(other.submit(chain(px.view(x)).get).result(timeout=60), chain(x))
