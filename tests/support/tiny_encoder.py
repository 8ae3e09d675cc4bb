"""Tiny, randomly initialised encoders, so that tests need no download."""

import string

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"]
GENERIC_FAMILIES = ["deberta", "deberta-v2", "electra", "mpnet", "albert"]
SPECIAL_TOKENS = {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


def build_tiny_tokenizer():
    """Build a WordPiece tokenizer whose tokens have one or two characters."""
    letters = string.ascii_lowercase
    tokens = [*letters, *string.digits, *(a + b for a in letters for b in letters)]
    vocabulary = [
        *SPECIAL_TOKENS.values(),
        *string.punctuation,
        *tokens,
        *(f"##{p}" for p in tokens),
    ]
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(vocabulary)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    roles = {f"{role}_token": token for role, token in SPECIAL_TOKENS.items()}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def save_tiny_encoder(directory, family="bert", seed=0, **config_overrides):
    """Save an encoder and its tokenizer in `directory`, and return that path as a string."""
    tokenizer = build_tiny_tokenizer()
    dimensions = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
    dimensions |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    if family == "modernbert":
        dimensions |= {"local_attention": 16, "cls_token_id": 2, "sep_token_id": 3}
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        max_position_embeddings=512,
        pad_token_id=0,
        bos_token_id=2,
        eos_token_id=3,
        # The weights are large enough for attention to mix context into the pooled positions.
        **{"initializer_range": 0.15} | dimensions | config_overrides,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModel.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)
