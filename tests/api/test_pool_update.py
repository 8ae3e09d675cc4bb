import json
from dataclasses import replace

import pytest

import al_loop
from al_loop import UserError
from al_loop.active_learning import backfill
from al_loop.db.repositories.sampling import get_uniform_sample
from al_loop.run_store.directory import RunDirectory
from al_loop.utils.sampling import draw_sample

LABELS = "SELECT pair, relation FROM oracle_labels ORDER BY question"
SAMPLE = "SELECT given_id FROM sample JOIN pairs ON pairs.id = pair_id ORDER BY position"


def read_final_ids(result):
    lines = (result.folder / "predictions.jsonl").read_bytes().splitlines()
    return [json.loads(line)["id"] for line in lines]


def test_extended_pool_keeps_labels_and_uniform_sample(run, corpus, query):
    pool, options = corpus["pool"], {"random_share": 0.5, "query_fraction": 0.3}
    ids = [pair.id for pair in pool]
    first = run(pool=pool[:40], rounds=1, **options)
    labels, sample = query(first, LABELS), query(first, SAMPLE)

    shuffled = pool[40:] + pool[39::-1]
    extended = run(pool=shuffled, rounds=1, **options)
    assert (read_final_ids(extended), query(extended, LABELS)) == (ids, labels)
    assert extended.simulated_usd == first.simulated_usd
    assert list(extended.predictions(round=0)["id"]) == ids
    extended_sample = query(extended, SAMPLE)
    assert set(extended_sample) > set(sample)
    assert extended_sample == [(ids[index],) for index in draw_sample(100, len(extended_sample), 0)]
    with RunDirectory(extended.folder).open_database() as database, database.read() as connection:
        assert len(get_uniform_sample(connection)) < len(sample)

    later = run(pool=shuffled, rounds=2, **options)
    assert query(later, LABELS)[: len(labels)] == labels
    assert {pair for pair, _ in query(later, LABELS)} & set(ids[40:])
    assert query(later, SAMPLE) == [(ids[index],) for index in draw_sample(100, 30, 0)]
    assert later.rounds[2].estimated_agreement["pairs"] > len(sample)


def test_add_appends_new_pairs_and_resumes_after_interrupt(run, corpus, monkeypatch):
    old, new = corpus["pool"][:40], corpus["pool"][39:42]
    with pytest.raises(UserError, match="`add=True` needs a run"):
        run(pool=new, rounds=0, add=True)
    directory = run(pool=old, rounds=0).folder
    with pytest.raises(UserError, match="`add=True` to keep"):
        run(pool=new + old[:5], rounds=0)
    with pytest.raises(UserError, match="another pair with the id"):
        run(pool=[replace(new[1], id=old[0].id)], rounds=0, add=True)

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(backfill, "add_predictions", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(pool=new, rounds=0, add=True)
    with pytest.raises(UserError, match="Let `al-loop run` finish"):
        al_loop.graph(directory)
    assert read_final_ids(run(pool=new, rounds=0, add=True)) == [p.id for p in corpus["pool"][:42]]


def test_invalid_row_fails_run_and_predict_unless_skipped(run, corpus, tmp_path, caplog):
    pool = [*corpus["pool"][:30], replace(corpus["pool"][30], text="")]
    with pytest.raises(UserError, match="item 30"):
        run(pool=pool, rounds=0)
    assert not (tmp_path / "run").exists()
    directory = run(pool=pool, rounds=0, skip_bad_rows=True).folder
    assert "Skipped the pool list, item 30" in caplog.text
    with pytest.raises(UserError, match="item 30"):
        al_loop.predict(directory, pool)
    assert len(al_loop.predict(directory, pool, skip_bad_rows=True)) == 30
