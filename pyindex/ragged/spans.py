"""Spans: for each row of a result, the items of the source that it takes."""

from __future__ import annotations

from typing import Any, NamedTuple

#: The count of a row whose index, or whose splits, are out of range.
BAD_ROW = -1


class Run(NamedTuple):
    """The `length` rows from `start`, `step` apart."""

    start: Any
    step: Any
    length: Any

    @staticmethod
    def of(key: slice, size: int) -> Run:
        rows = range(size)[key]
        return Run(rows.start if rows else 0, rows.step if len(rows) > 1 else 1, len(rows))


class Edge(NamedTuple):
    """A slice bound in a row of any length: `offset + from_end * length`, before it is clamped."""

    offset: Any
    from_end: Any


class Window(NamedTuple):
    """A slice within each row. Its fields are all numbers, so new bounds compile nothing."""

    start: Edge
    stop: Edge
    step: Any

    @staticmethod
    def of(key: slice, longest: int) -> Window | None:
        """`None` stands for the whole row. No row is longer than `longest`, so larger numbers are cut down."""

        def cut(number: int) -> int:
            return max(-longest - 1, min(number, longest + 1))

        def edge(bound: int | None, default: Edge) -> Edge:
            return default if bound is None else Edge(cut(bound), int(bound < 0))

        if key.step == 0:
            raise ValueError("slice step cannot be zero")
        step = cut(key.step or 1)
        if not key.start and key.stop is None and step == 1:
            return None
        first, last = (Edge(0, 0), Edge(0, 1)) if step > 0 else (Edge(-1, 1), Edge(-1, 0))
        return Window(edge(key.start, first), edge(key.stop, last), step)


class Spans(NamedTuple):
    """The `window` of each of the `rows` that `splits` cuts an axis of `total` items into.

    `rows` is a `Run` or a 1-D index, in which `negatives` are "from_end", "nothing" (-1 is an empty row) or "bad".
    """

    splits: Any
    total: Any
    rows: Any
    negatives: str = "bad"
    window: Window | None = None

    @staticmethod
    def between(edges: Any, total: int) -> Spans:
        """The ranges `edges[0]:edges[1]`, `edges[2]:edges[3]` and so on."""
        return Spans(edges, total, Run(0, 2, edges.shape[0] // 2))

    @property
    def length(self) -> Any:
        """The number of rows of the result."""
        return self.rows.length if isinstance(self.rows, Run) else self.rows.shape[0]

    @property
    def step(self) -> Any:
        return 1 if self.window is None or self.window.step == 1 else self.window.step
