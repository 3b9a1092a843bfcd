import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pyindex as px
from tests.checks import check_gradient, check_read, check_write, run
from tests.helpers import T, ar, assert_same

CHECKS = {check_read: 60, check_write: 24, check_gradient: 16}


@pytest.mark.parametrize("check", CHECKS)
def test_small_chains(check, backend):
    for form, size in itertools.product(range(CHECKS[check] * (1 if backend == "triton" else 2)), range(2)):
        run(check, backend, form, size)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", ["cpu", "triton"][: 1 + torch.cuda.is_available()])
def test_chains_large_enough_for_tiles_and_threads(check, name):
    with px.backend(name):
        for form in range(1000, 1000 + CHECKS[check]):
            run(check, name, form, points=40_000)


def test_an_index_orders_dimensions_of_size_one():
    x = torch.empty_strided((6, 4, 4, 4), (1, 96, 6, 24)).normal_()
    key = (None, 2, T([1, 0, 3]))
    assert px.view(x)[key].get().stride() == x[key].stride()


def test_a_broadcast_int32_index_orders_the_result_as_in_torch(device):
    x, rows = ar(5, 6, device=device), torch.zeros(1, 1, dtype=torch.int32, device=device)
    columns = ar(4, 3, device=device).t() % 6
    assert px.view(x)[rows, columns].get().stride() == x[rows, columns].stride()


def test_every_small_slice():
    bounds = [None, *range(-5, 6)]
    for size in (0, 1, 4):
        x = ar(size)
        for key in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, 5, -1, -3])):
            assert px.view(x)[key].get().tolist() == x.tolist()[key]


BOUND = st.none() | st.integers(-12, 12) | st.integers(-(2**70), 2**70)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.builds(slice, BOUND, BOUND, BOUND.filter(lambda step: step != 0)), max_size=4))
def test_slices_compose_as_a_list_does(keys):
    view, expected = px.view(ar(11)), list(range(11))
    for key in keys:
        view, expected = view[key], expected[key]
    assert_same(view.get(), T(expected, dtype=torch.int64))
