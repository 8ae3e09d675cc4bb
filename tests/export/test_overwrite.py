import pytest

import al_loop
from al_loop import UserError
from al_loop.export.registry import EXPORT_FORMATS
from tests.support.run_factories import make_pair, store_run

EDITED_ALIASES = "alias,name\nBo,Bo Berg\n"


@pytest.fixture
def run(create_run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return create_run([(make_pair("Ada", "Bo"), "friend", 1)])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("run/aliases.csv", EDITED_ALIASES, {}),
        ("run/../run/aliases.csv", EDITED_ALIASES, {"format": "pairs"}),
        ("mine.csv", EDITED_ALIASES, {"aliases": "mine.csv"}),
        ("mine.csv", EDITED_ALIASES, {}),
        ("mine.csv", EDITED_ALIASES, {"format": "aliases"}),
        ("run/aliases.csv", EDITED_ALIASES, {"format": "aliases", "aliases": "empty.csv"}),
        ("run/aliases.csv", "alias,name,note\nBo,Bo Berg,checked\n", {"format": "aliases"}),
        ("run/aliases.csv", f"Checked in May\n{EDITED_ALIASES}", {"format": "aliases"}),
        ("run/rounds/0/weights", "weights", {"format": "csv"}),
        ("run/report.html", "report", {"format": "csv"}),
        ("pool.csv", "text,head,tail\nAda knows Bo.,Ada,Bo\n", {}),
        ("run/run.lock", "", {"format": "csv"}),
        ("other/predictions.jsonl", "{}", {}),
    ],
)
def test_export_does_not_modify_protected_file(run, tmp_path, name, content, options):
    store_run(tmp_path / "other", [(make_pair("Cy", "Di"), "friend", 1)])
    (tmp_path / "empty.csv").write_text("alias,name\n")
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    with pytest.raises(UserError, match="`out`"):
        al_loop.export_run(run, name, **options)
    assert path.read_text() == content


@pytest.mark.parametrize("name", ["aliases.csv", "oracle.db-wal", "rounds"])
def test_export_rejects_nonexistent_reserved_path(run, name):
    with pytest.raises(UserError, match="`out`"):
        al_loop.export_run(run, run / name, "csv")


def test_export_checks_all_paths_before_writing(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/relationships.csv").symlink_to(run / "oracle.db")
    with pytest.raises(UserError, match="the run's own files"):
        al_loop.export_run(run, "out", "neo4j")
    assert not (tmp_path / "out/nodes.csv").exists()


@pytest.mark.parametrize("name", EXPORT_FORMATS)
def test_export_replaces_previous_export(run, name):
    paths = al_loop.export_run(run, run / "out", name, min_confidence=0)
    assert al_loop.export_run(run, run / "out", name, min_confidence=0) == paths
