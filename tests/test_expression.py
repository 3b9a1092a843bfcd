"""The parser of typed expressions and specs, and the inputs that are made for them."""

import inspect

import pytest
import torch

from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.probe import probe
from pyindex.tools.specs import TensorSpec, parse_specs
from pyindex.tools.typed import typed_workload
from tests.helpers import T, ar, assert_same, counted

CPU = torch.device("cpu")


def workload(text, specs):
    expression = Expression(text)
    return typed_workload(expression, parse_specs(expression, specs.split()), CPU, skip=["torch.compile"])


@pytest.mark.parametrize(
    "text",
    [
        "x[i][:, -n:]",
        "  x[i, None, ..., 1::2].flip(-1)\r\n",
        "x[[0, 2], n - 1 : n * 2 // 2 + 5 % 4][i[:1]]",
        "x.mT.index_select(dim=2, index=i).to(torch.float16)",
        "torch.index_select(x, 0, i).roll((1, -n), dims=(0, 1))",
        "x[i[i]].reshape(len(i), x.shape[1] * x.size(2))",
        "x[i].contiguous(memory_format=torch.contiguous_format)[True][()]",
        "x.gather(0, i[:, None, None].repeat(1, n, n))",
    ],
)
def test_an_expression_means_what_python_means(text):
    values = {"x": ar(3, 4, 5), "i": T([1, 0, 1]), "n": 2}
    expression = Expression(text)
    args = [values[name] for name in expression.names]
    expected = eval(text.strip(), {"torch": torch}, values)
    assert_same(expression.eager()(*args), expected)
    with counted() as change:
        assert_same(expression.through_view({"x", "i"})(*args), expected)
    assert change["launches"] + change["delegated"] == 1


@pytest.mark.parametrize("text", ["x[i] = -1.5", "x[i, 1] += 2", "x[i] = x[i].flip(0)", "x[:2] = x[i]"])
def test_an_assignment_means_what_python_means(text):
    expected, expression = ar(3, 4).float(), Expression(text)
    exec(text, {"x": expected, "i": T([2, 0])})
    for function in (expression.eager(), expression.through_view({"x", "i"})):
        x = ar(3, 4).float()
        function(x, T([2, 0]))
        assert_same(x, expected)


def test_view_and_get_may_be_spelled_out():
    assert_same(Expression("px.view(x)[i].get()").eager()(ar(3), T([2])), T([2]))


def test_typed_names_do_not_reach_the_generated_source():
    source = inspect.getsource(Expression("weights[token_ids]  # remark").eager())
    assert source == "def expression(a0, a1):\n    return a0[a1]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(1)", "not an indexing expression"),
        ("x.__class__", "not an indexing expression"),
        ("x[(lambda: 0)()]", "not an indexing expression"),
        ("x[[k for k in y]]", "not an indexing expression"),
        ("x['a']", "not an indexing expression"),
        ("x[9 ** 9 ** 9]", "not an indexing expression"),
        ("x[[0] * 10]", "not an indexing expression"),
        ("x.view(*y)", "not an indexing expression"),
        ("import os", "not an indexing expression"),
        ("x.flip(**y)", "takes no argument"),
        ("x.flip(dims=0, dims=1)", "twice"),
        ("torch.save(x, y)", r"save\(\) is not a chain method"),
        ("x.to(torch.load)", "not a dtype"),
        ("x.flpi(0)", r"Did you mean flip\(\)"),
        ("x[x > 0]", "name the mask"),
        ("x[i", "never closed"),
        ("x[0]; x[1]", "one expression"),
        ("", "one expression"),
        pytest.param("x" + "[0]" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("x=f16[8192,4096]", TensorSpec(torch.float16, (8192, 4096))),
        ("x = torch.bfloat16(8, 4,)", TensorSpec(torch.bfloat16, (8, 4))),
        ("x=FP32[8x4]", TensorSpec(torch.float32, (8, 4))),
        ("x=long[1.5M, 100k, 1_000]", TensorSpec(torch.int64, (1_500_000, 100_000, 1000))),
        ("x=u8[1e3]", TensorSpec(torch.uint8, (1000,))),
        ("x=half[]", TensorSpec(torch.float16, ())),
        ("x=float8_e5m2[0]", TensorSpec(torch.float8_e5m2, (0,))),
        ("x=bool[4]:12.5%", TensorSpec(torch.bool, (4,), 0.125)),
        ("x=-3", -3),
    ],
)
def test_spec_spellings(text, spec):
    assert parse_specs(Expression("x"), [text]) == parse_specs(Expression("x"), text.split()) == {"x": spec}


@pytest.mark.parametrize(
    "text", ["x", "x=", "f32[4]", "x=[4]", "x=f32", "x=f32[4", "x=f33[4]", "x=f32[-1]", "x=f32[1.5]", "x=qint8[4]"]
)
def test_a_mistyped_spec_shows_the_right_form(text):
    with pytest.raises(UsageError, match=r"x=f16\[8192,4096\]"):
        parse_specs(Expression("x"), [text])


@pytest.mark.parametrize(
    ("text", "specs", "message"),
    [
        ("x[i]", "x=f32[4]", "no spec is given for i"),
        ("x[0]", "x=f32[4] y=1", "does not use y"),
        ("x[0]", "x=f32[4] x=f32[5]", "twice"),
        ("x[:n]", "x=f32[4] n=i64[]", "must be an int"),
        ("x[0]", "x=4", "must be a tensor"),
        ("x[9]", "x=f32[4]", r"index 9 is out of range for dim 0 \(size 4\)"),
        ("x[m]", "x=f32[4] m=bool[5]", "mask of shape"),
        ("x[i]", "x=f32[4] i=f32[2]", "integers or bools"),
        ("x[0]", "x=i32[4]:50%", "takes no share"),
        ("x[::-1]", "x=f32[4]", "eager torch cannot run this"),
        ("x[i] = v", "x=f32[4] i=i64[2] v=f32[3]", "eager torch cannot run this"),
        ("x[0]", "x=f32[1M,1M,1k]", "use smaller sizes"),
        ("x[0]", "x=f32[9G,9G]", "64 bits"),
    ],
)
def test_inputs_that_do_not_suit_the_expression(text, specs, message):
    with pytest.raises(UsageError, match=message):
        workload(text, specs)


@pytest.mark.parametrize(
    ("text", "specs", "limits"),
    [
        ("x[i][:, j]", "x=f32[7,5] i=i64[3] j=i32[9]", {"i": 7, "j": 5}),
        ("x[i][j]", "x=f32[7] i=i64[3] j=i64[9]", {"i": 7, "j": 3}),
        ("x[i[j]]", "x=f32[7] i=i64[3] j=i64[9]", {"i": 7, "j": 3}),
        ("x[None, ..., i]", "x=f32[7,5,4] i=i64[3]", {"i": 4}),
        ("x[i, i]", "x=f32[7,5] i=i64[3]", {"i": 5}),
        ("x[m, i]", "x=f32[2,5,4] m=bool[2,5]:30% i=i64[3]", {"i": 4}),
        ("x[m][i]", "x=f32[10] m=bool[10]:30% i=i64[8]", {"i": 3}),
        ("x.t()[2:].index_select(0, i)", "x=f32[7,5] i=i64[8]", {"i": 3}),
        ("x.gather(-1, i[:, None].expand(7, 2))", "x=f32[7,5] i=i64[7]", {"i": 5}),
        ("x.take_along_dim(i)", "x=f32[7,5] i=i64[8]", {"i": 35}),
        ("x.narrow(0, a, 3)[:, k]", "x=f32[7,4] a=i64[] k=i64[]", {"a": 5, "k": 4}),
    ],
)
def test_an_index_is_drawn_for_the_dimension_it_indexes(text, specs, limits):
    expression = Expression(text)
    assert probe(expression, parse_specs(expression, specs.split())).limits == limits
    made = workload(text, specs)
    draws = [dict(zip(expression.names, made.draw(), strict=True)) for _ in range(100)]
    for name, size in limits.items():
        assert torch.stack([draw[name] for draw in draws]).unique().tolist() == list(range(size))


def test_shares_and_distinct_writes():
    _, mask, index = workload("x[m][:, i]", "x=f32[200,900] m=bool[200]:30% i=i64[1000]:90%").draw()
    assert mask.sum() == 60
    assert 850 < index.bincount().max() < 950
    assert workload("x[i] = 0", "x=f32[50] i=i64[50]").draw()[1].unique().numel() == 50
