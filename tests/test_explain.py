import torch

import pyindex as px
from tests.helpers import T, ar, counted


def test_it_shows_the_road_from_key_to_kernel_and_runs_nothing():
    with counted() as work:
        explanation = px.view(ar(8, 6))[T([1, 2])][:, T([0, 5, 3])].explain()
    assert not any(work.values())
    assert (explanation.kernels, explanation.backend) == (1, "cpu")
    for part in ("Take", "address", "index1[", "96 moved, against 288 in eager", explanation.source.strip()):
        assert part in str(explanation)


def test_a_view_needs_no_kernel():
    explanation = px.view(ar(8, 6))[1:, ::2].t().explain()
    assert (explanation.kernels, explanation.source) == (0, "")


def test_it_says_why_torch_runs_a_chain():
    with px.backend("torch"):
        assert "forced" in str(px.view(ar(3))[T([1])].explain())


def test_meta_tensors_and_no_needless_division():
    x, index = torch.empty(10**6, 64, 96, device="meta"), torch.empty(10**5, dtype=torch.int64, device="meta")
    explanation = px.view(x)[index, 3:].flatten(1).reshape(-1, 61, 8, 12).flip(1).explain()
    assert explanation.kernels == 1
    assert "div(" not in explanation.plan and "mod(" not in explanation.plan
