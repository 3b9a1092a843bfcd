"""Text for arithmetic on words that hold values of a dtype: casts and reductions."""

from __future__ import annotations

import math

import torch

from pyindex.plan import values
from pyindex.plan.expr import Expr, word_kind


def type_of(kind: str) -> str:
    return f"tl.int{kind[1:]}"


def _number_type(dtype: torch.dtype) -> str:
    return str(torch.int8 if dtype == torch.bool else dtype).replace("torch.", "tl.")


def _reinterpreted(word: str, dtype: torch.dtype) -> str:
    """The word as Triton's own type for the dtype."""
    number_type = _number_type(dtype)
    return word if number_type == type_of(word_kind(dtype)) else f"{word}.to({number_type}, bitcast=True)"


def _number(word: str, dtype: torch.dtype) -> str:
    """The value that a word holds. A half becomes a float32."""
    if dtype == torch.bfloat16:
        return f"from_bfloat16({word})"
    return _reinterpreted(word, dtype) + ".to(tl.float32)" * (dtype == torch.float16)


def _word(number: str, dtype: torch.dtype) -> str:
    """The word of a value, converted to the dtype."""
    if dtype == torch.bfloat16:
        return f"to_bfloat16({number})"
    number_type, word_type = _number_type(dtype), type_of(word_kind(dtype))
    return f"{number}.to({number_type})" + f".to({word_type}, bitcast=True)" * (number_type != word_type)


def cast(word: str, source: torch.dtype, target: torch.dtype) -> str:
    number = _number(word, source)
    return _word(f"({number} != 0)" if torch.bool in (source, target) else number, target)


def combine(reduce: str, dtype: torch.dtype, old: str, new: str) -> str:
    a, b = _number(old, dtype), _number(new, dtype)
    if reduce == "sum" and dtype.is_floating_point:
        return _word(f"({a} + {b})", dtype)
    if reduce == "sum":
        return f"{old} {'|' if dtype == torch.bool else '+'} {new}"
    wins = f"{b} {'<' if reduce == 'amin' else '>'} {a}"
    return f"tl.where({f'({wins}) | ({b} != {b})' if dtype.is_floating_point else wins}, {new}, {old})"


def has_atomic(reduce: str, dtype: torch.dtype) -> bool:
    """Triton's atomics take no narrow integers, and its float minimum and maximum lose NaNs."""
    return reduce == "sum" if dtype.is_floating_point else dtype.itemsize >= 4


def atomic(reduce: str, dtype: torch.dtype, pointers: str, word: str, mask: str) -> str:
    name = {"sum": "add", "amin": "min", "amax": "max"}[reduce]
    typed = f"{pointers}.to(tl.pointer_type({_number_type(dtype)}))"
    return f'tl.atomic_{name}({typed}, {_reinterpreted(word, dtype)}, mask={mask}, sem="relaxed")'


def identity(reduce: str, dtype: torch.dtype) -> Expr:
    """The word that the reduction ignores."""
    if dtype.is_floating_point:
        value = {"sum": -0.0, "amin": math.inf, "amax": -math.inf}[reduce]
    elif dtype == torch.bool:
        value = reduce == "amin"
    else:
        value = {"sum": 0, "amin": torch.iinfo(dtype).max, "amax": torch.iinfo(dtype).min}[reduce]
    return Expr("bits", word_kind(dtype), info=values.scalar(value, dtype).words[0])
