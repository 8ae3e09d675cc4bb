import shutil
from pathlib import Path

import pytest

from al_loop.cli.main import main
from tests.formats.conftest import write_file

__all__ = ["write_file"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in `tmp_path` and returns (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(list(map(str, arguments)))
        return raised.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def stored_run(cli):
    """Unpack a finished `run`, its `encoder` and its three data files into `tmp_path`."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "0.1.0.zip")
