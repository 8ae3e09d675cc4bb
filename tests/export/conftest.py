from functools import partial

import pytest

from al_loop.cli.main import main
from tests.support.run_factories import store_run


@pytest.fixture
def create_run(tmp_path):
    return partial(store_run, tmp_path / "run")


@pytest.fixture
def run_command(capsys):
    """Return a function that runs the CLI and returns its exit code, stdout and stderr."""

    def invoke_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return exit_info.value.code, *capsys.readouterr()

    return invoke_cli
