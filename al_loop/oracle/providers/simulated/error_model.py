"""Draws the simulated LLM's errors. Each depends only on the seed and on the text or the name."""

from collections.abc import Sequence
from random import Random

from al_loop.data.pair import NO_RELATION
from al_loop.oracle.providers.simulated.gold_index import GoldLabelIndex, strip_direction
from al_loop.oracle.providers.simulated.profiles import ErrorProfile

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class ErrorModel:
    """Applies an `ErrorProfile` to the labels of `index`, with a mean `accuracy` over classes."""

    def __init__(
        self, index: GoldLabelIndex, profile: ErrorProfile, accuracy: float, seed: int
    ) -> None:
        self.index, self.profile = index, profile
        self._accuracy, self._seed = accuracy, seed
        # A low-discrepancy sequence keeps the mean of the pool's classes close to `accuracy`.
        offset = self.create_random("classes").random()
        self._difficulties = {
            name: (offset + rank * _GOLDEN_RATIO) % 1
            for rank, name in enumerate(index.relation_names)
        }

    def create_random(self, key: str) -> Random:
        return Random(f"{self._seed} {key}")

    def has_error(self, kind: str, key: str, rate: float) -> bool:
        """Return whether the error `kind`, which has probability `rate`, occurs for `key`."""
        return rate > 0 and self.create_random(f"{kind} {key}").random() < rate

    def get_accuracy(self, label: str) -> float:
        """Return the probability that a pair with the gold `label` receives that relation."""
        if label == NO_RELATION and self.profile.no_relation_error_rate is not None:
            return min(self._accuracy, 1 - self.profile.no_relation_error_rate)
        if not self.profile.has_class_bias or self._accuracy in (0, 1):
            return self._accuracy
        # For u uniform in [0, 1], the mean of u ** (a / (1 - a)) is 1 - a.
        difficulty = self._difficulties[strip_direction(label)]
        return 1 - float(difficulty ** (self._accuracy / (1 - self._accuracy)))

    def apply_direction_error(self, label: str, key: str) -> str:
        is_ignored = self.has_error("direction", key, self.profile.direction_error_rate)
        return strip_direction(label) if is_ignored else label

    def find_similar_label(self, text: str, label: str, labels: Sequence[str]) -> str:
        """Return the one of `labels` that is most easily confused with `label`."""
        labels = [other for other in labels if other != NO_RELATION] or labels
        if label == NO_RELATION:
            return self.index.find_nearest_label(text, labels)
        return max(labels, key=lambda other: self.index.compute_similarity(label, other))

    def predict_open_labels(self, text: str) -> tuple[str, ...]:
        """Return the labels that the LLM assigns to `text` when no relations are listed."""
        gold = self.index.get_labels(text)
        if not self.profile.has_class_bias:
            return gold
        others = [name for name in self.index.relation_names if name != strip_direction(gold[0])]
        if others and self.create_random(text).random() >= self.get_accuracy(gold[0]):
            return (self.find_similar_label(text, gold[0], others),)
        return gold

    def draw_synonym(self, name: str, key: str) -> str | None:
        """Return a synonym of the relation `name`, or None if the LLM uses `name` itself."""
        if not self.has_error("synonym", key, self.profile.synonym_rate):
            return None
        synonyms = self.index.list_synonyms(name)
        return self.create_random(key).choice(synonyms) if synonyms else None
