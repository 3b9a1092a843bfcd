"""The rules of the steps that need no index tensor. Each moves or redefines a few dimensions of the map."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pyindex.errors import OutOfRangeError, out_of_range
from pyindex.host.sym import Int, formula, is_const, maximum, minimum, product
from pyindex.plan import layout
from pyindex.plan.address_map import AddressMap, Dim
from pyindex.plan.expr import Axis, divide
from pyindex.plan.regroup import infer_shape, regroup

Ints = Sequence[Int]


def wrap_dim(dim: Int, ndim: int, scalar_ok: bool = True) -> int:
    """`dim` counted from the front. As in torch, a 0-d tensor mostly takes 0 and -1."""
    if ndim == 0 and not scalar_ok:
        raise IndexError(f"dimension {dim} was given, but the tensor has no dimensions")
    count, number = max(ndim, 1), int(dim)
    if not -count <= number < count:
        raise IndexError(f"dimension {number} is out of range: it must be in [{-count}, {count - 1}]")
    return number % count


def _distinct_dims(dims: Ints, ndim: int) -> list[int]:
    """As in torch, the first fault from the left decides the error."""
    wrapped: list[int] = []
    for number in (wrap_dim(dim, ndim) for dim in dims):
        if number in wrapped:
            raise RuntimeError(f"a dimension appears more than once in {list(dims)}")
        wrapped.append(number)
    return wrapped


def from_front(position: Int, size: Int) -> Int:
    if isinstance(position, int):
        return position + size if position < 0 else position
    return formula("{0} + {1} if {0} < 0 else {0}", lambda at, size: at + size if at < 0 else at, position, size)


def pick(plan: AddressMap, dim: Dim, number: int, position: Int) -> None:
    at = from_front(position, dim.size)
    if not 0 <= at < dim.size:
        raise out_of_range(position, number, dim.size)
    plan.define(dim, at)


def sliced(plan: AddressMap, dim: Dim, start: Int | None, stop: Int | None, step: Int | None) -> Dim:
    """Python's slice of a dimension. The bounds are clamped without guards, so that one plan serves them all."""
    if start is None and stop is None and step is None:
        return dim
    step = 1 if step is None or step == 1 else step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    forward = step > 0
    low, high = (0, dim.size) if forward else (-1, dim.size - 1)

    def clamped(bound: Int | None, default: Int) -> Int:
        if bound is None:
            return default
        if isinstance(bound, int) and bound >= 0:
            return minimum(bound, high)
        template = "({0} if {0} < {3} else {3}) if {0} >= 0 else {0} + {1} if {0} + {1} > {2} else {2}"
        return formula(
            template,
            lambda at, size, low, high: min(at, high) if at >= 0 else max(at + size, low),
            bound,
            dim.size,
            low,
            high,
        )

    first, last = clamped(start, low if forward else high), clamped(stop, high if forward else low)
    distance, stride = (last - first, step) if forward else (first - last, -step)
    if distance <= 0:
        return plan.restrict(dim, 0, 0)
    if stride > 2**31:
        step = minimum(stride, dim.size) * (1 if forward else -1)
    length = distance if is_const(stride, 1) else (distance + stride - 1) // stride or 0
    return plan.restrict(dim, first, length, step)


def new_dim(following: Sequence[Dim]) -> Dim:
    return Dim(1, following[0].size * following[0].stride if following else 1)


def narrow(plan: AddressMap, dim: Int, start: Int, length: Int) -> None:
    if not plan.dims:
        raise RuntimeError("narrow() cannot be applied to a 0-d tensor")
    if length < 0:
        raise RuntimeError(f"the length must be non-negative, not {length}")
    number = wrap_dim(dim, plan.ndim)
    size = plan.dims[number].size
    first = from_front(start, size)
    if not 0 <= first <= size:
        raise OutOfRangeError(f"start {start} is out of range for dim {number} (size {size})")
    if first + length > size:
        raise OutOfRangeError(f"start {start} + length {length} exceeds dim {number} (size {size})")
    plan.dims[number] = plan.restrict(plan.dims[number], first, length or 0)


def select(plan: AddressMap, dim: Int, index: Int) -> None:
    number = wrap_dim(dim, plan.ndim, scalar_ok=False)
    pick(plan, plan.dims.pop(number), number, index)


def squeeze(plan: AddressMap, dims: Ints | None) -> None:
    listed = range(plan.ndim) if dims is None else _distinct_dims(dims, plan.ndim)
    for number in sorted(listed, reverse=True):
        if plan.dims and plan.dims[number].size == 1:
            plan.define(plan.dims.pop(number), 0)


def unsqueeze(plan: AddressMap, dim: Int) -> None:
    number = wrap_dim(dim, plan.ndim + 1)
    plan.dims.insert(number, new_dim(plan.dims[number:]))


def expand(plan: AddressMap, sizes: Ints) -> None:
    added = len(sizes) - plan.ndim
    if added < 0:
        raise RuntimeError(f"{len(sizes)} sizes were given for a tensor of {plan.ndim} dimensions")
    dims: list[Dim] = []
    for number in reversed(range(len(sizes))):
        size = sizes[number]
        dim = plan.dims[number - added] if number >= added else new_dim(dims) if plan.dims else Dim(1, 0)
        if size < 0 and (size != -1 or number < added):
            raise RuntimeError(f"the size {size} is not allowed at dim {number}")
        if size >= 0 and size != dim.size:
            if dim.size != 1:
                raise RuntimeError(f"dim {number} (size {dim.size}) cannot expand to {size}: only size 1 can")
            dim = plan.broadcast(dim, size or 0)
            plan.repeated_by = plan.repeated_by or ("expand" if size else None)
        dims.insert(0, dim)
    plan.dims = dims


def permute(plan: AddressMap, dims: Ints) -> None:
    if len(dims) != plan.ndim:
        raise RuntimeError(f"{len(dims)} dimensions were given for a tensor of {plan.ndim}")
    plan.dims = [plan.dims[number] for number in _distinct_dims(dims, plan.ndim)]


def transpose(plan: AddressMap, dim0: Int, dim1: Int) -> None:
    first, second = wrap_dim(dim0, plan.ndim), wrap_dim(dim1, plan.ndim)
    if plan.dims:
        plan.dims[first], plan.dims[second] = plan.dims[second], plan.dims[first]


def movedim(plan: AddressMap, source: Ints, destination: Ints) -> None:
    if len(source) != len(destination):
        raise RuntimeError(f"source {list(source)} and destination {list(destination)} differ in length")
    # Here torch reports any dimension that is out of range before one that repeats.
    for dim in (*source, *destination):
        wrap_dim(dim, plan.ndim)
    moved = _distinct_dims(source, plan.ndim)
    placed = dict(zip(_distinct_dims(destination, plan.ndim), moved, strict=True))
    others = (number for number in range(plan.ndim) if number not in moved)
    plan.dims = [plan.dims[placed[at] if at in placed else next(others)] for at in range(plan.ndim)]


def t(plan: AddressMap) -> None:
    if plan.ndim > 2:
        raise RuntimeError(f"t() takes at most 2 dimensions, not {plan.ndim}")
    reverse_dims(plan)


def reverse_dims(plan: AddressMap) -> None:
    plan.dims.reverse()


def matrix_transpose(plan: AddressMap) -> None:
    if plan.ndim == 1:
        raise RuntimeError("mT needs a matrix or a batch of them, not a 1-D tensor")
    plan.dims[-2:] = plan.dims[-2:][::-1]


def flip(plan: AddressMap, dims: Ints) -> None:
    strides = layout.preserved_strides(plan.shape, plan.strides)
    for number in _distinct_dims(dims, plan.ndim):
        # Reversing a mixed-radix number reverses each digit.
        if plan.dims:
            digits = [
                plan.restrict(Dim(axis.extent, 0, (axis,)), axis.extent - 1, axis.extent, -1)
                for axis in plan.dims[number].axes
            ]
            plan.dims[number] = plan.dims[number]._replace(axes=tuple(digit.axes[0] for digit in digits))
    plan.copied(strides)


def roll(plan: AddressMap, shifts: Ints, dims: Ints) -> None:
    if not shifts or len(shifts) != (len(dims) or 1):
        raise RuntimeError(f"{len(shifts)} shifts were given for {len(dims)} dimensions")
    if not dims:
        shape = plan.shape
        reshape(plan, [plan.numel])
        roll(plan, shifts, [0])
        return reshape(plan, shape)
    if plan.numel == 0:
        return plan.copied(plan.strides)
    for shift, dim in zip(shifts, dims, strict=True):
        number = wrap_dim(dim, plan.ndim, scalar_ok=False)
        old = plan.dims[number]
        start = -shift % old.size
        plan.dims[number] = new = Dim.fresh(old.size, old.stride, old.owned)
        plan.define(old, divide(new.coordinate + start, old.size)[1])
        # Off CUDA, torch concatenates the two pieces, which keeps a channels-last layout if both seem to have it.
        pieces = ([*plan.shape[:number], size, *plan.shape[number + 1 :]] for size in (old.size - start, start))
        keeps = plan.source.device.type != "cuda" and all(
            layout.suggests_channels_last(piece, plan.strides) for piece in pieces
        )
        plan.copied(layout.dense_strides(plan.shape, [0, *range(2, plan.ndim), 1] if keeps else None))


def diagonal(plan: AddressMap, offset: Int, dim1: Int, dim2: Int) -> None:
    first, second = _distinct_dims((dim1, dim2), plan.ndim)
    rows, columns = plan.dims[first], plan.dims[second]
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(rows.size - row, columns.size - column), 0) or 0
    new = Dim.fresh(length, rows.stride + columns.stride, rows.owned or columns.owned)
    plan.define(rows, new.coordinate + row)
    plan.define(columns, new.coordinate + column)
    plan.dims = [*(dim for number, dim in enumerate(plan.dims) if number not in (first, second)), new]


def unfold(plan: AddressMap, dim: Int, size: Int, step: Int) -> None:
    number = wrap_dim(dim, plan.ndim)
    old = plan.dims[number] if plan.dims else Dim(1, 1)
    if not 0 <= size <= old.size:
        raise RuntimeError(f"a window of {size} does not fit dim {number} (size {old.size})")
    if step <= 0:
        raise RuntimeError(f"the step must be positive, not {step}")
    count = (old.size - size) // step + 1 or 0
    overlaps = step < size and count > 1
    windows = Dim.fresh(count, old.stride * step, old.owned and not overlaps)
    within = Dim.fresh(size or 0, old.stride, old.owned and not overlaps)
    plan.define(old, windows.coordinate * step + within.coordinate if plan.dims else 0)
    plan.dims[number : number + 1] = [windows] if plan.dims else []
    plan.dims.append(within)
    plan.repeated_by = plan.repeated_by or ("an overlapping unfold" if overlaps else None)


def _reshape_dims(plan: AddressMap, start: int, stop: int, sizes: Ints, may_copy: bool) -> None:
    old_shape, old_strides = plan.shape, plan.strides
    plan.dims[start:stop] = regroup(plan, plan.dims[start:stop], infer_shape(sizes, product(old_shape[start:stop])))
    strides = layout.view_strides(old_shape, old_strides, plan.shape)
    if strides is not None:
        plan.restride(strides)
    elif may_copy:
        plan.copied()
    else:
        old = f"shape {list(old_shape)} with strides {list(old_strides)}"
        raise RuntimeError(f"shape {list(plan.shape)} is not a view of {old}: use reshape()")


def reshape(plan: AddressMap, shape: Ints) -> None:
    _reshape_dims(plan, 0, plan.ndim, shape, may_copy=True)


def view(plan: AddressMap, shape: Ints) -> None:
    _reshape_dims(plan, 0, plan.ndim, shape, may_copy=False)


def flatten(plan: AddressMap, start_dim: Int = 0, end_dim: Int = -1) -> None:
    start, end = wrap_dim(start_dim, plan.ndim), wrap_dim(end_dim, plan.ndim)
    if start > end:
        raise RuntimeError(f"start_dim {start_dim} cannot come after end_dim {end_dim}")
    if start < end or not plan.dims:
        _reshape_dims(plan, start, end + 1, [product(plan.shape[start : end + 1])], may_copy=True)


def unflatten(plan: AddressMap, dim: Int, sizes: Ints) -> None:
    number = wrap_dim(dim, plan.ndim)
    if not sizes or not plan.dims:
        raise RuntimeError("unflatten() needs a dimension and at least one size")
    _reshape_dims(plan, number, number + 1, sizes, may_copy=False)


def _repeats(plan: AddressMap, op: str, count: Int) -> tuple[Axis, ...]:
    """The axis that counts the copies. No address depends on it."""
    if count < 0:
        raise RuntimeError(f"a repeat count must be non-negative, not {count}")
    if count == 1:
        return ()
    plan.repeated_by = plan.repeated_by or op
    return (Axis(count or 0, owned=False),)


def repeat(plan: AddressMap, counts: Ints) -> None:
    if len(counts) < plan.ndim:
        raise RuntimeError(f"{len(counts)} repeat counts were given for a tensor of {plan.ndim} dimensions")
    dims = [Dim(1, 0)] * (len(counts) - plan.ndim) + plan.dims
    plan.dims = [
        Dim(dim.size * (count or 0), 0, _repeats(plan, "repeat", count) + dim.axes)
        for dim, count in zip(dims, counts, strict=True)
    ]
    plan.copied()


def repeat_each(plan: AddressMap, number: int, count: Int) -> None:
    dim = plan.dims[number]
    plan.dims[number] = Dim(dim.size * (count or 0), 0, dim.axes + _repeats(plan, "repeat_interleave", count))


def contiguous(plan: AddressMap, memory_format: torch.memory_format) -> None:
    order = layout.format_order(plan.ndim, memory_format)
    if (plan.numel == 0 and order == sorted(order)) or layout.lies_in(plan.shape, plan.strides, order):
        return
    if memory_format == torch.preserve_format:
        raise RuntimeError("contiguous() does not take torch.preserve_format")
    plan.copied(layout.dense_strides(plan.shape, order))


def to(plan: AddressMap, dtype: torch.dtype) -> None:
    if dtype != plan.dtype:
        plan.cast(dtype)
        plan.copied(layout.preserved_strides(plan.shape, plan.strides))
