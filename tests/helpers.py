import contextlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import pyindex as px

T = torch.tensor
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


def ar(*shape, **options):
    return torch.arange(torch.Size(shape).numel(), **options).reshape(shape)


def device_for(backend):
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"


def bits(tensor):
    """The tensor's bytes, with every NaN made alike."""
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if tensor.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        tensor = torch.where(tensor.isnan(), torch.nan, tensor)
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1).view(torch.uint8)


def assert_same(actual, expected):
    assert type(actual) is torch.Tensor
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert torch.equal(bits(actual), bits(expected)), f"{actual} != {expected}"


@contextlib.contextmanager
def counted():
    """Yields a dict that holds the change in each counter once the block ends."""
    before, change = px.stats(), {}
    yield change
    change.update({name: value - before[name] for name, value in px.stats().items()})


def upstream_vectors(prefix):
    path = Path(__file__).parents[2] / "shared" / "upstream_vectors.json"
    if not path.exists():
        pytest.skip("the upstream test vectors are not beside this checkout")
    return [entry for entry in json.loads(path.read_text()) if entry["op"].startswith(prefix)]


@contextlib.contextmanager
def deterministic(enabled=True):
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def run_python(program):
    """Run a program in a new process, at the top of the checkout, and give its output."""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout
