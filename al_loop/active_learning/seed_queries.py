"""Selects a run's first queries by searching for the phrases of the user's relations."""

from collections.abc import Sequence, Set
from dataclasses import replace

from al_loop.config import Settings
from al_loop.data.pair import Pair
from al_loop.data.relation import RelationSpec
from al_loop.model.config import RECIPES
from al_loop.search.phrase import Phrase
from al_loop.utils.progress import Progress

MAX_QUERIES_PER_PHRASE = 20


def select_seed_queries(
    relations: Sequence[RelationSpec],
    pool: Sequence[Pair],
    *,
    excluded: Set[int],
    query_count: int,
    settings: Settings,
    progress: Progress,
) -> list[int]:
    """Return the pool indices of each phrase's best matches, round-robin by phrase.

    They take up to half of `query_count`, or else one query per phrase. No threshold applies, since
    the oracle labels each match. Relevance feedback is not used: with few true matches, it would
    drift to a more frequent relation.
    """
    phrases = [Phrase.parse(spec.phrase) for spec in relations if spec.phrase][:query_count]
    if not phrases:
        return []

    from al_loop.model.device import DeviceContext
    from al_loop.search.relation_space import PhraseEncoder, RelationSpace

    # This configuration reuses the vectors that round 0 of the default recipe has cached.
    config = replace(settings.model, tune=False, prompt=RECIPES["default"].prompt)
    encoder = PhraseEncoder(config, DeviceContext.from_name(settings.device), progress)
    space = RelationSpace(encoder, pool, progress)
    match_count = min(MAX_QUERIES_PER_PHRASE, max(1, query_count // 2 // len(phrases)))
    selected = set(excluded)
    ranked_matches: list[tuple[int, int]] = []
    with progress("Searching for the phrases", len(phrases)) as advance:
        for phrase in phrases:
            similarity, _ = space.compare_phrase(phrase)
            ranking = similarity.argsort(descending=True, stable=True)
            best = [
                i for i in ranking[: len(selected) + match_count].tolist() if i not in selected
            ][:match_count]
            selected.update(best)
            ranked_matches += enumerate(best)
            advance(1)
    return [index for _, index in sorted(ranked_matches, key=lambda entry: entry[0])]
