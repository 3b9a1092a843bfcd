"""The exceptions that pyindex defines."""

from __future__ import annotations


class OutOfRangeError(IndexError, RuntimeError, ValueError):
    """An index lies outside its dimension.

    torch raises `IndexError` or `RuntimeError` for this and candle `ValueError`, so it is all three.
    """


class StaleViewError(RuntimeError):
    """A lazy read would see data that changed after eager torch would have copied it."""


class BackendError(RuntimeError):
    """A back end cannot run this work, or cannot be loaded."""


def out_of_range(value: object, dim: object, size: object, place: str = "") -> OutOfRangeError:
    return OutOfRangeError(f"index {value} is out of range for dim {dim} (size {size}){place}")


def step_place(number: int, op: str) -> str:
    """The end of a message that says which step of a chain failed, counting from 1."""
    return f" in step {number}, {'[]' if op == 'getitem' else op}"
