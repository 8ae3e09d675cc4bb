"""Measures the precision, recall and speed of `search`.

    python -m benchmarks.search --data DIR [--recipe paper] [--pairs-per-relation N] PART...

Every threshold is the recipe's own. The phrases are model-written.
"""

import argparse
import resource
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from statistics import mean, median

from al_loop import Searcher
from al_loop.active_learning.seed_queries import MAX_QUERIES_PER_PHRASE, select_seed_queries
from al_loop.config import load_settings
from al_loop.data.relation import RelationSpec
from al_loop.formats.reading import read_pairs
from al_loop.utils.progress import null_progress
from benchmarks import corpora
from benchmarks.results import Reporter

# The 16 relations of FewRel's validation set. The phrases were written before any was scored.
FEWREL_PHRASES = {
    "P177": "X is a bridge over Y",
    "P364": "X was originally made in the language Y",
    "P2094": "X competes in the class Y",
    "P361": "X forms part of Y",
    "P641": "X takes part in the sport Y",
    "P59": "X lies in the constellation Y",
    "P413": "X plays in the position Y",
    "P206": "X lies on the shore of Y",
    "P412": "X sings with the voice type Y",
    "P155": "X comes after Y",
    "P26": "X is the spouse of Y",
    "P410": "X holds the military rank Y",
    "P25": "X was born to the mother Y",
    "P463": "X belongs to the group Y",
    "P40": "X is the parent of Y",
    "P921": "X deals with the subject Y",
}
# Re-DocRED's ten commonest relations, each with its commonest pair of types.
REDOCRED = {
    "P131": ("X is located in the region Y", "LOC LOC"),
    "P17": ("X is in the country Y", "LOC LOC"),
    "P27": ("X is a citizen of Y", "PER LOC"),
    "P150": ("X contains the administrative division Y", "LOC LOC"),
    "P800": ("X is known for the work Y", "PER MISC"),
    "P527": ("X includes Y", "ORG PER"),
    "P361": ("X is part of Y", "PER ORG"),
    "P577": ("X was released in Y", "MISC TIME"),
    "P175": ("X was performed by Y", "MISC PER"),
    "P569": ("X was born on Y", "PER TIME"),
}
UNRELATED = [
    "X is poisonous to Y",
    "X was baked in Y",
    "X borrowed a car from Y",
    "X is diagnosed with Y",
    "X melts at Y",
    "X filed a lawsuit against Y",
    "X is pollinated by Y",
    "X costs Y",
    "X smells of Y",
    "X was evicted from Y",
]
DIRECTED = ["P25", "P40", "P155", "P361"]


@cache
def load_fewrel_pairs(data_directory):
    return list(read_pairs(data_directory / "fewrel" / "val_wiki.json"))


def group_by_relation(pairs):
    groups = defaultdict(list)
    for pair in pairs:
        for relation in pair.relations:
            groups[relation].append(pair)
    return groups


def select_fewrel_pairs(arguments):
    """Return the first `pairs_per_relation` pairs of each relation, or all if that is None."""
    groups = group_by_relation(load_fewrel_pairs(arguments.data))
    return [pair for group in groups.values() for pair in group[: arguments.pairs_per_relation]]


def score_queries(searcher, pool, queries):
    """Print each query's scores, and return their means.

    A gold pair that the type filter excludes is a false negative.
    """
    rows, groups = [], group_by_relation(pool)
    for relation, (phrase, types) in queries.items():
        hits = [hit["id"] for hit in searcher.search_records(phrase, types)]
        gold = {pair.id for pair in groups[relation]}
        correct_count = len(gold.intersection(hits))
        rows.append(
            (
                correct_count / max(1, len(hits)),
                correct_count / len(gold),
                2 * correct_count / (len(hits) + len(gold)),
            )
        )
        print(f"{phrase:45} {len(hits):5} hits", *(f"{value:.3f}" for value in rows[-1]))
    means = (f"{mean(values):.3f}" for values in zip(*rows, strict=True))
    return dict(zip(("precision", "recall", "macro F1"), means, strict=True))


def benchmark_fewrel(arguments):
    pool = select_fewrel_pairs(arguments)
    searcher = Searcher(pool, recipe=arguments.recipe)
    queries = {relation: (phrase, None) for relation, phrase in FEWREL_PHRASES.items()}
    empty_count = sum(not searcher.search_records(phrase) for phrase in UNRELATED)
    return score_queries(searcher, pool, queries) | {"unrelated phrases with no hit": empty_count}


def benchmark_redocred(arguments):
    parts = corpora.load_redocred(arguments.data, seed=0)
    pool = parts["pool"] + parts["test"]
    return score_queries(Searcher(pool, recipe=arguments.recipe), pool, REDOCRED)


def benchmark_direction(arguments):
    """Search 50 pairs of each directed relation, together with their reversed copies."""
    groups, counts = group_by_relation(load_fewrel_pairs(arguments.data)), Counter()
    pool = [pair for relation in DIRECTED for pair in groups[relation][:50]]
    searcher = Searcher(
        pool + [replace(p.swap_entities(), id=f"^{p.id}") for p in pool], recipe=arguments.recipe
    )
    for relation in DIRECTED:
        phrase, names = FEWREL_PHRASES[relation], [pair.id for pair in groups[relation][:50]]
        scores = defaultdict(lambda: -100)
        scores |= {
            hit["id"]: hit["score"] for hit in searcher.search_records(phrase, threshold=-100)
        }
        hits = {hit["id"] for hit in searcher.search_records(phrase)}
        counts["outrank their reverse"] += sum(scores[name] > scores[f"^{name}"] for name in names)
        counts["correct hits"] += sum(name in hits for name in names)
        counts["reversed hits"] += sum(f"^{name}" in hits for name in names)
    return counts


def benchmark_seed_queries(arguments):
    """Count seed queries for four rare relations (5 pairs each) among twelve with 200 each."""
    groups = group_by_relation(load_fewrel_pairs(arguments.data))
    counts = []
    for rare in (list(FEWREL_PHRASES)[start::4] for start in range(4)):
        pool = [p for name, group in groups.items() for p in group[: 5 if name in rare else 200]]
        query_indices = select_seed_queries(
            [RelationSpec(name, phrase=FEWREL_PHRASES[name]) for name in rare],
            pool,
            excluded=set(),
            query_count=len(pool) // 10,
            settings=load_settings(),
            progress=null_progress,
        )
        counts += [sum(name in pool[index].relations for index in query_indices) for name in rare]
    random_expectation = 5 * 4 * MAX_QUERIES_PER_PHRASE / len(pool)
    return {
        "pairs queried": f"{mean(counts):.1f}",
        "relations found": sum(map(bool, counts)),
        "at random": f"{random_expectation:.2f}",
    }


def format_peak_gigabytes():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f}"


def benchmark_speed(arguments):
    """Time searches of nine copies of FewRel. The cache stores one copy, but all are scored."""
    pool = [
        replace(p, id=f"{copy}-{p.id}")
        for copy in range(9)
        for p in load_fewrel_pairs(arguments.data)
    ]
    searcher, seconds = Searcher(pool, recipe=arguments.recipe), []
    for phrase in FEWREL_PHRASES.values():
        start_time = time.process_time()
        searcher.search(phrase)
        seconds.append(time.process_time() - start_time)
    return {
        "first phrase": f"{seconds[0]:.1f}",
        "median": f"{median(seconds[1:]):.2f}",
        "slowest": f"{max(seconds[1:]):.2f}",
        "peak memory": format_peak_gigabytes(),
    }


def benchmark_clustering(arguments):
    """Time affinity propagation on 100,000 random vectors around 2,000 centres."""
    import torch

    from al_loop.search.clusters import cluster_vectors

    torch.manual_seed(0)
    vectors = torch.randn(2000, 768).repeat(50, 1).add_(torch.randn(100_000, 768))
    vectors /= vectors.norm(dim=1, keepdim=True)
    cpu, count = time.process_time(), len(cluster_vectors(vectors, null_progress).unique())
    seconds = f"{time.process_time() - cpu:.0f}"
    return {"clusters": f"{count:,}", "seconds": seconds, "peak memory": format_peak_gigabytes()}


def main():
    parts = {
        "fewrel": benchmark_fewrel,
        "redocred": benchmark_redocred,
        "direction": benchmark_direction,
        "leads": benchmark_seed_queries,
        "speed": benchmark_speed,
        "clustering": benchmark_clustering,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    corpora.add_data_option(parser)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--pairs-per-relation", type=int, help="limits the pool of `fewrel`")
    parser.add_argument("parts", nargs="+", choices=parts)
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    for part in arguments.parts:
        reporter.report({"all": parts[part](arguments)}, parts=[part])


if __name__ == "__main__":
    main()
