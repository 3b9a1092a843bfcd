"""Compares one random chain's read, write or gradient with its reference. `python -m tests.checks` is the long fuzz."""

import argparse
import faulthandler
import warnings

import pytest
import torch

import pyindex as px
from tests.chains import ALL, FILL, REPEATS, WRITABLE, RandomChain
from tests.helpers import assert_same, counted, deterministic, device_for


def _view(chain, source):
    return chain.applied(px.view(source, mode=chain.mode, fill=FILL))


def _memory_order(tensor):
    dims = [dim for dim in range(tensor.dim()) if tensor.shape[dim] > 1]
    return sorted(dims, key=tensor.stride) if tensor.numel() else []


def check_read(backend, form, size, points):
    chain = RandomChain(form, size, points=points, device=device_for(backend), errors=True)
    yield chain
    if chain.error:
        with pytest.raises(chain.error):
            _view(chain, chain.source).get()
        return
    view, expected = _view(chain, chain.source), chain.expected
    assert (view.shape, view.dtype) == (expected.shape, expected.dtype)
    with counted() as work:
        result = view.get()
    assert_same(result, expected)
    if expected.numel() == 0 or chain.mode == "fill" or ".oindex" in chain.text:
        assert work["launches"] <= 1
    else:
        aliases = [
            each.untyped_storage().data_ptr() == chain.source.untyped_storage().data_ptr()
            for each in (result, expected)
        ]
        assert aliases[0] == aliases[1]
        assert (work["launches"], work["delegated"]) == (
            (0, 0) if aliases[0] else (0, 1) if backend == "torch" else (1, 0)
        )
        assert _memory_order(result) == _memory_order(expected) or 0 in expected.stride() or ".unfold" in chain.text
    if chain.form.random() < 0.15:
        out = chain.tensor(expected.shape, expected.dtype, may_overlap=False)
        assert view.get(out=out) is out
        assert_same(out, expected)


def _combine(reduce, old, new):
    return (
        new
        if reduce is None
        else old + new
        if reduce == "sum"
        else min(old, new)
        if reduce == "amin"
        else max(old, new)
    )


def check_write(backend, form, size, points):
    reduce = [None, None, "sum", "sum", "amin", "amax"][form % 6]
    dtypes = (torch.float32, torch.float64, torch.int32, torch.int64) + (torch.uint8, torch.bfloat16) * (
        reduce != "sum"
    )
    chain = RandomChain(form, size, WRITABLE + REPEATS * bool(reduce), dtypes, points, device_for(backend))
    yield chain
    source, shape = chain.source, list(chain.expected.shape)
    if 0 in source.stride():
        return
    kind = chain.form.choice(["scalar", "tensor", "tensor", "broadcast", "view"])
    if kind == "broadcast":
        shape = [chain.form.choice([1, size]) for size in shape[chain.form.randint(0, len(shape)) :]]
    # Whole numbers add up exactly in any order.
    source.copy_(source.long())
    value = chain.tensor(shape, chain.form.choice([torch.int32, torch.uint8])) if kind != "scalar" else 7
    value = value.to(source.dtype) if kind == "tensor" else value
    numbered = torch.empty_like(source, dtype=torch.int64).copy_(torch.arange(source.numel()).view(source.shape))
    at = chain.eager(numbered, fill=-1) if ".view(" not in chain.text else None
    if at is None:
        return
    expected = source.reshape(-1).tolist()
    for position, new in zip(
        at.reshape(-1).tolist(), torch.as_tensor(value).expand(at.shape).reshape(-1).tolist(), strict=True
    ):
        if position >= 0:
            expected[position] = _combine(reduce, expected[position], new)
    if kind == "view" and shape:
        value = px.view(value.flip(0)).flip(0)
    with deterministic(source.is_cuda):
        _view(chain, source).put(value, reduce=reduce)
    assert_same(source, torch.tensor(expected, dtype=source.dtype).view(source.shape))


def check_gradient(backend, form, size, points):
    ops = tuple(op for op in ALL if op != "to")
    chain = RandomChain(form, size, ops, (torch.float64,) * 5 + (torch.complex128,), points, device_for(backend))
    yield chain
    ours, theirs = (chain.source.detach().requires_grad_() for _ in "ab")
    weight = chain.tensor(chain.expected.shape, chain.expected.dtype)
    _view(chain, ours).get().backward(weight)
    chain.eager(theirs).backward(weight)
    torch.testing.assert_close(ours.grad, theirs.grad)


def run(check, backend, form, size=0, points=60):
    steps = check(backend, form, size, points)
    chain = next(steps)
    try:
        next(steps, None)
    except BaseException as error:
        error.add_note(f"run({check.__name__}, {backend!r}, {form}, {size}, {points}): {chain}")
        raise


def main():
    parser = argparse.ArgumentParser(description="Check random chains against eager torch and a Python loop.")
    parser.add_argument("--chains", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first form's seed")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--points", type=int, help="about how many elements a source has (default: a mix)")
    parser.add_argument("--sizes", type=int, default=10, help="how many chains share each form")
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    failures, sizes = 0, options.sizes
    for count in range(options.chains):
        form = options.first + count // sizes
        check = [check_read, check_read, check_read, check_write, check_gradient][form % 5]
        points = options.points or (400_000 if form % 97 == 0 else 40_000 if form % 7 == 0 else 60)
        try:
            with px.backend(options.backend):
                run(check, options.backend, form, count % sizes, points)
        except (Exception, pytest.fail.Exception) as error:
            failures += 1
            print(
                f"{type(error).__name__}: {str(error)[:300]}", *getattr(error, "__notes__", ()), sep="\n  ", flush=True
            )
        if (count + 1) % 5000 == 0:
            print(f"{count + 1} chains, {failures} mismatches", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
