import gzip
import json
import os
import threading

import pytest

from al_loop.data.pair import NO_RELATION
from al_loop.exceptions import InvalidInputError
from al_loop.formats.reading import read_files, read_pairs
from tests.support.format_samples import (
    FACT,
    FILES,
    TEXT,
    get_error_message,
    make_fewrel_row,
    make_native_record,
    read_facts,
)

ENCODERS = {
    "plain": str.encode,
    "gzipped": lambda text: gzip.compress(text.encode()),
    "on Windows": lambda text: ("\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", FILES)
def test_format_is_detected_from_content(write_file, name, encoding):
    path = write_file(ENCODERS[encoding](FILES[name]))
    assert read_facts(path) == [FACT]
    assert next(read_pairs(path)).text == TEXT


def test_reader_accepts_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FILES["csv"].encode()], daemon=True).start()
    assert read_facts(pipe) == [FACT]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (make_native_record(head={"start": 2, "end": 99}), "head runs from 2 to 99"),
        (make_native_record(head={"start": -3, "end": 5}), "head runs from -3"),
        (make_native_record(tail={"start": 5, "end": 4}), "tail runs from 5 to 4"),
        (make_native_record(head={"start": 3, "end": 11, "text": "Ada King"}), "are 'da King '"),
        (make_native_record(head={"start": 2}), "missing required field `end`"),
        (make_native_record(text=None), "Expected `str`, got `null` - at `text`"),
        (make_native_record(text=TEXT + "x" * 1_000_000), "the limit is 100,000"),
        (make_native_record(text=TEXT + "\ud83d"), "lone surrogate"),
        (make_native_record(id="first"), "'first' is a duplicate of line 1"),
        ('{"text": "cut sho', "not JSON"),
        ("[1, 2]", "not an object"),
        ('{"text": ' + "[" * 100_000, "nested"),
        ('{"extra": ' + "[" * 100_000, "nested"),
        ("{'text': __import__('os').getcwd()}", "nor a Python literal"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_row_raises_error_or_is_skipped(write_file, line, cause):
    invalid_line = line if isinstance(line, str) else json.dumps(line)
    path = write_file(
        f"{json.dumps(make_native_record(id='first'))}\n\n{invalid_line}\n{json.dumps(make_native_record(id='last'))}\n"
    )
    message = get_error_message(path)
    assert "line 3: " in message
    assert cause in message

    errors = []
    assert [pair.id for pair in read_pairs(path, on_error=errors.append)] == ["first", "last"]
    assert errors == [message]


def test_malformed_first_line_is_skipped(write_file):
    errors = []
    path = write_file('{"text": "cut,\n' + json.dumps(make_native_record()))
    assert len(list(read_pairs(path, on_error=errors.append))) == 1
    assert "line 1" in errors[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no pairs"),
        (b"[]", "no pairs"),
        (b"Ada lives in Oslo.\n", "al-loop ingest"),
        (b'{"question": "why"}', "'question'"),
        (b"// exported today\n" + FILES["native"].encode(), "line 1: it is not JSON"),
        (FILES["tacred"].encode()[:-1], "cut short"),
        (FILES["tacred"].encode() * 2, "Extra data"),
        (b"[" * 100_000, "nested"),
        (gzip.compress(FILES["native"].encode())[:-12], "gzip"),
        (FILES["csv"].encode("utf-16"), "UTF-16"),
        ("text,head,tail\nZoë met Bo,Zoë,Bo".encode("cp1252"), "line 2 is not UTF-8"),
        (b"PK\x03\x04 and then nothing", "xlsx"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_unreadable_file_error_names_cause(write_file, content, cause):
    assert cause in get_error_message(write_file(content))


def test_missing_file_and_empty_directory_raise_errors(tmp_path):
    assert "No such file" in get_error_message(tmp_path / "absent.jsonl")
    assert "is a directory" in get_error_message(tmp_path)


@pytest.mark.parametrize("name", ["native", "fewrel, indented"])
def test_oversized_document_raises_error(write_file, monkeypatch, name):
    monkeypatch.setattr("al_loop.formats.input_file.MAX_DOCUMENT_LENGTH", 100)
    assert "over 100 characters" in get_error_message(write_file(FILES[name]))


def test_pairs_are_streamed(write_file):
    pairs = read_pairs(write_file(make_native_record(), make_native_record(text=None)))
    assert next(pairs).text == TEXT
    with pytest.raises(InvalidInputError):
        next(pairs)


@pytest.mark.parametrize("name", ["no_relation", "NA", "na", "Other", "Others", "none", "No-rel"])
def test_no_relation_names_are_normalized(write_file, name):
    assert next(read_pairs(write_file(make_native_record(relation=name)))).relations == (
        NO_RELATION,
    )


def test_labels_are_normalized(write_file):
    labels = ["Home", " home ", ["home", "work", "HOME"], "", None, float("nan")]
    path = write_file(
        *(make_native_record(relation=label) for label in labels),
        make_native_record(relation=None, label="work"),
    )
    expected = [("Home",), ("Home",), ("Home", "work"), (), (), (), ("work",)]
    assert [pair.relations for pair in read_pairs(path)] == expected


def test_generated_id_ignores_label_and_order(write_file):
    first_row, second_row = make_fewrel_row(), make_fewrel_row(head=[1])
    first = [pair.id for pair in read_pairs(write_file({"P1": [first_row], "P2": [second_row]}))]
    second = [pair.id for pair in read_pairs(write_file({"P9": [second_row, first_row]}))]
    assert first == second[::-1]
    assert len(set(first)) == 2


def test_duplicate_pairs_get_unique_ids(write_file):
    paths = [write_file(make_native_record(), make_native_record(), name=name) for name in "ab"]
    assert len({pair.id for pair in read_files(paths)}) == 4


def test_duplicate_id_error_names_both_files(write_file):
    paths = [write_file(make_native_record(id=1), name=name) for name in ("a.jsonl", "b.jsonl")]
    with pytest.raises(InvalidInputError, match=r"b\.jsonl, line 1: .*a\.jsonl, line 1"):
        list(read_files(paths))
