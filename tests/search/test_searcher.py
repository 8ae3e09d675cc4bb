import json
from dataclasses import replace

import pytest

from al_loop import Pair, Searcher, Span, UserError
from al_loop.cli.main import main
from al_loop.formats.writers import write_pairs
from al_loop.model.config import RECIPES
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.activation_cache import ActivationCache
from al_loop.model.encoders.encoder import Encoder
from tests.support.search_pools import BORN, POOL, get_pair_ids, make_pairs

MIN_THRESHOLD = -1000


@pytest.fixture(params=["default", "paper"])
def options(request, models):
    paper = {"recipe": "paper", "encoder": models["encoder"]}
    return models if request.param == "default" else paper


def test_matching_pairs_rank_first_regardless_of_labels(options):
    hits = Searcher(POOL, **options).search(BORN)
    assert set(hits["id"][:20]) == get_pair_ids("born")
    assert hits["score"].is_monotonic_decreasing
    mislabelled = [replace(pair, relations=("born",)) for pair in POOL]
    assert Searcher(mislabelled, **options).search(BORN).equals(hits)


def test_threshold_and_limit_bound_hits(models):
    searcher = Searcher(POOL, **models)
    assert set(searcher.search(BORN)["id"]) == get_pair_ids("born")
    assert len(searcher.search(BORN, limit=3)) == 3
    assert len(searcher.search(BORN, threshold=MIN_THRESHOLD)) == len(POOL)


def test_rejecting_verifier_gives_no_hits(models, verifiers):
    hits = Searcher(POOL, **models | {"verifier": verifiers["no"]}).search(BORN)
    assert hits.empty
    assert {"id", "score"} <= set(hits.columns)
    unverified = Searcher(POOL, **models | {"verifier": "never loaded", "verify": 0})
    assert set(unverified.search(BORN)["id"]) == get_pair_ids("born")


def test_types_filter_candidates(options):
    untyped = Pair("untyped", "Ada was born in the town of Oslo.", Span(0, 3), Span(28, 32))
    searcher = Searcher([*POOL, untyped], **options)
    hits = searcher.search(BORN, ("per", "Org"), threshold=MIN_THRESHOLD)
    assert set(hits["id"]) == get_pair_ids("works") | {"untyped"}
    assert Searcher(POOL, **options).search(BORN, "LOC PER").empty
    with pytest.raises(UserError, match=r"'CITY'\. Choose from: LOC, ORG, PER"):
        searcher.search(BORN, ("PER", "CITY"))
    assert list(Searcher([untyped], **options).search(BORN, "PER LOC")["id"]) == ["untyped"]


def test_ingested_pairs_are_searched_both_ways(models):
    text = "Oslo saw the birth of Ada."
    pair = Pair("1", text, Span(0, 4, "LOC"), Span(22, 25, "PER"), document="a.txt", offset=0)
    [hit] = Searcher([pair], **models).search_records(BORN, "PER LOC", threshold=MIN_THRESHOLD)
    assert (hit["head"], hit["reversed"], hit["document"]) == ("Oslo", True, "a.txt")
    assert len(Searcher([pair], **models).search_records(BORN, threshold=MIN_THRESHOLD)) == 1
    assert not Searcher([pair], both_ways=False, **models).search_records(BORN, "PER LOC")


def test_gold_labels_do_not_change_hits(models):
    text, spans = "Oslo saw the birth of Ada.", (Span(0, 4, "LOC"), Span(22, 25, "PER"))
    unlabelled_hits, labelled_hits = (
        Searcher([Pair("1", text, *spans, labels, "a.txt", 0)], **models).search_records(
            BORN, "PER LOC", threshold=MIN_THRESHOLD
        )
        for labels in ((), ("^place of birth",))
    )
    assert len(labelled_hits) == 1
    assert labelled_hits == unlabelled_hits


def test_empty_and_long_contexts_are_searched(options):
    bare = Pair("bare", "Ada Bo", Span(0, 3), Span(4, 6))
    text = "Ada " + "very " * 3000 + "Bo"
    long = Pair("long", text, Span(0, 3), Span(len(text) - 2, len(text)))
    hits = Searcher([bare, long, *make_pairs("born")], **options).search(BORN)
    assert get_pair_ids("born") <= set(hits["id"])


def test_search_reuses_cached_activations(models, monkeypatch):
    config = replace(RECIPES["default"], encoder=models["encoder"])
    Encoder(config, DeviceContext.from_name()).encode_pairs(POOL)
    Searcher(POOL[:1], **models).search(BORN)
    computed, fetch = [], ActivationCache.fetch_activations

    def count_cache_misses(cache, keys, counts, compute):
        return fetch(cache, keys, counts, lambda new: computed.append(len(new)) or compute(new))

    monkeypatch.setattr(ActivationCache, "fetch_activations", count_cache_misses)
    Searcher(POOL, **models).search(BORN)
    assert computed == [len(POOL) - 1]  # Only their windows are new.
    Searcher(POOL, **models).search("X works for Y")
    assert len(computed) == 1


@pytest.fixture
def search_command(tmp_path, models, capfd):
    write_pairs(POOL, tmp_path / "pool.jsonl")

    def run_command(*arguments):
        model_options = [
            f"--{name.replace('_', '-')}={directory}" for name, directory in models.items()
        ]
        with pytest.raises(SystemExit) as exit:
            main(["search", "--pool", str(tmp_path / "pool.jsonl"), *model_options, *arguments])
        return exit.value.code, *capfd.readouterr()

    return run_command


def test_command_prints_json_lines(search_command, verifiers):
    code, out, _ = search_command(BORN, "--types", "PER", "LOC")
    hits = [json.loads(line) for line in out.splitlines()]
    assert code == 0
    assert {hit["id"] for hit in hits} == get_pair_ids("born")
    fields = ["id", "score", "reversed", "head", "tail", "text", "head_start", "tail_start"]
    assert list(hits[0]) == fields
    code, out, err = search_command(BORN, "--verifier", verifiers["no"])
    assert (code, out) == (0, "")
    assert "No pair matches" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["X was born"], "one Y for the tail"),
        ([BORN, "--recipe", "best"], "--recipe must be paper or default, got 'best'"),
        ([BORN, "--recipe", "paper"], "Omit --sentence-encoder"),
        ([BORN, "--limit", "0"], "--limit must be at least 1, got 0"),
        ([BORN, "--verify", "-1"], "--verify must be at least 0, got -1"),
        ([BORN, "--threshold", "nan"], "--threshold must be a finite number, got nan"),
        ([BORN, "--pool", "missing.jsonl"], "missing.jsonl"),
    ],
)
def test_invalid_argument_prints_one_line(search_command, arguments, message):
    code, out, err = search_command(*arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_verifier_without_entailment_label_raises(models):
    with pytest.raises(UserError, match="no label 'entailment'"):
        Searcher(POOL, **models | {"verifier": models["encoder"]}).search(BORN)
