"""A chain as a value: a source, the steps applied to it, and what to do with bad indices."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from pyindex.host.trace import Constant

MODES = ("raise", "check", "fill", "clip", "wrap")
MAX_RANK = 64
MAX_NESTING = 32

#: An operation's name and its arguments, in the order of its rule in `pyindex.plan.steps`.
Step = tuple[str, tuple[Any, ...]]


class Policy(Constant):
    """What an index entry that is out of range does.

    Besides the public modes there is "k2": -1 reads `fill`, and any other entry out of range raises.
    """

    __slots__ = ("fill", "mode")

    def __init__(self, mode: str, fill: complex = 0) -> None:
        self.mode = mode
        self.fill = fill

    def __reduce__(self) -> tuple[Any, ...]:
        return policy, (self.mode, self.fill)

    @property
    def raises(self) -> bool:
        return self.mode in ("raise", "check", "k2")

    def fill_tensor(self, source_dtype: torch.dtype, dtype: torch.dtype) -> torch.Tensor:
        """The fill as a 0-d tensor, for a step that comes after casts from `source_dtype` to `dtype`."""
        exact = is_integral(dtype) or (isinstance(self.fill, complex) and not dtype.is_complex)
        return scalar_tensor(self.fill, source_dtype if exact else dtype).to(dtype)


RAISE = Policy("raise")


class Chain(NamedTuple):
    source: Any
    steps: tuple[Step, ...] = ()
    policy: Policy = RAISE


def unlinked(link: Any) -> tuple[Step, ...]:
    """The steps of a linked list, which is `(earlier, step)` or `None`."""
    steps = []
    while link is not None:
        link, step = link
        steps.append(step)
    return tuple(steps[::-1])


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def scalar_tensor(value: complex, dtype: torch.dtype) -> torch.Tensor:
    """A Python number as a CPU tensor, cast as `copy_` would cast it."""
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        wide = torch.int64 if value < 2**63 else torch.uint64
    elif isinstance(value, int) and is_integral(dtype):
        raise OverflowError(f"{value} does not fit in {dtype}")
    else:
        wide = torch.complex128 if isinstance(value, complex) else torch.float64
    return torch.tensor(value, dtype=wide, device="cpu").to(dtype)


def checked_fill(fill: Any, dtype: torch.dtype) -> complex:
    """`fill` as a Python number that `dtype` can hold."""
    number = fill.item() if hasattr(fill, "item") else fill
    if not isinstance(number, (int, float, complex)):
        raise TypeError(f"the fill value must be a number, not {type(fill).__name__}")
    if isinstance(number, complex) and not dtype.is_complex:
        raise ValueError(f"the fill value {number} is complex, but the source is {dtype}")
    if not is_integral(dtype):
        return number
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not low <= number.real <= high or number != int(number.real):
        raise ValueError(f"the fill value {number} is not exact in {dtype}")
    return int(number.real)


@functools.lru_cache(maxsize=1024)
def _interned(mode: str, fill: complex | None, spelling: str) -> Policy:
    """A fill with a NaN in it equals nothing, so it comes as `None` and is read from its spelling."""
    return Policy(mode, (complex if "j" in spelling else float)(spelling) if fill is None else fill)


def policy(mode: str, fill: complex = 0) -> Policy:
    """The one `Policy` with these fields. The fill's spelling tells 0.0 from -0.0."""
    if mode == "raise":
        return RAISE
    if torch.compiler.is_dynamo_compiling():
        return Policy(mode, fill)
    return _interned(mode, fill if fill == fill else None, repr(fill))


def moves_of(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The steps that move elements, in a form that suits a source of any dtype and strides."""
    return tuple([("reshape" if op == "view" else op, args) for op, args in steps if op not in ("to", "contiguous")])
