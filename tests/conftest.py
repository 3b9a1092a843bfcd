import pytest
import torch

import pyindex as px
from tests.helpers import device_for


@pytest.fixture(params=["cpu", "triton", "torch"])
def backend(request):
    with px.backend(request.param):
        yield request.param


@pytest.fixture
def device(backend):
    return device_for(backend)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
