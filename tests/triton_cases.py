"""Inputs for the Triton back end's tests. The chains are just large enough to get tuned tiles, and overhang them."""

import contextlib

import torch

from pyindex.plan.values import CASTABLE

REDUCIBLE = sorted(CASTABLE, key=str)


def data(shape, dtype, device):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-5, 6, tuple(shape)).to(dtype).to(device)


def index(shape, size, device):
    return torch.randint(size, shape).to(device)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _case(shape, dtype, chain, *indices):
    def make(device):
        entries = [index(*each, device) for each in indices]
        return torch.randint(120, shape).to(device, dtype), lambda x: chain(x, *entries)

    return make


TILED = {
    "rows": _case((50, 72), torch.float16, lambda x, i: x[i], ((1000,), 50)),
    "half vectors": _case((50, 36), torch.float16, lambda x, i: x[i], ((2000,), 50)),
    "short rows": _case((50, 3), torch.float32, lambda x, i: x[i], ((22000,), 50)),
    "odd rows": _case((50, 301), torch.int16, lambda x, i: x[i], ((230,), 50)),
    "unaligned source": _case((50, 140), torch.uint8, lambda x, i: x[i, 3:131], ((530,), 50)),
    "strided rows": _case((50, 256), torch.uint8, lambda x, i: x[i, ::2], ((530,), 50)),
    "reversed bytes": _case((50, 144), torch.uint8, lambda x, i: x[i].flip(-1), ((470,), 50)),
    "reversed rows": _case((50, 144), torch.float32, lambda x, i: x[i].flip(-1), ((470,), 50)),
    "widening": _case((50, 144), torch.uint8, lambda x, i: x[i].float(), ((470,), 50)),
    "narrowing": _case((50, 144), torch.float32, lambda x, i: x[i].bfloat16(), ((470,), 50)),
    "rolled": _case((470, 144), torch.float32, lambda x: x.roll((5, 8), (0, 1))),
    "flattened window": _case((50, 144), torch.float32, lambda x, i: x[i].flatten()[20:67000], ((470,), 50)),
    "columns": _case((250, 90), torch.float32, lambda x, j: x[:, j], ((270,), 90)),
    "byte columns": _case((750, 90), torch.uint8, lambda x, j: x[:, j], ((96,), 90)),
    "rows then columns": _case((50, 90), torch.float32, lambda x, i, j: x[i][:, j], ((67,), 50), ((1032,), 90)),
    "gather": _case((260, 40), torch.float16, lambda x, i: x.gather(1, i), ((260, 256), 40)),
    "transpose": _case((3, 152, 168), torch.float16, lambda x: x.mT.contiguous()),
    "transposed rows": _case((50, 259), torch.float32, lambda x, i: x[i].t().contiguous(), ((263,), 50)),
    "transposed source": _case((20, 50), torch.float32, lambda x, i: x.t()[i].contiguous(), ((3300,), 50)),
}
