"""Checks the docs' figures against benchmarks/results.json, and how benchmarks record them."""

import argparse
import shlex
from pathlib import Path

import pytest

from benchmarks.results import Reporter, read_results
from benchmarks.update_docs import ROOT, list_pages, render_page

RESULTS = {"quality 2%": {"figures": {"round 1": {"F1": "0.75 ± 0.01", "pairs": "1,200"}}}}
TABLE = "| round | F1 | pairs |\n|---|---|---|\n| 1 <!-- quality 2%: round 1 --> | {} | {} |"


@pytest.mark.parametrize("page", list_pages(), ids=lambda page: page.name)
def test_page_matches_results_file(page):
    text = page.read_text("utf-8")
    assert text == render_page(text, read_results()), "Run `python -m benchmarks.update_docs`."


def test_every_entry_was_recorded_by_committed_command():
    results = read_results()
    assert results
    for entry in results.values():
        module = shlex.split(entry["command"])[2]
        assert (ROOT / f"{module.replace('.', '/')}.py").exists()
        assert entry.keys() == {"command", "measured_at", "cpu", "figures"}, entry["command"]


@pytest.mark.parametrize(
    ("template", "stale", "expected"),
    [
        (TABLE, ("**0.5 ± 0.2**", "9 pairs"), ("**0.75 ± 0.01**", "1,200 pairs")),
        (TABLE, ("0.5", ""), ("0.75", "")),
        ("In round 1, {}<!-- quality 2%: round 1: F1 -->.", ("0.5",), ("0.75",)),
    ],
)
def test_render_page_replaces_stale_figures(template, stale, expected):
    assert render_page(template.format(*stale), RESULTS) == template.format(*expected)


@pytest.mark.parametrize(
    "text",
    [
        TABLE.format("0.5", "9").replace("F1", "misspelled"),
        TABLE.format("0.5; 0.6", "9"),
        "0.5<!-- quality 2%: round 2: F1 -->",
        "0.5 <!-- quality 2%: round 1: F1 -->",
    ],
)
def test_render_page_rejects_figure_that_it_cannot_check(text):
    with pytest.raises(LookupError):
        render_page(text, RESULTS)


def test_only_same_command_with_record_replaces_entry(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.results.get_commit", lambda: "abc1234")
    path = tmp_path / "results.json"

    def run_benchmark(options, value):
        parser = argparse.ArgumentParser()
        parser.add_argument("--data", type=Path, required=True)
        parser.add_argument("--seeds", type=int, default=3)
        monkeypatch.setattr("sys.argv", ["quality", "--data", str(tmp_path), *options])
        Reporter(parser, "quality.py").report({"round 1": {"F1": value}})

    run_benchmark(["--record", str(path)], "0.1")
    run_benchmark(["--seeds", "3", "--record", str(path)], "0.2")
    run_benchmark(["--seeds", "1", "--record", str(path)], "0.3")
    run_benchmark([], "0.4")
    assert {
        entry["command"]: (entry["measured_at"], entry["figures"]["round 1"]["F1"])
        for entry in read_results(path).values()
    } == {
        "python -m benchmarks.quality --data DATA": ("abc1234", "0.2"),
        "python -m benchmarks.quality --data DATA --seeds 1": ("abc1234", "0.3"),
    }
