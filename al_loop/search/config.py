"""The search recipes and their settings. This module does not import torch."""

from dataclasses import dataclass, field

from al_loop.model.config import RECIPES, ModelConfig


@dataclass(frozen=True)
class PaperRecipe:
    """US-BERT as published. The paper omits these values; docs/search.md describes their tuning.

    Attributes:
        cluster_threshold: The minimum cosine between a cluster's centroid and the query.
        threshold: The minimum cosine between a sentence and the query, in the first pass.
        neighbour_threshold: The minimum cosine with a first-pass sentence, in the second pass.
        window_threshold: The minimum cosine between a pair's window and the query.
        window: The number of words before the first entity, and after the second, in a window.
    """

    encoder: str = "sentence-transformers/distilbert-base-nli-stsb-mean-tokens"
    cluster_threshold: float = 0.1
    threshold: float = 0.1
    neighbour_threshold: float = 0.8
    window_threshold: float = 0.25
    window: int = 2


@dataclass(frozen=True)
class DefaultRecipe:
    """Search over the encoder's relation vectors.

    Attributes:
        model: The encoder settings. They equal a default run's, so both share the activation cache.
        verify: The number of top-ranked pairs that the entailment model checks.
        threshold: The minimum score of a hit.
    """

    model: ModelConfig = field(default_factory=lambda: RECIPES["default"])
    sentence_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    verifier: str = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
    verify: int = 12
    threshold: float = 0.4
