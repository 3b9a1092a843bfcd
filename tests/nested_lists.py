"""Ragged operations on plain nested lists, as the reference for the real ones."""

import itertools

import torch

import pyindex as px


def random_lists(rng, num_axes, longest=4):
    """Nested lists of distinct values, in which rows at any depth may be empty."""
    counter = itertools.count(1)

    def rows(depth):
        length = rng.choice([0, *range(longest + 1), longest])
        return [rows(depth - 1) if depth > 1 else next(counter) for _ in range(length)]

    return rows(num_axes)


def levels(lists, num_axes):
    """The items of each axis, flat."""
    found = [lists]
    for _ in range(num_axes - 1):
        found.append([item for row in found[-1] for item in row])
    return found


def splits_of(lists, num_axes):
    return [[0, *itertools.accumulate(map(len, rows))] for rows in levels(lists, num_axes)[:-1]]


def ragged(lists, num_axes=2, device="cpu", dtype=torch.int32):
    """Unlike `Ragged(lists)`, it keeps the axes that empty lists do not show."""
    values = torch.tensor(levels(lists, num_axes)[-1], dtype=dtype, device=device)
    return px.Ragged.from_splits(values, *splits_of(lists, num_axes))


def assert_holds(actual, lists, num_axes):
    if num_axes < 2:
        assert type(actual) is torch.Tensor
        assert actual.tolist() == lists
        return
    assert actual.num_axes == num_axes
    assert [each.tolist() for each in actual.shape.splits] == splits_of(lists, num_axes)
    assert {each.dtype for each in actual.shape.splits} == {torch.int32}
    assert actual.tolist() == lists


def subscript(lists, key):
    if not key:
        return lists
    item, *rest = key
    if isinstance(item, int):
        return subscript(lists[item], rest)
    if isinstance(item, slice):
        rows = lists[item]
    elif item and isinstance(item[0], bool):
        rows = list(itertools.compress(lists, item))
    else:
        rows = [lists[row] for row in item]
    return [subscript(row, rest) for row in rows]


def k2_index(lists, num_axes, indexes, axis):
    items = levels(lists, num_axes)[axis]
    if axis == 0:
        return [[] if entry == -1 else items[entry] for entry in indexes]
    seen = 0

    def rebuilt(row, depth):
        nonlocal seen
        if depth < axis:
            return [rebuilt(item, depth + 1) for item in row]
        start, seen = seen, seen + len(row)
        return [items[entry] for entry in indexes if start <= entry < seen]

    return rebuilt(lists, 0)


def padded(lists, num_axes, fill):
    sizes = [len(lists), *(max(map(len, rows), default=0) for rows in levels(lists, num_axes)[:-1])]

    def pad(row, depth):
        if depth == num_axes:
            return fill if row is None else row
        row = row or []
        return [pad(item, depth + 1) for item in [*row, *[None] * (sizes[depth] - len(row))]]

    return torch.tensor(pad(lists, 0), dtype=torch.int32).reshape(sizes)
