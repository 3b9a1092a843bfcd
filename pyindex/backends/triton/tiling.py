"""Cuts a loop nest into the tiles that programs run. Each comparison of a size here makes a size class.

Most nests become one flat axis of 16-byte vectors. That wastes no lane, whatever the length of a row, and finding each
vector's place costs a small part of the time that moving it does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyindex import private
from pyindex.backends.triton.ops import digits, flag, given, size_of
from pyindex.backends.triton.vectors import VECTOR_BYTES, aligned_width, data_accesses, in_units
from pyindex.host.sym import Int, ceil_div, is_const, product
from pyindex.host.trace import Trace
from pyindex.plan.expr import Axis, Expr, divide, terms_of, walk, word_bytes
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

WARP = 32
THREADS = 4 * WARP
#: With fewer points than this, a kernel is flat, and has whole vectors or none.
TUNED_POINTS = 1 << 16


class Side(NamedTuple):
    """One side of a tile: `block` values of an axis whose extent is a `multiple` of some power of two.

    If it is `whole`, the block is the extent.
    """

    axis: Axis
    block: int
    multiple: int = 1
    whole: bool = False

    @property
    def tiles(self) -> Int:
        return 1 if self.whole else ceil_div(self.axis.extent, self.block)


class Tiling(NamedTuple):
    """A transfer whose axes are those of `sides`. Programs count through the tiles in the order of the sides."""

    transfer: Transfer
    sides: tuple[Side, ...]
    #: The sides that are dimensions of the kernel's tensors, in their order there.
    blocks: tuple[Side, ...]

    @property
    def programs(self) -> Int:
        return product(side.tiles for side in self.sides)


def tile(trace: Trace, transfer: Transfer, interpreted: bool) -> Tiling:
    tuned = transfer.size >= TUNED_POINTS
    if transfer.value.op == "run":
        # The interpreter's time goes by the steps of all programs, whatever their size.
        return _flat(trace, transfer, tuned, block=THREADS * (8 if interpreted else 1))
    # A tile of two axes visits the points out of order, which decides nothing if only one axis has duplicates.
    ordered = sum(not axis.owned for axis in transfer.axes) > 1
    if tuned and not ordered and transfer.target is not None:
        tiling = _transposing(transfer) or _sharing_lookups(transfer) or _unaligned_rows(transfer)
        if tiling:
            return tiling
    return _flat(trace, transfer, tuned)


def _grouped(transfer: Transfer, groups: Sequence[tuple[Sequence[Axis], Side]], threads: Side | None = None) -> Tiling:
    """Each group of axes becomes the one axis of its side.

    Threads lie along a side that Triton can tell is contiguous, and otherwise along `threads`.
    """
    definitions: dict[Expr, Expr] = {}
    for axes, side in groups:
        if side.axis not in axes:
            definitions.update(digits(side.axis, axes))
    sides = tuple(side for axes, side in groups if axes)
    blocks = tuple(side for side in sides if side.block > 1)
    if threads:
        blocks = (threads, *(side for side in blocks if side is not threads))
        blocks = blocks[::-1] if private.triton_favours_last_dim() else blocks
    return Tiling(transfer.rewritten([side.axis for side in sides], definitions), sides, blocks)


def _group(axes: Sequence[Axis], block: int) -> tuple[Sequence[Axis], Side]:
    return axes, Side(Axis(size_of(axes)), block)


def _flat(trace: Trace, transfer: Transfer, tuned: bool, block: int | None = None) -> Tiling:
    for lanes in _lane_counts(transfer, tuned):
        if transfer.axes[-1].extent % lanes == 0:
            split = _with_lanes(transfer, lanes)
            *outer, lane = split.axes
            if _lanes_pay(trace, split, lane, lanes, tuned):
                vectors = _group(outer, block or THREADS * _vectors_per_thread(split, lane, lanes))
                return _grouped(split, [vectors, ([lane], Side(lane, lanes, lanes, whole=True))])
    return _grouped(transfer, [_group(transfer.axes, block or THREADS * 8)])


def _vectors_per_thread(transfer: Transfer, lane: Axis, lanes: int) -> int:
    """Enough to keep the memory busy, and few enough to leave registers for many threads."""
    depends = Dependence()
    points = 8 if any(depends.stride(load.args[0], lane) is None for load in transfer.loads()) else 32
    return max(1, min(4, points // lanes))


def _lane_counts(transfer: Transfer, tuned: bool) -> list[int]:
    """How many points a thread might take at once, most first."""
    if transfer.target is None:
        return []
    sizes = [word_bytes(access.kind) for access in data_accesses(transfer)]
    fewest = VECTOR_BYTES // max(sizes)
    # A thread that held two vectors of the target would have to trade them through shared memory to store them.
    most = VECTOR_BYTES // sizes[0]
    return [lanes for lanes in (16, 8, 4, 2) if lanes <= most and (tuned or lanes in (fewest, most))]


def _with_lanes(transfer: Transfer, lanes: int) -> Transfer:
    *outer, inner = transfer.axes
    vector, lane = Axis(inner.extent // lanes, inner.owned), Axis(lanes, inner.owned)
    transfer = transfer.rewritten([*outer, vector, lane], {inner: vector * lanes + lane})
    while definitions := _lane_divisions(transfer, lane, lanes):
        transfer = transfer.rewritten(transfer.axes, definitions)
    return transfer


def _lane_divisions(transfer: Transfer, lane: Axis, lanes: int) -> dict[Expr, Expr]:
    # (e * v + lane) // (n * v) -> e // n, and (e * v + lane) % (n * v) -> (e % n) * v + lane, for lane < v
    depends, divisions = Dependence(), [expr for expr in walk(transfer.roots) if expr.op in ("div", "mod")]
    for dividend, divisor in (expr.args for expr in divisions):
        stride, size = depends.stride(dividend, lane), divisor.info[1]
        if stride is not None and is_const(stride, 1) and size % lanes == 0:
            units = in_units(dividend - lane, lanes)
            if units is not None:
                quotient, rest = divide(units, size // lanes)
                parts = {"div": quotient, "mod": rest * lanes + lane}
                return {expr: parts[expr.op] for expr in divisions if expr.args == (dividend, divisor)}
    return {}


def _lanes_pay(trace: Trace, transfer: Transfer, lane: Axis, lanes: int, tuned: bool) -> bool:
    depends, accesses = Dependence(), data_accesses(transfer)
    strides = [depends.stride(access.address, lane) for access in accesses]
    if any(stride is None for stride in strides):
        # The lanes share no lookup, but narrow words are still worth storing together.
        return tuned and strides[0] is not None and word_bytes(accesses[0].kind) < 4
    moving = [access for access in accesses if lane in depends(access.address)]
    return tuned or all(aligned_width(trace, access, lane, lanes, whole=True) > 1 for access in moving)


def _multiple(transfer: Transfer, axis: Axis, most: int) -> int:
    """The lanes of a whole vector along the axis, if its extent allows them."""
    lanes = min(most, VECTOR_BYTES // min(word_bytes(access.kind) for access in data_accesses(transfer)))
    return lanes if axis.extent % lanes == 0 else 1


def _tile_points(transfer: Transfer) -> int:
    return THREADS * (32 if max(word_bytes(access.kind) for access in data_accesses(transfer)) < 4 else 16)


def _transposing(transfer: Transfer) -> Tiling | None:
    """A tile that is stored along the target's memory and loaded along the source's, where those are different axes."""
    depends, (*outer, inner), (target, *sources) = Dependence(), transfer.axes, data_accesses(transfer)
    if len(sources) != 1 or not _is_unit(terms_of(target.address)[0].get(inner, 0)):
        return None
    terms = terms_of(sources[0].address)[0]
    along = {axis for term, factor in terms.items() if _is_unit(factor) for axis in depends(term)}
    across = next((axis for axis in reversed(outer) if axis in along), None)
    if across is None or inner in along or inner not in depends(sources[0].address):
        return None
    points = _tile_points(transfer)
    # A lookup along the source's memory finds its neighbours in the cache only if the tile takes many of its entries.
    most = 64 if across in terms else 16
    if across.extent < 16 or inner.extent < 4:
        return None
    width = _block(inner.extent, (4, 16, most))
    height = min(points // width, _block(across.extent, (16, 64, 1024)))
    rest = [axis for axis in outer if axis is not across]
    stored = Side(inner, width, _multiple(transfer, inner, width))
    loaded = Side(across, height, _multiple(transfer, across, height) if across in terms else 1)
    return _grouped(transfer, [_group(rest, points // (width * height)), ([inner], stored), ([across], loaded)], loaded)


def _sharing_lookups(transfer: Transfer) -> Tiling | None:
    """A tile whose rows share the lookups of its columns: a gather or scatter on the last axis."""
    depends, (*outer, inner) = Dependence(), transfer.axes
    terms = [term for access in data_accesses(transfer) for term in terms_of(access.address)[0]]
    lookups = [term for term in terms if term.op not in ("axis", "div", "mod") and inner in depends(term)]
    if not lookups or not outer or any(outer[-1] in depends(term) for term in lookups) or inner.extent < 24:
        return None
    width = _block(inner.extent, (32, 128, 256, 1024))
    columns = Side(inner, width, _multiple(transfer, inner, 8))
    return _grouped(transfer, [_group(outer, _tile_points(transfer) // width), ([inner], columns)], columns)


def _unaligned_rows(transfer: Transfer) -> Tiling | None:
    """A tile for long rows that no vector divides. A warp takes a piece of a row, so it finds the row only once."""
    depends, (*outer, inner), accesses = Dependence(), transfer.axes, data_accesses(transfer)
    if not outer or not inner.owned or any(depends.stride(access.address, inner) is None for access in accesses):
        return None
    size = word_bytes(accesses[0].kind)
    if size > 4 or inner.extent < 96 or inner.extent * size % 8 == 0:
        return None
    thread, piece = Axis(WARP), Axis(ceil_div(inner.extent, WARP))
    column = piece * WARP + thread
    column = given(column, flag("less", column, inner.extent))
    threads, pieces = Side(thread, WARP, whole=True), Side(piece, _block(piece.extent, (4, 8)))
    groups = [_group(outer, _tile_points(transfer) // (WARP * pieces.block)), ([piece], pieces), ([thread], threads)]
    return _grouped(transfer.rewritten([*outer, piece, thread], {inner: column}), groups, threads)


def _is_unit(factor: Int) -> bool:
    return is_const(factor, 1) or is_const(factor, -1)


def _block(extent: Int, sizes: Sequence[int]) -> int:
    """The largest of the sizes that the extent fills to three quarters, or else the smallest."""
    return next((size for size in reversed(sizes[1:]) if extent >= size * 3 // 4), sizes[0])
