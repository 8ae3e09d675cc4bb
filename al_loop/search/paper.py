"""US-BERT as published (Ali, Saleem and Ngonga Ngomo, section 2)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from al_loop.data.pair import Pair
from al_loop.model.device import DeviceContext
from al_loop.model.uorex.projector import compute_group_means
from al_loop.search.clusters import cluster_vectors
from al_loop.search.config import PaperRecipe
from al_loop.search.phrase import Phrase
from al_loop.search.sentences import SentenceEncoder
from al_loop.search.windows import extract_window
from al_loop.utils.progress import Progress

_SENTENCE_WORDS = 40  # The word limit before, between and after the entities.
_COSINE_BLOCK_SIZE = 2**24


class PaperModels:
    def __init__(self, recipe: PaperRecipe, device_context: DeviceContext) -> None:
        self.recipe = recipe
        self.sentence_encoder = SentenceEncoder(recipe.encoder, "encoder", device_context)

    def build_index(self, pairs: Sequence[Pair], progress: Progress) -> PaperIndex:
        return PaperIndex(self, pairs, progress)


class PaperIndex:
    """Clustered sentence embeddings. Pairs with identical context words share one embedding."""

    def __init__(self, models: PaperModels, pairs: Sequence[Pair], progress: Progress) -> None:
        self._models = models
        sentence_indices: dict[str, int] = {}
        sentences = (
            extract_window(p, _SENTENCE_WORDS, _SENTENCE_WORDS, include_entities=False)
            for p in pairs
        )
        self._sentence_indices = torch.tensor(
            [sentence_indices.setdefault(s, len(sentence_indices)) for s in sentences]
        )
        self._vectors = models.sentence_encoder.encode_texts(list(sentence_indices), progress)
        self._cluster_labels = cluster_vectors(self._vectors, progress)
        self._centroids = functional.normalize(
            compute_group_means(self._vectors, self._cluster_labels), dim=1
        )
        windows = [
            extract_window(p, models.recipe.window, _SENTENCE_WORDS, include_entities=False)
            for p in pairs
        ]
        self._windows = models.sentence_encoder.encode_texts(windows, progress)

    def score_pairs(self, phrase: Phrase, threshold: float) -> Tensor:
        """Return each pair's score, or minus infinity if it is not a hit."""
        [query] = self._models.sentence_encoder([str(phrase)])
        return self.score_query(query, replace(self._models.recipe, threshold=threshold))

    def score_query(self, query: Tensor, recipe: PaperRecipe) -> Tensor:
        """Score each pair against the embedding `query`, with the thresholds of `recipe`."""
        cluster_mask = (self._centroids @ query >= recipe.cluster_threshold)[self._cluster_labels]
        scores = score_two_passes(
            self._vectors, query, cluster_mask, recipe.threshold, recipe.neighbour_threshold
        )
        window_matches = self._windows @ query >= recipe.window_threshold
        return scores[self._sentence_indices].where(window_matches, -torch.inf)


def score_two_passes(
    vectors: Tensor,
    query: Tensor,
    cluster_mask: Tensor,
    threshold: float,
    neighbour_threshold: float,
) -> Tensor:
    """Score the unit vectors that either pass selects. All others get minus infinity."""
    cosines = vectors @ query
    in_first_pass = cluster_mask & (cosines >= threshold)  # V_p
    scores = cosines.where(in_first_pass, -torch.inf)
    if in_first_pass.any():
        selected = vectors[in_first_pass].T
        remaining = (cluster_mask & ~in_first_pass & (cosines > 0)).nonzero().flatten()
        for chunk in remaining.split(max(1, _COSINE_BLOCK_SIZE // selected.shape[1])):
            nearest = (vectors[chunk] @ selected).amax(dim=1)
            score = compute_p_score(cosines[chunk], nearest)
            scores[chunk] = score.where((nearest >= neighbour_threshold) & (score > 0), -torch.inf)
    return scores


def compute_p_score(query_cosine: Tensor, neighbour_cosine: Tensor) -> Tensor:
    """Compute equation 1 from the cosines with the query and the nearest first-pass vector."""
    return query_cosine - (1 - neighbour_cosine).square()
