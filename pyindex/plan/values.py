"""Values as words: constants, casts, and torch's lazy conjugate and negation bits."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch

from pyindex.host.operand import Operand
from pyindex.host.sym import Int
from pyindex.parse.chain import scalar_tensor
from pyindex.plan.expr import Expr, apply, select, word_bytes, word_kind

HALF_TYPES = (torch.float16, torch.bfloat16)
INTEGER_TYPES = (
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
)
CASTABLE = frozenset((torch.bool, *INTEGER_TYPES, *HALF_TYPES, torch.float32, torch.float64))
WORD_TYPES = {"i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64}


class Scalar(NamedTuple):
    """A number as the words of its dtype: one, or two if it is complex."""

    words: tuple[Int, ...]


def words_of(value: torch.Tensor) -> Scalar:
    words = value.resolve_conj().resolve_neg().reshape(1).view(WORD_TYPES[word_kind(value.dtype)])
    return Scalar(tuple(words.tolist()))


def tensor_of(value: Scalar, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(value.words, dtype=WORD_TYPES[word_kind(dtype)], device="cpu").view(dtype).reshape(())


@functools.lru_cache(maxsize=1024)
def _scalar(value: complex, spelling: str, dtype: torch.dtype) -> Scalar:
    return words_of(scalar_tensor(value, dtype))


def scalar(value: complex, dtype: torch.dtype) -> Scalar:
    return _scalar(value, repr(value), dtype)


def constant(value: Scalar, dtype: torch.dtype, part: Expr) -> Expr:
    """`part` is 0 for a real word and 1 for an imaginary one."""
    words = [Expr("bits", word_kind(dtype), info=word) for word in value.words]
    return select(apply("less", part, 1), *words) if dtype.is_complex else words[0]


def signed(word: Expr, operand: Operand, part: Expr) -> Expr:
    """Flip the sign bits that the operand's neg and conj bits call for. It is its own inverse."""
    if not (operand.neg or operand.conj):
        return word
    sign = -(1 << (8 * word_bytes(word.kind) - 1))
    flips = Scalar((sign * operand.neg, sign * (operand.neg != operand.conj)))
    return Expr("xor", word.kind, word, constant(flips, operand.dtype, part))


@functools.cache
def _rounds_once() -> bool:
    """Whether the installed torch rounds a float64 straight to a half. Older ones round it to float32 first."""
    return torch.tensor(1 + 2**-11 + 2**-30, dtype=torch.float64, device="cpu").half().item() > 1


def _rounded_to_odd(word: Expr) -> Expr:
    """A float64 cut to 13 significant bits, the last of which is set if any set bit was lost.

    That is two more than a half has, so it rounds to the same half, and float32 holds it exactly on the way.
    """
    zero, last, tail, head = (Expr("bits", "i64", info=bits) for bits in (0, 2**40, 2**41 - 1, -(2**41)))
    odd = select(apply("less", zero, Expr("and", "i64", word, tail)), last, zero)
    return Expr("xor", "i64", Expr("and", "i64", word, head), odd)


def cast(word: Expr, source: torch.dtype, target: torch.dtype) -> Expr:
    """Convert by the same hops as torch, since each hop rounds or wraps."""
    if source == target:
        return word
    if source == torch.float64 and target in HALF_TYPES and _rounds_once():
        word = _rounded_to_odd(word)
    via = None
    if torch.float32 not in (source, target) and (source in HALF_TYPES or target in HALF_TYPES):
        via = torch.float32
    elif source.is_floating_point and target in (torch.int8, torch.int16, torch.uint16):
        via = torch.int32
    elif source.is_floating_point and target in (torch.uint8, torch.uint32):
        via = torch.int64
    if via is not None:
        return cast(cast(word, source, via), via, target)
    return Expr("cast", word_kind(target), word, info=(source, target))


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which sums of `dtype` are kept."""
    if dtype.is_complex:
        return torch.promote_types(dtype, torch.complex64)
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype
