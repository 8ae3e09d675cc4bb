"""Tests that a phrase in the relations file selects the first queries of round 1."""

import sqlite3
from contextlib import closing

import pytest

import al_loop
from tests.support.search_pools import BORN, make_pairs

RARE = make_pairs("born", 3)
POOL = [*make_pairs("works"), *make_pairs("sells"), *RARE, *make_pairs("moved")]


@pytest.fixture
def run(tmp_path, bag_of_tokens_encoder):
    def start_run(phrase, **options):
        relations = tmp_path / "relations.csv"
        relations.write_text(f"name,phrase\nborn,{phrase}\nworks,\n")
        fast_options = {
            "encoder": bag_of_tokens_encoder,
            "epochs": 2,
            "round_epochs": 1,
            "oracle": "simulated",
        }
        return al_loop.run(
            pool=POOL, relations=relations, out=tmp_path / "run", **fast_options, **options
        )

    return start_run


def test_seed_queries_come_first_within_query_count(run):
    result = run(BORN, rounds=2, random_share=0)
    sql = (
        "SELECT round, reason, text FROM questions JOIN pairs ON pairs.id = pair_id "
        "ORDER BY questions.id"
    )
    with closing(sqlite3.connect(result.folder / "oracle.db")) as connection:
        rounds, reasons, texts = zip(*connection.execute(sql), strict=True)
    assert rounds == (1,) * 6 + (2,) * 6
    assert reasons == ("phrase",) * 3 + ("coverage",) * 9
    assert set(texts[:3]) == {pair.text for pair in RARE}
    assert len(set(texts)) == 12


def test_invalid_phrase_raises_before_training(run, tmp_path):
    with pytest.raises(al_loop.UserError, match=r"relations\.csv: born: The phrase 'X was born'"):
        run("X was born")
    assert not (tmp_path / "run").exists()
