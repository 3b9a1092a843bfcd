"""TensorRT-LLM's functions, candle's indexing, and PyTorch's own sample inputs."""

import functools

import numpy as np
import pytest
import torch

import pyindex as px
from pyindex import functional
from pyindex.parse.methods import CHAIN_METHODS
from tests.helpers import T, ar, assert_same, counted, upstream_vectors


def _input(args, device):
    return T(args.pop("input"), device=device) if "input" in args else ar(*args.pop("input_shape"), device=device)


def _check(result, expected):
    assert result.tolist() == expected.get("values", result.tolist())
    assert list(result.shape) == expected.get("shape", list(result.shape))


def test_tensorrt_llm_vectors(device):
    for entry in upstream_vectors("trt."):
        args = {name: T(value) if name == "index" else value for name, value in entry["args"].items()}
        _check(getattr(functional, entry["op"].removeprefix("trt."))(_input(args, device), **args), entry["expected"])


def test_candle_vectors(device):
    for entry in upstream_vectors("candle."):
        args = entry["args"]
        key = eval(f"s[{args['key']},]", {"s": np.s_})
        key = tuple(T(item) if isinstance(item, list) and "lists_as_tensors" in args else item for item in key)
        _check(px.view(_input(args, device)).oindex[key].get(), entry["expected"])


def test_the_functions_fuse_on_a_view(backend, device):
    view = functional.index_select(px.view(ar(2, 3, device=device)), -1, T([-1, 0]))
    view = functional.squeeze(functional.expand(functional.unsqueeze(view, 0), [3, 1, 2]), [1, 2])
    with counted() as work:
        assert view.tolist() == [[2, 0]] * 3
    assert work["launches"] == (backend != "torch")


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("index_select", (2, T([0])), IndexError),
        ("index_select", (0, T([2])), IndexError),
        ("index_select", (0, T([[0]])), ValueError),
        ("index_select", (0, T([0.0])), TypeError),
        ("expand", ([2, 4],), ValueError),
        ("expand", ([-1, 3],), ValueError),
        ("expand", ([1, 2, 3],), ValueError),
        ("squeeze", (2,), IndexError),
        ("unsqueeze", (-4,), IndexError),
    ],
)
def test_the_functions_refuse_bad_arguments(name, args, error):
    with pytest.raises(error):
        getattr(functional, name)(ar(2, 3), *args)


@functools.cache
def _operators():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if op.name in {*CHAIN_METHODS, "__getitem__"} - {"to"}]


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_sample_inputs(backend, device):
    count = 0
    for op in _operators():
        samples = list(op.sample_inputs(device, torch.float32))
        for sample in samples[:: 4 if backend == "triton" else 1]:

            def call(x, op=op, sample=sample):
                member = getattr(x, op.name)
                return member(*sample.args, **sample.kwargs) if op.name not in ("T", "mT") else member

            result = call(px.view(sample.input))
            assert_same(result.get() if isinstance(result, px.View) else result, call(sample.input))
            count += 1
    assert count > 50
