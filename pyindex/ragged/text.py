"""k2's text form: `[ [ 5 6 ] [ ] [ 7 ] ]`, in which commas are optional."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from pyindex.ragged.splits import MAX_AXES

#: A bracket, or a word. A byte order mark is space.
TOKEN = re.compile(r"[\[\]]|[^\[\]\s,\ufeff]+")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?|nan)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_LONGEST_QUOTE = 30


def quoted(word: str) -> str:
    return repr(word if len(word) <= _LONGEST_QUOTE else word[:_LONGEST_QUOTE] + "...")


def lines_of(text: str) -> list[str]:
    return _LINE_BREAK.split(text)


def number(word: str) -> int | float:
    if _INTEGER.fullmatch(word):
        if len(word) > _LONGEST_QUOTE or not -(2**63) <= int(word) < 2**64:
            raise ValueError(f"{quoted(word)} does not fit in 64 bits")
        return int(word)
    if not _FLOAT.fullmatch(word):
        raise ValueError(f"{quoted(word)} is not a number")
    return float(word)


def placeholder(word: str) -> int:
    """A value of a bare shape."""
    if word != "x":
        raise ValueError(f"a shape writes each value as x, not {quoted(word)}")
    return 0


def parse(text: str, read: Callable[[str], Any] = number) -> list[Any]:
    """The text as nested lists, with all values at one depth."""

    def fail(at: int, message: str) -> NoReturn:
        before = lines_of(text[:at])
        raise ValueError(f"line {len(before)}, column {len(before[-1]) + 1} of the ragged text: {message}") from None

    whole: list[Any] = []
    open_lists = [whole]
    opened_at: list[int] = []
    deepest, value_depth = 0, None
    for match in TOKEN.finditer(text):
        word, at, depth = match[0], match.start(), len(opened_at)
        if depth == 0 and (whole or word != "["):
            fail(at, f"{quoted(word)} follows the last ']'" if whole else f"expected '[', not {quoted(word)}")
        if word == "]":
            del open_lists[-1], opened_at[-1]
        elif word == "[":
            if depth == MAX_AXES:
                fail(at, f"the text nests too deep: a ragged tensor may have at most {MAX_AXES} axes")
            if depth == value_depth:
                fail(at, f"a list starts at depth {depth}, where other rows have values")
            open_lists[-1].append([])
            open_lists.append(open_lists[-1][-1])
            opened_at.append(at)
            deepest = max(deepest, depth + 1)
        elif depth < max(deepest, 2):
            fail(at, f"{quoted(word)} is at depth {depth}, but values must be at depth {max(deepest, 2)}")
        else:
            value_depth = depth
            try:
                open_lists[-1].append(read(word))
            except ValueError as error:
                fail(at, str(error))
    if opened_at or not whole:
        fail(*((opened_at[-1], "this '[' is never closed") if whole else (len(text), "expected '['")))
    return whole[0]


def spelled(values: torch.Tensor) -> list[str]:
    """Each number of a 1-D tensor, in the fewest digits that read back as it."""
    values = values.detach().cpu().resolve_conj().resolve_neg()
    if not values.is_floating_point():
        return [str(value + 0) for value in values.tolist()]
    return [str(value) for value in (values if values.dtype == torch.float64 else values.float()).numpy()]


def written(words: list[str], splits: Sequence[torch.Tensor]) -> str:
    for each in reversed(splits):
        edges = each.tolist()
        words = [bracketed(words[start:stop]) for start, stop in itertools.pairwise(edges)]
    return bracketed(words)


def bracketed(words: Sequence[str]) -> str:
    return " ".join(["[", *words, "]"])
