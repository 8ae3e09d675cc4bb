"""Term matching, words that a line break splits, NER repairs and dates."""

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from al_loop.data.pair import Span
from al_loop.ingestion.entities.dates import find_dates
from al_loop.ingestion.entities.names import repair_names
from al_loop.ingestion.entities.terms import load_terms
from al_loop.ingestion.ingester import Ingester
from al_loop.ingestion.word_breaks import Vocabulary, join_split_words


def get_mentions(text, spans):
    return [text[span.start : span.end] for span in spans]


@pytest.mark.parametrize(
    ("term", "text", "expected"),
    [
        ("서울", "서울에서는 서울대학교와 서울의 서울역", ["서울", "서울"]),
        ("한빛 전자", "한빛 전자로부터", ["한빛 전자"]),
        ("IBM", "IBM은 IBM사업", ["IBM"]),
        ("서울", unicodedata.normalize("NFD", "서울을"), [unicodedata.normalize("NFD", "서울")]),
        ("IL-6", "IL‑6, il‐6x, ＩＬ－６", ["IL‑6", "ＩＬ－６"]),
        ("ガス", "ｶﾞｽの ガスタービン 都市ガス", ["ｶﾞｽ", "ガス"]),
        ("Straße", "STRASSE", ["STRASSE"]),
        ("Οδός", "ΟΔΌΣ", ["ΟΔΌΣ"]),
        ("İzmir", "izmir İZMİR'de", ["izmir", "İZMİR"]),
        ("Boeing 7", "Boeing 7.5 and Boeing 7.", ["Boeing 7"]),
        ("Acme", "acme.com, www.acme, Acme's", ["Acme"]),
        ("Don", "Don't, Don", ["Don"]),
        ("Neill", "O'Neill d'Neill", ["Neill"]),
    ],
)
def test_term_matches_by_unicode_rules(term, text, expected):
    assert get_mentions(text, load_terms([term])(text)) == expected


def test_turkish_capital_i_is_dotless():
    assert get_mentions("KIRIKKALE", load_terms(["Kırıkkale"], "tr")("KIRIKKALE")) == ["KIRIKKALE"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n  "])
@pytest.mark.parametrize(
    ("wrapped", "term"),
    [
        ("Norvik Pharma-|ceuticals", "Norvik Pharmaceuticals"),
        ("Hewlett-|Packard", "Hewlett-Packard"),
        ("Trond\u00ad|heim", "Trondheim"),
        ("Mc-|Donald", "McDonald"),
        ("beta-|carotene", "beta-carotene"),
        ("IL-|6", "IL-6"),
    ],
)
def test_line_end_hyphen_loses_no_term(write_file, wrapped, term, newline):
    path = write_file(f"Bo wrote about {wrapped} in May.".replace("|", newline))
    (pair,) = Ingester(terms=["Bo", term]).iter_pairs(path)
    assert (pair.text, pair.tail_text) == (f"Bo wrote about {term} in May.", term)


def test_offsets_stay_true_if_no_mention_is_split(write_file):
    text = "Bo wrote a long and rather unneces-\nsary letter to Cy."
    (pair,) = Ingester(terms=["Bo", "Cy"]).iter_pairs(write_file(text))
    assert (pair.text, pair.tail.start) == (text.replace("\n", " "), text.index("Cy"))


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (
            "工程师林晓已经正式加入了青山\n科技，并且将在下个月搬到杭州\n工作。",
            ["林晓", "青山科技", "杭州"],
        ),
        (
            "技術者の田辺は先月からノルビ\nックで働き始め、来月には札幌\nへ移る。",
            ["田辺", "ノルビック", "札幌"],
        ),
    ],
)
def test_wrapped_unspaced_text_is_one_sentence(write_file, text, terms):
    pairs = list(Ingester(terms=terms, language="zh").iter_pairs(write_file(f"新闻\n{text}")))
    assert [pair.text for pair in pairs] == [text.replace("\n", "")] * 3


@pytest.mark.parametrize(
    ("source", "context", "expected"),
    [
        ("Pharma-\nceuticals", "", "Pharmaceuticals"),
        ("Oslo-\nbased", "", "Oslo-based"),
        ("pre-\nand post-war", "", "pre- and post-war"),
        ("co-\nwrote", "She co-wrote it.", "co-wrote"),
        ("co-\nwrote", "co-\nwrote " + "a line\n" * 30, "co-wrote"),
        ("한빛\n전자를 서울\n에서", "한빛전자", "한빛전자를 서울 에서"),
    ],
)
def test_split_word_is_spelled_by_context(source, context, expected):
    assert (
        join_split_words(source, source.replace("\n", " "), [Vocabulary(context)]).text == expected
    )


@settings(derandomize=True)
@given(st.text("aB-\u00ad\n 山1", max_size=20))
def test_restored_spans_cover_the_same_characters(source):
    text = source.replace("\n", " ")
    joined = join_split_words(source, text, [])
    spans = [Span(index, index + 1) for index in range(len(joined.text))]
    assert "".join(get_mentions(text, joined.restore_spans(spans))) == joined.text


@pytest.mark.parametrize(
    ("marked_text", "entity_type", "expected"),
    [
        ("[Jean]-[Luc O'Dwyer] met [Ban Ki]-[moon]", "PER", ["Jean-Luc O'Dwyer", "Ban Ki-moon"]),
        ("[Mary-][Kate] and [O]'[Neill]", "PER", ["Mary-Kate", "O'Neill"]),
        ("the [Clinton]-[Gore] ticket", "PER", ["Clinton", "Gore"]),
        ("[Ada King]-[Bo Holm]", "PER", ["Ada King", "Bo Holm"]),
        ("[Oslo]-[Bergen]", "LOC", ["Oslo", "Bergen"]),
        ("a song, I'[ll Wait], by We '[re Here]", "MISC", ["I'll Wait", "We 're Here"]),
        ("[I]'[ll Wait]", "MISC", ["I'll Wait"]),
        ("[The] band [of the] town we'[ll] see", "ORG", []),
        ("[The Who], [IT], [La Paz] and O'[Hare]", "ORG", ["The Who", "IT", "La Paz", "O'Hare"]),
    ],
)
def test_repair_names_joins_parts_and_drops_fragments(marked_text, entity_type, expected):
    text = re.sub(r"[\[\]]", "", marked_text)
    spans = [
        Span(match.start() - 2 * index, match.end() - 2 * index - 2, entity_type)
        for index, match in enumerate(re.finditer(r"\[.*?\]", marked_text))
    ]
    assert get_mentions(text, repair_names(text, spans)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Acme hired 1500 workers in 1998.", ["1998"]),
        ("It has 2000 new employees, 1200 people and over 1800 of them.", []),
        ("He won the 1500 m race, and paid 2000 euros.", []),
        ("In 1998 workers struck, and the 2004 elections followed.", ["1998", "2004"]),
        ("1998 was calm, and 1999 has been too.", ["1998", "1999"]),
    ],
)
def test_quantity_is_not_a_date(text, expected):
    assert get_mentions(text, find_dates(text)) == expected
