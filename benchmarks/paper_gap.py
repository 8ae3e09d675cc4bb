"""Measure how round 0 depends on the choice of FewRel's 16 new relations, and on our departures.

    python -m benchmarks.paper_gap --data DIR VARIANT... [--splits val_wiki 1 2 3] [--record]

The defaults are a reduced scale for one CPU core. The paper's scale is

    --pairs 595 --known-pairs 700 --epochs 100 --pretrain-epochs 10 --device cuda

Each finished run is stored under --out, so the same command resumes. See docs/paper-gap.md.
"""

import argparse
import hashlib
import json
import random
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import normalize

from al_loop.data.relation import DirectedRelation
from al_loop.datasets.fewrel import load_fewrel_split
from al_loop.metrics.scores import compute_clustering_scores
from al_loop.model.config import RECIPES
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.uorex.classifier import UorexClassifier, _sample_known_pairs
from al_loop.model.uorex.network import Network
from al_loop.utils.files import atomic_write_text
from benchmarks.corpora import add_data_option
from benchmarks.paper_departures import TRAINERS, RecordingTrainer
from benchmarks.results import Reporter, summarize_samples

STANDARD_SPLIT = "val_wiki"
VARIANTS = ("default", *TRAINERS, "proxy")
SCORE_TITLES = {"b3": "B³", "v_measure": "V-measure", "ari": "ARI"}
PROXY_COMPONENT_COUNT = 256
PROXY_PERCENTILES = (0, 5, 50, 95, 100)


class Corpus:
    """All of FewRel. A split is `STANDARD_SPLIT`, or the seed of a random choice of relations."""

    def __init__(self, data_directory):
        known, pool, test = load_fewrel_split(data_directory / "fewrel")
        self._pairs = sorted([*known, *pool, *test], key=lambda pair: pair.id)
        self._standard_relations = set(get_gold_names([*pool, *test]))
        self.relations = sorted(set(get_gold_names(self._pairs)))

    def choose_new_relations(self, split):
        if split == STANDARD_SPLIT:
            return self._standard_relations
        return set(random.Random(int(split)).sample(self.relations, len(self._standard_relations)))

    def sample_pairs(self, relations, max_count):
        """Return up to `max_count` pairs per relation, in the hash order of `known_per_relation`.

        A relation has the same sample in every split, so the splits share the activation cache.
        """
        pairs = [pair for pair in self._pairs if pair.relations[0] in relations]
        return [pairs[i] for i in _sample_known_pairs(pairs, get_gold_names(pairs), max_count)]


def get_gold_names(pairs):
    return [pair.relations[0] for pair in pairs]


def build_config(arguments, variant):
    config = RECIPES["default" if variant == "default" else "paper"]
    if variant != "default":
        config = replace(config, epochs=arguments.epochs, pretrain_epochs=arguments.pretrain_epochs)
    # `--known-pairs` has already sampled the known pairs, so both recipes use all of them.
    return replace(config, encoder=arguments.encoder or config.encoder, known_per_relation=0)


def train_round_zero(arguments, variant, known, pool, relation_count):
    """Return the partitions and the predictions of `pool` by epoch, ending with the final ones."""
    trainers = []

    def build_trainer(*trainer_arguments):
        trainers.append(TRAINERS.get(variant, RecordingTrainer)(*trainer_arguments))
        return trainers[-1]

    ids = {name: index for index, name in enumerate(sorted(set(get_gold_names(known))), start=1)}
    classifier = UorexClassifier(
        build_config(arguments, variant),
        known,
        [DirectedRelation(ids[name]) for name in get_gold_names(known)],
        [replace(pair, relations=()) for pair in pool],
        seed=arguments.seed,
        device=arguments.device,
    )
    torch.manual_seed(arguments.seed)  # for dropout
    with patch("al_loop.model.uorex.classifier.Trainer", build_trainer):
        classifier.discover_relations(relation_count, first_id=len(ids) + 1)
    [trainer] = trainers
    final = classifier.predict_pool().probabilities.argmax(axis=1).tolist()
    return {"partitions": trainer.partitions, "predictions": [*trainer.predictions[1:], final]}


def measure_split(arguments, corpus, variant, split):
    """Train `variant` on `split`, unless that run is stored, and return its scores on the pool."""
    new_relations = corpus.choose_new_relations(split)
    known = corpus.sample_pairs(set(corpus.relations) - new_relations, arguments.known_pairs)
    pool = corpus.sample_pairs(new_relations, arguments.pairs)
    inputs = repr((build_config(arguments, variant), arguments.device, known, pool))
    digest = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    path = arguments.out / f"paper-gap-{variant}-{split}-{arguments.seed}-{digest}.json"
    if not path.exists():
        start_time = time.process_time()
        history = train_round_zero(arguments, variant, known, pool, len(new_relations))
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic_write_text(path, json.dumps(history))
        print(f"{variant} on {split}: {time.process_time() - start_time:.0f} s of CPU", flush=True)
    return score_history(json.loads(path.read_text()), get_gold_names(pool))


def score_history(history, gold_names):
    partitions, predictions = (
        [compute_clustering_scores(labels, gold_names) for labels in history[key]]
        for key in ("partitions", "predictions")
    )
    return {title: predictions[-1][name] for name, title in SCORE_TITLES.items()} | {
        "first partition": partitions[0]["b3"],
        "last partition": partitions[-1]["b3"],
        # RoCORE's code selects the epoch by gold labels. This column measures that optimism.
        "best epoch": max(scores["b3"] for scores in predictions),
    }


def measure_variant(arguments, corpus, variant):
    scores = {split: measure_split(arguments, corpus, variant, split) for split in arguments.splits}
    figures = {split: summarize_samples([sample]) for split, sample in scores.items()}
    if random_scores := [sample for split, sample in scores.items() if split != STANDARD_SPLIT]:
        figures["random splits"] = summarize_samples(random_scores)
    return figures


def compute_proxy_features(arguments, pairs):
    """Return the principal components of the paper's features before any training."""
    config, device_context = (
        build_config(arguments, "paper"),
        DeviceContext.from_name(arguments.device),
    )
    encoder = Encoder(config, device_context)
    network = Network(config, encoder, device_context)
    features = network.compute_all_features(encoder.encode_pairs(pairs), np.arange(len(pairs)))
    pca = PCA(min(PROXY_COMPONENT_COUNT, *features.shape), random_state=arguments.seed)
    return pca.fit_transform(features.cpu().numpy())


def measure_proxy(arguments, corpus):
    """Score many splits by LDA on the known relations, a linear equation 5, and then k-means."""
    pairs = corpus.sample_pairs(set(corpus.relations), arguments.pairs)
    features, names = compute_proxy_features(arguments, pairs), np.array(get_gold_names(pairs))

    def score_split(split):
        new_relations = corpus.choose_new_relations(split)
        is_new = np.isin(names, list(new_relations))
        projector = LinearDiscriminantAnalysis(solver="eigen").fit(
            features[~is_new], names[~is_new]
        )
        points = projector.transform(features[is_new])
        k_means = KMeans(len(new_relations), n_init=10, random_state=arguments.seed)
        clusters = k_means.fit_predict(normalize(points - points.mean(axis=0)))
        return compute_clustering_scores(clusters.tolist(), names[is_new].tolist())["b3"]

    population = np.array([score_split(seed) for seed in range(1, arguments.proxy_splits + 1)])
    figures = {"random splits": summarize_samples([{"B³": score} for score in population])}
    for percentile in PROXY_PERCENTILES:
        figures[f"percentile {percentile}"] = {"B³": f"{np.percentile(population, percentile):.3f}"}
    for split in arguments.splits:
        score = score_split(split)
        figures[split] = {
            "B³": f"{score:.3f}",
            "percentile": f"{100 * np.mean(population < score):.0f}",
        }
    return figures


def parse_split(text):
    return text if text == STANDARD_SPLIT else str(int(text))


def build_parser():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument(
        "--splits",
        nargs="+",
        type=parse_split,
        default=[STANDARD_SPLIT, "1", "2", "3"],
        help=f"{STANDARD_SPLIT}, or the seed of a random choice of new relations",
    )
    parser.add_argument("--seed", type=int, default=0, help="for training and clustering")
    parser.add_argument("--pairs", type=int, default=32, help="per new relation")
    parser.add_argument("--known-pairs", type=int, default=24, help="per known relation")
    parser.add_argument("--epochs", type=int, default=28, help="of the paper's recipe, in total")
    parser.add_argument("--pretrain-epochs", type=int, default=24)
    parser.add_argument("--proxy-splits", type=int, default=200)
    parser.add_argument("--encoder", help="replaces the encoder of each recipe")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    return parser


def main():
    reporter = Reporter(build_parser(), __file__)
    arguments = reporter.arguments
    arguments.out = reporter.get_run_directory(arguments.out)
    corpus = Corpus(arguments.data)
    for variant in arguments.variants:
        if variant == "proxy":
            figures = measure_proxy(arguments, corpus)
        else:
            figures = measure_variant(arguments, corpus, variant)
        reporter.report(figures, variants=[variant])


if __name__ == "__main__":
    main()
