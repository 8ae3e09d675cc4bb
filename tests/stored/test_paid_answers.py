"""No answer that an earlier release paid for is lost or requested again."""

import os
import shutil
from pathlib import Path

import pytest

import al_loop
from tests.stored.archives import (
    execute_sql,
    get_task_name,
    parametrize_archives,
    query_run,
    read_facts,
    read_json,
    read_options,
)

pytestmark = parametrize_archives("answers.db")

VOTES_SQL = "SELECT pair, vote, reasoning FROM oracle_votes WHERE round = ? ORDER BY pair, vote"


def install_answer_cache(server):
    """The cache is keyed by endpoint URL, and the server's port differs in each test."""
    cache_path = shutil.copy("answers.db", os.environ["AL_LOOP_CACHE"])
    execute_sql(cache_path, "UPDATE answers SET endpoint = ?", server.url)


def read_merged_proposals(run_directory):
    facts = read_facts(run_directory)
    return {name: facts[name] for name in facts if name.startswith("oracle.merged proposals ")}


def run_first_round(run_directory, server):
    status = al_loop.run(**read_options(run_directory), base_url=server.url, rounds=1)
    assert (status.state, len(status.rounds)) == ("finished", 2)


@pytest.mark.parametrize("use_batch", [True, False])
def test_stored_batch_is_collected_without_new_requests(server, use_batch):
    stored = read_json("batch.json")
    server.files.update(stored["files"])
    server.batches.update(stored["batches"])
    before = al_loop.status("batch")
    round_number = len(before.rounds)
    pairs_sql = "SELECT pair_id FROM questions WHERE round = ? AND outcome IS ? ORDER BY pair_id"
    pending_pairs = query_run("batch", pairs_sql, round_number, None)
    assert (before.state, bool(pending_pairs)) == ("interrupted", True)

    options = read_options("batch") | {"rounds": round_number, "batch": use_batch}
    after = al_loop.run(**options, base_url=server.url)

    assert (server.requests, server.bill) == ([], 0)
    assert server.batches.keys() == stored["batches"].keys()
    assert (after.state, after.rounds[:-1]) == ("finished", before.rounds)
    assert query_run("batch", pairs_sql, round_number, "labelled") == pending_pairs
    # The job's actual cost replaces its worst-case reservation.
    assert before.spent_usd > after.spent_usd == pytest.approx(stored["total_usd"])


def test_stored_cache_answers_stored_queries_without_requests(server):
    install_answer_cache(server)
    expected_votes = query_run("run", VOTES_SQL, 1)
    assert expected_votes
    assert not query_run("before-voting", VOTES_SQL, 1)

    run_first_round("before-voting", server)

    assert (server.requests, server.bill) == ([], 0)
    assert query_run("before-voting", VOTES_SQL, 1) == expected_votes
    merged_proposals = read_merged_proposals("before-voting")
    assert merged_proposals
    assert merged_proposals.items() <= read_merged_proposals("run").items()


def test_stored_cache_names_stored_clusters_without_requests(server):
    install_answer_cache(server)
    run_first_round("before-naming", server)
    # The candidate relations of this round are not stored yet, so its voting prompts may change.
    assert set(map(get_task_name, server.requests)) <= {"classification", "merging"}


def test_stored_queries_are_billed_without_the_cache(server):
    """The control for the two cache tests: these runs do not contain the answers themselves."""
    run_first_round("before-naming", server)
    assert {"alignment", "classification"} <= set(map(get_task_name, server.requests))
    assert server.bill > 0


def test_stored_comparison_resumes_without_new_trials(server):
    trial_directories = sorted(Path("comparison").glob("*/*-seed-*"))
    [trial_directory] = Path("comparison/trials").iterdir()
    before = al_loop.status(trial_directory)

    comparison = al_loop.compare(**read_options("comparison"), base_url=server.url)

    assert (server.requests, server.bill) == ([], 0)
    assert sorted(Path("comparison").glob("*/*-seed-*")) == trial_directories
    assert al_loop.status(trial_directory).rounds == before.rounds
    assert comparison.state == "finished"
    assert comparison.spent_usd == before.spent_usd > 0
