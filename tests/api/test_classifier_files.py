"""A custom classifier chooses the names and the layout of its checkpoint's files."""

import pytest

import al_loop
from tests.support.fixed_classifier import FixedClassifier
from tests.support.oracle_factories import make_pairs


@pytest.mark.parametrize(
    ("name", "content"),
    [("model.json", '{"bias": 0}'), ("model.json", "[0]"), ("encoder/config.json", "{}")],
)
def test_run_accepts_any_checkpoint_files(tmp_path, name, content):
    class FileWritingClassifier(FixedClassifier):
        def save_checkpoint(self, directory):
            super().save_checkpoint(directory)
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(content)

    out = tmp_path / "run"
    result = al_loop.run(
        pool=make_pairs(12), oracle="simulated", rounds=0, classifier=FileWritingClassifier, out=out
    )

    assert result.state == "finished"
    assert (out / "rounds" / "0" / name).read_text() == content
    assert (out / "report.html").is_file()
