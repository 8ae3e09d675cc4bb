from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

from al_loop.datasets.demo import load_demo_corpus
from al_loop.exceptions import ConfigurationError, ModelError
from al_loop.model.config import RECIPES
from al_loop.model.device import DeviceContext
from al_loop.model.encoders import encoder as encoder_module
from al_loop.model.encoders import packing
from al_loop.model.encoders.adapters import LAYER_ADAPTERS
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.encoders.tokenization import PairTokenizer
from al_loop.model.uorex.network import Network
from tests.support.tiny_encoder import FAMILIES, GENERIC_FAMILIES, save_tiny_encoder

PAIRS = load_demo_corpus()[1][:12]
PROMPT = RECIPES["default"].prompt
INDICES = np.arange(len(PAIRS))


def iter_reference_spans(model, config, layer):
    """Yield each pair's span vectors at `layer`, from the model's own forward pass."""
    tokenizer = AutoTokenizer.from_pretrained(config.encoder)
    for tokens in PairTokenizer(tokenizer, config.prompt, config.max_length, 510)(PAIRS):
        outputs = []
        hook = layer.register_forward_hook(lambda *call, to=outputs: to.append(call[2]))
        model(torch.from_numpy(tokens.ids).long()[None])
        hook.remove()
        yield [outputs[0][0, start:end] for start, end in tokens.spans]


def get_layers(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


@pytest.mark.parametrize("family", FAMILIES)
def test_features_and_gradients_match_transformers(tmp_path, family, device):
    directory = save_tiny_encoder(tmp_path, family)
    config = replace(RECIPES["paper"], encoder=directory)
    device_context = DeviceContext(torch.device(device), mixed_precision=False)
    encoder = Encoder(config, device_context)
    network = Network(config, encoder, device_context)
    features = network.compute_features(encoder.encode_pairs(PAIRS), INDICES).cpu()

    model = AutoModel.from_pretrained(directory).eval()
    top = get_layers(model)[1]
    # The cache keeps this layer's input in bfloat16.
    top.register_forward_pre_hook(lambda _, inputs: (inputs[0].bfloat16().float(), *inputs[1:]))
    expected = torch.stack(
        [
            torch.cat([x.amax(0) for x in spans])
            for spans in iter_reference_spans(model, config, top)
        ]
    )
    torch.testing.assert_close(features, expected, atol=5e-3, rtol=0)

    direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    for output in (features, expected):
        (output * direction).sum().backward()
    # The fast path fuses query, key and value, so compare the sorted gradient values.
    actual_gradients, expected_gradients = (
        torch.cat([weights.grad.cpu().flatten() for weights in module.parameters()]).sort().values
        for module in (network.top, top)
    )
    assert (actual_gradients - expected_gradients).norm() < 5e-3 * expected_gradients.norm()
    down = [module for module in top.modules() if isinstance(module, torch.nn.Linear)][-1]
    assert (network.top.down.weight.grad.cpu() - down.weight.grad).norm() < (
        5e-3 * down.weight.grad.norm()
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_frozen_vectors_match_transformers(tmp_path, family, device):
    directory = save_tiny_encoder(tmp_path, family)
    config = replace(RECIPES["default"], encoder=directory, int8=False)
    activations = (
        Encoder(config, DeviceContext(torch.device(device), False)).encode_pairs(PAIRS).activations
    )
    model = AutoModel.from_pretrained(config.encoder).eval()
    for start, spans in zip(
        activations.starts, iter_reference_spans(model, config, get_layers(model)[-1]), strict=True
    ):
        expected = torch.stack([functional.layer_norm(x, (32,)).mean(0) for x in spans])
        actual = activations.rows[start : start + 3].float().cpu()
        torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("family", ["modernbert", GENERIC_FAMILIES[0]])
def test_omitting_last_layer_keeps_lower_layer_vectors(tmp_path, family):
    directory = save_tiny_encoder(tmp_path, family, num_hidden_layers=5)

    def encode_rows(pool_last_layer):
        config = replace(RECIPES["default"], encoder=directory, pool_last_layer=pool_last_layer)
        encoder = Encoder(config, DeviceContext(torch.device("cpu"), False))
        activations = encoder.encode_pairs(PAIRS).activations
        rows = zip(activations.starts, activations.counts, strict=True)
        return torch.stack([activations.rows[start : start + count] for start, count in rows])

    both, lower = encode_rows(True), encode_rows(False)
    assert (both.shape[1], lower.shape[1]) == (6, 3)
    torch.testing.assert_close(lower, both[:, :3])


def test_reduced_precision_matches_float32(tiny_encoder, device):
    def encode_rows(mixed_precision, int8):
        config = replace(RECIPES["default"], encoder=tiny_encoder, int8=int8)
        encoder = Encoder(config, DeviceContext(torch.device(device), mixed_precision))
        return encoder.encode_pairs(PAIRS, use_cache=False).activations.rows.float()

    exact = encode_rows(False, False)
    for lower in (encode_rows(True, False), encode_rows(False, True)):
        assert (lower - exact).norm() < 0.08 * exact.norm()


def compute_reference_varlen_attention(
    query, key, value, query_boundaries, key_boundaries, max_query, max_key, *, window_size
):
    """Follow the documented contract of `varlen_attn`, which has no CPU kernel."""
    assert query_boundaries.dtype == torch.int32
    assert torch.equal(query_boundaries, key_boundaries)
    lengths = query_boundaries.diff()
    assert max_query == max_key == lengths.max()
    sentence, index = torch.repeat_interleave(lengths), torch.arange(len(query))
    mask = sentence[:, None] == sentence
    for radius, distance in zip(
        window_size, (index[:, None] - index, index - index[:, None]), strict=True
    ):
        if radius >= 0:
            mask &= distance <= radius
    heads = (tensor.transpose(0, 1) for tensor in (query, key, value))
    return functional.scaled_dot_product_attention(*heads, mask).transpose(0, 1)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("family", FAMILIES)
def test_pipelined_varlen_path_matches_grouped_path(tmp_path, family, recipe, device, monkeypatch):
    config = replace(RECIPES[recipe], encoder=save_tiny_encoder(tmp_path, family), int8=False)
    device_context = DeviceContext.from_name(device)
    if device == "cpu":
        device_context = replace(device_context, mixed_precision=False)
    elif not device_context.supports_varlen_attention:
        pytest.skip("the GPU has no FlashAttention")
    attention = Mock(
        wraps=compute_reference_varlen_attention if device == "cpu" else packing.varlen_attn
    )
    monkeypatch.setattr(packing, "varlen_attn", attention)
    monkeypatch.setattr(encoder_module, "_PIPELINE_CHUNK_SIZE", 5)

    def encode_rows(is_varlen):
        monkeypatch.setattr(DeviceContext, "supports_varlen_attention", is_varlen)
        encoded = Encoder(config, device_context).encode_pairs(PAIRS, use_cache=False)
        activations = encoded.activations
        ranges = zip(activations.starts, activations.counts, strict=True)
        return encoded.spans, [activations.rows[a : a + count].float() for a, count in ranges]

    (expected_spans, expected), (actual_spans, actual) = encode_rows(False), encode_rows(True)
    # There is one call per frozen layer, in each of three chunks.
    assert attention.call_count == 3 * (3 if recipe == "default" else 1)
    assert np.array_equal(actual_spans, expected_spans)
    tolerance = 1e-3 if device == "cpu" else 0.02
    for actual_rows, expected_rows in zip(actual, expected, strict=True):
        assert (actual_rows - expected_rows).norm() < tolerance * expected_rows.norm()


def test_second_encoding_reads_cache(tiny_encoder, monkeypatch):
    config = replace(RECIPES["default"], encoder=tiny_encoder)
    first = Encoder(config, DeviceContext.from_name("cpu")).encode_pairs(PAIRS).activations
    monkeypatch.setattr(Encoder, "forward", None)
    second = Encoder(config, DeviceContext.from_name("cpu")).encode_pairs(PAIRS[::-1]).activations
    assert torch.equal(first.rows[first.starts], second.rows[second.starts].flip(0))


def test_encoders_have_separate_caches(tmp_path):
    rows = [
        Encoder(replace(RECIPES["default"], encoder=directory), DeviceContext.from_name("cpu"))
        .encode_pairs(PAIRS)
        .activations.rows
        for directory in (save_tiny_encoder(tmp_path / str(seed), seed=seed) for seed in (0, 1))
    ]
    assert not torch.equal(*rows)


def build_encoder(directory, mixed_precision=False, **settings):
    config = replace(RECIPES["default"], encoder=str(directory), **{"int8": False} | settings)
    return Encoder(config, DeviceContext(torch.device("cpu"), mixed_precision))


def encode_features(encoder):
    """Return the pooled rows of `PAIRS`, in input order: [pairs, rows, D]."""
    activations = encoder.encode_pairs(PAIRS).activations
    return activations.rows[activations.starts[:, None] + np.arange(activations.counts[0])].float()


def test_mps_out_of_memory_error_halves_batch(tiny_encoder, monkeypatch, tmp_path):
    expected = encode_features(build_encoder(tiny_encoder))
    forward, sizes = Encoder.forward, []

    def forward_with_limit(encoder, batch):
        sizes.append(sum(map(len, batch)))
        if sizes[-1] > 3:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB)")
        return forward(encoder, batch)

    monkeypatch.setattr(Encoder, "forward", forward_with_limit)
    monkeypatch.setenv("AL_LOOP_CACHE", str(tmp_path))
    actual = encode_features(build_encoder(tiny_encoder))
    assert max(sizes) > 3
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=2**-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_generic_path_matches_fast_path(tmp_path, family, monkeypatch):
    save_tiny_encoder(tmp_path, family, num_hidden_layers=5)
    expected = encode_features(build_encoder(tmp_path, depth=0.8, pool_last_layer=True))
    assert expected.shape[1] == 6  # three spans at two depths
    monkeypatch.delitem(LAYER_ADAPTERS, family)
    monkeypatch.setenv("AL_LOOP_CACHE", str(tmp_path / "second-cache"))
    actual = encode_features(build_encoder(tmp_path, depth=0.8, pool_last_layer=True))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=2**-7)  # one bfloat16 step


@pytest.mark.parametrize("family", GENERIC_FAMILIES)
def test_generic_path_matches_transformers(tmp_path, family):
    save_tiny_encoder(tmp_path, family)
    model = AutoModel.from_pretrained(tmp_path).eval()
    tokenizer = PairTokenizer(AutoTokenizer.from_pretrained(tmp_path), PROMPT, 160, 510)
    actual = encode_features(build_encoder(tmp_path, int8=True))  # This path ignores `int8`.
    for rows, tokens in zip(actual, tokenizer(PAIRS), strict=True):
        hidden = model(torch.from_numpy(tokens.ids).long()[None]).last_hidden_state[0]
        expected = [functional.layer_norm(hidden[a:b], (32,)).mean(0) for a, b in tokens.spans]
        torch.testing.assert_close(rows, torch.stack(expected), atol=0.02, rtol=0)
    reduced = encode_features(build_encoder(tmp_path, mixed_precision=True))
    assert (reduced - actual).norm() < 0.08 * actual.norm()


def test_generic_path_rejects_tune(tmp_path):
    with pytest.raises(ConfigurationError, match=r"`tune` is true.*electra"):
        build_encoder(save_tiny_encoder(tmp_path, "electra"), tune=True)


def test_missing_pooler_does_not_change_fingerprint(tmp_path):
    save_tiny_encoder(tmp_path, "mpnet")
    AutoModelForMaskedLM.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert build_encoder(tmp_path).fingerprint == build_encoder(tmp_path).fingerprint


def test_missing_layer_weights_raise(tmp_path):
    config = AutoModel.from_pretrained(save_tiny_encoder(tmp_path, "electra")).config
    config.num_hidden_layers += 1
    config.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"no weights for encoder\.layer\.3"):
        build_encoder(tmp_path)
