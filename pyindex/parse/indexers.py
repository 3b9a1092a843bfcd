"""The indexer IR, and the parser that turns a resolved key into it.

The `entries` of an indexer are a tensor, the planner's description of one, or a `Chain` that gives one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from pyindex.errors import OutOfRangeError
from pyindex.host.sym import Sym

MASK_DTYPES = (torch.bool, torch.uint8)


class Index(NamedTuple):
    """One position, which removes its dimension."""

    position: Any


class Entry(NamedTuple):
    """One position from a 0-d tensor. Unlike an `Index`, it obeys the chain's mode."""

    position: Any


class Slice(NamedTuple):
    start: Any = None
    stop: Any = None
    step: Any = None


class Take(NamedTuple):
    """Positions along one dimension. Those from a list come with their least and greatest, to be checked at once."""

    entries: Any
    extremes: tuple[Any, ...] = ()


class Mask(NamedTuple):
    """A mask over `shape`, resolved into the flat positions of its true elements."""

    entries: Any
    shape: tuple[Any, ...]


class Where(NamedTuple):
    """A mask that is not resolved. A write tests it element by element, and needs no count."""

    entries: Any
    shape: tuple[Any, ...]


class Flag(NamedTuple):
    """A bool: a new dimension, indexed by one position or by none."""

    keep: bool


class NewAxis(NamedTuple):
    pass


class Ellipsis(NamedTuple):
    pass


Indexer = Index | Entry | Slice | Take | Mask | Where | Flag | NewAxis | Ellipsis
ADVANCED = (Take, Mask, Where, Flag)


def covers(indexer: Indexer) -> int:
    """How many dimensions of its input the indexer consumes."""
    if isinstance(indexer, (Mask, Where)):
        return len(indexer.shape)
    return 0 if isinstance(indexer, (Flag, NewAxis, Ellipsis)) else 1


def _indexer(item: Any) -> Indexer:
    # Slices come first: Dynamo cannot ask whether one with a data-dependent bound `is None`.
    if isinstance(item, slice):
        return Slice(item.start, item.stop, item.step)
    if isinstance(item, (Entry, Take, Mask, Where)):
        return item
    if item is None:
        return NewAxis()
    if item is ...:
        return Ellipsis()
    if isinstance(item, bool):
        return Flag(item)
    if isinstance(item, (int, Sym, torch.SymInt)):
        return Index(item)
    return Take(item)


def key_items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) and not hasattr(key, "_fields") else (key,)


def parse(key: Any, ndim: int, op: str = "getitem") -> list[Indexer]:
    """The indexers of a key, covering all `ndim` dimensions, with `...` spelled out as slices."""
    given = [_indexer(item) for item in key_items(key)]
    named = sum([covers(indexer) for indexer in given])
    if named > ndim:
        kind = IndexError if op == "getitem" else OutOfRangeError
        raise kind(f"too many indices for a tensor of dimension {ndim}: the key has {named}")
    ellipses = [position for position, indexer in enumerate(given) if isinstance(indexer, Ellipsis)]
    if len(ellipses) > 1:
        # torch lets each `...` stand for all the unnamed dimensions, so a second fits only if nothing follows it.
        last = max([-1] + [position for position, item in enumerate(given) if not isinstance(item, Ellipsis)])
        if op != "getitem" or (named < ndim and ellipses[1] < last):
            raise IndexError("an index can only have a single ellipsis ('...')")
    at = ellipses[0] if ellipses else len(given)
    rest = [indexer for indexer in given[at:] if not isinstance(indexer, Ellipsis)]
    return given[:at] + [Slice()] * (ndim - named) + rest


def block_position(indexers: list[Indexer], op: str) -> int | None:
    """Where the broadcast index dimensions go in the result, or `None` if they move to the front.

    As in torch and unlike NumPy, ints are applied first, so they do not separate two index tensors.
    """
    kept = [indexer for indexer in indexers if not isinstance(indexer, (Index, Entry))]
    advanced = [position for position, indexer in enumerate(kept) if isinstance(indexer, ADVANCED)]
    if op == "vindex" or advanced[-1] - advanced[0] >= len(advanced):
        return None
    return advanced[0]
