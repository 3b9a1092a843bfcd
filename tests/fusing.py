"""Runs a program as written and fused, and compares all that it could observe."""

import copy
import functools
import itertools
import linecache
import re

import torch

import pyindex as px
from tests.chains import ALL, RandomChain
from tests.helpers import assert_same, counted

_cells = itertools.count()
_ERRORS = (IndexError, RuntimeError, TypeError, ValueError, KeyError, AttributeError, ZeroDivisionError, OverflowError)


def run_cell(text, **names):
    """Run source text as a notebook would, and give its names."""
    filename = f"<cell {next(_cells)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    names = {"torch": torch, "px": px, **names}
    exec(compile(text, filename, "exec"), names)
    return names


def outcome(function, *args):
    try:
        return function(*args)
    except _ERRORS as error:
        return error


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_alike(actual, expected):
    if isinstance(expected, Exception):
        assert (type(actual), str(actual).split("\n")[0]) == (type(expected), str(expected).split("\n")[0])
    elif isinstance(expected, torch.Tensor):
        assert_same(actual.data, expected.data)
        assert (type(actual), actual.requires_grad) == (type(expected), expected.requires_grad)
        assert long_strides(actual) == long_strides(expected)
    elif isinstance(expected, (list, tuple)):
        assert (type(actual), len(actual)) == (type(expected), len(expected))
        for ours, theirs in zip(actual, expected, strict=True):
            assert_alike(ours, theirs)
    else:
        assert actual == expected


def check(function, *args, kernels=None):
    """The fused function returns or raises what the function does, and leaves its tensors in the same state."""
    fused = px.fuse(function)
    for _ in ("planning", "planned"):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with counted() as change:
            actual = outcome(fused, *ours)
        assert_alike(actual, outcome(function, *theirs))
        assert_alike(*[[arg for arg in side if torch.is_tensor(arg)] for side in (ours, theirs)])
        assert kernels is None or change["launches"] == kernels
    return actual


def intercepted(function):
    def run(*args, **kwargs):
        with px.intercept():
            return function(*args, **kwargs)

    return run


@functools.cache
def _program(body, count):
    """Chains of one form share a function, and so its call sites."""
    function = run_cell(f"def f(x, {', '.join(f'n{at}' for at in range(count))}):\n    {body}\n")["f"]
    return function, px.fuse(function), intercepted(function)


def random_program(form, size, **options):
    """A random chain, its text with each number, list and tensor made an argument, and those arguments."""
    chain = RandomChain(form, size, ops=ALL if form % 8 == 0 else [op for op in ALL if op != "oindex"], **options)
    values = []

    def argument(match):
        value = eval(match[0], chain.names)
        if torch.is_tensor(value) and value.dtype in (torch.int16, torch.uint32) and form % 8:
            value = value.long()
        values.append(value)
        return f"n{len(values) - 1}"

    text = re.sub(r"\bi\d+(\.tolist\(\))?|torch.tensor\(-?\d+\)|-?\b\d+\b", argument, chain.text)
    return chain, text.replace(".oindex", ""), values


def _shares_memory(a, b):
    return a.numel() > 0 and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def check_random_read(form, size, **options):
    chain, text, values = random_program(form, size, errors=True, **options)
    plain, *others = _program(f"return x{text}", len(values))
    x = chain.source
    if form % 3 == 0 and x.dtype in (torch.float32, torch.float64):
        x = x.detach().requires_grad_()
    expected = outcome(plain, x, *values)
    for function in others:
        actual = outcome(function, x, *values)
        if isinstance(expected, Exception) and chain.mode not in ("raise", "check") and function is others[0]:
            continue  # The chain has entries out of range, which a kernel need not check if it does not read them.
        assert_alike(actual, expected)
        if torch.is_tensor(expected):
            assert _shares_memory(actual, x) == _shares_memory(expected, x)
            if expected.requires_grad and expected.dtype in (torch.float32, torch.float64):
                grad = torch.randint(4, expected.shape).to(expected)
                ours, theirs = (torch.autograd.grad(y, x, grad, retain_graph=True) for y in (actual, expected))
                torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0)


def check_random_write(form, size, **options):
    chain = RandomChain(form, size, ops=["key"], errors=True, **options)
    steps = re.sub(r"\bi\d+", r"n0['\g<0>']", chain.text)
    if not steps or chain.mode not in ("raise", "check"):
        return
    like = chain.expected
    value = [2, 2.5, True, -1, 300, like.flip(()), like.flip(())[..., :1] if like.dim() else 1, like.float()][form % 8]
    text = "n1.flip(())" if form % 3 == 0 and torch.is_tensor(value) else "n1"
    plain, *others = _program(f"x{steps} = {text}; return x", 2)
    expected = chain.source.clone()
    error = outcome(plain, expected, chain.names, value)
    for function in others:
        actual = chain.source.clone()
        assert_alike(outcome(function, actual, chain.names, value), error)
        assert_alike(actual, expected)
