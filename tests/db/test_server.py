"""Tests complete runs on a PostgreSQL server."""

import logging
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import make_url, text
from sqlalchemy.exc import IntegrityError

import al_loop
from al_loop.db.database import Database
from al_loop.db.url import DatabaseUrl
from al_loop.exceptions import UserError
from al_loop.review.app import create_app
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.remote_database import connect
from tests.support.llm_server import GPT_4O, LLMServer
from tests.support.review_client import OPTIONS, GoldOracle, Reviewer

VIEWS = ("standing_labels", "oracle_labels", "oracle_votes", "oracle_requests", "review_history")


@pytest.fixture
def run(server_url, tiny_encoder):
    defaults = OPTIONS | {"encoder": tiny_encoder, "rounds": 1}
    return lambda out, **options: al_loop.run(
        **defaults | {"oracle": GoldOracle()} | options, out=out
    )


@contextmanager
def open_review_client(run_directory, name):
    app = create_app(RunDirectory(run_directory), overlap=0.5, token=None)
    with TestClient(app, base_url="http://localhost") as client:
        yield Reviewer(client, name)


def run_review_scenario(first_directory, second_directory):
    """Call every review route as two reviewers, and return the responses."""
    with (
        open_review_client(first_directory, "Ada") as ada,
        open_review_client(second_directory, "Bo") as bo,
    ):
        leased_cards = [ada.get_next_card(), bo.get_next_card()]
        assert leased_cards[0]["row"] != leased_cards[1]["row"]
        responses = [reviewer.accept_next() for _ in range(6) for reviewer in (ada, bo)]
        responses.append(ada.post("queue", row=ada.get_next_card()["row"], action="skip"))
        responses.append(ada.post("undo"))
        row_ids = ada.get_row_ids(source="model")[:12]
        for row_id in row_ids:
            bo.post("corrections", row=row_id, name="knows")
        halves = {"name": "likes", "rows": row_ids[:5]}, {"name": "fears", "rows": row_ids[5:10]}
        responses.append(
            ada.post(
                f"relations/{ada.get_relation_id('knows')}/split",
                remaining=halves[0],
                moved=halves[1],
            )
        )
        bo.post(f"relations/{bo.get_relation_id('fears')}/merge", into=1, reversed=True)
        responses.append(bo.get_row_ids(source="oracle"))
        responses += [bo.post("undo"), bo.post("undo"), ada.get_next_card()["reason"]]
        matches = ada.get_row_ids(search="éVA 100%")
        assert len(matches) == 1
        responses += [matches, bo.get("overview") | {"run": None}]
        responses += [
            bo.get(path) for path in ("relations", "sizes", "team", f"pairs/{row_ids[0]}")
        ]
        filters = {"agreement": "tie"}, {"agreement": "divided"}, {"relation": 1, "order": "sure"}
        return leased_cards + responses + [ada.get("pairs", **parameters) for parameters in filters]


def count_view_rows(run_directory):
    with RunDirectory(run_directory).open_database() as database, database.read() as connection:
        return [connection.scalar(text(f"SELECT count(*) FROM {view}")) for view in VIEWS]


def test_postgresql_results_match_sqlite(run, server_url, tmp_path):
    file, server = tmp_path / "file", tmp_path / "Our run"
    run(file)
    run(server, database=server_url)
    assert not (server / "oracle.db").exists()
    remote_directory = connect((server / "database.url").read_text(), tmp_path / "elsewhere")
    assert run_review_scenario(server, remote_directory) == run_review_scenario(file, file)
    assert run(server, rounds=2).rounds == run(file, rounds=2).rounds
    assert count_view_rows(remote_directory) == count_view_rows(file)
    assert al_loop.labels(remote_directory).equals(al_loop.labels(file))
    with pytest.raises(UserError, match="lacks the weights of round 2"):
        run(remote_directory, rounds=3)


def test_transfer_preserves_run_data(run, make_schema_url, tmp_path):
    file, moved, url = tmp_path / "file", tmp_path / "moved", make_schema_url()
    run(file, oracle="simulated")
    run_review_scenario(file, file)
    shutil.copytree(file, moved)
    with open_review_client(moved, "Cy") as stale_client:
        stale_client.get_next_card()
        after = run(moved, oracle="simulated", database=url, rounds=2)
        with pytest.raises(IntegrityError, match="has moved"):
            stale_client.accept_next()
    before = run(file, oracle="simulated", rounds=2)
    assert [r.relations for r in after.rounds] == [r.relations for r in before.rounds]
    assert count_view_rows(moved) == count_view_rows(file)
    with pytest.raises(UserError, match="in use already"):
        run(tmp_path / "another", database=url)
    with pytest.raises(UserError, match="keeps its run in"):
        run(moved, oracle="simulated", database=make_schema_url())


def test_active_run_locks_out_other_machines(run, make_schema_url, tmp_path):
    url, states = make_schema_url(), []

    def check_remote_status(summary):
        remote_directory = connect(url, tmp_path / "elsewhere")
        states.append(al_loop.status(remote_directory).state)
        with pytest.raises(UserError, match="in use by another run"):
            run(remote_directory)
        raise KeyboardInterrupt

    with pytest.raises(UserError):  # What fails in round 0 is cleared away by the next start.
        run(tmp_path / "run", database=url, encoder=str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run", database=url, on_round=check_remote_status)
    assert [*states, al_loop.status(tmp_path / "elsewhere").state] == ["running", "interrupted"]


def test_shared_budget_is_enforced_without_storing_password(run, make_schema_url, tmp_path, caplog):
    if not (password := make_url(make_schema_url()).password):
        pytest.skip("the server's URL has no password")
    caplog.set_level(logging.DEBUG)
    budget_url, out = make_schema_url(), tmp_path / "run"
    with LLMServer(OPTIONS["pool"]) as llm:
        options = {"oracle": "openai", "model": GPT_4O, "base_url": llm.url}
        options |= {"input_price": 2.5, "output_price": 10, "database": make_schema_url()}
        result = run(out, **options, shared_budget=budget_url, budget=0.1)
        with pytest.raises(UserError, match=r"shared_budget.* again") as error:
            run(out, **options)
    assert result.state == "budget_exhausted"
    assert 0 < result.spent_usd <= 0.1
    with RunDirectory(out).open_database() as database, database.read() as connection:
        facts = connection.execute(text("SELECT * FROM facts")).all()
    assert password not in f"{caplog.text} {facts} {result} {error.value}"
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not [path for path in files if password.encode() in path.read_bytes()]

    def run_status_command(**variables):
        command = [sys.executable, "-m", "al_loop", "status", out]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)

    assert b"PGPASSWORD" in run_status_command(PGPASSWORD="mistaken").stderr
    assert b"Budget exhausted" in run_status_command(PGPASSWORD=password).stdout


def test_dropped_connection_is_reopened(make_schema_url):
    with Database(make_schema_url()) as database, Database(make_schema_url()) as other:
        with database.read() as connection:
            process = connection.scalar(text("SELECT pg_backend_pid()"))
        with other.read() as connection:
            assert connection.scalar(text(f"SELECT pg_terminate_backend({process}, 5000)"))
        with database.read() as connection:
            assert connection.scalar(text("SELECT count(*) FROM account")) == 1


def test_connect_to_empty_schema_creates_nothing(make_schema_url, tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        connect(make_schema_url(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://ada:hunter2@/db?host={directory}", "cannot be used"),
        ("postgres://ada@/db?host={directory}&password=hunter2", "cannot be used"),
        ("postgresql://ada:x@hunter2@localhost/db", "%40"),
        ("postgresql://ada:hunter2/db", "cannot be read"),
        ("postgresql:/ada:hunter2@localhost/db", "cannot be read"),
        ("ada:hunter2@localhost/db", "cannot be read"),
        ("host=localhost password=hunter2", "cannot be read"),
        ("mysql://ada:hunter2@localhost/db", "PostgreSQL's"),
        ('postgresql://ada:hunter2@localhost/db?schema=a";b', "schema's name"),
    ],
)
def test_invalid_url_error_omits_password(url, cause, tmp_path):
    with pytest.raises(UserError, match=cause) as error:
        Database(url.format(directory=tmp_path))
    assert "hunter2" not in str(error.value)


def test_url_as_run_directory_is_not_echoed():
    with pytest.raises(UserError, match=r"^A run is a directory, not a URL[^:]*$"):
        al_loop.status("postgresql://ada:hunter2@localhost/db")


def test_database_url_round_trips():
    database_url = DatabaseUrl.parse(
        "postgres://a%40b:hunter2@[::1]:5433/db?sslmode=require&schema=news"
    )
    assert str(database_url) == "postgresql://a%40b@[::1]:5433/db?schema=news&sslmode=require"
    assert DatabaseUrl.parse(f"{database_url}\n") == database_url
