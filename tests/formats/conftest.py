import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes bytes, text or JSON Lines. The default name implies no format."""

    def write_content(*content, name="input.dat"):
        if isinstance(content[0], bytes):
            data = content[0]
        elif isinstance(content[0], str):
            data = content[0].encode()
        else:
            data = "".join(json.dumps(record) + "\n" for record in content).encode()
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    return write_content
