"""Ambiguous inputs, from which a reader could produce incorrect pairs."""

import pytest

from al_loop.formats.reading import read_pairs
from al_loop.ingestion.entities.terms import load_terms
from tests.support.format_samples import (
    FACT,
    TEXT,
    get_error_message,
    make_label_studio_task,
    read_facts,
)


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("middle_rows", [[], ["Eve left Bern.|Eve|Bern|b", "", "Al met Jo.|Al|Jo"]])
def test_unquoted_table_keeps_rows_separate(write_file, separator, middle_rows):
    rows = ['"Kim runs Acme.|Kim|Acme|a', *middle_rows, 'Lu owns Zeta."|Lu|Zeta|c']
    path = write_file("\n".join(["text|head|tail|relation", *rows]).replace("|", separator))
    expected = [row.split("|")[:2] for row in rows if row]
    assert [[pair.text, pair.head_text] for pair in read_pairs(path)] == expected


@pytest.mark.parametrize("separator", "\t,")
def test_quoted_cell_spans_lines(write_file, separator):
    text = "Kim, Lu, and Al\nrun Acme, Zeta, and more."
    path = write_file(f'text|head|tail\n"{text}"|Kim|Acme\n'.replace("|", separator))
    assert [pair.text for pair in read_pairs(path)] == [text]


def make_task(data, *, has_mentions):
    task = make_label_studio_task() | {"data": data}
    for result in task["annotations"][0]["result"]:
        if result["type"] == "labels" and not has_mentions:
            del result["value"]["text"]
    return task


@pytest.mark.parametrize("has_mentions", [True, False])
@pytest.mark.parametrize("key", ["text", "document"])
@pytest.mark.parametrize(
    "reference",
    [
        "/data/upload/12/0a1b2c3d-interview.txt",
        "/data/local-files/?d=archive/second interview",
        "https://example.org/archive/interview?version=2",
        "s3://archive/second interview of May.txt",
        "C:\\Users\\kim\\archive\\interview.txt",
        "archive/second interview of May.txt",
    ],
)
def test_label_studio_rejects_file_reference(write_file, reference, key, has_mentions):
    data = {key: reference, "title": "The second interview that was recorded in May"}
    assert "holds a path or URL" in get_error_message(
        write_file([make_task(data, has_mentions=has_mentions)])
    )


@pytest.mark.parametrize(("key", "has_mentions"), [("text", False), ("body", True)])
def test_label_studio_ignores_url_metadata(write_file, key, has_mentions):
    data = {key: TEXT, "source": "https://example.org/archive/interview"}
    assert read_facts(write_file([make_task(data, has_mentions=has_mentions)])) == [FACT]


@pytest.mark.parametrize(
    ("term", "longer_word"),
    [
        ("কল", "কলা"),  # Bengali vowel sign
        ("நகர", "நகரில்"),  # Tamil vowel sign
        ("తెల", "తెలుగు"),
        ("كت", "كتَب"),  # Arabic vowel mark
        ("دان", "دان\u200cها"),  # Zero-width non-joiner
        ("ශ්", "ශ්\u200dරී"),  # Zero-width joiner
        ("Rene", "Rene\u0301"),
        ("Ham", "Ham\u00adburg"),
        ("burg", "Ham\u2060burg"),
        ("มด", "มดี"),
    ],
)
def test_term_does_not_match_partial_word(term, longer_word):
    spans = load_terms([term])(f"{longer_word} {term}।")
    assert [(span.start, span.end) for span in spans] == [
        (len(longer_word) + 1, len(longer_word) + 1 + len(term))
    ]


@pytest.mark.parametrize(
    ("term", "text"),
    [
        ("北京", "他在北京工作"),
        ("กรุงเทพ", "ไปกรุงเทพวันนี้"),
        ("ភ្នំពេញ", "ទៅភ្នំពេញថ្ងៃនេះ"),
        ("Oslo", "in \u200eOslo\u200e."),
        ("दिल्ली", "वह दिल्ली।"),
    ],
)
def test_term_matches_without_spaces(term, text):
    assert [text[span.start : span.end] for span in load_terms([term])(text)] == [term]


def test_table_mention_respects_combining_marks(write_file):
    (pair,) = read_pairs(write_file("text,head,tail\nRene\u0301e met Rene in Nice.,Rene,Nice\n"))
    assert pair.head.start == 11
