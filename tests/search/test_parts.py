"""Tests of phrases, windows, clustering, scoring, feedback and sentence embeddings."""

import json

import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from al_loop import Pair, Span, UserError
from al_loop.model.device import DeviceContext
from al_loop.search import clusters
from al_loop.search.default import apply_rocchio_feedback
from al_loop.search.paper import score_two_passes
from al_loop.search.phrase import Phrase
from al_loop.search.sentence_pooling import read_pooling_mode
from al_loop.search.sentences import SentenceEncoder
from al_loop.search.verifier import Verifier
from al_loop.search.windows import count_gap_words, extract_window
from al_loop.utils.paths import get_cache_directory
from al_loop.utils.progress import null_progress
from tests.support.tiny_encoder import save_tiny_encoder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("X born in Y", "Ada born in Bo."),
        ("  x born\tin y. ", "Ada born in Bo."),
        ("born in", "Ada born in Bo."),
        ("Y is X's mother", "Bo is Ada's mother."),
        ("X took an X-ray of Y", "Ada took an X-ray of Bo."),
        ("X is a Y-based firm", "Ada is a Bo-based firm."),
        ("X y Y son hermanos", "Ada y Bo son hermanos."),
        ("X出生于Y", "Ada出生于Bo."),
        ("X sells {0} %s \\1 to Y", "Ada sells {0} %s \\1 to Bo."),
    ],
)
def test_fill_template_substitutes_entities(text, expected):
    pair = Phrase.parse(text).fill_template("Ada", "Bo")
    assert (pair.text, pair.head_text, pair.tail_text) == (expected, "Ada", "Bo")


@pytest.mark.parametrize("text", ["", "X Y", "X was born", "X gave X to Y", "X " * 200 + "is Y"])
def test_invalid_phrase_raises(text):
    with pytest.raises(UserError, match="The phrase"):
        Phrase.parse(text)


def test_window_contains_context_words():
    text = "a b c Ada 1 2 3 4 5 6 Oslo x y z"
    pair = Pair("", text, Span(22, 26), Span(6, 9))
    assert extract_window(pair, 2, 40, include_entities=False) == "b c 1 2 3 4 5 6 x y"
    assert extract_window(pair, 1, 4, include_entities=True) == "c Ada 1 2 5 6 Oslo x"
    assert count_gap_words(pair) == 6


def test_window_handles_nested_entities():
    pair = Pair("", "the Bank of Oslo branch closed", Span(4, 23), Span(12, 16))
    assert extract_window(pair, 2, 4, include_entities=True).split() == pair.text.split()
    assert extract_window(pair, 2, 4, include_entities=False) == "the closed"
    assert count_gap_words(pair) == 0


def make_unit_vectors(*degrees):
    angles = torch.tensor(degrees).float().deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def test_second_pass_adds_neighbours_with_positive_score():
    vectors, [query] = make_unit_vectors(30, 50, 88, 10), make_unit_vectors(0)
    in_selected_cluster = torch.tensor([True, True, True, False])
    first, neighbour, drifted, outside = score_two_passes(
        vectors, query, in_selected_cluster, 0.8, 0.5
    ).tolist()
    assert first == pytest.approx(0.8660, abs=1e-4)
    assert neighbour == pytest.approx(0.6428 - (1 - 0.9397) ** 2, abs=1e-4)
    assert drifted == outside == -torch.inf  # Equation 1 gives 0.035 - 0.221.
    assert score_two_passes(vectors, query, in_selected_cluster, 0.8, 0.95)[1] == -torch.inf
    assert score_two_passes(vectors, query, in_selected_cluster, 0.9, 0.5).isinf().all()


def make_clustered_vectors(count, size):
    generator = torch.Generator().manual_seed(0)
    noise = 0.05 * torch.randn(count * size, 16, generator=generator)
    groups = torch.arange(count * size) % count
    return normalize(torch.eye(16)[groups] + noise, dim=1), groups


def test_large_pool_is_clustered_in_local_blocks(monkeypatch):
    sizes, propagate = [], clusters.affinity_propagation

    def record_block_size(similarities, **options):
        sizes.append(len(similarities))
        return propagate(similarities, **options)

    monkeypatch.setattr(clusters, "affinity_propagation", record_block_size)
    monkeypatch.setattr(clusters, "MAX_BLOCK_SIZE", 100)
    vectors, groups = make_clustered_vectors(12, 30)
    labels = clusters.cluster_vectors(vectors, null_progress)
    assert max(sizes) <= 100
    assert sum(sizes) == len(vectors)
    assert labels.bincount().min() > 0
    assert len(labels.unique()) < 36
    purity = sum(groups[labels == label].bincount().max() for label in labels.unique())
    assert purity > 0.95 * len(vectors)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_identical_vectors_form_one_cluster(count):
    assert clusters.cluster_vectors(torch.ones(count, 1), null_progress).tolist() == [0] * count


def test_feedback_scales_with_confidence():
    points, groups = make_clustered_vectors(4, 20)
    first = torch.full((80,), 0.1).index_fill(0, torch.arange(0, 40, 4), 1.0)
    no_verification = torch.zeros(0, dtype=torch.long), torch.zeros(0)
    assert (
        (apply_rocchio_feedback(first, points, *no_verification, confidence=1) > 0.45)
        == (groups == 0)
    ).all()
    assert torch.allclose(
        apply_rocchio_feedback(first, points, *no_verification, confidence=0), first
    )


def test_feedback_lowers_rejected_pairs():
    points, groups = make_clustered_vectors(4, 20)
    top_k = torch.tensor([0, 4, 8, 1, 5, 9])
    scores = apply_rocchio_feedback(
        (groups < 2).float(),
        points,
        top_k,
        (groups[top_k] == 0).float(),
        confidence=1,
    )
    assert scores[groups == 1].max() < 0.45 < scores[groups == 0].min()


def test_verifier_rejects_hypothesis_with_preferred_reverse(verifiers, monkeypatch):
    log_odds = {"Ada": 5.0, "Bo": 2.0, "Cy": 4.0, "Dee": 4.5}
    verifier, phrase = (
        Verifier(verifiers["yes"], DeviceContext.from_name("cpu")),
        Phrase.parse("loves"),
    )
    monkeypatch.setattr(
        verifier,
        "_compute_log_odds",
        lambda _, pairs: torch.tensor([log_odds[p.head_text] for p in pairs]),
    )
    directed, symmetric = phrase.fill_template("Ada", "Bo"), phrase.fill_template("Cy", "Dee")
    probabilities = verifier(
        phrase, [directed, directed.swap_entities(), symmetric, symmetric.swap_entities()]
    )
    assert (probabilities > 0.5).tolist() == [True, False, True, True]


def test_embedding_is_independent_of_batch_and_cache(tiny_encoder):
    encoder = SentenceEncoder(tiny_encoder, "encoder", DeviceContext(torch.device("cpu"), False))
    texts = ["was born in", "a much longer sentence than the other", "was born in"]
    expected = torch.cat([encoder([text]) for text in texts])
    assert torch.allclose(encoder.encode_texts(texts, null_progress), expected, atol=0.01)
    assert torch.allclose(encoder.encode_texts(texts[1:], null_progress), expected[1:], atol=0.01)


def write_pooling_config(directory, config):
    module = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
    (directory / "modules.json").write_text(json.dumps([module]))
    (directory / "1_Pooling").mkdir()
    (directory / "1_Pooling" / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("config", "mode", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, "mean", lambda hidden: hidden.mean(0)),
        (
            {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
            "cls",
            lambda hidden: hidden[0],
        ),
        ({"pooling_mode_max_tokens": True}, "max", lambda hidden: hidden.amax(0)),
        ({"pooling_mode": "lasttoken"}, "lasttoken", lambda hidden: hidden[-1]),
        (
            {"pooling_mode_weightedmean_tokens": True},
            "weightedmean",
            lambda hidden: torch.arange(1.0, len(hidden) + 1) @ hidden,
        ),
    ],
)
def test_sentence_encoder_uses_declared_pooling(tmp_path, config, mode, pool):
    name = save_tiny_encoder(tmp_path)
    write_pooling_config(tmp_path, config)
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    texts = ["was born in", "a much longer sentence than the other"]
    states = [model(torch.tensor([ids]))[0][0] for ids in tokenizer(texts)["input_ids"]]
    expected = normalize(torch.stack(list(map(pool, states))), dim=1)
    encoder = SentenceEncoder(name, "encoder", DeviceContext(torch.device("cpu"), False))
    assert torch.allclose(encoder.encode_texts(texts, null_progress), expected, atol=0.005)
    [cache_directory] = (get_cache_directory() / "activations").iterdir()
    assert cache_directory.name.endswith(f"-float32-{mode}")


def test_multiple_pooling_modes_raise(tmp_path):
    write_pooling_config(tmp_path, {"pooling_mode": ["cls", "mean"]})
    with pytest.raises(UserError, match="pooling modes"):
        read_pooling_mode(str(tmp_path))


@pytest.mark.parametrize(("is_online", "expected"), [(True, "cls"), (False, "mean")])
def test_hub_pooling_config_is_downloaded(tmp_path, monkeypatch, caplog, is_online, expected):
    def download_file(name, filename):
        if not is_online:
            raise LocalEntryNotFoundError("offline")
        return str(tmp_path / filename)

    write_pooling_config(tmp_path, {"pooling_mode_cls_token": True})
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    assert read_pooling_mode("example/model") == expected
    assert ("mean pooling is used" in caplog.text) != is_online
