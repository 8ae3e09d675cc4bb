import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from al_loop.cli.main import app
from al_loop.exceptions import UserError
from al_loop.formats.reading import read_pairs
from tests.support.format_samples import FILES, TOKENS, make_fewrel_row, make_native_record


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_convert_prints_native_format_for_each_file(write_file):
    result = run_command(
        "convert",
        write_file(FILES["semeval"], name="a"),
        write_file(make_native_record(id="b"), name="b"),
    )
    assert list(map(json.loads, result.stdout.splitlines())) == [
        make_native_record(id="1"),
        make_native_record(id="b"),
    ]


def test_convert_uses_named_format(write_file):
    path = write_file(FILES["crossre"])
    assert (
        json.loads(run_command("convert", path, "--format", "crossre").stdout)["relation"]
        == "residence"
    )
    with pytest.raises(UserError, match="Expected `array`"):
        run_command("convert", path, "--format", "dygie")


def test_convert_ignores_locale_encoding(write_file):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "al_loop", "convert", write_file(FILES["csv"])]
    stdout = subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
    assert json.loads(stdout)["text"] == make_native_record()["text"]


def test_invalid_row_preserves_existing_output(write_file, tmp_path):
    source, out = (
        write_file(*[make_native_record()] * 300, make_native_record(text="")),
        write_file("earlier", name="out/pairs.jsonl"),
    )
    with pytest.raises(UserError, match="line 301"):
        run_command("convert", source, "--out", out)
    assert [path.read_text() for path in out.parent.iterdir()] == ["earlier"]

    result = run_command("convert", source, "--out", out, "--skip-bad-rows")
    assert "line 301" in result.stderr
    assert len(list(read_pairs(out))) == 300


def test_unwritable_output_is_reported(write_file):
    with pytest.raises(UserError, match="cannot be written"):
        run_command(
            "convert", source := write_file(make_native_record()), "--out", source / "inside.jsonl"
        )


@pytest.mark.parametrize("path_form", ["same", "absolute", "parent", "symlink", "hard link"])
@pytest.mark.parametrize(
    ("command", "input_name"),
    [
        ("convert other.csv pairs.csv", "pairs.csv"),
        ("convert notes/a.ann", "notes/a.txt"),
        ("convert notes/a.txt", "notes/a.txt"),
        ("convert notes/a.txt", "notes/a.ann"),
        ("convert notes", "notes/a.txt"),
        ("ingest notes/a.txt --terms terms.txt", "notes/a.txt"),
        ("ingest notes --terms terms.txt", "notes/a.txt"),
        ("ingest notes --terms terms.txt", "terms.txt"),
    ],
)
def test_output_never_replaces_input(
    write_file, tmp_path, monkeypatch, command, input_name, path_form
):
    monkeypatch.chdir(tmp_path)
    write_file(FILES["csv"], name="pairs.csv")
    write_file(FILES["csv"], name="other.csv")
    write_file("Ada runs Acme.", name="notes/a.txt")
    write_file("T1\tPER 0 3\tAda\nT2\tORG 9 13\tAcme\n", name="notes/a.ann")
    write_file("Ada\nAcme\n", name="terms.txt")
    input_path = tmp_path / input_name
    original = input_path.read_bytes()
    output_path = {
        "same": input_name,
        "absolute": input_path,
        "parent": f"missing/../{input_name}",
    }.get(path_form, "link")
    (os.link if path_form == "hard link" else os.symlink)(input_path, "link")
    with pytest.raises(UserError, match="would replace the input"):
        run_command(*command.split(), "--out", output_path)
    assert input_path.read_bytes() == original

    write_file("earlier", name="notes/pairs.jsonl")
    assert "Wrote" in run_command(*command.split(), "--out", "notes/pairs.jsonl").stderr


@pytest.fixture
def mirror(write_file, tmp_path):
    def make_rows(code):
        return [make_fewrel_row([*TOKENS, code, str(index)]) for index in range(20)]

    names = {"P1": ["home", "..."], "P2": ["work", "..."], "P3": ["school", "..."]}
    write_file(names, name="site/pid2name.json")
    write_file({"P1": make_rows("P1")}, name="site/train_wiki.json")
    write_file({"P2": make_rows("P2"), "P3": make_rows("P3")}, name="site/val_wiki.json")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetch_writes_split_and_downloads_once(mirror, tmp_path):
    out = tmp_path / "data"
    assert (
        "pool.jsonl: 34 pairs"
        in run_command("fetch", "fewrel", "--url", mirror, "--out", out).stdout
    )
    known, pool, test = (list(read_pairs(out / f"{x}.jsonl")) for x in ("known", "pool", "test"))
    assert (len(known), len(pool), len(test)) == (20, 34, 6)
    assert {pair.relations for pair in known} == {("home",)}
    assert {pair.relations for pair in pool[:10]} == {("work",), ("school",)}

    run_command("fetch", "fewrel", "--url", f"{mirror}/gone", "--out", out)
    assert list(read_pairs(out / "test.jsonl")) == test


def test_fetch_rejects_output_symlink_to_input(mirror, tmp_path):
    directory = tmp_path / "site"
    original = (directory / "val_wiki.json").read_bytes()
    (directory / "pool.jsonl").symlink_to("val_wiki.json")
    with pytest.raises(UserError, match="would replace the input"):
        run_command("fetch", "fewrel", "--url", mirror, "--out", directory)
    assert (directory / "val_wiki.json").read_bytes() == original


@pytest.mark.parametrize(
    ("response_body", "cause"),
    [(None, "not found"), ('{"P2": [{"tok', "cut short"), ("<html>Log in</html>", "not FewRel")],
)
def test_failed_download_leaves_no_partial_file(mirror, tmp_path, response_body, cause):
    remote, out = tmp_path / "site/val_wiki.json", tmp_path / "data"
    remote.unlink()
    if response_body:
        remote.write_text(response_body)
    with pytest.raises(UserError, match=cause):
        run_command("fetch", "fewrel", "--url", mirror, "--out", out)
    assert {path.name for path in out.iterdir()} == {"pid2name.json", "train_wiki.json"}
