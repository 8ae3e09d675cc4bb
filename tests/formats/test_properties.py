import csv
import gc
import io
import json
import warnings
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from al_loop.data.pair import Pair, Span
from al_loop.datasets.splits import split_train_test
from al_loop.exceptions import InvalidInputError
from al_loop.export.aliases import read_aliases
from al_loop.formats.dataframes import convert_frame_to_pairs, convert_pairs_to_frame
from al_loop.formats.reading import read_pairs
from al_loop.formats.relation_file import read_relations
from al_loop.formats.writers import write_pairs
from al_loop.ingestion.entities.terms import load_terms
from al_loop.ingestion.ingester import Ingester
from tests.support.format_samples import (
    FILES,
    RECORDS,
    make_fewrel_row,
    make_label_studio_task,
    read_facts,
)

pytestmark = pytest.mark.filterwarnings("error")
edge_case_text = st.text("ab ,;\t\"'\\\r\n\u2028\x85é李😀\u0301", max_size=20)


@pytest.fixture(scope="module", autouse=True)
def collected_garbage():
    """Finalize earlier tests' objects, whose ResourceWarnings would be errors in this module."""
    with warnings.catch_warnings(action="ignore"):
        gc.collect()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "input"


@st.composite
def generate_pairs(draw):
    """Generate a valid pair whose spans may overlap or be nested."""
    text = f"x{draw(edge_case_text)}y{draw(edge_case_text)}z"
    non_space_indices = st.sampled_from(
        [index for index, letter in enumerate(text) if not letter.isspace()]
    )
    bounds = st.tuples(non_space_indices, non_space_indices).map(
        lambda indices: (min(indices), max(indices) + 1)
    )
    head, tail = draw(st.lists(bounds, min_size=2, max_size=2, unique=True))
    name = st.none() | st.sampled_from(["PER", "7", "李"])
    return Pair(
        "p",
        text,
        Span(*head, draw(name), draw(name)),
        Span(*tail),
        tuple(draw(st.lists(st.sampled_from(["a", "b c"]), unique=True))),
        draw(name),
        draw(st.none() | st.integers(0, 10**9)),
    )


@given(generate_pairs())
def test_pair_round_trips_through_file_and_frame(path, pair):
    write_pairs([pair], path)
    assert list(read_pairs(path)) == [pair]
    assert len(path.read_text("utf-8").splitlines()) == 1
    assert convert_frame_to_pairs(convert_pairs_to_frame([pair])) == [pair]


@given(generate_pairs(), st.sampled_from(",;\t"))
def test_spans_round_trip_through_table(path, pair, separator):
    writer = csv.writer(table := io.StringIO(), delimiter=separator)
    writer.writerow(["text", "head", "tail", "head_start", "tail_end"])
    writer.writerow([pair.text, pair.head_text, pair.tail_text, pair.head.start, pair.tail.end])
    path.write_bytes(table.getvalue().encode())
    (parsed,) = read_pairs(path)
    assert (parsed.text, parsed.tail) == (pair.text, pair.tail)
    assert parsed.head == Span(pair.head.start, pair.head.end)


@given(st.lists(edge_case_text), st.lists(edge_case_text))
def test_token_content_does_not_shift_spans(path, before, between):
    tokens = [*before, "Ada", *between, "New", "York"]
    row = make_fewrel_row(tokens, [len(before)], [len(tokens) - 2, len(tokens) - 1])
    path.write_text(json.dumps({"r": [row]}))
    assert read_facts(path) == [("Ada", "New York", ("r",))]


@given(
    edge_case_text,
    edge_case_text,
    st.sampled_from(
        [
            len,
            lambda text: len(text.encode("utf-16-le")) // 2,
            lambda text: len(text.replace("\r\n", "\n")),
        ]
    ),
)
def test_offset_units_resolve_to_same_mentions(path, before, between, get_length):
    first, second = get_length(before), get_length(f"{before}Ada King{between}")
    task = make_label_studio_task(
        f"{before}Ada King{between}New York", (first, first + 8), (second, second + 8)
    )
    path.write_text(json.dumps([task]))
    assert read_facts(path) == [("Ada King", "New York", ("residence",))]


def assert_valid_or_rejected(path):
    try:
        parsed_pairs = list(read_pairs(path))
    except InvalidInputError as error:
        message = str(error)
    else:
        message = str(path)
        for pair in parsed_pairs:
            for span in (pair.head, pair.tail):
                assert 0 <= span.start < span.end <= len(pair.text)
    assert message.startswith(str(path))
    assert "\n" not in message


def corrupt_content(content, data):
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, start + 8) | st.just(len(content)))
    replacement = data.draw(st.text("{}[]\"',:-019e<>/\n\t ", max_size=3))
    return (content[:start] + replacement + content[end:]).encode()


@settings(max_examples=400)
@given(st.sampled_from(list(FILES.values())), st.data())
def test_corrupt_file_does_not_crash_reader(path, content, data):
    path.write_bytes(corrupt_content(content, data))
    assert_valid_or_rejected(path)


@settings(max_examples=400)
@given(st.sampled_from(list(RECORDS.values())), st.data())
def test_wrong_value_type_does_not_crash_reader(path, record, data):
    def corrupt_value(value):
        if isinstance(value, dict | list) and data.draw(st.integers(0, 4)):
            copy = value.copy()
            key = data.draw(st.sampled_from(range(len(copy)) if type(copy) is list else [*copy]))
            copy[key] = corrupt_value(copy[key])
            return copy
        return data.draw(st.sampled_from([None, -1, 10**30, 1.5, True, "", "x", [], [[]], {}]))

    path.write_text(json.dumps(corrupt_value(record)))
    assert_valid_or_rejected(path)


def ingest_file(path):
    return list(Ingester(column="text", terms=["Ada", "Acme"]).iter_pairs([path]))


OTHER_FILES = [
    (read_relations, 'name,definition\nemployer,"works, for pay"\nchild,\n'),
    (read_relations, '{"relations": [{"name": "employer", "definition": "pays"}, "child"]}'),
    (read_relations, '[employer]\ndefinition = "pays"\n[child]\nphrase = "X son of Y"\n'),
    (read_relations, "- employer: works for\n- child\tson of\tX son of Y\n"),
    (load_terms, "term;type;id\nAda King;PER;ada\nAcme;ORG;\n"),
    (load_terms, "Ada King\tPER\nAcme\n"),
    (read_aliases, "alias,name,document\nAda,Ada King,\nAda King,Countess,a.txt\n"),
    (ingest_file, 'id,text\n1,"Ada, they say, runs Acme."\n2,Acme pays Ada.\n'),
    (ingest_file, '{"id": 1, "text": "Ada runs Acme."}\n{"text": "Acme pays Ada."}\n'),
]


@settings(max_examples=500)
@given(st.sampled_from(OTHER_FILES), st.data())
def test_corrupt_auxiliary_file_raises_one_line_error(path, sample, data):
    read_file, content = sample
    path.write_text(content)
    assert read_file(path)
    path.write_bytes(corrupt_content(content, data))
    message = "\n"
    try:
        read_file(path)
    except InvalidInputError as error:
        message += str(error)
    assert message.count("\n") == 1


@given(st.lists(edge_case_text | st.sampled_from(["Ada", " Acme ", ". ", "\n\n"]), max_size=12))
def test_ingested_offsets_index_document(path, segments):
    document = "".join([*segments, "\n\nAda runs Acme."])
    path.write_bytes(document.encode())
    for pair in Ingester(terms=["Ada", "Acme"]).iter_pairs([path]):
        mentions = [
            document[pair.offset :][span.start : span.end] for span in (pair.head, pair.tail)
        ]
        assert mentions == [pair.head_text, pair.tail_text]
        assert sorted(mentions) == ["Acme", "Ada"]


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans())), st.floats(0, 1), st.integers(0, 9))
def test_split_keeps_duplicates_together(rows, test_fraction, seed):
    spans = Span(0, 1), Span(2, 3)
    all_pairs = [
        Pair(str(index), f"a b {text_index}", *(spans[::-1] if flip else spans), (str(index),))
        for index, (text_index, flip) in enumerate(rows)
    ]
    train_pairs, test_pairs = split_train_test(all_pairs, test_fraction, seed)
    assert sorted(train_pairs + test_pairs, key=lambda pair: int(pair.id)) == all_pairs
    assert not {pair.text for pair in train_pairs} & {pair.text for pair in test_pairs}
    assert len(test_pairs) <= round(test_fraction * len(rows))

    unlabelled = [replace(pair, relations=()) for pair in reversed(all_pairs)]
    assert {pair.id for pair in split_train_test(unlabelled, test_fraction, seed)[1]} == {
        pair.id for pair in test_pairs
    }
