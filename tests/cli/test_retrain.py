from dataclasses import replace
from pathlib import Path

import pytest

import al_loop
from al_loop.formats.reading import read_pairs
from al_loop.model.config import RECIPES
from tests.support.llm_server import LLMServer
from tests.support.oracles import ScriptedOracle

pytestmark = pytest.mark.usefixtures("stored_run")

DATA = ("--known", "known.jsonl", "--pool", "pool.jsonl", "--test", "test.jsonl")


def test_retrain_learns_corrections_from_run_directory(cli):
    before = al_loop.status("run")
    corrected = al_loop.labels("run").head(50).assign(relation="corrected")
    al_loop.import_labels("run", corrected, reviewer="Kim")
    code, output, _ = cli("retrain", "run")
    after = al_loop.status("run")
    assert (code, after.state, after.rounds[:3]) == (0, "finished", before.rounds)
    assert (after.spent_usd, after.budget_usd) == (before.spent_usd, before.budget_usd)
    assert "Round 3" in output
    assert before.labels_by_people < 50 <= after.labels_by_people < after.labels
    assert f"{after.labels_by_people} from people" in output
    assert al_loop.predict("run", corrected)["relation"].mode()[0] == "corrected"
    assert "in round 2" in Path("run/report.html").read_text("utf-8")

    assert "Nothing has been reviewed since round 3" in cli("retrain", "run")[1]
    assert al_loop.status("run") == after


def test_retrain_adds_no_queries_to_next_round(cli):
    al_loop.retrain("run")
    with LLMServer(list(read_pairs("pool.jsonl")), accuracy=1) as server:
        cli("run", *DATA, "--out", "run", "--rounds", 4, "--budget", 1, "--base-url", server.url)
    *_, interrupted, _, last = al_loop.status("run").rounds
    assert last.new_labels + last.ties == 8 + interrupted.unanswered


def test_retrain_rejects_partially_labelled_round(cli):
    pool = list(read_pairs("pool.jsonl"))
    with pytest.raises(KeyboardInterrupt):
        al_loop.run(
            pool=pool, out="new", encoder="encoder", oracle=ScriptedOracle(pool, fail_after=2)
        )
    assert "The oracle has begun round 1" in cli("retrain", "new")[2]


def test_resume_keeps_model_settings_after_recipe_change(cli, monkeypatch):
    monkeypatch.setitem(RECIPES, "default", replace(RECIPES["default"], fuzziness=2))
    with LLMServer() as server:
        command = ("run", *DATA, "--out", "run", "--rounds", 2, "--base-url", server.url)
        assert "Resuming" in cli(*command)[1]
        assert "model.epochs was 6 and is now 7" in cli(*command, "--epochs", 7)[2]


def test_resume_without_data_suggests_retrain(cli):
    assert "al-loop retrain" in cli("run", "--out", "run", "--rounds", 4)[2]
