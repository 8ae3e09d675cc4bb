"""Sentence-BERT embeddings, stored in the activation cache."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from al_loop.model.batching import batch_by_length
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.activation_cache import KEY_BYTES, ActivationBatches, ActivationCache
from al_loop.model.encoders.encoder import compute_fingerprint
from al_loop.model.encoders.loading import wrap_model_loading
from al_loop.search.sentence_pooling import POOLING_FUNCTIONS, read_pooling_mode
from al_loop.utils.paths import get_cache_directory
from al_loop.utils.progress import Progress

_MAX_TOKENS = 128  # The training length of the paper's encoder.
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 32, 256


class SentenceEncoder:
    """Pools a pretrained encoder's last layer in its declared mode, and normalizes the result."""

    def __init__(self, name: str, parameter: str, device_context: DeviceContext) -> None:
        with wrap_model_loading("sentence encoder", name, parameter) as options:
            self._tokenizer = AutoTokenizer.from_pretrained(name, **options)
            model = AutoModel.from_pretrained(name, dtype=torch.float32, **options)
            self._pooling_mode = read_pooling_mode(name)
        model.eval().requires_grad_(False)
        precision = "bfloat16" if device_context.mixed_precision else "float32"
        cache_name = f"{compute_fingerprint(model)}-{precision}-{self._pooling_mode}"
        self._cache_directory = get_cache_directory() / "activations" / cache_name
        self._model = model.to(device_context.device, getattr(torch, precision))
        self._device_context = device_context

    def __call__(self, texts: list[str]) -> Tensor:
        """Embed one batch, with no cache: [texts, D]."""
        inputs = self._tokenizer(
            texts,
            padding=True,
            truncation=True,
            max_length=_MAX_TOKENS,
            split_special_tokens=True,
            return_token_type_ids=False,
            return_tensors="pt",
        ).to(self._device_context.device)
        hidden = self._model(**inputs).last_hidden_state.float()
        pooled = POOLING_FUNCTIONS[self._pooling_mode](hidden, inputs["attention_mask"][..., None])
        return functional.normalize(pooled, dim=1).cpu()

    def encode_texts(self, texts: Sequence[str], progress: Progress) -> Tensor:
        """Embed `texts` in batches, through the activation cache: [texts, D]."""

        def compute_embeddings(indices: list[int]) -> ActivationBatches:
            batch_size = _CPU_BATCH_SIZE if self._device_context.is_cpu else _GPU_BATCH_SIZE
            with progress("Encoding sentences", sum(len(texts[i]) for i in indices)) as advance:
                for batch in batch_by_length(indices, lambda index: len(texts[index]), batch_size):
                    yield batch, self([texts[index] for index in batch]).bfloat16()[:, None]
                    advance(sum(len(texts[index]) for index in batch))

        keys = [hashlib.sha256(text.encode()).digest()[:KEY_BYTES] for text in texts]
        cache = ActivationCache(self._cache_directory, self._model.config.hidden_size)
        cached = cache.fetch_activations(
            keys, np.ones(len(texts), dtype=np.int64), compute_embeddings
        )
        return cached.rows[torch.from_numpy(cached.starts)].float()
