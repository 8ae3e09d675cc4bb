"""Labels are read completely, and do not affect the spans, ids or order of pairs."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from al_loop.data.pair import NO_RELATION
from al_loop.formats.dataframes import convert_frame_to_pairs
from al_loop.formats.reading import read_pairs
from tests.support.format_samples import (
    FACT,
    FILES,
    OPENNRE,
    TACRED,
    TEXT,
    get_error_message,
    make_native_record,
    read_facts,
)

ROW = {"text": TEXT, "head": "Ada King", "tail": "New York"}
DOCRED = {
    "title": "Ada",
    "sents": [["Ada", "left", "Oslo"]],
    "vertexSet": [[{"sent_id": 0, "pos": [0, 1]}], [{"sent_id": 0, "pos": [2, 3]}]],
    "labels": [{"h": 0, "t": 1, "r": "residence"}],
}
SEMEVAL_ROWS = "".join(
    f'{index}\t"<e1>Ada</e1> left <e2>Oslo</e2> {index}."\nresidence\n\n' for index in range(3)
)
TEMPLATES = {
    **{name: content.replace("residence(e1,e2)", "residence") for name, content in FILES.items()},
    "docred": json.dumps([DOCRED]),
    "several semeval rows": SEMEVAL_ROWS,
    "several lines": "".join(
        json.dumps(make_native_record(text=TEXT + "!" * n)) + "\n" for n in range(3)
    ),
    "tsv": "text\thead\ttail\tlabel\n" + "Ada left Oslo.\tAda\tOslo\tresidence\n" * 3,
    "brat": "T1\tPER 2 10\tAda King\nT2\tLOC 20 28\tNew York\nR1\tresidence Arg1:T1 Arg2:T2\n",
}
LABELS = ["a", "z", "^a", "Other", "no_relation", "-", "?", "a(e1,e2)", "a(e2,e1)", "Other(e2,e1)"]


@pytest.mark.parametrize("reader", TEMPLATES)
@settings(max_examples=25)
@given(data=st.data())
def test_labels_do_not_affect_spans_ids_or_order(tmp_path_factory, reader, data):
    directory = tmp_path_factory.getbasetemp() / f"labels {reader}"
    directory.mkdir(exist_ok=True)
    (directory / "input.txt").write_text(TEXT, "utf-8")
    path = directory / ("input.ann" if reader == "brat" else "input.dat")

    def read_unlabelled(content):
        path.write_text(content, "utf-8")
        return [pair.strip_labels() for pair in read_pairs(path)]

    first, *parts = TEMPLATES[reader].split("residence")
    assert parts
    labels = st.sampled_from([f'"{label}"' for label in LABELS] if reader == "csv" else LABELS)
    relabelled = first + "".join(data.draw(labels) + part for part in parts)
    assert read_unlabelled(relabelled) == read_unlabelled(TEMPLATES[reader])


@pytest.fixture(params=["csv", "xlsx", "json", "native", "frame"])
def read_row(request, tmp_path):
    """A function that reads one row with extra fields, parametrized by source type."""

    def read_pair(**fields):
        frame, path = pd.DataFrame([ROW | fields]), tmp_path / f"input.{request.param}"
        match request.param:
            case "frame":
                return convert_frame_to_pairs(frame, name="input")[0]
            case "csv":
                frame.to_csv(path, index=False)
            case "xlsx":
                frame.to_excel(path, index=False)
            case "json":
                path.write_text(json.dumps(ROW | fields))
            case "native":
                spans = {role: make_native_record()[role] for role in ("head", "tail")}
                path.write_text(json.dumps(ROW | spans | fields))
        (pair,) = read_pairs(path)
        return pair

    return read_pair


@pytest.mark.parametrize(
    ("label", "flag", "expected"),
    [
        ("home", True, ("^home",)),
        ("home", "TRUE", ("^home",)),
        ("home", 1, ("^home",)),
        ("home", False, ("home",)),
        ("home", None, ("home",)),
        ("^home", True, ("home",)),
        ("no_relation", True, (NO_RELATION,)),
        ("", True, ()),
        ("?", True, ()),
    ],
)
def test_reversed_flag_inverts_only_label(read_row, label, flag, expected):
    pair = read_row(relation=label, reversed=flag)
    assert pair.relations == expected
    assert pair.strip_labels() == read_row()


def test_invalid_reversed_flag_raises_error(write_file):
    assert "reversed is 'maybe'" in get_error_message(
        write_file(make_native_record(reversed="maybe"))
    )


@pytest.mark.parametrize("name", ["predicate", "Relation Type", "relationship", "Relation", "rel"])
def test_label_synonym_is_accepted(read_row, caplog, name):
    assert read_row(**{name: "home"}).relations == ("home",)
    assert not caplog.text


@pytest.mark.parametrize("record", [OPENNRE, TACRED])
def test_research_formats_accept_label_synonym(write_file, record):
    unlabelled = {key: value for key, value in record.items() if key not in ("relation", "id")}
    assert read_facts(write_file(unlabelled, unlabelled | {"label": "residence"}))[1] == FACT


def test_ignored_label_field_logs_warning(read_row, caplog):
    assert read_row(relation="home", category="news").relations == ("home",)
    assert not caplog.text
    assert read_row(category="home").relations == ()
    assert "input" in caplog.text
    assert "ignored: 'category'" in caplog.text
    assert read_row(relation="home", label="work").relations == ("home",)
    assert "not from 'label'" in caplog.text


def test_duplicate_label_synonyms_raise_error(write_file):
    for record in (ROW, make_native_record(relation=None)):
        assert "'label' and 'predicate'" in get_error_message(
            write_file(record | {"label": "a", "predicate": "b"})
        )


@pytest.mark.parametrize("label", ["-", "--", "—", "?", "???", "NULL", "nan", "#N/A", "TBD"])
def test_placeholder_label_is_dropped(write_file, caplog, label):
    path = write_file(f"text,head,tail,relation\n{TEXT},Ada King,New York,{label}\n")
    assert read_facts(path) == [("Ada King", "New York", ())]
    assert f"row 2: {label!r} is read as no label" in caplog.text


@pytest.mark.parametrize("label", ["<", "is-a", "出生地", "0"])
def test_short_label_is_preserved(write_file, label):
    assert read_facts(write_file(make_native_record(relation=label)))[0][2] == (label,)
