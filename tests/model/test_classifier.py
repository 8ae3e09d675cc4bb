"""Tests of `UorexClassifier`. The tail word determines the relation, so a random encoder works."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from al_loop.data.labels import TrainingLabel
from al_loop.data.pair import Pair, Span
from al_loop.data.relation import DirectedRelation
from al_loop.exceptions import UserError
from al_loop.inference.predictor import load_predictor
from al_loop.model.base import DamagedCheckpointError
from al_loop.model.config import RECIPES, get_ignored_settings
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.uorex.classifier import UorexClassifier
from al_loop.model.uorex.network import Network
from tests.support.tiny_encoder import save_tiny_encoder

KNOWN, NEW = (1, 2, 3), (4, 5, 6, 7)
FIRST_CLUSTER = 100
QUICK_PAPER = {"epochs": 9, "starts": 4, "learning_rate": 1e-3, "classifier_rate": 1e-2}


def make_corpus(relations, pairs_per_relation, seed):
    """Return shuffled pairs and the relation of each."""
    rng = random.Random(seed)
    gold = [relation for _ in range(pairs_per_relation) for relation in relations]
    rng.shuffle(gold)
    pairs = []
    for relation in gold:
        word = "abcdefgh"[relation] * 2
        filler = " ".join("".join(rng.choices("mnopq", k=2)) for _ in range(3))
        text = f"xx {word} {filler} {word}"
        pairs.append(Pair(text, text, Span(0, 5), Span(len(text) - 2, len(text))))
    return pairs, gold


POOL, GOLD = make_corpus(NEW, 60, seed=1)


@pytest.fixture(scope="module")
def make_classifier(tmp_path_factory):
    encoder = save_tiny_encoder(tmp_path_factory.mktemp("encoder"), initializer_range=0.05)

    def build_classifier(recipe="default", pool=POOL, known=KNOWN, device="cpu", **settings):
        settings = (QUICK_PAPER if recipe == "paper" else {}) | settings
        pairs, gold = make_corpus(known, 20, seed=0)
        config = replace(RECIPES[recipe], encoder=encoder, **settings)
        return UorexClassifier(
            config, pairs, list(map(DirectedRelation, gold)), pool, device=device
        )

    return build_classifier


def build_cluster_resolver(classifier, gold=GOLD):
    """Return a function that maps each cluster to its majority gold relation."""
    counts = Counter(zip(classifier.predict_pool().best, gold, strict=True)).most_common()
    relation_by_cluster = {
        cluster: DirectedRelation(relation) for (cluster, relation), _ in reversed(counts)
    }
    return lambda category: relation_by_cluster.get(category, category)


def compute_accuracy(predictions, gold=GOLD, resolve=lambda category: category):
    return np.mean(
        [resolve(x) == DirectedRelation(y) for x, y in zip(predictions.best, gold, strict=True)]
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_discovery_is_accurate_and_checkpoint_predicts_the_same(
    make_classifier, recipe, device, tmp_path
):
    classifier = make_classifier(recipe, device=device)
    assert classifier.discover_relations(4, FIRST_CLUSTER) == [100, 101, 102, 103]
    unseen, gold = make_corpus(NEW, 10, seed=2)
    predictions = classifier.predict(unseen)
    assert compute_accuracy(predictions, gold, build_cluster_resolver(classifier)) > 0.95

    classifier.save_checkpoint(tmp_path)
    restored = load_predictor(tmp_path, device=device).predict(unseen)
    assert restored.categories == predictions.categories
    np.testing.assert_allclose(restored.probabilities, predictions.probabilities, atol=0.02)


@pytest.mark.parametrize("known", [KNOWN, ()])
def test_relation_count_is_estimated(make_classifier, known):
    assert len(make_classifier(known=known).discover_relations(None, FIRST_CLUSTER)) == len(NEW)


def test_known_relations_in_pool_keep_their_ids(make_classifier, device):
    pool, gold = make_corpus((1, 2, *NEW), 40, seed=1)
    classifier = make_classifier(pool=pool, device=device)
    assert len(classifier.discover_relations(4, FIRST_CLUSTER)) == 4
    predicted = [x for x, y in zip(classifier.predict_pool().best, gold, strict=True) if y in KNOWN]
    assert predicted == [DirectedRelation(y) for y in gold if y in KNOWN]


def test_known_relation_absent_from_pool_is_predicted(make_classifier):
    classifier = make_classifier()
    classifier.discover_relations(4, FIRST_CLUSTER)
    pairs, gold = make_corpus(KNOWN, 5, seed=3)
    assert compute_accuracy(classifier.predict(pairs), gold) > 0.9


def test_noisy_labels_split_clusters(make_classifier, device):
    classifier = make_classifier(device=device)
    classifier.discover_relations(2, FIRST_CLUSTER)
    labels = [TrainingLabel(index, DirectedRelation(GOLD[index])) for index in range(40)]
    labels += [TrainingLabel(index, DirectedRelation(1), agreement=0.6) for index in range(40, 45)]
    classifier.train_round(labels, build_cluster_resolver(classifier), 1)
    assert compute_accuracy(classifier.predict_pool()) > 0.95


def test_labelled_pair_uses_held_out_fold(make_classifier):
    classifier = make_classifier()
    classifier.discover_relations(4, FIRST_CLUSTER)
    outlier = DirectedRelation(50)
    classifier.train_round(
        [TrainingLabel(7, outlier, trusted=True)], build_cluster_resolver(classifier), 1
    )
    seen, unseen = classifier.predict([POOL[7]]), classifier.predict_pool()
    column = seen.categories.index(outlier)
    assert unseen.probabilities[7, column] < seen.probabilities[0, column] / 2


def test_reviews_outweigh_biased_oracle(make_classifier, device):
    """The oracle labels relation 4 as 5. People review some labels of each relation."""

    def train_and_score(review_count):
        classifier = make_classifier(device=device)
        classifier.discover_relations(4, FIRST_CLUSTER)
        labels, counts = [], Counter()
        for index, relation in enumerate(GOLD):
            counts[relation] += 1
            answer = DirectedRelation(5 if relation == 4 else relation)
            reviewed = TrainingLabel(index, DirectedRelation(relation), 1, True, answer)
            is_reviewed = counts[relation] <= review_count
            labels.append(reviewed if is_reviewed else TrainingLabel(index, answer))
        classifier.train_round(labels, build_cluster_resolver(classifier), 1)
        return compute_accuracy(classifier.predict_pool())

    assert train_and_score(0) < 0.8 < 0.95 < train_and_score(5)


def test_confidence_is_lower_in_regions_without_labels(make_classifier, device, tmp_path):
    classifier = make_classifier(device=device)
    classifier.discover_relations(4, FIRST_CLUSTER)
    labels = [TrainingLabel(i, DirectedRelation(4)) for i, gold in enumerate(GOLD) if gold == 4]
    classifier.train_round(labels, build_cluster_resolver(classifier), 1)
    classifier.save_checkpoint(tmp_path)
    unseen, gold = make_corpus((4, 6), 10, seed=2)
    confidence = load_predictor(tmp_path, device=device).predict(unseen).confidence
    is_checked = np.array(gold) == 4
    assert np.median(confidence[~is_checked]) < 0.82 < 0.9 < np.median(confidence[is_checked])


def test_paper_recipe_learns_labels_and_keeps_clusters(make_classifier, device):
    classifier = make_classifier("paper", device=device, round_epochs=4)
    classifier.discover_relations(4, FIRST_CLUSTER)
    before = classifier.predict_pool()
    indices = [index for index, relation in enumerate(GOLD) if relation == NEW[0]]
    classifier.train_round(
        [TrainingLabel(index, DirectedRelation(50)) for index in indices],
        lambda category: category,
        1,
    )
    after = classifier.predict_pool()
    assert after.categories == [*before.categories, DirectedRelation(50)]
    assert after.best == [
        DirectedRelation(50) if i in indices else x for i, x in enumerate(before.best)
    ]


@pytest.mark.parametrize("recipe", RECIPES)
def test_resumed_round_matches_uninterrupted_round(make_classifier, recipe, tmp_path):
    state = torch.get_rng_state()
    first, resumed = make_classifier(recipe), make_classifier(recipe)
    first.discover_relations(4, FIRST_CLUSTER)
    first.save_checkpoint(tmp_path)
    resumed.load_checkpoint(tmp_path)
    labels = [
        TrainingLabel(index, category)
        for index, category in enumerate(first.predict_pool().best[:9])
    ]
    for classifier in (first, resumed):
        classifier.train_round(labels, lambda category: category, 1)
    assert np.array_equal(first.predict_pool().probabilities, resumed.predict_pool().probabilities)
    assert torch.equal(state, torch.get_rng_state())


def limit_batch_size(max_size, function, get_size):
    """Wrap `function` to raise an out-of-memory error for batches larger than `max_size`."""

    def call_with_limit(*arguments, **options):
        if get_size(*arguments) > max_size:
            raise torch.OutOfMemoryError
        return function(*arguments, **options)

    return call_with_limit


def test_batch_size_halves_on_out_of_memory(make_classifier, monkeypatch, tmp_path):
    monkeypatch.setenv("AL_LOOP_CACHE", str(tmp_path))
    forward = limit_batch_size(10, Encoder.forward, lambda _, batch: sum(map(len, batch)))
    features = limit_batch_size(20, Network.compute_features, lambda _, encoded, items: len(items))
    monkeypatch.setattr(Encoder, "forward", forward)
    monkeypatch.setattr(Network, "compute_features", features)
    classifier = make_classifier("paper")
    classifier.discover_relations(4, FIRST_CLUSTER)
    assert (
        compute_accuracy(classifier.predict_pool(), resolve=build_cluster_resolver(classifier))
        > 0.95
    )


def test_out_of_memory_at_batch_size_one_raises(make_classifier, monkeypatch):
    monkeypatch.setattr(Network, "compute_features", limit_batch_size(0, None, lambda *_: 1))
    with pytest.raises(UserError, match="out of memory"):
        make_classifier().discover_relations(4, FIRST_CLUSTER)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_pool_gives_valid_probabilities(make_classifier, size):
    classifier = make_classifier(pool=POOL[:size], known=())
    assert classifier.discover_relations(None, FIRST_CLUSTER)
    classifier.train_round([TrainingLabel(0, DirectedRelation(4))], lambda category: category, 1)
    np.testing.assert_allclose(classifier.predict_pool().probabilities.sum(axis=1), 1, rtol=1e-4)


def test_more_relations_than_pairs_raises(make_classifier):
    with pytest.raises(UserError, match="3 distinct pairs cannot hold 4"):
        make_classifier(pool=POOL[:3]).discover_relations(4, FIRST_CLUSTER)


def test_truncated_checkpoint_raises(make_classifier, tmp_path):
    classifier = make_classifier()
    classifier.discover_relations(4, FIRST_CLUSTER)
    classifier.save_checkpoint(tmp_path)
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(DamagedCheckpointError, match="is damaged"):
        load_predictor(tmp_path)


@pytest.mark.parametrize(
    "setting", [{"folds": 0}, {"fuzziness": 1}, {"prompt": "{head.__class__}"}]
)
def test_invalid_setting_raises(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        replace(RECIPES["default"], **setting)


@pytest.mark.parametrize(
    ("recipe", "settings", "ignored", "effective"),
    [
        (
            "default",
            {},
            {"starts": 2, "learning_rate": 0.5, "weight_decay": 0.5, "reconstruction_weight": 9},
            {"settled": 0},  # This corpus converges at the first test, so the default stops there.
        ),
        (
            "paper",
            {"epochs": 2, "round_epochs": 3},
            {"pretrain_epochs": 1, "context_epochs": 0, "settled": 2}
            | {"pool_last_layer": False, "feature_width": 8},
            {"learning_rate": 0.01},
        ),
    ],
)
def test_ignored_settings_do_not_change_predictions(
    make_classifier, recipe, settings, ignored, effective
):
    def train_and_predict(**overrides):
        classifier = make_classifier(recipe, **settings, **overrides)
        classifier.discover_relations(4, FIRST_CLUSTER)
        classifier.train_round(
            [TrainingLabel(0, DirectedRelation(50))], lambda category: category, 1
        )
        return classifier.predict_pool().probabilities

    assert get_ignored_settings(replace(RECIPES[recipe], **settings)) == ignored.keys()
    expected = train_and_predict()
    assert np.array_equal(train_and_predict(**ignored), expected)
    assert not np.array_equal(train_and_predict(**effective), expected)


def test_generic_encoder_trains_and_predicts_from_checkpoint(tmp_path):
    encoder = save_tiny_encoder(tmp_path / "encoder", "deberta-v2", initializer_range=0.05)
    classifier = UorexClassifier(replace(RECIPES["default"], encoder=encoder), [], [], POOL)
    classifier.discover_relations(4, FIRST_CLUSTER)
    classifier.save_checkpoint(tmp_path)
    assert (
        compute_accuracy(
            load_predictor(tmp_path).predict(POOL), resolve=build_cluster_resolver(classifier)
        )
        > 0.95
    )


def test_load_predictor_uses_custom_classifier(tmp_path):
    class CustomClassifier:
        @classmethod
        def load_predictor(cls, directory, *, device):
            return directory, device

    assert load_predictor(tmp_path, device="cpu", classifier=CustomClassifier) == (tmp_path, "cpu")


def test_precomputed_features_give_same_predictions(make_classifier, monkeypatch):
    def predict_round_0():
        classifier = make_classifier()
        classifier.discover_relations(len(NEW), FIRST_CLUSTER)
        return classifier.predict_pool().probabilities

    precomputed = predict_round_0()
    monkeypatch.setattr("al_loop.model.uorex.classifier._MAX_PRECOMPUTED_PAIRS", 0)
    np.testing.assert_allclose(precomputed, predict_round_0(), atol=1e-3)
