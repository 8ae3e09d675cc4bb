import datetime

import openpyxl
import pytest

from al_loop.data.pair import NO_RELATION
from al_loop.formats.reading import read_pairs
from tests.support.format_samples import get_error_message, read_facts

HOME = ("Ada", "Oslo", ("home",))


@pytest.mark.parametrize(
    "content",
    [
        'text,head,tail,relation\n"Ada, 9, is in Oslo",Ada,Oslo,home',
        'text, head, tail, relation\n"Ada, 9, is in Oslo", Ada, "Oslo", home',
        "sep=;\nTEXT;Head ;Tail;Relation;;\nAda, 9, is in Oslo;Ada;Oslo;home;;\n;;;;;\n",
        "Pairs\n\nn\tLabel\tSubject\tObject\tSentence\n\nx\thome\tAda\tOslo\tAda, 9, is in Oslo",
        "text|head|tail|relation\rAda, 9, is in Oslo|ADA| oslo|home\rtext|head|tail|relation\r",
        '"subject","text","head","tail","relation"\nRe: hi,"Ada, 9, is in Oslo",Ada,Oslo,home',
    ],
)
def test_table_variants_yield_same_pair(write_file, content):
    path = write_file(content)
    assert read_facts(path) == [HOME]
    assert next(read_pairs(path)).text == "Ada, 9, is in Oslo"


def test_unquoted_tsv_preserves_quotes(write_file):
    texts = ['"Hi," said Ada to Bo.', '"Open, said Ada to Bo.', "Ada saw Bo."]
    path = write_file("text\thead\ttail\n" + "".join(f"{text}\tAda\tBo\n" for text in texts))
    assert [pair.text for pair in read_pairs(path)] == texts


@pytest.mark.parametrize(
    ("row", "starts"),
    [
        ("Adam met Ada in Oslo,Ada,Oslo,", (9, 16)),
        ("Ada saw Ada in Oslo,Ada,Oslo,8.0", (8, 15)),
        ("Bank of Oslo is in Oslo,Bank of Oslo,Oslo,", (0, 19)),
        ('"Hi\r\n😀 Ada\u00a0King of Oslo",Ada King,Oslo,', (6, 18)),
        ("Zoe\u0308 of Oslo,Zoë,Oslo,", (0, 8)),
        ("李明住在北京。,李明,北京,", (0, 4)),
        ("يعيش أحمد بالقاهرة,أحمد,القاهرة,", (5, 11)),
    ],
)
def test_mentions_are_located(write_file, row, starts):
    (pair,) = read_pairs(write_file(f"text,head,tail,Head Start\n{row}"))
    assert (pair.head.start, pair.tail.start) == starts


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Ada saw Ada in Oslo,Ada,Oslo,", "head_start: 0 or 8"),
        ("Ada is in Oslo,Ada,Oslo,1", "are 'da '"),
        ("Ada is in Oslo,Ada,Oslo,first", "not a whole number"),
        ("Ada is in Oslo,Bo,Oslo,", "'Bo' is not in the text"),
        ("Ada is in Oslo,Ada", "tail is empty"),
        ("Ada, 9, is in Oslo,Ada,Oslo,", "6 cells"),
        ('"Ada is in Oslo,Ada,Oslo,\nBo met Cy,Bo,Cy,', "quote is left open"),
        ("Ada is in Oslo" + "." * 1_000_000 + ",Ada,Oslo,", "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_table_error_names_spreadsheet_row(write_file, row, cause):
    message = get_error_message(
        write_file(f'text,head,tail,head_start\n"Bo\nmet Cy",Bo,Cy,\n{row}')
    )
    assert "row 3: " in message
    assert cause in message


@pytest.mark.parametrize("column", ["tail_offset", "Object Start", "obj_begin"])
def test_offset_column_selects_occurrence(write_file, column):
    header = f"text,head,tail,{column}\n"
    (pair,) = read_pairs(write_file(header + "Bo left Oslo for Oslo,Bo,Oslo,17"))
    assert pair.tail.start == 17
    assert "occurs 2 times" in get_error_message(
        write_file(header + "Bo left Oslo for Oslo,Bo,Oslo,4")
    )
    # A token index is harmless where there is nothing to select.
    assert read_facts(write_file(header + "Bo left Oslo,Bo,Oslo,2")) == [("Bo", "Oslo", ())]


@pytest.mark.parametrize(
    ("value", "number_format", "text", "expected"),
    [
        (datetime.date(1998, 5, 3), "d mmmm yyyy", "13 May 1998 or 3 May 1998", "3 May 1998"),
        (datetime.date(1998, 6, 3), "[$-409]mmm\\ d\\,\\ yy;@", "Jun 3, 98", "Jun 3, 98"),
        (datetime.date(1998, 5, 3), "d-mmm-yy", "May 3, 1998", "May 3, 1998"),
        (datetime.date(1998, 5, 3), "mm-dd-yy", "5/3/1998", "5/3/1998"),
        (datetime.date(1998, 5, 1), "mmm-yy", "May 1998", "May 1998"),
        (datetime.time(14, 5), "h:mm AM/PM", "2:05 PM", "2:05 PM"),
        (0.25, "0%", "0.25, 125% or 25%", "25%"),
        (0.075, "0.00%", "7.5%", "7.5%"),
        (1500, "#,##0", "1,500,000 or 1,500", "1,500"),
        (1500, "#,##0", "1500", "1500"),
        (1234.5, '"$"#,##0.00_);("$"#,##0.00)', "$1,234.50", "$1,234.50"),
        (-2.5, "#,##0.00 [$€-407]", "-2,50 €", "-2,50 €"),
        (501, "00000", "00501", "00501"),
    ],
)
def test_workbook_mention_is_displayed_text(tmp_path, value, number_format, text, expected):
    workbook = openpyxl.Workbook()
    workbook.active.append(["text", "head", "tail"])
    workbook.active.append([f"Acme: {text}.", "Acme", value])
    workbook.active["C2"].number_format = number_format
    workbook.save(path := tmp_path / "pairs.xlsx")
    (pair,) = read_pairs(path)
    assert (pair.tail_text, pair.tail.end) == (expected, len(pair.text) - 1)


def test_duplicate_column_raises_error(write_file):
    assert "two columns" in get_error_message(write_file("text,head,tail,Head\nBo met Cy,Bo,Cy,Cy"))


def test_workbook_handles_titles_numbers_dates_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Pairs")
    for row in [
        ["Collected in May"],
        [],
        [None, "ID", "Text", "Head", "Tail", "Relation"],
        [None, 1, "Acme opened in 1998", "Acme", 1998.0, "inception"],
        [None, 2, "Bolt opened 2001-02-03", "Bolt", datetime.date(2001, 2, 3)],
        [None, 3, "Bo met Cy", "Bo", "Cy", "NA"],
    ]:
        sheet.append(row)
    sheet.merge_cells("F4:F5")
    workbook.save(path := tmp_path / "pairs.xlsx")
    assert read_facts(path) == [
        ("Acme", "1998", ("inception",)),
        ("Bolt", "2001-02-03", ("inception",)),
        ("Bo", "Cy", (NO_RELATION,)),
    ]
    assert [pair.id for pair in read_pairs(path)] == ["1", "2", "3"]

    second_sheet = workbook.create_sheet("More")
    second_sheet.append(["text", "head", "tail"])
    second_sheet.append(["Bo met Cy", "Bo", "Di"])
    workbook.save(path)
    assert "sheet 'More', row 2" in get_error_message(path)

    second_sheet["XFD1048576"] = "stray"
    workbook.save(path)
    assert "spans over" in get_error_message(path)
