"""Measures the document model alone on Re-DocRED: F1 over all gold facts, and calibration.

python -m benchmarks.document_model --data DIRECTORY [--seeds 0 1 2] [--passages 375] [--validation]

Each seed has 375 pool and 125 test documents, with gold entities. The model trains once on gold
labels, and once on the facts that the simulated LLM reports. `--validation` uses only the documents
that are in the pool of all of the seeds 0, 1 and 2; choose defaults with it.
"""

import argparse
import statistics
import time

from al_loop.data.document import Fact
from al_loop.data.passages import get_passage_facts, split_document
from al_loop.metrics.scores import compute_calibration_error
from al_loop.model.config import RECIPES
from al_loop.model.document.base import PassageLabels
from al_loop.model.document.classifier import PassageClassifier
from al_loop.oracle.providers.simulated.document_index import GoldDocument
from al_loop.oracle.providers.simulated.fact_errors import FactErrorModel
from al_loop.oracle.providers.simulated.profiles import PROFILES
from benchmarks.corpora import add_data_option
from benchmarks.document_run import list_passages, split_documents
from benchmarks.results import Reporter, summarize_samples

REPORTED_SEEDS = [0, 1, 2]
SIMULATED_ACCURACY = 0.9


def split_validation_documents(data_directory):
    pools = [split_documents(data_directory, seed)[0] for seed in REPORTED_SEEDS]
    names = set.intersection(*({document.name for document in pool} for pool in pools))
    documents = [document for document in pools[0] if document.name in names]
    boundary = 2 * len(documents) // 3
    return documents[:boundary], documents[boundary:]


def simulate_facts(documents, seed):
    """Return the facts that the simulated LLM reports for each document."""
    similar_error_rate = PROFILES["uniform"].similar_error_rate
    error_model = FactErrorModel(documents, SIMULATED_ACCURACY, similar_error_rate, seed)
    return [
        [
            (document.entities[head].id, relation, document.entities[tail].id)
            for head, items in error_model.get_reported_facts(GoldDocument(document)).items()
            for relation, tail in items
        ]
        for document in documents
    ]


def build_labels(documents, source, seed):
    """Return the labels of each passage, and the relation names in the order of their ids."""
    is_gold = source == "gold"
    fact_lists = [item.facts for item in documents] if is_gold else simulate_facts(documents, seed)
    names = sorted({relation for facts in fact_lists for _, relation, _ in facts})
    labels = []
    for document, named_facts in zip(documents, fact_lists, strict=True):
        for passage in split_document(document):
            facts = tuple(
                Fact(head, names.index(relation), tail)
                for head, relation, tail in get_passage_facts(named_facts, passage)
            )
            fields = {"accepted": facts, "is_complete": True} if is_gold else {"facts": facts}
            labels.append(PassageLabels(len(labels), **fields))
    return labels, names


def score_model(model, documents, relation_names):
    """Score the facts at the model's own threshold, and the calibration of their confidence."""
    passages, confidences = list_passages(documents), {}
    for passage, prediction in zip(passages, model.predict(passages), strict=True):
        for head, relation_id, tail, confidence, _ in prediction.facts:
            key = passage.entities[head].id, relation_names[relation_id], passage.entities[tail].id
            confidences[key] = max(confidence, confidences.get(key, 0))
    gold = {fact for document in documents for fact in document.facts}
    is_correct = [key in gold for key in confidences]
    return {
        "F1": 2 * sum(is_correct) / (len(confidences) + len(gold)),
        "precision": statistics.mean(is_correct),
        "recall": sum(is_correct) / len(gold),
        "calibration error": compute_calibration_error(list(confidences.values()), is_correct),
        "threshold": model.threshold,
        "estimated oracle recall": model.calibration.oracle_recall,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=REPORTED_SEEDS)
    sources = ["gold", "simulated"]
    parser.add_argument("--labels", nargs="+", choices=sources, default=sources)
    parser.add_argument("--passages", type=int, help="Label only this many pool passages.")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--device")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    results = {source: [] for source in arguments.labels}
    for seed in arguments.seeds:
        if arguments.validation:
            pool, test = split_validation_documents(arguments.data)
        else:
            pool, test = split_documents(arguments.data, seed)
        passages = list_passages(pool)
        model = PassageClassifier(RECIPES["default"], passages, seed=seed, device=arguments.device)
        model.compute_pool_vectors()  # Keeps encoding out of the training time.
        for source, rows in results.items():
            labels, names = build_labels(pool, source, seed)
            start_time = time.process_time()
            model.train_round(labels[: arguments.passages], 1)
            seconds = time.process_time() - start_time
            rows.append(score_model(model, test, names) | {"CPU time to train": seconds})
            scores = ", ".join(f"{name} {value:.3f}" for name, value in rows[-1].items())
            print(f"seed {seed}, {source} labels: {scores}", flush=True)
    decimals = {"CPU time to train": 0}
    reporter.report({source: summarize_samples(rows, decimals) for source, rows in results.items()})


if __name__ == "__main__":
    main()
