"""Embeds phrases and pairs in one space of relation vectors.

A phrase is filled with placeholder entities, and the sentences are encoded as pairs. Such synthetic
sentences differ systematically from real ones. Subtracting the mean vector of many background
phrases removes that offset, and leaves the relation.
"""

from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from al_loop.data.pair import Pair
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.encoder import EncodedPairs, Encoder
from al_loop.model.encoders.pooling import compute_pooled_features
from al_loop.search.phrase import Phrase
from al_loop.utils.progress import Progress, null_progress

# Names for which the encoder has no strong associations.
_DUMMY_ENTITIES = [
    ("Alda", "Berin"),
    ("Corvo", "Dunmar"),
    ("Elko", "Farrow"),
    ("Tamsin Orr", "Velara"),
    ("It", "this"),
    ("foo", "bar"),
]
_DIMENSIONS = 128
_SAMPLE_SIZE = 4096
_SHRINKAGE_THRESHOLD = 0.03
_POOL_WEIGHT = 0.75


class PhraseEncoder:
    """Embeds phrases relative to the background phrases in contrasts.txt.

    Attributes:
        background: The vectors of the filled background phrases, [examples, inputs].
    """

    def __init__(
        self, config: ModelConfig, device_context: DeviceContext, progress: Progress
    ) -> None:
        self.encoder, self._device_context = Encoder(config, device_context), device_context
        lines = files(__package__).joinpath("contrasts.txt").read_text("utf-8").splitlines()
        examples = self.encoder.encode_pairs(
            _build_examples(map(Phrase.parse, lines)), progress=progress
        )
        self.background = self.get_vectors(examples, range(len(examples)))
        self._scale = 1 / self.background.std(dim=0).clamp(min=1e-6)
        phrases = self.background.unflatten(0, (len(lines), -1)).mean(dim=1) * self._scale
        _, singular_values, self._components = torch.linalg.svd(
            phrases - phrases.mean(0), full_matrices=False
        )
        variance_fractions = singular_values.square() / singular_values.square().sum()
        self._shrinkage = 1 - (1 + variance_fractions / _SHRINKAGE_THRESHOLD).rsqrt()

    def __call__(self, phrase: Phrase) -> Tensor:
        """Return the phrase's vector minus the background mean, and minus its reverse: [2, D]."""
        reverse = [
            phrase.fill_template(tail, head).swap_entities() for head, tail in _DUMMY_ENTITIES
        ]
        examples = self.encoder.encode_pairs(_build_examples([phrase]) + reverse, use_cache=False)
        vectors = self.get_vectors(examples, range(len(examples)))
        forward, backward = vectors.unflatten(0, (2, -1)).mean(dim=1)
        return torch.sub(forward, torch.stack([self.background.mean(0), backward]))

    def get_vectors(self, encoded: EncodedPairs, indices: Sequence[int]) -> Tensor:
        return compute_pooled_features(None, encoded, np.array(indices), self._device_context).cpu()

    def fit_basis(self, rows: Tensor) -> Tensor:
        """Fit a projection onto the principal components of centred `rows`: [inputs, dimensions].

        The principal directions of the background phrases, such as entity types, are shrunk first.
        """

        def shrink_background(vectors: Tensor) -> Tensor:
            return vectors.sub((vectors @ self._components.T * self._shrinkage) @ self._components)

        rows = functional.normalize(shrink_background(rows * self._scale), dim=1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, _, directions = torch.svd_lowrank(rows, min(_DIMENSIONS, rows.shape[1]))
        return (shrink_background(directions.T) * self._scale).T


class RelationSpace:
    """Pairs projected onto the principal components of the pool and the background phrases.

    Attributes:
        points: [pairs, dimensions], each of length 1.
    """

    def __init__(
        self, phrases: PhraseEncoder, pairs: Sequence[Pair], progress: Progress = null_progress
    ) -> None:
        self._phrase_encoder = phrases
        encoded, indices = phrases.encoder.encode_pairs(pairs, progress=progress), range(len(pairs))
        sample = phrases.get_vectors(encoded, indices[:: -(-len(pairs) // _SAMPLE_SIZE)])
        background = phrases.background
        # Subtracting the full pool mean would remove a relation that most pairs express.
        pool_weight = _POOL_WEIGHT * len(pairs) / (len(pairs) + 20)
        mean = background.mean(0).lerp(sample.mean(0), pool_weight)
        self._basis = phrases.fit_basis(torch.cat([sample - mean, background - background.mean(0)]))
        chunks = (
            phrases.get_vectors(encoded, indices[start:][:_SAMPLE_SIZE])
            for start in indices[::_SAMPLE_SIZE]
        )
        reduced = torch.cat([(chunk - mean) @ self._basis for chunk in chunks])
        self.points = functional.normalize(reduced, dim=1)

    def compare_phrase(self, phrase: Phrase) -> tuple[Tensor, Tensor]:
        """Return each pair's cosine with `phrase`, and its margin over the reversed phrase."""
        query = self._phrase_encoder(phrase) @ self._basis
        similarity, direction_margin = query / query[0].norm().clamp(min=1e-6) @ self.points.T
        return similarity, direction_margin


def _build_examples(phrases: Iterable[Phrase]) -> list[Pair]:
    return [
        phrase.fill_template(head, tail) for phrase in phrases for head, tail in _DUMMY_ENTITIES
    ]
