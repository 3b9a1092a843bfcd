"""Models that were written without pyindex give the same outputs and gradients with it."""

import contextlib
import copy

import pytest
import torch

import pyindex as px
from tests.helpers import assert_same, counted

transformers = pytest.importorskip("transformers")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 32}


def swin():
    config = transformers.SwinConfig(
        image_size=16, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4, drop_path_rate=0
    )
    inputs = {"pixel_values": torch.rand(2, 3, 16, 16), "labels": torch.tensor([0, 1])}
    return transformers.SwinForImageClassification(config), inputs


def vit_mae():
    decoder = {f"decoder_{name}": size for name, size in SIZES.items()}
    config = transformers.ViTMAEConfig(image_size=16, patch_size=4, **SIZES, **decoder)
    inputs = {"pixel_values": torch.rand(2, 3, 16, 16), "noise": torch.rand(2, 16)}
    return transformers.ViTMAEForPreTraining(config), inputs


def llama():
    config = transformers.LlamaConfig(vocab_size=50, num_key_value_heads=2, pad_token_id=0, **SIZES)
    tokens = torch.randint(3, 50, (2, 5))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}
    return transformers.LlamaForCausalLM(config), inputs | {"logits_to_keep": torch.arange(5)}


@pytest.fixture(params=["fused", "intercepted"])
def prepare(request):
    """Gives a copy of a model, and the context to run it in."""
    if request.param == "fused":
        return lambda model: (px.fuse(copy.deepcopy(model)), contextlib.nullcontext())
    return lambda model: (copy.deepcopy(model), px.intercept())


def _gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("build", [swin, vit_mae, llama])
def test_outputs_and_gradients(build, prepare):
    plain, inputs = build()
    model, context = prepare(plain)
    with context, counted() as change:
        actual = model(**inputs)
        actual.loss.backward()
    expected = plain(**inputs)
    expected.loss.backward()
    assert_same(actual.logits, expected.logits)
    torch.testing.assert_close(_gradients(model), _gradients(plain))
    assert change["launches"] > 0


def test_beam_search(prepare):
    plain, inputs = llama()
    model, context = prepare(plain.eval())
    del inputs["labels"], inputs["logits_to_keep"]
    options = {"num_beams": 3, "max_new_tokens": 5, "return_dict_in_generate": True, "output_scores": True}
    with context, counted() as change:
        actual = model.generate(**inputs, **options)
    expected = plain.generate(**inputs, **options)
    assert_same(actual.sequences, expected.sequences)
    assert_same(actual.sequences_scores, expected.sequences_scores)
    assert change["launches"] > 0
