import gzip
from functools import partial

import pytest

import al_loop
from al_loop.data.pair import NO_RELATION, Pair, Span
from al_loop.exceptions import ConfigurationError
from al_loop.formats import registry
from al_loop.formats.reading import read_pairs
from al_loop.formats.rows import InvalidFileError, InvalidRowError
from al_loop.formats.validation import compute_content_id
from al_loop.ingestion.loaders.registry import is_raw_text
from tests.support.format_samples import FACT, FILES, get_error_message, read_facts

PAIR = Pair("", "Bo saw Rome.", Span(0, 2), Span(7, 11))


def parse_triple(line):
    if len(words := line.split()) != 3:
        raise InvalidRowError(f"expected 3 words, got {len(words)}.")
    head, relation, tail = words
    text = f"{head} {tail}"
    return [Pair("", text, Span(0, len(head)), Span(len(head) + 1, len(text)), (relation,))]


class TripleReader:
    name = "triples"

    def can_read(self, file):
        return file.stream.readline() == b"#triples\n"

    def read_rows(self, file):
        for line_number, line in enumerate(file.iter_lines(), 1):
            if line.startswith("#corrupt"):
                raise InvalidFileError("it is corrupt.")
            if not line.startswith("#"):
                yield f"line {line_number}", partial(parse_triple, line)


class ConstantReader:
    name = "constant"

    def __init__(self, *pairs):
        self.pairs = pairs

    def can_read(self, file):
        return file.stream.read(4) == b"text"

    def read_rows(self, file):
        assert file.stream.tell() == 0
        return ((f"item {index}", pair) for index, pair in enumerate(self.pairs))


@pytest.fixture(autouse=True)
def triple_reader(monkeypatch):
    monkeypatch.setattr(registry, "_readers", registry._readers.copy())
    al_loop.register_reader(TripleReader())


def test_registered_reader_gets_ids_labels_and_decompression(write_file):
    path = write_file(gzip.compress(b"#triples\nBo NA Rome\nBo home Rome\n"))
    frame = al_loop.read(path)
    content_id = compute_content_id(*parse_triple("Bo home Rome"))
    assert list(frame["id"]) == [content_id, f"{content_id}-2"]
    assert list(frame["relation"]) == [NO_RELATION, "home"]


def test_registered_reader_continues_after_invalid_row(write_file):
    path, errors = write_file("#triples\nBo Rome\nBo home Rome\n"), []
    assert [pair.relations for pair in read_pairs(path, on_error=errors.append)] == [("home",)]
    assert errors == [get_error_message(path)] == [f"{path}, line 2: expected 3 words, got 2."]


def test_registered_reader_file_error_names_file(write_file):
    assert get_error_message(write_file("#triples\n#corrupt")).endswith(": it is corrupt.")


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        (Pair("", "Bo", PAIR.head, PAIR.tail), "the tail runs from 7 to 11"),
        (Pair("", PAIR.text, PAIR.head, PAIR.tail, "home"), "`Pair.relations` must be a tuple"),
    ],
)
def test_registered_reader_pairs_are_validated(write_file, pair, cause):
    al_loop.register_reader(ConstantReader(PAIR, pair))
    assert f"item 1: {cause}" in get_error_message(write_file("text"))


def test_registered_reader_precedes_builtin_readers(write_file):
    al_loop.register_reader(ConstantReader(PAIR))
    assert read_facts(write_file(FILES["csv"])) == [("Bo", "Rome", ())]
    assert read_facts(write_file(FILES["native"])) == [FACT]


def test_register_reader_replaces_same_name(write_file):
    reader = ConstantReader(PAIR)
    reader.name = "triples"
    al_loop.register_reader(reader)
    assert "no known format" in get_error_message(write_file("#triples\nBo home Rome\n"))


def test_registered_format_is_not_raw_text(write_file):
    assert not is_raw_text(write_file("#triples\nBo home Rome\n", name="a.txt"))


@pytest.mark.parametrize("reader", [TripleReader, parse_triple])
def test_register_reader_rejects_invalid_object(reader):
    with pytest.raises(ConfigurationError, match="`reader` must be an instance"):
        al_loop.register_reader(reader)
