"""The text form of an FSA: a line `src dst label [aux labels] [ragged labels] [score]` for each arc, then the final
state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from pyindex.k2.arcs import SCORE, grouped, scores_in
from pyindex.ragged import Ragged
from pyindex.ragged.splits import INT32_MAX
from pyindex.ragged.text import TOKEN, bracketed, lines_of, number, quoted, spelled


class _Arc(NamedTuple):
    line: int
    integers: list[int]
    lists: list[list[int]]
    score: float


class Parsed(NamedTuple):
    arcs: Ragged
    aux_labels: list[torch.Tensor]
    ragged_labels: list[Ragged]


def _integer(word: str) -> int:
    value = number(word)
    if not isinstance(value, int) or not -INT32_MAX - 1 <= value <= INT32_MAX:
        raise ValueError(f"states and labels are 32-bit integers, and {quoted(word)} is not one")
    return value


def _arc(line: int, words: list[str], aux_count: int) -> _Arc:
    count = SCORE + aux_count
    if len(words) < count or "[" in words[:count]:
        raise ValueError(f"an arc needs a source, a destination, a label and {aux_count} aux labels")
    integers, rest, lists = [_integer(word) for word in words[:count]], words[count:], []
    while rest[:1] == ["["]:
        if "]" not in rest:
            raise ValueError("a '[' is never closed")
        end = rest.index("]")
        lists.append([_integer(word) for word in rest[1:end]])
        rest = rest[end + 1 :]
    if len(rest) > 1:
        raise ValueError(
            f"only a score may follow the labels, but there are {len(rest)} more fields (num_aux_labels is {aux_count})"
        )
    return _Arc(line, integers, lists, float(number(rest[0])) if rest else 0.0)


def _read_lines(text: str, aux_count: int) -> tuple[list[_Arc], int]:
    """The arcs and the number of states."""
    arcs: list[_Arc] = []
    final = None
    for line, content in enumerate(lines_of(text), 1):
        words = TOKEN.findall(content)
        try:
            if words and final is not None:
                raise ValueError(f"nothing may follow the final state, {final}")
            if len(words) == 1:
                final = _integer(words[0])
                if final < 0:
                    raise ValueError(f"the final state cannot be {final}")
            elif words:
                arcs.append(_arc(line, words, aux_count))
                if len(arcs[-1].lists) != len(arcs[0].lists):
                    raise ValueError(f"each arc must have {len(arcs[0].lists)} lists of labels, as the first has")
        except ValueError as error:
            raise ValueError(f"line {line} of the FSA text: {error}") from None
    if arcs and final is None:
        raise ValueError(f"line {arcs[-1].line} of the FSA text: the last line must hold the final state alone")
    return arcs, 0 if final is None else final + 1


def parse(text: str, aux_count: int) -> Parsed:
    arcs, states = _read_lines(text, aux_count)
    integers = torch.tensor([arc.integers for arc in arcs], dtype=torch.int32).reshape(len(arcs), SCORE + aux_count)
    scores = torch.tensor([arc.score for arc in arcs], dtype=torch.float32)
    table = torch.cat([integers[:, :SCORE], scores.view(torch.int32)[:, None]], 1)
    return Parsed(
        grouped(table, states, lambda position: f"line {arcs[position].line} of the FSA text"),
        [column.clone(memory_format=torch.contiguous_format) for column in integers[:, SCORE:].unbind(1)],
        [Ragged(rows, torch.int32) for rows in zip(*[arc.lists for arc in arcs], strict=True)],
    )


def written(arcs: Ragged, aux_labels: Sequence[torch.Tensor], ragged_labels: Sequence[Ragged]) -> str:
    columns = [spelled(column) for column in (*arcs.values[:, :SCORE].unbind(1), *aux_labels)]
    columns += [[bracketed(list(map(str, row))) for row in labels.tolist()] for labels in ragged_labels]
    lines = [" ".join(fields) for fields in zip(*columns, spelled(scores_in(arcs.values)), strict=True)]
    return "\n".join([*lines, str(arcs.dim0 - 1)]) if arcs.dim0 else ""
