import json
import shutil
from dataclasses import replace

import pytest

import al_loop
from al_loop import Choice, UserError, Verdict, Vote
from al_loop.data.labels import StoredLabel
from al_loop.data.relation import DirectedRelation
from al_loop.db.repositories.labels import add_label
from al_loop.formats.dataframes import convert_pairs_to_frame
from al_loop.formats.writers import write_pairs
from al_loop.model.uorex.classifier import UorexClassifier
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import read_manifest, write_manifest
from tests.support.oracles import ScriptedOracle


def read_final_predictions(result):
    return list(map(json.loads, (result.folder / "predictions.jsonl").read_text().splitlines()))


@pytest.fixture
def training_calls(monkeypatch):
    """The `labels` and `resolve` arguments of each call of `train_round`."""
    calls, train_round = [], UorexClassifier.train_round

    def record_call(classifier, labels, resolve, round_number):
        calls.append((labels, resolve))
        train_round(classifier, labels, resolve, round_number)

    monkeypatch.setattr(UorexClassifier, "train_round", record_call)
    return calls


def test_simulated_run_is_stored_and_predicts_after_move(run, corpus, query, tmp_path):
    received_summaries = []
    result = run(rounds=2, random_share=0.3, on_round=received_summaries.append)

    assert (result.state, result.spent_usd, result.budget_usd) == ("finished", 0, None)
    assert received_summaries == result.rounds
    assert [r.new_labels + r.ties + r.unusable for r in result.rounds] == [0, 10, 10]
    assert query(result, "SELECT count(DISTINCT pair) FROM oracle_labels") == [(20,)]
    assert query(result, "SELECT count(*) >= 60 FROM oracle_votes WHERE reasoning != ''") == [(1,)]
    [(charged,)] = query(result, "SELECT sum(charged_usd) FROM oracle_requests")
    assert 0 < result.simulated_usd == pytest.approx(charged)
    assert result.rounds[2].estimated_accuracy is None
    estimate = result.rounds[2].estimated_agreement
    assert estimate["low"] <= estimate["agreement"] <= estimate["high"]
    assert estimate["against"] == "the simulated LLM"
    assert (result.rounds[2].test["pairs"], result.rounds[2].pool["pairs"]) == (20, 100)

    final = read_final_predictions(result)
    assert [row["id"] for row in final] == [pair.id for pair in corpus["pool"]]
    labelled = query(result, "SELECT pair, relation FROM oracle_labels WHERE outcome = 'labelled'")
    kept = {row["id"]: row["relation"] for row in final if row["source"] == "oracle"}
    overruled = {row["id"]: row["overruled_label"] for row in final if "overruled_label" in row}
    assert kept | overruled == dict(labelled)

    moved = shutil.move(result.folder, tmp_path / "moved")
    for round_number in (0, None):
        stored = al_loop.status(moved).predictions("test", round_number)
        predicted = al_loop.predict(
            moved, convert_pairs_to_frame(corpus["test"]), round=round_number
        )
        assert predicted[["id", "relation"]].equals(stored[["id", "relation"]])
        assert list(predicted["confidence"]) == pytest.approx(list(stored["confidence"]), abs=0.01)
    with pytest.raises(UserError, match="no round 3"):
        al_loop.predict(moved, corpus["test"], round=3)


@pytest.mark.parametrize("options", [{"selection": "confidence"}, {"recipe": "paper"}])
def test_plain_rule_selects_least_confident_pairs(run, corpus, options):
    oracle = ScriptedOracle(corpus["pool"])
    result = run(rounds=1, oracle=oracle, random_share=0, **options)
    # Round 0 has no labels, so the coverage factor is the same for every pair.
    before = result.predictions("pool", 0).sort_values("confidence", kind="stable")
    assert [pair.id for pair in oracle.answered] == list(before["id"][:10])


@pytest.mark.parametrize("options", [{}, {"out": None}, {"out": None, "int8": True}])
def test_run_with_released_defaults_resumes(run, query, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    released = {"classifier_decay": 0.02, "int8": False, "known_per_relation": 64}
    released |= {"pool_last_layer": True, "feature_width": 768}
    stored = run(rounds=0, selection="confidence", **released | options)
    resumed = run(rounds=1, **options)
    assert resumed.folder == stored.folder
    reasons = query(resumed, "SELECT DISTINCT reason FROM oracle_labels ORDER BY 1")
    assert reasons == [("confidence",), ("sample",)]
    with pytest.raises(UserError, match="selection was confidence and is now coverage"):
        run(selection="coverage", out=stored.folder)


def test_run_stored_without_newer_model_settings_keeps_their_former_values(
    run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored = run(rounds=0, out=None, pool_last_layer=True, feature_width=768, known_per_relation=24)
    directory = RunDirectory(stored.folder)
    manifest = read_manifest(directory)
    del manifest["model.pool_last_layer"], manifest["model.feature_width"]
    with directory.open_database() as database, database.write() as connection:
        write_manifest(connection, directory, manifest)

    with pytest.raises(UserError, match="feature_width was 768 and is now 32"):
        run(rounds=1, out=stored.folder, feature_width=32)
    assert run(rounds=1, out=None).folder == stored.folder


def test_gold_labels_reach_neither_oracle_nor_run_directory(run, corpus, monkeypatch):
    monkeypatch.setattr("al_loop.active_learning.projection.PROJECTED_PAIRS", 20)
    with_gold = {
        part: [replace(pair, relations=("top secret",)) for pair in corpus[part]]
        for part in ("pool", "test")
    }
    oracle = ScriptedOracle(corpus["pool"])
    secret = run(rounds=1, oracle=oracle, **with_gold)
    assert not any(pair.relations for pair in oracle.received_pairs)
    files = [file for file in secret.folder.rglob("*") if file.is_file()]
    assert not any(b"top secret" in file.read_bytes() for file in files)


def test_duplicate_pairs_are_queried_once_and_test_pairs_never(run, corpus, caplog):
    first, leaked = corpus["pool"][:30], corpus["test"][:5]
    pool = [*first, *(replace(pair, id=f"again {pair.id}") for pair in first), *leaked]
    oracle = ScriptedOracle(pool)
    result = run(pool=pool, known=corpus["known"] + leaked, oracle=oracle, query_fraction=0.6)

    assert sorted(pair.id for pair in oracle.answered) == sorted(pair.id for pair in first)
    assert not {pair.text for pair in oracle.received_pairs} & {pair.text for pair in leaked}
    assert "5 of 65 pairs" in caplog.text
    final = read_final_predictions(result)
    assert [row["source"] == "oracle" or "overruled_label" in row for row in final] == [True] * 60
    assert (len(result.rounds), result.reason) == (
        3,
        "Every pair of the pool has been asked about.",
    )


def test_interrupted_round_resumes_with_same_queries_and_relations(run, corpus, tmp_path):
    uninterrupted = ScriptedOracle(corpus["pool"])
    run(rounds=1, oracle=uninterrupted, out=tmp_path / "uninterrupted")

    oracle = ScriptedOracle(corpus["pool"], fail_after=4)
    with pytest.raises(KeyboardInterrupt):
        run(rounds=1, oracle=oracle)
    stopped = al_loop.status(tmp_path / "run")
    assert (stopped.state, stopped.labels) == ("interrupted", 4)

    oracle.fail_after = None
    result = run(rounds=1, oracle=oracle)
    assert oracle.answered == uninterrupted.answered
    assert oracle.candidate_lists == uninterrupted.candidate_lists * 2
    assert oracle.naming_call_count == 1
    assert run(rounds=1, oracle=oracle) == result
    assert run(rounds=2, oracle=oracle).labels == len(oracle.answered) == 20


def test_resume_rejects_changed_settings_and_locked_directory(run, corpus, tmp_path):
    result = run(rounds=0)
    with pytest.raises(
        UserError, match=r"seed was 0 and is now 1; model.epochs was 3 and is now 4"
    ):
        run(seed=1, epochs=4)
    with pytest.raises(UserError, match=r"data.pool was 100 rows.* is now 99 rows"):
        run(pool=corpus["pool"][1:])
    with RunDirectory(result.folder).acquire_lock(), pytest.raises(UserError, match="in use"):
        run()
    write_pairs(corpus["pool"], tmp_path / "pool.jsonl")
    assert run(rounds=0, pool=tmp_path / "pool.jsonl") == result


def test_failed_start_is_replaced_and_default_directories_are_unique(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError):
        run(rounds=0, out=None, encoder=str(tmp_path))
    directory_names = [run(rounds=0, out=None, seed=seed).folder.name for seed in (0, 1, 0)]
    assert directory_names == ["run", "run-2", "run"]


def test_run_does_not_overwrite_unrelated_files(run, tmp_path):
    (tmp_path / "predictions.jsonl").write_text("mine")
    with pytest.raises(UserError, match="would overwrite"):
        run(out=tmp_path)


def test_oracle_merges_and_adds_relations(run, corpus, tmp_path, training_calls):
    (tmp_path / "mine.txt").write_text("Rival Of: competes with\nunused: never chosen\n")
    choices = [Choice(name="rival_of", reversed=True), Choice(0), Choice(name="Owns")]
    answers = {pair.id: choices[index % 3] for index, pair in enumerate(corpus["pool"])}
    oracle = ScriptedOracle(
        corpus["pool"],
        name=lambda index, relations: Choice(name="OWNS", reversed=index == 0),
        verdict=lambda pair: Verdict(pair.id, answers[pair.id]),
    )
    result = run(
        rounds=1, oracle=oracle, known=None, relations=tmp_path / "mine.txt", query_fraction=1
    )

    candidate_ids = {relation.name: relation.id for relation in oracle.candidate_lists[0]}
    assert list(candidate_ids) == ["Rival Of", "unused", "OWNS"]
    clusters = map(DirectedRelation, set(result.predictions("pool", 0)["relation_id"]))
    categories = set(map(training_calls[0][1], clusters))
    assert {relation_id for relation_id, _ in categories} == {candidate_ids["OWNS"]}
    sizes = {entry["name"]: entry["pairs"] for entry in result.rounds[1].relations}
    assert sizes == {"Rival Of": 34, "no_relation": 33, "OWNS": 33}
    assert [row["reversed"] for row in read_final_predictions(result)[:2]] == [True, False]


def test_paper_recipe_offers_unmerged_clusters(run, corpus, query):
    oracle = ScriptedOracle(
        corpus["pool"],
        name=lambda index, relations: Choice(name="same"),
        verdict=lambda pair: Verdict(pair.id, Choice(oracle.candidate_lists[-1][0].id)),
    )
    result = run(rounds=2, recipe="paper", oracle=oracle)
    clusters = set(result.predictions("pool", 0)["relation_id"])
    assert {relation.id for relation in oracle.candidate_lists[0]} == clusters
    assert len({relation.name for relation in oracle.candidate_lists[0]}) == len(clusters)
    assert query(result, "SELECT DISTINCT reason FROM oracle_labels") == [("confidence",)]
    assert (result.labels, result.rounds[2].estimated_agreement) == (20, None)


def test_ties_and_failed_votes_are_counted_without_labels(run, corpus, query):
    split = (Vote(Choice(name="this")), Vote(Choice(name="that"), "half a pair: \ud83d"))
    failed = (Vote(None, failure="refusal"),) * 5
    oracle = ScriptedOracle(
        corpus["pool"],
        verdict=lambda pair: Verdict(pair.id, None, split if len(oracle.answered) < 4 else failed),
    )
    result = run(rounds=1, oracle=oracle)
    last = result.rounds[1]
    assert (last.labels, last.ties, last.unusable, last.failed_votes) == (0, 3, 7, {"refusal": 35})
    assert query(result, "SELECT count(*) FROM relations WHERE name = 'this'") == [(0,)]
    assert query(result, "SELECT count(*) FROM oracle_votes WHERE relation = 'this'") == [(3,)]


def test_person_label_overrides_oracle_label(run, corpus, query, training_calls):
    oracle = ScriptedOracle(corpus["pool"])
    result = run(rounds=1, oracle=oracle)
    [(row_id,)] = query(result, "SELECT min(pair_id) FROM labels")
    with RunDirectory(result.folder).open_database() as database, database.write() as connection:
        add_label(connection, row_id, StoredLabel(DirectedRelation(0), "person", "Ada"), 1)
        add_label(connection, row_id, StoredLabel(DirectedRelation(1), "oracle", "a later LLM"), 1)
    result = run(rounds=2, oracle=oracle)

    assert [label.category for label in training_calls[1][0] if label.trusted] == [
        DirectedRelation(0)
    ]
    by_people = [row for row in read_final_predictions(result) if row["source"] == "person"]
    assert [row["relation"] for row in by_people] == ["no_relation"]


def test_random_sample_is_independent_of_strategy(run, corpus, tmp_path, query):
    samples = []
    for strategy in ("margin", "diversity"):
        oracle = ScriptedOracle(corpus["pool"])
        options = {"query_fraction": 0.3, "random_share": 0.5, "selection": strategy}
        result = run(rounds=2, oracle=oracle, out=tmp_path / strategy, **options)
        assert (result.labels, result.rounds[2].estimated_agreement["pairs"]) == (60, 30)
        sample_sql = "SELECT pair FROM oracle_labels WHERE reason = 'sample' AND round = 1"
        samples.append(sorted(query(result, sample_sql)))
    assert len(samples[0]) == 15
    assert samples[0] == samples[1]


def test_stop_below_ends_run_early(run, corpus):
    oracle = ScriptedOracle(corpus["pool"], name=lambda index, relations: Choice(name="all"))
    oracle.verdict = lambda pair: Verdict(pair.id, Choice(name="all"))
    result = run(rounds=5, oracle=oracle, known=None, stop_below=0.5)
    assert len(result.rounds) == 2
    assert "settled" in al_loop.status(result.folder).reason


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: {"pool": []}, "no pairs"),
        (lambda data: {"pool": None}, "as `pool`"),
        (lambda data: {"pool": data["pool"][:3]}, "too few for 4 relations"),
        (lambda data: {"pool": data["test"]}, "also a test pair"),
        (lambda data: {"pool": data["pool"][:9] * 2}, "item 9.* duplicate"),
        (lambda data: {"pool": [{"text": "a"}]}, "not dict"),
        (lambda data: {"pool": [p.strip_labels() for p in data["pool"]]}, "gold labels"),
        (lambda data: {"known": [data["known"][0].strip_labels()]}, "has no relation"),
        (lambda data: {"known": None, "recipe": "paper"}, "as `known`"),
        (lambda data: {"oracle": ScriptedOracle([]), "budget": 1}, "cannot be seen or capped"),
    ],
)
def test_invalid_input_is_rejected_before_writing(run, corpus, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        run(**change(corpus))
    assert not (tmp_path / "run").exists()
