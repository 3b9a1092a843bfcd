"""The functions that generated kernels call. Triton compiles them into each kernel."""

import triton.language as tl
from triton import JITFunction


@JITFunction
def inside(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """`0 <= position < size` in one comparison."""
    return position.to(tl.uint64) < size.to(tl.uint64)


@JITFunction
def divide(dividend: tl.tensor, magic: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """The quotient of a non-negative dividend, by the divisor that `division.reciprocal` describes."""
    unsigned: tl.constexpr = tl.uint64 if dividend.dtype == tl.int64 else tl.uint32
    doubled = (dividend + dividend).to(unsigned)
    return (tl.umulhi(doubled, magic.to(unsigned)) >> shift.to(unsigned)).to(dividend.dtype)


@JITFunction
def remainder(dividend: tl.tensor, divisor: tl.tensor, magic: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """C's remainder, for any int64. Complementing a negative dividend cannot overflow, as negating it can."""
    folded = tl.where(dividend < 0, ~dividend, dividend)
    rest = folded - divide(folded, magic, shift) * divisor
    return tl.where(dividend < 0, tl.where(rest == divisor - 1, 0, ~rest), rest)


@JITFunction
def search(splits: tl.tensor, rows: tl.tensor, position: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The last row in `[0, rows)` that starts at or before the position, or row 0."""
    row = tl.full(position.shape, 0, rows.dtype)
    while rows > 1:
        half = rows >> 1
        row = tl.where(tl.load(splits + (row + half), mask=mask) <= position, row + half, row)
        rows -= half
    return row


@JITFunction
def reverse(words: tl.tensor, levels: tl.constexpr) -> tl.tensor:
    """Reverse rows of `2**levels` words. Each round flips the lowest bit of a word's place and moves it to the top."""
    rows: tl.constexpr = words.shape[0]
    lanes: tl.constexpr = words.shape[1]
    for _ in tl.static_range(levels):
        even, odd = tl.split(tl.reshape(words, [rows, lanes // 2, 2]))
        words = tl.reshape(tl.permute(tl.join(odd, even), [0, 2, 1]), [rows, lanes])
    return words


@JITFunction
def from_bfloat16(word: tl.tensor) -> tl.tensor:
    return (word.to(tl.int32) << 16).to(tl.float32, bitcast=True)


@JITFunction
def to_bfloat16(number: tl.tensor) -> tl.tensor:
    """Round to nearest, ties to even. The interpreter's own conversion truncates."""
    bits = number.to(tl.int32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return tl.where(number == number, rounded, 0x7FC0).to(tl.int16)


@JITFunction
def record(report: tl.tensor, failed: tl.tensor, rank: tl.tensor, entry: tl.tensor) -> None:
    """Keep the failed entry of the lowest rank. Each word of the report holds a rank above 16 bits of its entry."""
    for part in tl.static_range(4):
        ranked = (rank << 16) | ((entry >> (16 * part)) & 0xFFFF)
        words = report + tl.full(ranked.shape, part, tl.int32)
        tl.atomic_min(words, ranked, mask=failed, sem="relaxed")
