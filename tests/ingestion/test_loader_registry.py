import pytest

import al_loop
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.formats.rows import InvalidFileError
from al_loop.ingestion.loaders import registry
from al_loop.ingestion.loaders.passages import Passage
from al_loop.ingestion.loaders.registry import is_raw_text
from tests.support.format_samples import FILES

TERMS = ["Bo", "Cy", "Oslo", "Rome"]
MAGIC = b"PK\x03\x04\xff"  # Binary and zip-like, so that no built-in loader can read it.


class PageLoader:
    def __init__(self, suffixes=(".DOCX",)):
        self.suffixes = suffixes

    def load_passages(self, file):
        if file.stream.read(len(MAGIC)) != MAGIC:
            raise InvalidFileError("it has no page header.")
        for page_number, text in enumerate(file.stream.read().decode().split("\f"), 1):
            yield Passage(f"{file.document_name}#{page_number}", 5, text)


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_loaders", registry._loaders.copy())


def test_registered_suffix_is_found_in_directory(write_file, tmp_path):
    path = write_file(MAGIC + b"Bo saw Rome.\fCy saw Oslo.", name="a.docx")
    text_path = write_file("Bo saw Oslo.", name="b.txt")
    al_loop.register_loader(PageLoader())
    frame = al_loop.ingest(tmp_path, terms=TERMS)
    assert frame[["tail", "document", "offset"]].to_numpy().tolist() == [
        ["Rome", f"{path.as_posix()}#1", 5],
        ["Oslo", f"{path.as_posix()}#2", 5],
        ["Oslo", text_path.as_posix(), 0],
    ]


def test_registered_suffix_is_raw_text(write_file):
    path = write_file(MAGIC, name="a.odt")
    assert not is_raw_text(path)
    al_loop.register_loader(PageLoader([".odt"]))
    assert is_raw_text(path)


@pytest.mark.parametrize("name", ["native", "csv", "semeval"])
def test_text_file_of_pairs_is_not_raw_text(write_file, name):
    assert not is_raw_text(write_file(FILES[name], name="a.txt"))
    assert is_raw_text(write_file("Bo saw Rome.", name="a.txt"))


def test_loader_error_names_file_or_is_skipped(write_file, tmp_path, caplog):
    write_file("Cy saw Oslo.", name="a.docx")
    write_file("Bo saw Rome.", name="b.txt")
    al_loop.register_loader(PageLoader())
    with pytest.raises(InvalidInputError, match=r"a\.docx: it has no page header"):
        al_loop.ingest(tmp_path, terms=TERMS)
    assert list(al_loop.ingest(tmp_path, terms=TERMS, skip_bad_rows=True)["tail"]) == ["Rome"]
    assert caplog.text.count("no page header") == 1


def test_register_loader_replaces_builtin_loader(write_file):
    al_loop.register_loader(PageLoader([".txt"]))
    path = write_file(MAGIC + b"Bo saw Rome.", name="a.txt")
    assert list(al_loop.ingest(path, terms=TERMS)["offset"]) == [5]


@pytest.mark.parametrize(
    "loader",
    [PageLoader, object(), PageLoader(()), PageLoader(".pdf"), PageLoader(["pdf"])],
)
def test_register_loader_rejects_invalid_object(loader):
    with pytest.raises(ConfigurationError, match="`loader"):
        al_loop.register_loader(loader)
