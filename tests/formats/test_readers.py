import pytest

from al_loop.data.pair import NO_RELATION
from al_loop.formats.reading import read_pairs
from tests.support.format_samples import (
    FACT,
    SPERT,
    TACRED,
    TEXT,
    get_error_message,
    make_doccano_record,
    make_fewrel_row,
    make_label_studio_task,
    make_prodigy_record,
    read_facts,
)

REVERSED = ("New York", "Ada King", ("residence",))


def test_blank_tokens_do_not_shift_spans(write_file):
    row = make_fewrel_row([" ", "Ada", "King", "\n ", "", "New", "York"])
    assert read_facts(write_file({"residence": [row]})) == [FACT]


def test_out_of_range_token_raises_error(write_file):
    message = get_error_message(
        write_file({"P1": [make_fewrel_row(), make_fewrel_row(tail=[7, 8])]})
    )
    assert "row 2 of 'P1'" in message
    assert "8 tokens" in message


def test_tacred_keeps_ids_and_types_and_restores_brackets(write_file):
    tokens = ["-LRB-", "Ada", "King", "-RRB-", "of", "New", "York"]
    (pair,) = read_pairs(write_file([TACRED | {"token": tokens}]))
    assert (pair.id, pair.text, pair.head.type) == ("e1", "( Ada King ) of New York", "PERSON")
    assert (pair.head_text, pair.tail_text) == FACT[:2]


def test_semeval_parses_direction_and_nested_tags(write_file):
    path = write_file(
        '1\t"The <e1>firm</e1> makes "soft" <e2>chairs</e2>."\nProduct-Producer(e2,e1)\n'
        "Comment: 1 remark on <e1>\n\n"
        '2\t"<e1>Bank of <e2>Oslo</e2></e1> shut."\nOther\n'
        '3\t"A <e1>cat</e1> in a <e2>box</e2>."\tContent-Container(e1,e2)\n'
        '4\t"No <e2>label</e2> <e1>here</e1>."\n'
    )
    assert read_facts(path) == [
        ("firm", "chairs", ("^Product-Producer",)),
        ("Bank of Oslo", "Oslo", (NO_RELATION,)),
        ("cat", "box", ("Content-Container",)),
        ("here", "label", ()),
    ]
    assert [pair.text for pair in read_pairs(path)][:3] == [
        'The firm makes "soft" chairs.',
        "Bank of Oslo shut.",
        "A cat in a box.",
    ]


@pytest.mark.parametrize(
    ("invalid_block", "cause"),
    [('2\t"<e1>a</e1> b"\nOther', "exactly once"), ('2\t"<e1>a</e1> <e2>b</e2>"\nX(e1', "label")],
)
def test_semeval_error_names_line_and_cause(write_file, invalid_block, cause):
    message = get_error_message(write_file('1\t"<e1>a</e1> <e2>b</e2>"\nOther\n\n' + invalid_block))
    assert "line 4" in message
    assert cause in message


def make_docred_record(**overrides):
    def make_mention(sentence, token, entity_type):
        return {
            "name": "ignored",
            "sent_id": sentence,
            "pos": [token, token + 1],
            "type": entity_type,
        }

    return {
        "title": "Ada",
        "sents": [["Ada", "met", "Bo"], ["Ada", "said", "that", "she", "left", "Oslo"]],
        "vertexSet": [
            [make_mention(0, 0, "PER"), make_mention(1, 0, "PER"), make_mention(1, 3, "PER")],
            [make_mention(0, 2, "PER")],
            [make_mention(1, 5, "LOC")],
        ],
        **overrides,
    }


def test_docred_pairs_entities_within_sentence(write_file):
    labels = [{"h": 0, "t": 2, "r": "P1"}, {"h": 0, "t": 2, "r": "P2"}, {"h": 1, "t": 2, "r": "P3"}]
    path = write_file([make_docred_record(labels=labels)])
    assert read_facts(path) == [
        ("Ada", "Bo", (NO_RELATION,)),
        ("Bo", "Ada", (NO_RELATION,)),
        ("she", "Oslo", ("P1", "P2")),
        ("Oslo", "she", (NO_RELATION,)),
    ]
    first, _, third, _ = read_pairs(path)
    assert first.head.entity_id == third.head.entity_id != third.tail.entity_id
    assert (third.document, third.offset, third.tail.type) == ("Ada", len("Ada met Bo "), "LOC")


def test_docred_without_labels_yields_unlabelled_pairs(write_file):
    assert [labels for _, _, labels in read_facts(write_file([make_docred_record()]))] == [()] * 4


def test_docred_entity_ids_differ_across_documents(write_file):
    pairs = list(read_pairs(write_file([make_docred_record(), make_docred_record(title="Other")])))
    assert len({pair.head.entity_id for pair in pairs}) == 6


@pytest.mark.parametrize(
    "record",
    [
        [make_docred_record(sents=[["Ada", "met", "Bo"]])],
        [SPERT | {"relations": [{"head": 0, "tail": -1}]}],
        [make_label_studio_task(to_id="gone")],
    ],
)
def test_dangling_reference_raises_error(write_file, record):
    assert "which is not there" in get_error_message(write_file(record))


def test_docred_leaves_out_dangling_fact(write_file, caplog):
    path = write_file([make_docred_record(labels=[{"h": 0, "t": 9, "r": "P1"}])])
    assert len(read_facts(path)) == 4
    assert "the entity '9', which is not there" in caplog.text


def test_unlinked_text_yields_all_pairs_unlabelled(write_file):
    assert read_facts(write_file([SPERT | {"relations": []}])) == [
        (*REVERSED[:2], ()),
        (*FACT[:2], ()),
    ]


def test_mention_limit_raises_error(write_file):
    entities = [{"start": index, "end": index + 1} for index in range(301)]
    assert "limit is 300" in get_error_message(
        write_file([{"tokens": ["a"] * 301, "entities": entities}])
    )


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (make_label_studio_task(direction="left"), [REVERSED]),
        (make_label_studio_task(direction="bi"), [FACT, REVERSED]),
        (make_label_studio_task(labels=None), [(*FACT[:2], ())]),
        (make_label_studio_task(head=(3, 11), tail=(21, 29)), [FACT]),  # UTF-16 units
        (
            make_label_studio_task("\r\n" + TEXT, head=(3, 11), tail=(21, 29)),
            [FACT],
        ),  # CRLF counted as one
        (make_label_studio_task(cancelled=True), []),
        (
            {
                "data": make_label_studio_task()["data"],
                "predictions": make_label_studio_task()["annotations"],
            },
            [(*FACT[:2], ())],
        ),
    ],
)
def test_label_studio_yields_expected_pairs(write_file, task, expected):
    assert read_facts(write_file([make_label_studio_task(), task])) == [FACT, *expected]


def test_label_studio_rejects_misaligned_offsets(write_file):
    assert "the entity is 'Ada King'" in get_error_message(
        write_file([make_label_studio_task(head=(5, 13))])
    )


def test_label_studio_keeps_pair_id(write_file):
    task = make_label_studio_task()
    task["data"]["pair_id"] = "s1"
    assert next(read_pairs(write_file([task]))).id == "s1"


def test_prodigy_reads_only_accepted_records(write_file):
    assert read_facts(
        write_file(
            make_prodigy_record("reject"), make_prodigy_record(), make_prodigy_record("ignore")
        )
    ) == [FACT]


def test_prodigy_validates_mentions(write_file):
    assert "the entity is 'Ada King'" in get_error_message(
        write_file(make_prodigy_record() | {"text": "  " + TEXT})
    )


def test_doccano_detects_utf16_offsets(write_file):
    assert read_facts(write_file(make_doccano_record(head=(3, 11), tail=(21, 29)))) == [FACT]


def test_span_whitespace_is_trimmed(write_file):
    assert read_facts(
        write_file(make_doccano_record(head=(1, 11)) | {"text": TEXT.replace("😀", "-")})
    ) == [FACT]


BRAT_TEXT = "😀 News\nAda King lives in New York.\nShe (Ada) moved.\n"
BRAT_ANNOTATIONS = """T1\tPER 7 10;11 15\tAda King
T2\tLOC 25 33\tNew York
T3\tPER 40 43\tAda
T4\tMove 45 50\tmoved
E1\tMove:T4 Agent:T3
R1\tresidence Who:T1 Where:T2\t
R2\tdestination Arg2:T2 Arg1:E1
A1\tNegated E1
M1\tRumour E1
N1\tReference T2 Wikipedia:1\tNew York
#1\tAnnotatorNotes T1\tnote
*\tAlias T1 T3
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_brat_reads_text_annotation_or_directory(write_file, newline):
    text = write_file(BRAT_TEXT.replace("\n", newline), name="news/a.txt")
    annotation_path = write_file(BRAT_ANNOTATIONS.replace("\n", newline), name="news/a.ann")
    write_file("", name="news/untouched.ann")
    for path in (text, annotation_path, text.parent):
        assert read_facts(path) == [
            FACT,
            ("moved", "New York", ("destination",)),
            ("Ada King", "Ada", ("Alias",)),
            ("Ada", "Ada King", ("Alias",)),
        ]
        assert next(read_pairs(path)).document == "a.txt"


def test_long_document_is_reduced_to_pair_lines(write_file):
    document = BRAT_TEXT + "More.\n" * 200
    write_file(document, name="a.txt")
    pair = next(read_pairs(write_file(BRAT_ANNOTATIONS, name="a.ann")))
    assert pair.text == "Ada King lives in New York."
    assert document[pair.offset + pair.tail.start : pair.offset + pair.tail.end] == "New York"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("T9\tLOC 24 32\tNew York", "the entity is 'New York'"),
        ("T2\tLOC 25 33\tNew York", "line 13 defines T2"),
        ("T9\tLOC here", "line 13 is no brat annotation"),
    ],
)
def test_brat_error_names_cause(write_file, line, cause):
    write_file(BRAT_TEXT, name="a.txt")
    assert cause in get_error_message(write_file(BRAT_ANNOTATIONS + line, name="a.ann"))
