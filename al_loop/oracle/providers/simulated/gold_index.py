"""The simulated LLM's lookup of gold labels, and its measure of similarity between relations."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from statistics import mode

from al_loop.data.pair import NO_RELATION, Pair
from al_loop.data.relation_names import normalize_relation_name, parse_relation_label
from al_loop.oracle.tasks.prompts import mark_entities

MAX_TEXTS_PER_RELATION = 200
SYNONYMS_PER_RELATION = 2
_NAME_TEMPLATES = ("{}", "has {}", "{} relation")
_SYNONYM_PREFIX = "linked by "


def strip_direction(label: str) -> str:
    return parse_relation_label(label)[0]


def format_class_name(label: str) -> str:
    """Return a name for `label` that distinguishes its direction without the `^` prefix."""
    name, is_reversed = parse_relation_label(label)
    return f"{name} (reversed)" if is_reversed else name


class GoldLabelIndex:
    """Finds gold labels by marked text or by relation name, and compares relations by TF-IDF.

    Attributes:
        relation_names: The gold relations without direction, in order of first occurrence.
    """

    def __init__(self, pairs: Sequence[Pair], gold: Mapping[str, tuple[str, ...]]) -> None:
        self._gold: dict[str, tuple[str, ...]] = {}
        for pair in pairs:
            text, labels = mark_entities(pair), gold.get(pair.id) or pair.relations
            self._gold[text] = tuple(dict.fromkeys(self._gold.get(text, ()) + tuple(labels)))
        names = (strip_direction(label) for labels in self._gold.values() for label in labels)
        self.relation_names = [name for name in dict.fromkeys(names) if name != NO_RELATION]
        all_labels = {label for labels in self._gold.values() for label in labels} | {NO_RELATION}
        all_labels |= set(map(strip_direction, all_labels))
        # Unmodified names come last, so that a variant of another label cannot overwrite them.
        self._labels_by_name = {
            normalize_relation_name(template.format(format_class_name(label))): label
            for template in reversed(_NAME_TEMPLATES)
            for label in sorted(all_labels)
        }
        self._similarities: dict[tuple[str, str], float] = {}

    def get_labels(self, text: str) -> tuple[str, ...]:
        """Return the gold labels of a marked text, or `NO_RELATION` if it has none."""
        return self._gold.get(text) or (NO_RELATION,)

    def find_label(self, name: str, examples: Sequence[str] = ()) -> str | None:
        """Return the gold label that matches a relation's `name`, or else its `examples`."""
        label = self._labels_by_name.get(normalize_relation_name(name))
        if label is None and name.startswith(_SYNONYM_PREFIX):
            label = self._labels_by_synonym.get(name)
        if label is None and examples:
            return mode(label for text in examples for label in self.get_labels(text))
        return label

    def list_synonyms(self, label: str) -> list[str]:
        """Return other names for `label`, built from the most typical words of its texts."""
        return [name for name, other in self._labels_by_synonym.items() if other == label]

    def perturb_name(self, label: str, random: Random) -> str:
        """Return `label` with random variations of wording, case and separators."""
        name = random.choices(_NAME_TEMPLATES, weights=(8, 1, 1))[0].format(label)
        if self.find_label(name) != label:
            name = label
        words = re.split(r"[\s_-]+", name)
        return random.choice((name, " ".join(words).lower(), "_".join(words).upper(), name.title()))

    def compute_similarity(self, label: str, other_label: str) -> float:
        """Return the cosine of the TF-IDF vectors of two relations' texts."""
        key = label, other_label
        if key not in self._similarities:
            first, second = (self._tfidf_vectors.get(strip_direction(name), {}) for name in key)
            common_words = sorted(first.keys() & second.keys())
            self._similarities[key] = sum(first[word] * second[word] for word in common_words)
        return self._similarities[key]

    def find_nearest_label(self, text: str, labels: Sequence[str]) -> str:
        """Return the label whose TF-IDF vector gives the words of `text` the most weight."""
        words = _extract_words(text)

        def compute_overlap(label: str) -> float:
            vector = self._tfidf_vectors.get(strip_direction(label), {})
            return sum(vector.get(word, 0.0) for word in words)

        return max(labels, key=compute_overlap)

    @cached_property
    def _labels_by_synonym(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for label in self.relation_names:
            weights = {
                _SYNONYM_PREFIX + word: weight
                for word, weight in self._tfidf_vectors[label].items()
                if _SYNONYM_PREFIX + word not in labels and word not in label.lower()
            }
            names = heapq.nlargest(SYNONYMS_PER_RELATION, weights, key=weights.__getitem__)
            labels |= dict.fromkeys(names, label)
        return labels

    @cached_property
    def _tfidf_vectors(self) -> dict[str, dict[str, float]]:
        texts_by_name: dict[str, list[str]] = {}
        for text, labels in self._gold.items():
            for label in labels:
                texts_by_name.setdefault(strip_direction(label), []).append(text)
        term_counts = {
            name: Counter(
                word for text in texts[:MAX_TEXTS_PER_RELATION] for word in _extract_words(text)
            )
            for name, texts in texts_by_name.items()
        }
        document_frequencies = Counter(word for counts in term_counts.values() for word in counts)
        vectors = {}
        for name, counts in term_counts.items():
            weights = {
                word: count * math.log((1 + len(term_counts)) / document_frequencies[word])
                for word, count in counts.items()
            }
            norm = math.hypot(*weights.values()) or 1.0
            vectors[name] = {word: weight / norm for word, weight in weights.items()}
        return vectors


def _extract_words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w\w+", text.lower())))
