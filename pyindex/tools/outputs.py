"""Copies, sizes and compares what benchmarked functions take and return."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from pyindex import private

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _is_opaque(value: Any) -> bool:
    """Whether `==` cannot tell the value's copy from any other."""
    return callable(value) or type(value).__eq__ is object.__eq__


def _fields(value: Any) -> list[Any] | None:
    """What a dataclass, an `nn.Module` or an ordinary object holds."""
    if isinstance(value, ModuleType) or inspect.isclass(value) or inspect.isroutine(value):
        return None
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    is_record = isinstance(value, SimpleNamespace) or (_is_opaque(value) and hasattr(value, "__dict__"))
    return list(vars(value).values()) if is_record else None


def flatten(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """The leaves of nested tuples, lists, dicts and objects. Each object is opened once."""
    seen = set() if seen is None else seen
    if isinstance(value, (tuple, list, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from flatten(item, seen)
    elif (fields := _fields(value)) is None:
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        yield from flatten(fields, seen)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flatten(value) if isinstance(leaf, torch.Tensor)]


def copy_of(value: Any) -> Any:
    """A deep copy whose tensors keep their strides and aliasing, but not their autograd history."""
    memo: dict[int, Any] = {}
    for tensor in tensors_in(value):
        if not tensor.is_leaf:
            memo[id(tensor)] = copy.deepcopy(tensor.detach(), memo)
    return copy.deepcopy(value, memo)


def with_copies(args: tuple[Any, ...], positions: Sequence[int]) -> tuple[Any, ...]:
    """`args`, with a copy in place of each argument at one of the positions."""
    copies = copy_of({at: args[at] for at in positions})
    return tuple(copies.get(at, arg) for at, arg in enumerate(args))


def fresh_bytes(result: Any, args: tuple[Any, ...]) -> int:
    """The bytes that a call had to write. A view of an argument counts nothing, and an expansion counts once."""
    given = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(args) if private.address(tensor)}
    stored = [(tensor, tensor.untyped_storage()) for tensor in tensors_in(result) if private.address(tensor)]
    return sum(min(tensor.nbytes, storage.nbytes()) for tensor, storage in stored if storage.data_ptr() not in given)


def as_words(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's bits as integers, which compare in every dtype and treat NaN as any other value."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    plain = torch.view_as_real(plain) if plain.is_complex() else plain
    return plain.view(_WORDS[plain.element_size()])


def compare(actual: Any, expected: Any, bitwise: bool = False) -> bool:
    """True if two results are equal, false if they differ by rounding, and otherwise an `AssertionError`."""
    leaves, wanted = list(flatten(actual)), list(flatten(expected))
    if len(leaves) != len(wanted):
        raise AssertionError(f"it gave {len(leaves)} values, not {len(wanted)}")
    return all([_compare_leaf(leaf, want, bitwise) for leaf, want in zip(leaves, wanted, strict=True)])


def _compare_leaf(actual: Any, expected: Any, bitwise: bool) -> bool:
    if not isinstance(expected, torch.Tensor):
        if hasattr(expected, "__array_interface__"):
            return _compare_leaf(actual, torch.as_tensor(expected), bitwise)
        if _is_opaque(expected) and type(actual) is type(expected):
            return True
        if isinstance(expected, (int, float, complex)):
            torch.testing.assert_close(actual, expected, equal_nan=True)
        elif actual != expected:
            raise AssertionError(f"it gave {actual!r}, not {expected!r}")
        return bool(actual == expected)
    if not isinstance(actual, torch.Tensor):
        actual = torch.as_tensor(actual)
        # NumPy has no bfloat16, and moves its bits as int16.
        if (actual.dtype, expected.dtype) == (torch.int16, torch.bfloat16):
            actual = actual.view(expected.dtype)
    if expected.layout != torch.strided and not expected.is_nested:
        actual, expected = actual.to_dense(), expected.to_dense()
    alike = (actual.shape, actual.dtype, actual.device) == (expected.shape, expected.dtype, expected.device)
    if alike and torch.equal(as_words(actual), as_words(expected)):
        return True
    tolerance = 0.0 if bitwise else None
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return torch.equal(actual, expected)
