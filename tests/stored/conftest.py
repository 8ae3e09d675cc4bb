import shutil

import pytest

from al_loop.formats.reading import read_pairs
from tests.support.llm_server import LLMServer


@pytest.fixture
def archive(request, tmp_path, monkeypatch):
    """Extract the archive `request.param` into the working directory. The caches start empty."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(archive):
    with LLMServer(list(read_pairs("pool.jsonl"))) as server:
        yield server
