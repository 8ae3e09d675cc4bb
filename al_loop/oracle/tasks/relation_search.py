"""Finds the relations whose names and definitions resemble a text, without a model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from al_loop.data.relation import Relation

_TEXTS_PER_BATCH = 256


class RelationSearchIndex:
    """Ranks `relations` by the TF-IDF cosine of character n-grams. It is built on first use."""

    def __init__(self, relations: Sequence[Relation]) -> None:
        # Ties select the newest relation, which the model is least likely to have learnt.
        self._relations = sorted(relations, key=lambda relation: -relation.id)

    def find_similar_ids(self, texts: Sequence[str], count: int) -> list[list[int]]:
        """Return the ids of `count` relations for each of `texts`, the most similar first."""
        if not (self._relations and texts):
            return [[] for _ in texts]
        vectorizer, matrix = self._fitted_index
        results = []
        for batch in batched(texts, _TEXTS_PER_BATCH, strict=False):
            scores = (vectorizer.transform(batch) @ matrix).toarray()  # [texts, relations]
            rankings = np.argsort(-scores, axis=1, kind="stable")[:, :count]
            results += [[self._relations[index].id for index in row] for row in rankings]
        return results

    @cached_property
    def _fitted_index(self) -> tuple[Any, Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
        descriptions = vectorizer.fit_transform(
            " ".join([entry.name, entry.definition, *(pair.text for pair in entry.examples[:2])])
            for entry in self._relations
        )
        # The name counts separately, so that a long definition does not dilute it.
        names = vectorizer.transform(relation.name for relation in self._relations)
        return vectorizer, (descriptions + names).T.tocsr()
