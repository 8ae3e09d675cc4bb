"""Loads pretrained encoders, and maps the layers of known architectures to `TransformerLayer`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerBase

from al_loop.exceptions import ModelError
from al_loop.model.encoders.loading import wrap_model_loading
from al_loop.model.encoders.transformer_layer import TransformerLayer

_DEFAULT_MAX_TOKENS = 512


@dataclass(frozen=True)
class EncoderComponents:
    """A pretrained encoder and its tokenizer.

    Attributes:
        layers: The layers for the fast path, or None if the architecture has no adapter.
        max_tokens: The maximum input length.
    """

    tokenizer: PreTrainedTokenizerBase
    model: Any
    layers: list[TransformerLayer] | None
    max_tokens: int


def load_encoder_components(name: str) -> EncoderComponents:
    """Load any `AutoModel` encoder from the Hugging Face hub or a directory."""
    with wrap_model_loading("encoder", name, "encoder") as options:
        model, report = AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **options
        )
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
    model.eval().requires_grad_(False)
    if not tokenizer.is_fast:
        raise ModelError(f"`encoder` must have a tokenizer that reports offsets, got {name}.")
    # RoBERTa's positions start at 2. Models with relative positions may declare no limit.
    position_count = getattr(model.config, "max_position_embeddings", 0)
    max_tokens = position_count - 2 if position_count > 2 else _DEFAULT_MAX_TOKENS
    if adapter := LAYER_ADAPTERS.get(model.config.model_type):
        return EncoderComponents(tokenizer, model, adapter(model), max_tokens)

    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    for key, parameter in model.named_parameters():
        if key in report["missing_keys"]:
            if "pooler" not in key:
                raise ModelError(f"The encoder {name} has no weights for {key}. Change `encoder`.")
            parameter.zero_()  # It is unused, and random values would change the fingerprint.
    return EncoderComponents(tokenizer, model, None, max_tokens)


def _adapt_bert_layers(model: Any) -> list[TransformerLayer]:
    return [
        TransformerLayer(
            query_key_value=_fuse_linear_layers(
                layer.attention.self.query, layer.attention.self.key, layer.attention.self.value
            ),
            output=layer.attention.output.dense,
            attention_norm=layer.attention.output.LayerNorm,
            up=layer.intermediate.dense,
            down=layer.output.dense,
            feed_forward_norm=layer.output.LayerNorm,
            activation=layer.intermediate.intermediate_act_fn,
            head_count=model.config.num_attention_heads,
        )
        for layer in model.encoder.layer
    ]


def _adapt_distilbert_layers(model: Any) -> list[TransformerLayer]:
    return [
        TransformerLayer(
            query_key_value=_fuse_linear_layers(
                layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin
            ),
            output=layer.attention.out_lin,
            attention_norm=layer.sa_layer_norm,
            up=layer.ffn.lin1,
            down=layer.ffn.lin2,
            feed_forward_norm=layer.output_layer_norm,
            activation=layer.ffn.activation,
            head_count=model.config.n_heads,
        )
        for layer in model.transformer.layer
    ]


def _adapt_modernbert_layers(model: Any) -> list[TransformerLayer]:
    config = model.config
    return [
        TransformerLayer(
            query_key_value=layer.attn.Wqkv,
            output=layer.attn.Wo,
            attention_norm=layer.attn_norm,
            up=layer.mlp.Wi,
            down=layer.mlp.Wo,
            feed_forward_norm=layer.mlp_norm,
            activation=layer.mlp.act,
            head_count=config.num_attention_heads,
            pre_norm=True,
            gated=True,
            rope_theta=config.rope_parameters[layer_type]["rope_theta"],
            attention_radius=config.local_attention // 2
            if layer_type == "sliding_attention"
            else None,
        )
        for layer, layer_type in zip(model.layers, config.layer_types, strict=True)
    ]


def _fuse_linear_layers(*linears: nn.Linear) -> nn.Linear:
    fused = nn.Linear(
        linears[0].in_features, sum(linear.out_features for linear in linears), device="meta"
    )
    fused.weight = nn.Parameter(torch.cat([linear.weight for linear in linears]))
    fused.bias = nn.Parameter(torch.cat([linear.bias for linear in linears]))
    return fused.requires_grad_(False)


LAYER_ADAPTERS: dict[str, Callable[[Any], list[TransformerLayer]]] = {
    "bert": _adapt_bert_layers,
    "roberta": _adapt_bert_layers,
    "xlm-roberta": _adapt_bert_layers,
    "distilbert": _adapt_distilbert_layers,
    "modernbert": _adapt_modernbert_layers,
}
