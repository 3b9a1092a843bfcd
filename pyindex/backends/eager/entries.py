"""Index entries under each mode, and data movement for dtypes that torch's operators lack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from pyindex import private
from pyindex.errors import out_of_range
from pyindex.parse.chain import Policy
from pyindex.plan.values import HALF_TYPES

NATIVE = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(*HALF_TYPES, torch.float32, torch.float64, torch.complex64, torch.complex128),
)
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Context(NamedTuple):
    """What a step needs to know of its chain."""

    policy: Policy
    source_dtype: torch.dtype
    place: str = ""


def moved(move: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> torch.Tensor:
    """`move(*tensors)`, which only rearranges elements, in a dtype that has kernels and sums its gradient well."""
    dtype = tensors[0].dtype
    if dtype.itemsize < (8 if dtype.is_complex else 4) and tensors[0].requires_grad and torch.is_grad_enabled():
        wide = torch.complex64 if dtype.is_complex else torch.float32
        return move(*[tensor.to(wide) for tensor in tensors]).to(dtype)
    if dtype in NATIVE or tensors[0].is_quantized:
        return move(*tensors)
    return move(*[tensor.resolve_conj().resolve_neg().view(_WORDS[dtype.itemsize]) for tensor in tensors]).view(dtype)


def positions(
    index: torch.Tensor, size: Any, dim: int, from_end: bool, context: Context
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Positions that torch may be given, and where they are real if the others read the fill."""
    mode, entries, huge = context.policy.mode, index.long(), index.dtype == torch.uint64
    if size == 0 and mode not in ("fill", "k2") and index.numel() != 0:
        raise out_of_range("0, like any other,", dim, 0, context.place)
    if mode == "wrap" and size != 0:
        return (torch.where(entries < 0, entries % size + 2**64 % size, entries) if huge else entries) % size, None
    at = entries
    if huge:
        at = torch.where(entries < 0, size, entries)
    elif from_end and mode != "k2":
        at = torch.where(entries < 0, entries + size, entries)
    if mode == "clip":
        return at.clamp(0, size - 1), None
    inside = (at >= 0) & (at < size)
    if mode != "fill":
        allowed = inside | (at == -1) if mode == "k2" else inside
        if not ((mode == "check" or index.device.type == "cpu") and private.has_data(index)):
            # torch's own check fires, as it does for `size` in every operator.
            at = torch.where(allowed, at, size + 1)
        elif not allowed.all():
            entry = int(entries.flatten().gather(0, allowed.flatten().int().argmin()))
            raise out_of_range(entry % 2**64 if huge else entry, dim, size, context.place)
        if mode != "k2":
            return at, None
        return torch.where(at == -1, 0, at), inside
    return torch.where(inside, at, 0), inside


def with_a_row(tensor: torch.Tensor, dim: int, context: Context) -> torch.Tensor:
    """The tensor, with one position in an empty `dim` if that is needed to read the fill."""
    if tensor.shape[dim] != 0 or context.policy.mode not in ("fill", "k2"):
        return tensor
    return with_zeros(tensor, dim)


def with_zeros(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """The tensor, with one more position at the end of `dim`. `cat` would refuse float16 under the CPU's autocast."""
    padding = [0, 0] * (tensor.dim() - dim - 1) + [0, 1]
    return moved(lambda words: torch.constant_pad_nd(words, padding), tensor)


def filled(result: torch.Tensor, inside: torch.Tensor | None, trailing: int, context: Context) -> torch.Tensor:
    """`inside` lines up with the dimensions of `result` before its last `trailing`."""
    if inside is None:
        return result
    outside = ~inside.reshape([*inside.shape, *[1] * trailing])
    fill = context.policy.fill_tensor(context.source_dtype, result.dtype).to(result.device)
    return moved(lambda words, word: torch.empty_like(words).copy_(torch.where(outside, word, words)), result, fill)
