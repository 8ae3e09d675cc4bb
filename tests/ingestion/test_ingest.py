import gzip
import json
import os
import threading

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import al_loop
from al_loop.cli.main import main
from al_loop.exceptions import ConfigurationError, InvalidInputError, ModelError
from al_loop.formats.dataframes import convert_frame_to_pairs
from al_loop.formats.reading import read_pairs
from al_loop.ingestion.entities.dates import find_dates
from al_loop.ingestion.ingester import Ingester
from al_loop.ingestion.loaders.markdown import iter_prose_blocks
from al_loop.ingestion.loaders.passages import Passage
from al_loop.ingestion.sentences import MAX_SENTENCE_LENGTH, split_sentences

TERMS = ["Ada King", "Bo", "Cy", "Acme", "Oslo", "Rome"]


def ingest_mentions(source, terms=TERMS, **options):
    frame = al_loop.ingest(source, terms=terms, **options)
    return [(" ".join(head.split()), tail) for head, tail in frame[["head", "tail"]].to_numpy()]


def get_sentence_texts(text):
    return [sentence.text for sentence in split_sentences(Passage("", 0, text), "en")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pairs_keep_document_and_offsets(write_file, tmp_path, tagger, newline):
    text = "😀 Notes\n\nDr. Ada King left the firm that she had founded, which is called\nAcme, in "
    text = f"{text}May 1998. Boda is in Oslo.\n".replace("\n", newline)
    path = write_file("\ufeff" + text, name="notes/a.txt")
    write_file(gzip.compress(b"Cy saw Rome."), name="notes/b.TXT.gz")
    pairs = list(Ingester(ner=tagger).iter_pairs(tmp_path / "notes"))
    assert [(p.head_text, p.head.type, p.tail_text, p.tail.type) for p in pairs] == [
        ("Ada King", "PER", "Acme", "ORG"),
        ("Ada King", "PER", "May 1998", "DATE"),
        ("Acme", "ORG", "May 1998", "DATE"),
        ("Boda", "PER", "Oslo", "LOC"),
        ("Cy", "PER", "Rome", "LOC"),
    ]
    for pair in pairs[:4]:
        assert pair.document == path.as_posix()
        assert text[pair.offset :][pair.tail.start : pair.tail.end] == pair.tail_text


def test_ner_finds_entities_beyond_first_window(write_file, tagger):
    path = write_file("Bo " + "x " * 200 + "saw Rome.")
    assert ingest_mentions(path, None, ner=tagger) == [("Bo", "Rome")]


def test_ner_merges_initials_and_drops_isolated_ones(write_file, tagger):
    assert ingest_mentions(write_file("J. J. King and J saw Rome."), None, ner=tagger) == [
        ("J. J. King", "Rome")
    ]


def test_ner_rejects_model_without_tagging_head(write_file, tiny_encoder):
    with pytest.raises(ModelError, match="not trained to tag"):
        ingest_mentions(write_file("Bo saw Rome."), None, ner=tiny_encoder)


def test_terms_take_precedence_over_ner(write_file, tagger):
    path = write_file("Bo runs Acme Rockets.")
    assert ingest_mentions(path, ["acme rockets"], ner=tagger) == [("Bo", "Acme Rockets")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Bo went to the U.S. in May. He stayed.", 2),
        ("A title\nBo went to Oslo, and he stayed there for many years.", 2),
        ("Bo went to Oslo, and he stayed there with Ada\nKing for a year.", 1),
        ("Bo went\nto Oslo.", 1),
        ("Bo works for Acme in the city of Oslo\nCy works for Acme in the town of Rome", 2),
        ("These people went to Oslo. They were:\n- Bo, who works for Acme in the city\n- Cy", 4),
        ("李明住在北京。他在上海工作。", 2),
    ],
)
def test_split_sentences_returns_expected_count(text, expected):
    assert len(get_sentence_texts(text)) == expected


@given(st.lists(st.sampled_from([*'aB.?"(\n\r\t 😀。\x85\u2028', "\r\n", "x" * 700, "Mr. "])))
def test_split_sentences_preserves_characters_and_offsets(segments):
    text = "".join(segments)
    sentences = list(split_sentences(Passage("", 0, text), "en"))
    assert "".join("".join(passage.text.split()) for passage in sentences) == "".join(text.split())
    for _, offset, sentence in sentences:
        assert len(sentence) <= MAX_SENTENCE_LENGTH
        assert text[offset : offset + len(sentence)].split() == sentence.split()


MARKDOWN = """---
title: Bo in Oslo
---
# Bo and Cy
> **Ada** King runs [Acme](https://example.org/Rome), Rome &amp; <b title="Cy">more</b>.

```
Cy = Oslo
```
| who | where |
|---|---|
| Cy | Rome |
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markdown_loader_extracts_prose(write_file, newline):
    text = MARKDOWN.replace("\n", newline)
    pairs = list(Ingester(terms=TERMS).iter_pairs(write_file(text, name="a.md")))
    assert list(dict.fromkeys(" ".join(pair.text.split()) for pair in pairs)) == [
        "Bo and Cy",
        "Ada King runs Acme , Rome & more .",
        "Cy Rome",
    ]
    assert pairs[2].offset + pairs[2].tail.start == text.index("Rome &")


@given(st.lists(st.sampled_from([*"ab *_`[]()<>|#\\\n\r\0😀", "&amp;", "&copy;", "---\n"])))
def test_markdown_loader_preserves_offsets(segments):
    lines = [line.decode() for line in "".join(segments).encode().splitlines(keepends=True)]
    source = "".join(lines)
    for offset, text in iter_prose_blocks(lines):
        for character, source_character in zip(text, source[offset:], strict=False):
            assert character in (source_character, " ") or source_character in "&\\"


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", 'id,text\n7,"Bo, of Oslo."\n8,\n', None),
        ("a.csv", "Stories\n\nID;Full Story;\n7;Bo, of Oslo.;\n;;\n", "full story"),
        ("a.dat", "id\tstory\n7\tBo, of Oslo.\n", "story"),
        ("a.jsonl", '{"id": 7, "Text": "Bo, of Oslo."}\n{"id": 8, "Text": null}\n', None),
        ("a.json", '[{"id": 7, "content": "Bo, of Oslo."}]', None),
    ],
)
def test_table_loader_reads_text_column(write_file, name, content, column):
    path = write_file(content, name=name)
    [pair] = Ingester(column, TERMS).iter_pairs(path)
    assert (pair.text, pair.document) == ("Bo, of Oslo.", f"{path.as_posix()}#7")


def test_ingest_reads_frame_and_workbook(tmp_path):
    frame = pd.DataFrame({"story": ["Bo saw Rome.", None, "Cy saw Oslo."]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.xlsx", tmp_path / "a.parquet"):
        assert ingest_mentions(source, column="story") == [("Bo", "Rome"), ("Cy", "Oslo")]


def test_ingest_accepts_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["Bo saw Rome."], daemon=True).start()
    assert ingest_mentions(pipe) == [("Bo", "Rome")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"Fine.\nZo\xeb", "line 2 is not UTF-8"),
        ("a.pdf", b"%PDF-1.7", "damaged or truncated PDF"),
        ("a.csv", "id,story\n1,Bo", "no column 'text' among 'id,story'"),
        ("a.csv", "id,text\n1,Bo, of Oslo", "row 2: it has 3 cells"),
        ("a.jsonl", '{"text": ["Bo"]}', "line 1: its text is a list"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: it holds half of an emoji"),
    ],
)
def test_invalid_file_raises_error_or_is_skipped(write_file, caplog, name, content, cause):
    paths = [write_file("Bo saw Rome.", name="good.txt"), write_file(content, name=name)]
    with pytest.raises(InvalidInputError, match=f"{name}.*{cause}"):
        next(Ingester(terms=TERMS).iter_pairs(paths))
    assert ingest_mentions(paths, skip_bad_rows=True) == [("Bo", "Rome")]
    assert caplog.text.count(cause) == 1


def test_ignored_files_are_counted_in_warning(write_file, tmp_path, caplog):
    write_file("Bo saw Rome.", name="a.txt"), write_file(b"GIF89a", name="b.gif")
    write_file("Cy saw Oslo.", name=".git/c.txt")
    assert ingest_mentions(tmp_path) == [("Bo", "Rome")]
    assert "1 of 2 files, such as b.gif" in caplog.text


def test_duplicate_sentences_yield_one_closest_pair(write_file):
    text = "Bo, or so they say of Bo, saw Rome."
    frame = al_loop.ingest(write_file(f"{text}\n\n{text.replace(' ', '  ')}"), terms=TERMS)
    assert [pair.head.start for pair in convert_frame_to_pairs(frame)] == [22]


def test_max_pairs_keeps_closest_and_logs_count(write_file, caplog):
    caplog.set_level("INFO")
    assert ingest_mentions(write_file("Bo of Oslo once went to see Cy of Rome."), max_pairs=2) == [
        ("Bo", "Oslo"),
        ("Cy", "Rome"),
    ]
    assert "Left out 4 distant pairs" in caplog.text


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["per, ORG"], [("Bo", "Cy"), ("Bo", "Acme"), ("Cy", "Acme")]),
        (["LOC:ORG", "DATE:ORG"], [("Acme", "Rome"), ("Acme", "1998")]),
    ],
)
def test_types_filter_pairs(write_file, tagger, types, expected):
    path = write_file("Bo and Cy run Acme of Rome since 1998.")
    assert ingest_mentions(path, None, ner=tagger, types=types) == expected
    with pytest.raises(ConfigurationError, match="Choose from: DATE, LOC, ORG, PER"):
        ingest_mentions(path, None, ner=tagger, types=["PERSON"])


def test_find_dates_matches_only_dates():
    dates = ["3 March 1998", "Sept. 4, 2001", "2020-01-31", "1/2/1999", "1960s", "May 5", "1850"]
    text = f"May paid $1998 for 2000.5 or 12000 of A1999 on {' and '.join(dates)}."
    assert [text[span.start : span.end] for span in find_dates(text)] == dates


@pytest.mark.parametrize(
    "content",
    [
        "New York\tLOC\tQ60\nyork\n\nUS\nZoë\n北京\n",
        "My terms\n\nName;Type;ID\n new york ;LOC;Q60\nYork;;\nUS\nZoe\u0308\n北京\n;;\n",
    ],
)
def test_terms_match_longest_whole_words(write_file, content):
    text = write_file("Zoëtrope took us to NEW  YORK, the US, York and 在北京的 with Zoë.")
    pairs = list(Ingester(terms=write_file(content, name="terms")).iter_pairs(text))
    assert (pairs[0].head_text, pairs[0].head.type, pairs[0].head.entity_id) == (
        "NEW  YORK",
        "LOC",
        "Q60",
    )
    assert [pair.tail_text for pair in pairs[:4]] == ["US", "York", "北京", "Zoë"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "lists no terms"),
        ("Bo,PER\n", "line 1: .* give it the header"),
        ("term,type\nBo,PER\nbo,ORG", "two types"),
        ("term,type\n,PER", "row 2: a term has"),
    ],
)
def test_invalid_term_file_error_names_cause(write_file, content, cause):
    with pytest.raises(InvalidInputError, match=f"terms.*{cause}"):
        ingest_mentions(write_file("Bo saw Rome."), write_file(content, name="terms"))


def test_ingest_command_prints_pairs_or_fails(write_file, tagger, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["ingest", str(write_file("Bo saw Rome.")), "--ner", tagger])
    out, err = capsys.readouterr()
    assert "Found 1 pairs" in err
    assert [pair.id for pair in read_pairs(write_file(out))] == [json.loads(out)["id"]]
    with pytest.raises(SystemExit, match="1"):
        main(["ingest", str(write_file("Bo saw nobody.")), "--ner", tagger])
    assert "no pairs among 1 mentions" in capsys.readouterr().err


def test_type_filter_ignores_case(write_file):
    terms = write_file("term,type\nAda,per\nBo,PER\nAcme,ORG\n", name="terms.csv")
    text = write_file("Ada runs Acme. Bo left Acme.", name="a.txt")
    assert list(al_loop.ingest(text, terms=terms, types="PER:ORG")["head"]) == ["Ada", "Bo"]
