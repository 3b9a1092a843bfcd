"""Seeded random shapes, dtypes and chains, which lean on the patterns that schedulers handle worst."""

from __future__ import annotations

import dataclasses
import math
import random
import shlex
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.case import Case, Maker
from pyindex.tools.expression import Expression
from pyindex.tools.specs import parse_specs
from pyindex.tools.timer import Way, Workload
from pyindex.tools.typed import typed_workload
from pyindex.tools.ways import BY_HAND, backward_of, in_numpy

RANDOM = "random"
_WIDTHS = {"u8": 1, "f16": 2, "bf16": 2, "i16": 2, "f32": 4, "i32": 4, "f64": 8, "i64": 8}
_MB = 1 << 20


class Draft:
    """A chain under construction: as written, with `index_select` by hand, and in NumPy."""

    def __init__(self, draws: random.Random, dtype: str, shape: list[int]) -> None:
        self.draws, self.dtype, self.shape = draws, dtype, shape
        self.specs = [f"x={dtype}{_sizes(shape)}"]
        self.text = self.by_hand = "x"
        self.numpy_steps: list[Callable[[Any, tuple[Any, ...]], Any]] = []
        self.backward = False

    def step(self, text: str, numpy: Callable[[Any, tuple[Any, ...]], Any], by_hand: str | None = None) -> None:
        self.text += text
        self.by_hand += text if by_hand is None else by_hand
        self.numpy_steps.append(numpy)

    def named(self, spec: str) -> tuple[str, int]:
        """The name and the position of a new input."""
        name = "ijkl"[len(self.specs) - 1]
        self.specs.append(f"{name}={spec}")
        return name, len(self.specs) - 1

    def take(self, dim: int, count: int | None = None, share: str = "") -> None:
        self.shape[dim] = count or max(1, round(self.shape[dim] * self.draws.uniform(0.25, 1)))
        name, at = self.named(f"{self.draws.choice(['i64', 'i64', 'i32'])}[{self.shape[dim]}]{share}")
        self.step(f"[{':, ' * dim}{name}]", lambda x, args: x.take(args[at], dim), f".index_select({dim}, {name})")

    def gather_last(self) -> None:
        self.shape[-1] = max(1, self.shape[-1] // self.draws.choice([1, 2, 4, 16]))
        name, at = self.named(f"i64{_sizes(self.shape)}")
        self.step(f".gather(-1, {name})", lambda x, args: np.take_along_axis(x, args[at], -1))

    def mask(self, rank: int) -> None:
        percent = self.draws.choice([5, 30, 60, 95])
        name, at = self.named(f"bool{_sizes(self.shape[:rank])}:{percent}%")
        self.shape[:rank] = [round(percent / 100 * math.prod(self.shape[:rank]))]
        self.step(f"[{name}]", lambda x, args: x[args[at]])

    def transpose(self) -> None:
        a = self.draws.randrange(len(self.shape) - 1)
        self.shape[a], self.shape[-1] = self.shape[-1], self.shape[a]
        self.step(f".transpose({a}, -1)", lambda x, args: x.swapaxes(a, -1))

    def contiguous(self) -> None:
        self.step(".contiguous()", lambda x, args: np.ascontiguousarray(x))

    def flip(self) -> None:
        dim = self.draws.randrange(len(self.shape))
        self.step(f".flip({dim})", lambda x, args: np.flip(x, dim).copy("K"))

    def roll(self) -> None:
        dim, shift = self.draws.randrange(len(self.shape)), self.draws.randint(1, 5)
        self.step(f".roll({shift}, {dim})", lambda x, args: np.roll(x, shift, dim))

    def every_other(self) -> None:
        self.shape[-1] = -(-self.shape[-1] // 2)
        self.step("[..., ::2]", lambda x, args: x[..., ::2])

    def repeat(self) -> None:
        dim = self.draws.randrange(len(self.shape))
        self.shape[dim] *= 2
        self.step(f".repeat_interleave(2, {dim})", lambda x, args: x.repeat(2, dim))

    def cast(self) -> None:
        # NumPy holds bfloat16 as its bits, and cannot convert them.
        if self.dtype != "bf16":
            method, dtype = (".half()", np.float16) if self.dtype == "f32" else (".float()", np.float32)
            self.step(method, lambda x, args: x.astype(dtype))

    def in_numpy(self, *args: Any) -> Any:
        x = args[0]
        for step in self.numpy_steps:
            x = step(x, args)
        return x

    @property
    def command(self) -> str:
        return shlex.join(["pyindex", "bench", self.text, *self.specs, *["--backward"] * self.backward])

    def workload(self, make: Maker) -> Workload:
        expression = Expression(self.text)
        read = typed_workload(expression, parse_specs(expression, self.specs), make.device, make.skip)
        ways = [*read.ways]
        ways += [Way(BY_HAND, Expression(self.by_hand).eager())] if self.by_hand != self.text else []
        ways += [in_numpy(self.in_numpy)] if make.device.type == "cpu" else []
        read = dataclasses.replace(read, ways=ways, expression=self.command)
        return backward_of(read) if self.backward else read


def _sizes(shape: list[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _between(draws: random.Random, low: float, high: float) -> int:
    """Every power of two in the range is as likely."""
    return round(math.exp(draws.uniform(math.log(low), math.log(high))))


def _source(draws: random.Random, size: float, inner: list[int], dtypes: Any = tuple(_WIDTHS)) -> Draft:
    """A source of about `size` bytes, whose last dimensions are `inner`."""
    dtype = draws.choice(dtypes)
    return Draft(draws, dtype, [max(20, round(size / _WIDTHS[dtype] / math.prod(inner))), *inner])


def _rows(draws: random.Random, longest: int = 2048) -> list[int]:
    return draws.choice([[_between(draws, 4, longest)], [_between(draws, 2, 64), _between(draws, 2, longest / 16)]])


def short_rows(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size / 4, [draws.randint(1, 16)])
    draft.take(0)
    return draft


def narrow_type(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size, _rows(draws), ["u8", "u8", "f16", "bf16", "i16"])
    if draws.random() < 0.3:
        draft.every_other()
    for dim in draws.sample(range(len(draft.shape)), draws.randint(1, 2)):
        draft.take(dim)
    return draft


def last_axis(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size / 2, _rows(draws, 16384))
    draws.choice([draft.gather_last, lambda: draft.take(len(draft.shape) - 1)])()
    return draft


def transposed_source(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size, _rows(draws))
    draft.transpose()
    draft.take(draws.randrange(len(draft.shape)))
    return draft


def transposed_output(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size, _rows(draws))
    draft.take(draws.randrange(len(draft.shape)))
    draft.transpose()
    draft.contiguous()
    return draft


def mask(draws: random.Random, size: float) -> Draft:
    inner = _rows(draws, 512)
    rank = draws.randint(1, len(inner) + 1)
    draft = _source(draws, size / 8 if rank > len(inner) else size, inner)
    draft.mask(rank)
    return draft


def cache_misses(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, 24 * size, draws.choice([[], [draws.randint(2, 64)]]))
    draft.take(0, max(1, draft.shape[0] // _between(draws, 50, 400)))
    return draft


def skewed_gradient(draws: random.Random, size: float) -> Draft:
    draft = _source(draws, size / 2, [_between(draws, 1, 1024)], ["f32", "f32", "f64", "bf16"])
    draft.take(draws.choice([0, 0, 1]), share=draws.choice(["", ":50%", ":90%", ":99%"]))
    draft.backward = True
    return draft


_KINDS = short_rows, narrow_type, last_axis, transposed_source, transposed_output, mask, cache_misses, skewed_gradient


def random_cases(count: int, seed: int, scale: float) -> list[Case]:
    """Case `n` of a seed is the same whatever the count."""
    cases = []
    for number in range(count):
        draws, kind = random.Random(f"{seed}/{number}"), _KINDS[number % len(_KINDS)]
        draft = kind(draws, _between(draws, 2 * _MB, 32 * _MB) * scale)
        if draws.random() < 0.4 and not draft.backward:
            draws.choice([draft.flip, draft.roll, draft.repeat, draft.cast])()
        cases.append(Case(f"#{number:03} {kind.__name__.replace('_', ' ')}", RANDOM, draft.workload))
    return cases
