"""Annotations that cannot be pairs, and texts that have entities but no links."""

import pytest

from al_loop.formats.reading import read_pairs
from tests.support.format_samples import (
    FACT,
    FILES,
    OPENNRE,
    SPERT,
    TEXT,
    get_error_message,
    make_doccano_record,
    make_fewrel_row,
    make_label_studio_task,
    make_native_record,
    read_facts,
)

NATIVE = make_native_record()
DOCCANO = make_doccano_record()


def add_doccano_link(start, end):
    entity = {"id": 9, "start_offset": start, "end_offset": end, "label": "X"}
    link = {"from_id": 7, "to_id": 9, "type": "other link"}
    return DOCCANO | {
        "entities": [*DOCCANO["entities"], entity],
        "relations": [link, *DOCCANO["relations"]],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([make_native_record(tail={"start": 4, "end": 4}), NATIVE], "line 1: the tail runs from 4"),
        ([make_native_record(tail={"start": 1, "end": 2}), NATIVE], "only white space"),
        ([make_native_record(tail={"start": 2, "end": 10}), NATIVE], "same mention"),
        ([OPENNRE | {"t": {"pos": [8, 8]}}, OPENNRE], "it is empty"),
        ([{"residence": [make_fewrel_row(head=[]), make_fewrel_row()]}], "it is empty"),
        (['0\t"a <e1> </e1> <e2>b</e2>"\nOther\n' + FILES["semeval"]], "only white space"),
        (['0\t"a <e1></e1> <e2>b</e2>"\nOther\n' + FILES["semeval"]], "it is empty"),
        ([FILES["csv"] + "Ada is here,Ada,Ada,"], "row 3: the head and the tail are the same"),
        ([FILES["csv"] + "Ada is here,Ada,,r"], "row 3: the tail is empty"),
        ([add_doccano_link(2, 10)], "same mention"),
        ([add_doccano_link(10, 11)], "it is empty"),
        ([SPERT | {"relations": [{"head": 0, "tail": 5}, *SPERT["relations"]]}], "is not there"),
        ([[make_label_studio_task(to_id="a"), make_label_studio_task()]], "same mention"),
    ],
)
def test_unusable_annotation_is_left_out_and_logged(write_file, caplog, content, cause):
    assert read_facts(write_file(*content)) == [FACT]
    listing, count = caplog.messages
    assert cause in listing
    assert count.endswith("input.dat: left out 1 unusable annotation.")


def test_brat_document_survives_unusable_links(write_file, caplog):
    write_file("Ada and Bo Holm live in Rome.", name="a.txt")
    entities = "T1\tP 0 3;11 15\tAda Holm\nT2\tF 0 15\tAda and Bo Holm\nT3\tL 24 28\tRome\n"
    links = "R1\tin Arg1:T1 Arg2:T2\nR2\thome Arg1:T2 Arg2:T3\nR3\tx Arg1:T1 Arg2:T77\n"
    path = write_file(entities + links, name="a.ann")
    assert read_facts(path.parent) == [("Ada and Bo Holm", "Rome", ("home",))]
    for cause in ("same mention", "'T77'", "2 unusable annotations"):
        assert cause in caplog.text


def test_listing_has_twenty_causes_and_all_locations(write_file, caplog):
    empty = make_native_record(tail={"start": 4, "end": 4})
    assert read_facts(write_file(*[empty] * 23, NATIVE)) == [FACT]
    assert len(caplog.messages) == 21
    assert caplog.messages[-1].endswith(
        "23 unusable annotations. The others are in: line 21; line 22; line 23."
    )


def test_file_of_unusable_annotations_raises_error(write_file):
    path = write_file(make_native_record(tail={"start": 4, "end": 4}))
    assert "No usable pair remains" in get_error_message(path)


def test_empty_span_with_a_mention_is_misaligned(write_file):
    path = write_file(NATIVE, make_native_record(tail={"start": 4, "end": 4, "text": "New York"}))
    assert "line 2: the tail is 'New York'" in get_error_message(path)


def make_unlinked_record(text, *mentions):
    spans = [{"start": text.index(m), "end": text.index(m) + len(m)} for m in mentions]
    return {"text": text, "spans": spans}


def test_unlinked_entities_pair_within_sentences(write_file):
    text = "Bo met Cy. Di joined Wham! Records in Oslo.\nEd left."
    record = make_unlinked_record(text, "Bo", "Cy", "Di", "Wham! Records", "Ed")
    assert [(p.text, p.offset, p.head_text) for p in read_pairs(write_file(record))] == [
        ("Bo met Cy.", None, "Bo"),
        ("Bo met Cy.", None, "Cy"),
        ("Di joined Wham! Records in Oslo.", 11, "Di"),
        ("Di joined Wham! Records in Oslo.", 11, "Wham! Records"),
    ]


def test_unlinked_single_sentence_keeps_its_text(write_file):
    pairs = read_pairs(write_file(make_unlinked_record(" Bo met Cy.\n", "Bo", "Cy")))
    assert [pair.text for pair in pairs] == [" Bo met Cy.\n"] * 2


@pytest.mark.parametrize("space", ["  ", "\n", "\u00a0", " \t"])
def test_label_studio_mention_has_collapsed_white_space(write_file, space):
    text = TEXT.replace("New ", f"New{space}")
    task = make_label_studio_task(text, tail=(20, 27 + len(space)))
    assert read_facts(write_file([task])) == [("Ada King", f"New{space}York", ("residence",))]


@pytest.mark.parametrize(
    "content",
    [
        [{"text": TEXT, "entities": [{"start": 2, "end": 10, "labels": ["PER"]}]}],
        [{"text": TEXT, "annotator": 1, "annotation_id": 4}],
        '"annotation_id","annotator","label","text"\n',
    ],
)
def test_label_studio_export_without_links_names_remedy(write_file, content):
    assert "Export the project as JSON" in get_error_message(write_file(content))
