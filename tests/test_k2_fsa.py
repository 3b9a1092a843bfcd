import copy
import io
import pickle
import random

import pytest
import torch

import pyindex as px
from pyindex import k2
from tests.helpers import T, assert_same, upstream_vectors

A, B = "0 1 -1 0.5\n1", "0 1 3 1.0\n1 2 -1 2.0\n2"


def vector(*texts):
    return k2.create_fsa_vec([k2.Fsa.from_str(text) for text in texts])


def test_upstream_vectors(device):
    entries = upstream_vectors("k2.index_fsa")
    assert entries
    for entry in entries:
        args, expected = entry["args"], entry["expected"]
        fsas = [k2.Fsa.from_str(each["text"]).to(device).requires_grad_() for each in args["fsas"]]
        for fsa, each in zip(fsas, args["fsas"], strict=True):
            if "tensor_attr" in each:
                fsa.tensor_attr = T(each["tensor_attr"], device=device)
                fsa.ragged_attr = px.Ragged(each["ragged_attr"], device=device)
        result = k2.index_fsa(k2.create_fsa_vec(fsas), T(args["indexes"], dtype=torch.int32))
        found = {name: value.tolist() for name, value in result.named_tensor_attr()}
        found |= {"shape": list(result.shape), "arcs": result.arcs.values[:, :3].tolist()}
        if "grad_output" in args:
            result.scores.backward(T(args["grad_output"], device=device).float())
            found["grad"] = [fsa.grad.tolist() for fsa in fsas]
        assert {name: found[name] for name in expected} == expected


def test_gradients_add_over_repeats_and_reach_each_fsa(device):
    fsas = [k2.Fsa.from_str(text).to(device) for text in (A, B)]
    for fsa in fsas:
        fsa.scores.requires_grad_()
    result = k2.index_fsa(k2.create_fsa_vec(fsas), T([1, 0, -1, 1]))
    assert (result.shape, result.scores.tolist()) == ((4, None, None), [1, 2, 0.5, 1, 2])
    assert [fsa.to_str() for fsa in result] == [B, A, "", B]
    result.scores.sum().backward()
    assert [fsa.scores.grad.tolist() for fsa in fsas] == [[1], [2, 2]]


def random_fsa(rng):
    states = rng.choice([0, 2, 3, 5])
    ends = [(source, rng.randrange(states)) for source in range(states - 1) for _ in range(rng.randrange(3))]
    lines = [
        f"{a} {b} {-1 if b == states - 1 else rng.randrange(9)} {rng.randrange(9)} {rng.random()}" for a, b in ends
    ]
    fsa = k2.Fsa.from_str("\n".join([*lines, str(states - 1)]) if states else "", num_aux_labels=1)
    fsa.features = torch.randn(len(ends), 2)
    fsa.words = px.Ragged([[rng.randrange(9) for _ in range(rng.randrange(3))] for _ in ends])
    return fsa


def contents(fsa):
    return fsa.arcs.tolist(), {name: value.tolist() for name, value in fsa.named_tensor_attr()}


def test_random_batches_hold_the_chosen_fsas(backend, device):
    rng, nothing = random.Random(0), ([], {"scores": [], "aux_labels": [], "features": [], "words": []})
    for _ in range(6 if backend == "triton" else 30):
        fsas = [random_fsa(rng).to(device) for _ in range(rng.randint(1, 4))]
        entries = [rng.randrange(-1, len(fsas)) for _ in range(rng.randrange(5))]
        result = k2.index_fsa(k2.create_fsa_vec(fsas), T(entries, dtype=torch.int32))
        assert list(map(contents, result)) == [contents(fsas[at]) if at >= 0 else nothing for at in entries]
        assert k2.Fsa(result.arcs).shape == (len(entries), None, None)


def test_attributes():
    fsas, symbols = vector(A, B), {"a": 3}
    fsas.symbols, fsas.weights = symbols, torch.ones(3, requires_grad=True)
    fsas.parts = px.Ragged([[[1.0], []], [], [[2.0, 3.0]]]).requires_grad_()
    result = k2.index_fsa(fsas, T([1, 1]), output_size=(6, 4))
    assert result.symbols is symbols
    assert result.parts.tolist() == [[], [[2, 3]]] * 2
    assert [name for name, _ in result.named_tensor_attr()] == ["scores", "weights", "parts"]
    assert dict(result.named_non_tensor_attr()) == {"symbols": symbols}
    (result.weights.sum() + result.parts.values.sum()).backward()
    assert fsas.weights.grad.tolist() == fsas.parts.values.grad.tolist() == [0, 2, 2]
    result.weights = "no longer a tensor"
    del result.symbols
    assert dict(result.named_non_tensor_attr()) == {"weights": "no longer a tensor"}
    assert hasattr(fsas, "symbols") and not hasattr(result, "symbols")


def test_scores_and_the_arcs_stay_in_step():
    fsa = k2.Fsa.from_str(B)
    assert_same(fsa.arcs.values[:, 3], T([1.0, 2.0]).view(torch.int32))
    old = fsa.requires_grad_().scores
    fsa.scores = old.square()
    assert (old.tolist(), fsa.to_str()) == ([1, 2], "0 1 3 1.0\n1 2 -1 4.0\n2")
    fsa.scores.sum().backward()
    assert old.grad.tolist() == [2, 4]
    fsa.scores = trained = torch.nn.Parameter(torch.zeros(2))
    trained.data += 7
    fsa.labels = T([5, -1])
    assert k2.index_fsa(k2.create_fsa_vec([fsa]), T([0]))[0].to_str() == "0 1 5 7.0\n1 2 -1 7.0\n2"


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("weights", torch.ones(3), ValueError, "each of the 2 arcs, but it has 3 rows"),
        ("weights", T(1), ValueError, "no rows"),
        ("words", px.Ragged([[1]]), ValueError, "each of the 2 arcs"),
        ("scores", T([1, 2]), TypeError, "floats"),
        ("scores", torch.ones(2, 1), ValueError, "1-D"),
        ("labels", T([-1, -1]), ValueError, "only an arc into the final state"),
        ("labels", T([2**32, -1]), ValueError, "fit in int32"),
        ("shape", 1, AttributeError, "shape"),
    ],
)
def test_a_bad_attribute_changes_nothing(name, value, error, message):
    fsa = k2.Fsa.from_str(B)
    with pytest.raises(error, match=message):
        setattr(fsa, name, value)
    assert contents(fsa) == contents(k2.Fsa.from_str(B))


def test_text():
    fsa = k2.Fsa.from_str("\ufeff\r\n 0\t1, 3 7 8 [1,2] 1e-1\r\n\r\n1 2 -1 9 -1 [] \r\n2\r\n\r\n", num_aux_labels=2)
    assert (fsa.shape, fsa.labels.tolist()) == ((3, None), [3, -1])
    assert (fsa.aux_labels.tolist(), fsa.aux_labels2.tolist()) == ([7, 9], [8, -1])
    assert fsa.to_str() == "0 1 3 7 8 [ 1 2 ] 0.1\n1 2 -1 9 -1 [ ] 0.0\n2"
    assert contents(k2.Fsa.from_str(str(fsa), 2)) == contents(fsa)
    named = k2.Fsa.from_str(fsa.to_str(), aux_label_names=["a", "b"], ragged_label_names=["words"])
    assert named.to_str(label_names=["b", "words"]) == "0 1 3 8 [ 1 2 ] 0.1\n1 2 -1 -1 [ ] 0.0\n2"
    for text, states in [("", 0), ("3", 4), ("0 1 -1 -inf\n1", 2)]:
        assert (k2.Fsa.from_str(text).shape, k2.Fsa.from_str(text).to_str()) == ((states, None), text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 -1 0.5", "line 1 .* final state alone"),
        ("0 1\n1", "line 1 .* an arc needs"),
        ("\n0 1 a\n1", "line 2 .* 'a' is not a number"),
        ("0 1.0 -1\n1", "'1.0' is not one"),
        ("0 1 4294967295\n1", "32-bit"),
        ("0 1 -1 7 0.5\n1", "num_aux_labels is 0"),
        ("0 1 -1 [ 1\n1", "never closed"),
        ("0 1 -1 [ 1 ]\n0 1 -1\n1", "line 2 .* 1 lists"),
        ("0 1 -1\n1\n0 1 -1", "line 3 .* nothing may follow"),
        ("-1", "cannot be -1"),
        ("1 2 -1\r\n\r\n0 1 1\r\n2", r"line 3 .* \(0 1 1\): .* ascending source"),
        ("0 2 1\n1", "its destination is not a state"),
        ("-1 1 -1\n1", "its source is not a state"),
        ("0 1 5\n1", "its label must be -1"),
        ("0 1 -1\n2", "only an arc into the final state"),
        ("0 1 -2\n2", "below -1"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(ValueError, match=message):
        k2.Fsa.from_str(text)


def test_from_arcs():
    arcs = k2.Fsa.from_str(B).arcs
    assert k2.Fsa(arcs).to_str() == k2.Fsa(arcs.values).to_str() == B
    with pytest.raises(ValueError, match=r"arc 1 .* not in its source state's row"):
        k2.Fsa(px.Ragged.from_splits(arcs.values, [0, 2, 2, 2]))
    with pytest.raises(TypeError, match="int32"):
        k2.Fsa(arcs.values.long())


def test_vectors_that_cannot_be_made_or_indexed():
    plain, aux = k2.Fsa.from_str(A), k2.Fsa.from_str("0 1 -1 7\n1", 1)
    assert k2.create_fsa_vec([k2.Fsa.from_str(""), aux]).aux_labels.tolist() == [7]
    assert k2.index_fsa(vector(), T([-1])).arcs.tolist() == [[]]
    with pytest.raises(ValueError, match=r"'aux_labels' is missing in fsas\[1\]"):
        k2.create_fsa_vec([aux, plain])
    other = copy.copy(plain)
    plain.name, other.name = "one", "two"
    with pytest.raises(ValueError, match="one value of 'name'"):
        k2.create_fsa_vec([plain, other])
    with pytest.raises(ValueError, match="already a vector"):
        k2.create_fsa_vec([vector(A)])
    with pytest.raises(ValueError, match="create_fsa_vec"):
        k2.index_fsa(plain, T([0]))
    with pytest.raises(IndexError, match=r"index 2 is out of range for axis 0 \(size 2\)"):
        k2.index_fsa(vector(A, B), T([2]))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_copies(requires_grad):
    fsa, file = random_fsa(random.Random(5)).requires_grad_(requires_grad), io.BytesIO()
    torch.save(fsa, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert fsa.num_arcs
    for other in (pickle.loads(pickle.dumps(fsa)), copy.deepcopy(fsa), loaded):
        assert (contents(other), other.requires_grad) == (contents(fsa), requires_grad)


def test_a_view_assigned_as_an_attribute_follows_the_arcs():
    fsas = k2.create_fsa_vec([k2.Fsa.from_str("0 1 -1\n1"), k2.Fsa.from_str("0 1 3\n1 2 -1\n2")])
    fsas.words = px.view(torch.tensor([7, 8, 9])).flip(0)
    assert k2.index_fsa(fsas, torch.tensor([1])).words.tolist() == [8, 7]


def test_aux_labels_span_all_of_int32():
    text = "0 1 -1 -2147483648 2147483647 0.5\n1"
    assert k2.Fsa.from_str(text, 2).to_str() == text
