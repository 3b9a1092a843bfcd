"""Chooses how the innermost loops of a CPU kernel run. Each comparison of a size here makes a size class."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pyindex.host.sym import Int, ceil_div, is_const
from pyindex.plan.expr import Axis, Expr, terms_of, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence, innermost, split

LINE = VECTOR_BYTES = 64
#: With fewer points than this, one plain kernel serves all shapes.
TUNED_POINTS = 8192
UNROLL = 8
#: A tile's rows are at most this long, so that it fits in the registers.
TILE_BYTES = 32
#: A kernel with more expressions than this is not unrolled.
UNROLLED_EXPRS = 48
#: A blocked loop runs this many steps at a time, so that what it touches stays in the cache.
BLOCK = 256


class Style(NamedTuple):
    """How the innermost loops run.

    - "vector": `lanes` points at once.
    - "short": the same for a row of less than twice `lanes`, which needs no loop.
    - "tile": the last two axes, of extents `rows` and `lanes`, are a transpose in registers.
    - "fold": a reduction into one word, held in a register.
    - "scalar": point by point.
    """

    name: Literal["vector", "short", "tile", "fold", "scalar"]
    lanes: int = 1
    rows: int = 1
    unroll: int = 1

    @property
    def unlooped(self) -> int:
        """How many of the last axes are straight-line code."""
        return {"short": 1, "tile": 2}.get(self.name, 0)


def _lanes(transfer: Transfer, axis: Axis, depends: Dependence, strides: tuple[int, ...]) -> int:
    """How many values along the axis can be read at once: only loads with these strides may depend on it."""
    roots = [*transfer.checks, transfer.value, *([transfer.valid] if transfer.valid else [])]
    widest = word_bytes(transfer.value.kind)
    for expr in walk(roots, lambda expr: () if expr.op == "load" else expr.args):
        if axis not in depends(expr):
            continue
        if expr.op in ("axis", "check"):
            return 1
        if expr.op == "load":
            stride = depends.stride(expr.args[0], axis)
            if stride is None or not (is_const(stride, 1) or stride in strides):
                return 1
        widest = max(widest, word_bytes(expr.kind) if expr.kind[0] == "i" else 1)
    return VECTOR_BYTES // widest


def _power_of_two(extent: Int, most: int) -> int:
    return next(size for size in (64, 32, 16, 8, 4, 2, 1) if size <= most and (size == 1 or extent >= size))


def choose_style(transfer: Transfer, depends: Dependence, tuned: bool, whole_rows: bool) -> tuple[Transfer, Style]:
    """The style, and the transfer with its loops as the style needs them."""
    inner = transfer.axes[-1]
    stride = depends.stride(transfer.address, inner)
    regular = tuned and whole_rows and not transfer.splits
    unroll = UNROLL if regular and len(walk(transfer.roots)) <= UNROLLED_EXPRS else 1
    if transfer.target is None:
        return transfer, Style("scalar", unroll=unroll)
    if transfer.reduce and inner not in depends(transfer.address):
        return transfer, Style("fold")
    dense = stride is not None and is_const(stride, 1)
    reshapes = regular and len(transfer.axes) > 1
    if dense and (lanes := _lanes(transfer, inner, depends, (-1, 2, 3, 4) if tuned else ())) > 1:
        if reshapes and inner.extent < 2 * lanes:
            lanes = _power_of_two(inner.extent, lanes)
            if not transfer.reduce or inner.extent == lanes:
                return transfer, Style("short", lanes, unroll=(unroll + 1) // 2)
        return transfer, Style("vector", lanes)
    if reshapes and dense and transfer.distinct and not transfer.reduce:
        if not transfer.valid and (tiled := _tiled(transfer, depends)):
            return tiled
        transfer = _blocked(transfer, depends)
    return transfer, Style("scalar", unroll=unroll)


def _in_blocks(transfer: Transfer, axis: Axis) -> tuple[Transfer, Axis, Axis]:
    """Blocks of even length, so that the last overlaps little."""
    return split(transfer, axis, ceil_div(axis.extent, ceil_div(axis.extent, BLOCK)))


def _tiled(transfer: Transfer, depends: Dependence) -> tuple[Transfer, Style] | None:
    """Tiles that load along an axis that is contiguous in the source, and store along the last."""
    *others, inner = transfer.axes
    for axis in reversed(others):
        if axis in depends(transfer.value) and (most := min(_lanes(transfer, axis, depends, ()), 16)) > 1:
            if axis.extent < 4:
                return None
            narrow = min(most, TILE_BYTES // word_bytes(transfer.value.kind))
            style = Style("tile", _power_of_two(inner.extent, narrow), _power_of_two(axis.extent, most))
            if inner.extent >= 2 * BLOCK:
                transfer, blocks, inner = _in_blocks(transfer, inner)
                transfer = innermost(transfer, blocks, axis, inner)
            transfer, strips, rows = split(transfer, axis, style.rows)
            transfer, tiles, columns = split(transfer, inner, style.lanes)
            return innermost(transfer, strips, tiles, rows, columns), style
    return None


def _blocked(transfer: Transfer, depends: Dependence) -> Transfer:
    """Reorder the last two loops if the inner one is too short, or takes each word from a line of its own."""
    outer, inner = transfer.axes[-2:]
    if outer.extent < BLOCK:
        return transfer
    word = word_bytes(transfer.value.kind)
    if inner.extent < UNROLL:
        transfer, blocks, steps = split(transfer, outer, 2 * UNROLL)
        return innermost(transfer, blocks, inner, steps)
    for load in transfer.loads():
        stride = depends.stride(load.args[0], inner)
        terms = terms_of(load.args[0])[0]
        nearby = any(outer in depends(term) and is_const(factor, 1) for term, factor in terms.items())
        if nearby and stride is not None and stride * word > LINE and inner.extent >= 2 * UNROLL:
            transfer, pieces, words = split(transfer, inner, UNROLL)
            transfer, blocks, steps = _in_blocks(transfer, outer)
            return innermost(transfer, blocks, pieces, steps, words)
    return transfer


def find_runs(transfer: Transfer, depends: Dependence) -> tuple[Expr, Expr] | None:
    """A dividend and divisor such that the innermost loop needs no division between two multiples of the divisor."""
    inner = transfer.axes[-1]
    for expr in walk(transfer.roots):
        if expr.op in ("div", "mod") and inner in depends(expr):
            stride = depends.stride(expr.args[0], inner)
            long_enough = stride is not None and stride == 1 and terms_of(expr.args[1])[1] >= 4
            return (expr.args[0], expr.args[1]) if long_enough else None
    return None
