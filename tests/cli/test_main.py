import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from al_loop.cli import display
from al_loop.datasets.demo import load_demo_corpus
from al_loop.formats.writers import write_pairs
from tests.support.llm_server import LUNA, LLMServer


def get_imported_modules(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(process.stdout.splitlines()[-1].split())


def test_demo_runs_resumes_and_supports_status_and_predict(cli, tiny_encoder):
    command = ("run", "--rounds", 1, "--encoder", tiny_encoder, "--epochs", 3)
    code, output, _ = cli(*command)
    assert code == 0
    assert "demo corpus and the simulated LLM" in output.splitlines()[0]
    assert all(words in output for words in ("Round 1", "B3", "agreement", "$0.00 spent"))
    assert "estimated accuracy" not in output
    assert cli(*command)[1] == output.replace("Starting", "Resuming")

    status = json.loads(cli("status", "runs/demo", "--json")[1])
    assert (status["state"], status["spent_usd"]) == ("finished", 0)
    assert [entry["labels"] for entry in status["rounds"]] == [0, status["labels"]]
    assert "Round 1" in cli("status", "runs/demo")[1]
    loaded = get_imported_modules(
        "from al_loop.cli.main import main; main(['status', 'runs/demo'])"
    )
    assert not loaded & {"torch", "numpy", "alembic", "openai"}

    pairs = load_demo_corpus()[2]
    write_pairs(pairs, "new.jsonl")
    rows = list(map(json.loads, cli("predict", "runs/demo", "new.jsonl")[1].splitlines()))
    assert [row["id"] for row in rows] == [pair.id for pair in pairs]
    assert all(row["runners_up"][0]["confidence"] <= row["confidence"] <= 1 for row in rows)


def test_run_prints_resolved_model_and_failed_votes(cli, tiny_encoder):
    pool = load_demo_corpus()[1]
    write_pairs(pool[:60], "pool.jsonl")
    command = ("run", "--pool", "pool.jsonl", "--rounds", 1, "--relations", 2, "--epochs", 3)
    with LLMServer(pool, models=["other", LUNA], faults={"refusal": 0.3}) as server:
        code, output, _ = cli(*command, "--encoder", tiny_encoder, "--base-url", server.url)
    assert code == 0
    assert f"The oracle is {LUNA}." in output
    assert re.search(r"failed votes: \d+ refused", output)


def test_progress_shows_remaining_time_in_terminal_and_log(capsys, monkeypatch):
    monkeypatch.setattr(display, "PROGRESS_LOG_INTERVAL_SECONDS", 0)
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        monkeypatch.setenv("TERM", "xterm")
        with display.enable_console_logging() as progress, progress("Labelling", 4) as advance:
            advance(1)
        output, errors = capsys.readouterr()
        assert not output
        assert re.search(r"Labelling.*25%.*left", errors)


def test_plan_prints_costs_and_prompt_without_api_key(cli):
    pool = load_demo_corpus()[1]
    write_pairs(pool, "pool.jsonl")
    code, output, _ = cli("plan", "--pool", "pool.jsonl", "--out", "anywhere", "--budget", 2)
    assert code == 0
    assert "worst case" in output
    assert "Requests go to https://api.openai.com/v1" in output
    assert "The budget of $2.00 buys about" in output
    assert any(f"<h>{pair.head_text}</h>" in output for pair in pool)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --rounds many", "--rounds"),
        ("run --oracle robot", "robot"),
        ("plan --oracle human", "needs no plan"),
        ("run --recipe paper", "--relations"),
        ("run --pool missing.jsonl", "missing.jsonl"),
        ("run --pool pool.jsonl", "set OPENAI_API_KEY"),
        ("run --out pool.jsonl/run", "pool.jsonl/run"),
        ("status nowhere", "holds no run"),
        ("predict nowhere pool.jsonl", "holds no run"),
    ],
)
def test_user_error_prints_one_line(cli, arguments, message):
    write_pairs(load_demo_corpus()[1], "pool.jsonl")
    code, _, errors = cli(*arguments.split())
    assert code != 0
    assert message in errors
    assert errors.count("\n") == 1


def test_help_and_model_config_skip_heavy_imports():
    heavy_modules = {"pydantic", "sqlalchemy", "torch"}
    assert not heavy_modules & get_imported_modules(
        "from al_loop.cli.main import main; main(['--help'])"
    )
    assert not heavy_modules & get_imported_modules("import al_loop.model.config")


def test_version_prints_installed_version(cli):
    assert cli("--version") == (0, f"al-loop {version('al-loop')}\n", "")


def test_print_line_replaces_control_characters(capsys):
    display.print_line("born\x1b]0;title\x07 in")
    assert capsys.readouterr().out == "born ]0;title  in\n"
