"""Parses `NAME=SPEC`, which describes an input on the command line."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from fractions import Fraction

import torch

from pyindex.tools.expression import Expression, UsageError

FORM = (
    "Write NAME=DTYPE[SIZES] or NAME=INT, in quotes: 'x=f16[8192,4096]' 'i=i64[2048]' 'n=32'. "
    "'m=bool[512]:60%' is a mask with that share set, and 'i=i64[2048]:90%' an index with that share equal"
)
_PREFIXES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}
_ALIASES = {"b": "bool", "mask": "bool", "byte": "uint8", "char": "int8", "f8": "float8_e4m3fn", "fp8": "float8_e4m3fn"}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_TENSOR = re.compile(r"(?P<dtype>[\w.]+)\s*[\[(](?P<sizes>[^\[\]()]*)[\])]\s*(?::\s*(?P<percent>\d+(\.\d*)?)\s*%)?")
_NEXT_SPEC = re.compile(r"[,;]?\s+(?=[^\W\d]\w*\s*=)")
_SIZE = re.compile(r"(?P<number>\d{1,19}(\.\d+)?(e\d{1,2})?)(?P<multiple>[kmg]?)")


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    dtype: torch.dtype
    shape: tuple[int, ...]
    #: Of a mask, the share that is set. Of an index, the share of entries that are equal.
    share: float | None = None

    @property
    def share_set(self) -> float:
        return 0.5 if self.share is None else self.share


Specs = dict[str, TensorSpec | int]


def parse_specs(expression: Expression, texts: Sequence[str]) -> Specs:
    """A spec for each of the expression's names, in their order."""
    specs: Specs = {}
    # A shell splits an unquoted spec at its spaces, and leaves several in one pair of quotes joined.
    for text in _NEXT_SPEC.split(" ".join(texts).strip()) if texts else []:
        name, equals, value = (part.strip() for part in text.partition("="))
        try:
            if not (equals and name.isidentifier()):
                raise UsageError("it does not start with a name and '='")
            spec = _spec(value)
        except UsageError as error:
            raise UsageError(f"cannot read {text!r}: {error}.\n{FORM}") from None
        if name in specs:
            raise UsageError(f"{name} is given twice")
        specs[name] = spec
    _check_names(expression, specs)
    return {name: specs[name] for name in expression.names}


def _check_names(expression: Expression, specs: Specs) -> None:
    if missing := [name for name in expression.names if name not in specs]:
        raise UsageError(f"no spec is given for {', '.join(missing)}.\n{FORM}")
    if unused := [name for name in specs if name not in expression.names]:
        raise UsageError(f"{expression.text!r} does not use {', '.join(unused)}")
    for name in sorted(expression.numbers):
        if not isinstance(specs[name], int):
            raise UsageError(f"{name} is a slice bound or part of a sum, so it must be an int, as in '{name}=32'")


def _spec(text: str) -> TensorSpec | int:
    if not text[:1].isalpha() and "[" not in text and "(" not in text:
        return -_size(text[1:]) if text.startswith("-") else _size(text)
    parts = _TENSOR.fullmatch(text)
    if not parts:
        raise UsageError("a tensor is a dtype, then its sizes in brackets")
    dtype = _dtype(parts["dtype"])
    shape = tuple(_size(size) for size in re.split(r"[,x*\s]+", parts["sizes"]) if size)
    if math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
        raise UsageError("its size does not fit in 64 bits")
    share = None if parts["percent"] is None else float(parts["percent"]) / 100
    if share is not None and (share > 1 or dtype.is_floating_point or dtype.is_complex):
        raise UsageError("a share is for a mask or an index, and is at most 100%")
    return TensorSpec(dtype, shape, share)


def _size(text: str) -> int:
    parts = _SIZE.fullmatch(text.replace("_", "").lower())
    size = Fraction(parts["number"]) * _MULTIPLES[parts["multiple"]] if parts else None
    if size is None or size.denominator != 1:
        raise UsageError(f"{text!r} is not a count such as 4096, 100k or 20M")
    return int(size)


def _dtype(text: str) -> torch.dtype:
    name = text.lower().rpartition(".")[2]
    prefix = name.rstrip("0123456789")
    spelled = _ALIASES.get(name) or _PREFIXES.get(prefix, prefix) + name[len(prefix) :]
    dtype = vars(torch).get(spelled)
    if not isinstance(dtype, torch.dtype) or re.match(r"q|bits|u?int[1-7]$|float4", spelled):
        raise UsageError(f"{text!r} is not a dtype such as f32, f16, bf16, i64, i32, u8, bool or torch.float32")
    return dtype
