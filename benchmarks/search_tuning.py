"""Tunes the thresholds of `search` on relations that are not used in reported results.

    python -m benchmarks.search_tuning --data DIR [--recipe paper]

Two pools each hold 16 of FewRel's training relations. The phrases are model-written.
"""

import argparse
from dataclasses import replace
from itertools import product

import torch

from al_loop.formats.reading import read_pairs
from al_loop.model.device import DeviceContext
from al_loop.search.config import DefaultRecipe, PaperRecipe
from al_loop.search.default import DefaultModels
from al_loop.search.paper import PaperModels
from al_loop.search.phrase import Phrase
from al_loop.utils.progress import null_progress
from benchmarks.corpora import add_data_option
from benchmarks.search import group_by_relation

PAIRS_PER_RELATION = 300
POOLS = [
    {
        "P101": "X works in the field of Y",
        "P1346": "X was won by Y",
        "P159": "X has its headquarters in Y",
        "P22": "X has the father Y",
        "P3373": "X is a sibling of Y",
        "P449": "X was broadcast on the network Y",
        "P84": "X was designed by the architect Y",
        "P135": "X belongs to the movement Y",
        "P1408": "X is licensed to broadcast to Y",
        "P1877": "X is based on a work by Y",
        "P400": "X was released for the platform Y",
        "P57": "X was directed by Y",
        "P991": "X ended with the election of Y",
        "P466": "X is the home venue of Y",
        "P127": "X is owned by Y",
        "P1303": "X plays the instrument Y",
    },
    {
        "P1344": "X took part in Y",
        "P1435": "X is listed on the heritage register Y",
        "P156": "X was followed by Y",
        "P178": "X was developed by Y",
        "P39": "X held the position of Y",
        "P740": "X was formed in Y",
        "P118": "X plays in the league Y",
        "P140": "X follows the religion Y",
        "P407": "X is written in the language Y",
        "P241": "X served in the military branch Y",
        "P105": "X has the taxonomic rank Y",
        "P123": "X is published by Y",
        "P176": "X is manufactured by Y",
        "P86": "X has music composed by Y",
        "P6": "X is governed by Y",
        "P706": "X is located on the landform Y",
    },
]
PAPER_GRID = {
    "cluster_threshold": (0, 0.1, 0.2),
    "threshold": (0.1, 0.2, 0.3),
    "neighbour_threshold": (0.7, 0.8, 0.9),
    "window_threshold": (0.2, 0.25, 0.3),
}


def iter_pools(data_directory):
    groups = group_by_relation(read_pairs(data_directory / "fewrel" / "train_wiki.json"))
    for phrases in POOLS:
        yield [pair for name in phrases for pair in groups[name][:PAIRS_PER_RELATION]], phrases


def compute_f1(hits, relation_index):
    """Compute the F1 score of the mask `hits` for the relation at `relation_index`."""
    correct_count = hits.view(-1, PAIRS_PER_RELATION)[relation_index].sum()
    return float(2 * correct_count / (hits.sum() + PAIRS_PER_RELATION))


def tune_default_recipe(data_directory):
    """Yield macro F1 per threshold. Each pool is searched in one direction and in both."""
    models, searches = DefaultModels(DefaultRecipe(), DeviceContext.from_name(), null_progress), []
    for pool, phrases in iter_pools(data_directory):
        for reversed_pairs in ([], [pair.swap_entities() for pair in pool]):
            index = models.build_index(pool + reversed_pairs, null_progress)
            for relation_index, text in enumerate(phrases.values()):
                scores = index.score_pairs(Phrase.parse(text), 0).view(-1, len(pool))
                # A pair can be a hit only in its higher-scoring direction.
                scores = scores.where(scores == scores.amax(dim=0), -torch.inf)
                searches.append((relation_index, scores.flatten()))
    for threshold in range(30, 70, 5):
        f1_scores = [
            compute_f1(scores >= threshold / 100, relation_index)
            for relation_index, scores in searches
        ]
        yield sum(f1_scores) / len(f1_scores), {"threshold": threshold / 100}


def tune_paper_recipe(data_directory):
    models = PaperModels(PaperRecipe(), DeviceContext.from_name())
    for window in (1, 2, 4):
        models.recipe, results = PaperRecipe(window=window), {}
        for pool, phrases in iter_pools(data_directory):
            index = models.build_index(pool, null_progress)
            queries = models.sentence_encoder(list(phrases.values()))
            for values in product(*PAPER_GRID.values()):
                recipe = replace(models.recipe, **dict(zip(PAPER_GRID, values, strict=True)))
                hits = (index.score_query(query, recipe) > -torch.inf for query in queries)
                results.setdefault(recipe, []).extend(
                    map(compute_f1, hits, range(len(queries)), strict=True)
                )
        for recipe, f1_scores in results.items():
            yield (
                sum(f1_scores) / len(f1_scores),
                {n: getattr(recipe, n) for n in (*PAPER_GRID, "window")},
            )


def main():
    recipes = {"default": tune_default_recipe, "paper": tune_paper_recipe}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("--recipe", choices=recipes, default="default")
    options = parser.parse_args()
    for score, settings in sorted(recipes[options.recipe](options.data), key=lambda r: -r[0])[:10]:
        print(f"macro F1 {score:.3f}", settings)


if __name__ == "__main__":
    main()
