"""DyGIE, CrossRE, triple lists, inline markers, PubTator, Parquet, and the choice of a format."""

import bz2
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import al_loop
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.formats.reading import read_files, read_pairs
from tests.support.format_samples import (
    FACT,
    FILES,
    RECORDS,
    TEXT,
    get_error_message,
    read_facts,
)

DYGIE = {
    "doc_key": "d",
    "sentences": [["Bo", "met", "Cy", "."], ["Ada", "King", "left", "Oslo", "."]],
    "ner": [[[0, 0, "PER"], [2, 2, "PER"]], [[4, 5, "PER"], [7, 7, "LOC"]]],
}


def test_dygie_counts_tokens_from_document_start(write_file):
    (pair,) = read_pairs(write_file(DYGIE | {"relations": [[], [[7, 7, 4, 5, "left by"]]]}))
    assert (pair.text, pair.document, pair.offset) == ("Ada King left Oslo .", "d", 12)
    assert (pair.head_text, pair.head.type, pair.tail_text) == ("Oslo", "LOC", "Ada King")


def test_dygie_relation_crosses_sentences(write_file):
    path = write_file(DYGIE | {"relations": [[[0, 0, 7, 7, "a"]], [[4, 5, 2, 2, "b"]]]})
    assert read_facts(path) == [("Bo", "Oslo", ("a",)), ("Ada King", "Cy", ("b",))]


def test_dygie_without_relations_yields_unlabelled_pairs(write_file):
    expected = [("Bo", "Cy"), ("Cy", "Bo"), ("Ada King", "Oslo"), ("Oslo", "Ada King")]
    assert read_facts(write_file(DYGIE)) == [(*mentions, ()) for mentions in expected]


@pytest.mark.parametrize(
    ("relations", "cause"), [([[], [[4, 5, 9, 9, "a"]]], "runs from token"), ([[]], "2 lists")]
)
def test_dygie_error_names_cause(write_file, relations, cause):
    assert cause in get_error_message(write_file(DYGIE | {"relations": relations}))


def test_triple_list_selects_first_disjoint_whole_word(write_file):
    text = "University of Oslo, not Oslofjord, is in Oslo, and Oslo likes it."
    triples = [["University of Oslo", label, "Oslo"] for label in ("city", "owner")]
    (pair,) = read_pairs(write_file({"text": text, "triple_list": triples}))
    assert (pair.tail.start, pair.relations) == (text.index("Oslo, and"), ("city", "owner"))


def test_spo_list_keeps_types_and_lists_unusable_parts(write_file, caplog):
    triple = {"subject": "林晓", "predicate": "饰演", "subject_type": "人物"}
    triples = [
        triple
        | {"object": {"@value": "阿青", "inWork": "青山"}, "object_type": {"@value": "角色"}},
        triple | {"object": "杭州"},
        triple | {"object": ""},
    ]
    (pair,) = read_pairs(write_file({"text": "林晓在青山中饰演阿青", "spo_list": triples}))
    assert (pair.head.type, pair.tail_text, pair.tail.type) == ("人物", "阿青", "角色")
    for cause in ("'inWork'", "'杭州' is not in the text", "is empty", "3 unusable"):
        assert cause in caplog.text


@pytest.mark.parametrize(
    ("marked_text", "text", "head", "tail"),
    [
        ("[[ [3H]DA ]] binds << D2 >>.", "[3H]DA binds D2.", "D2", "[3H]DA"),
        ("<<\u00a0Bo\u00a0>> saw [[ Rome ]]", "Bo saw Rome", "Bo", "Rome"),
        ("<<Bo>> saw [[Rome]]", "Bo saw Rome", "Bo", "Rome"),
        ("<< Bank of [[ Oslo ]] >> shut", "Bank of Oslo shut", "Bank of Oslo", "Oslo"),
        ("<< A >> [[ c[i] ]]", "A c[i]", "A", "c[i]"),
        ("<e2>Bo</e2> saw <e1>Rome</e1>", "Bo saw Rome", "Rome", "Bo"),
    ],
)
def test_markers_are_removed(write_file, marked_text, text, head, tail):
    (pair,) = read_pairs(write_file({"text": marked_text, "label": "r(e2,e1)"}))
    assert (pair.text, pair.head_text, pair.tail_text) == (text, head, tail)
    assert pair.relations == ("^r",)


def test_marker_table_error_names_unmarked_first_row(write_file):
    assert "row 2: the text needs" in get_error_message(write_file("text\nBo\n<< a >> [[ b ]]"))


def test_repeated_marker_raises_error(write_file):
    path = write_file({"text": "<< a >> << b >> [[ c ]]", "label": "r"})
    assert "exactly once" in get_error_message(path)


PUBTATOR = """7|t|Zorin and gout
7|a|Rash followed. Zorin causes rash and fever. Pain came later.
7\t0\t5\tZorin\tChemical\tC1
7\t15\t19\tRash\tDisease\tD1
7\t30\t35\tZorin\tChemical\tC1
7\t43\t57\trash and fever\tDisease\tD1|D2\trash|fever
7\t59\t63\tPain\tDisease\tD3
7\tCID\tC1\tD2
7\tCID\tC1\tD3
7\tCID\tC1\tD9

8|t|Zorin and gout
8|a|Rash followed.
8\t0\t5\tZorin\tChemical\tC1
8\t10\t14\tgout\tDisease\t-1
8\t15\t19\tRash\tDisease
"""


def test_pubtator_pairs_closest_mentions_of_concepts(write_file, caplog):
    pairs = list(read_pairs(write_file(PUBTATOR)))
    assert [(p.document, p.offset, p.text, p.tail.entity_id, p.relations) for p in pairs] == [
        ("7", 30, "Zorin causes rash and fever.", "D2", ("CID",)),
        ("7", 30, "Zorin causes rash and fever. Pain came later.", "D3", ("CID",)),
        ("8", 0, "Zorin and gout", None, ()),
        ("8", 0, "Zorin and gout", "C1", ()),
    ]
    assert "'D9'" in caplog.text


def test_pubtator_rejects_misaligned_offsets(write_file):
    path = write_file(PUBTATOR.replace("59\t63", "58\t62"))
    assert "the entity is 'Pain'" in get_error_message(path)


@pytest.mark.parametrize("name", ["native", "opennre", "prodigy", "crossre", "markers"])
def test_parquet_holds_any_record_format(tmp_path, name):
    record = RECORDS[name]
    if name == "crossre":  # A Parquet list has one type.
        record = record | {
            key: [list(map(str, row)) for row in record[key]] for key in ("ner", "relations")
        }
    pq.write_table(pa.Table.from_pylist([record]), path := tmp_path / "pairs.dat")
    assert read_facts(path) == [FACT]


def test_parquet_round_trip_preserves_pairs(write_file, tmp_path):
    source = write_file(RECORDS["native"], RECORDS["native"] | {"relation": None, "offset": 4})
    frame = al_loop.read(source).assign(created=pd.Timestamp(1, unit="ns"))
    frame.to_parquet(path := tmp_path / "pairs.parquet")
    assert list(read_pairs(path)) == list(read_pairs(source))
    path.write_bytes(path.read_bytes()[:-20])
    assert "truncated" in get_error_message(path)


def test_parquet_class_indices_become_names(tmp_path):
    row = {"text": TEXT, "head": "Ada King", "tail": "New York"}
    table = pa.Table.from_pylist([row | {"label": 1}, row | {"label": -1}])
    features = {"info": {"features": {"label": {"names": ["employer", "residence"]}}}}
    table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    pq.write_table(table, path := tmp_path / "pairs.parquet")
    assert read_facts(path) == [FACT, (*FACT[:2], ())]


@pytest.mark.parametrize(
    "name", ["fewrel", "dygie", "crossre", "markers", "pubtator", "semeval", "csv", "tacred"]
)
def test_named_format_equals_detected_format(write_file, name):
    path = write_file(FILES[name])
    assert list(read_files([path], format=name.upper())) == list(read_pairs(path))


def test_format_overrides_detection(write_file):
    path = write_file(RECORDS["table rows"][0] | {"answer": "yes"})
    assert "missing required field `text`" in get_error_message(path)  # Detected as Prodigy.
    assert list(al_loop.read(path, format="table")["tail"]) == ["New York"]
    with pytest.raises(InvalidInputError, match="missing required field `sentences`"):
        al_loop.read(path, format="dygie")
    with pytest.raises(ConfigurationError, match=r"one of brat, .*pubtator.*got 'conll'"):
        al_loop.read(path, format="conll")


def make_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def make_tar():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("pairs.csv"))
    return stream.getvalue()


def make_database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table pairs (text)")
    content = connection.serialize()
    connection.close()
    return content


def capture_bytes(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


BINARY_FILES = {
    "PDF": lambda: b"%PDF-1.7\n",
    "xls": lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100),
    "SQLite": make_database,
    "Feather": lambda: capture_bytes(pd.DataFrame({"a": [1]}).to_feather),
    "pickle": lambda: pickle.dumps([RECORDS["native"]]),
    "NumPy": lambda: capture_bytes(lambda stream: np.save(stream, [1])),
    "bzip2": lambda: bz2.compress(FILES["csv"].encode()),
    "xz": lambda: lzma.compress(FILES["csv"].encode()),
    "tar": make_tar,
    "DOCX": lambda: make_zip({"word/document.xml": ""}),
    "ods": lambda: make_zip({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}),
    "zip archive. Unpack": lambda: make_zip({"pairs.csv": FILES["csv"]}),
}


@pytest.mark.parametrize("name", BINARY_FILES)
def test_binary_format_is_named(write_file, name):
    message = get_error_message(write_file(BINARY_FILES[name]())).partition("input.dat")[2]
    assert name in message
    assert "UTF-8" not in message


@pytest.mark.parametrize("title", ["ORCID records", "PAR1 receptors", "a|t|b"])
def test_text_resembling_signature_is_read(write_file, title):
    assert read_facts(write_file(f"{title}\n{FILES['csv']}")) == [FACT]
