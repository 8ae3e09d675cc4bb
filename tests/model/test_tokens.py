import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.data.pair import Pair, Span
from al_loop.exceptions import ConfigurationError
from al_loop.model.encoders.tokenization import PairTokenizer
from tests.support.tiny_encoder import build_tiny_tokenizer

TOKENIZER = build_tiny_tokenizer()


PROMPT = "{head} {mask} {tail}."


def tokenize_pair(text, head, tail, prompt="", max_length=24):
    spans = [Span(text.index(word), text.index(word) + len(word)) for word in (head, tail)]
    return PairTokenizer(TOKENIZER, prompt, max_length, max_tokens=100)([Pair("p", text, *spans)])[
        0
    ]


def decode_spans(tokens):
    span_tokens = [
        TOKENIZER.convert_ids_to_tokens(tokens.ids[a:b].tolist()) for a, b in tokens.spans
    ]
    return ["".join(span).replace("##", "") for span in span_tokens]


filler = st.lists(
    st.sampled_from(["of ", "the ", "🙂 ", "\r\n", "\u00a0", "中 "]), max_size=8
).flatmap(
    lambda words: st.sampled_from([1, 3, 200]).map(lambda times: " " + "".join(words) * times)
)


@given(filler, filler, filler, st.booleans(), st.booleans())
def test_truncation_keeps_both_entities(before, between, after, swap, prompt):
    head, tail = ("Oslo", "Ada Byron") if swap else ("Ada Byron", "Oslo")
    tokens = tokenize_pair(f"{before}Ada Byron{between}Oslo{after}", head, tail, PROMPT * prompt)
    expected = [name.lower().replace(" ", "") for name in (head, tail)]
    assert decode_spans(tokens) == expected + ["[MASK]"] * prompt
    assert len(tokens.ids) <= 24


def test_truncation_keeps_tokens_between_entities():
    tokens = tokenize_pair("a " * 50 + "Ida " + "b " * 12 + "Oz" + " c" * 50, "Ida", "Oz")
    assert TOKENIZER.convert_ids_to_tokens(tokens.ids.tolist()).count("b") == 12


def test_distant_entities_are_retained():
    assert decode_spans(tokenize_pair("Ada " + "la " * 350_000 + "Oslo", "Ada", "Oslo")) == [
        "ada",
        "oslo",
    ]


def test_nested_entities_have_overlapping_spans():
    tokens = tokenize_pair("The Bank of Oslo opened.", "Bank of Oslo", "Oslo")
    assert decode_spans(tokens) == ["bankofoslo", "oslo"]


def test_entity_without_tokens_becomes_unknown_token():
    assert decode_spans(tokenize_pair("So \u200b met Ada.", "\u200b", "Ada")) == ["[UNK]", "ada"]


@st.composite
def draw_pairs(draw):
    words = st.sampled_from(["Oslo", " ", "\u200b", "中", "a b ", "."])
    text = "".join(draw(st.lists(words, min_size=1, max_size=12)))
    starts = [draw(st.integers(0, len(text) - 1)) for _ in range(2)]
    return Pair("p", text, *(Span(x, draw(st.integers(x + 1, len(text)))) for x in starts))


@given(st.lists(draw_pairs(), min_size=1, max_size=6))
def test_tokens_do_not_depend_on_batch(pairs):
    tokenizer = PairTokenizer(TOKENIZER, PROMPT, 24, 100)
    for pair, actual in zip(pairs, tokenizer(pairs), strict=True):
        [expected] = tokenizer([pair])
        assert (actual.ids.tolist(), actual.spans) == (expected.ids.tolist(), expected.spans)
        assert all(0 < start < end < len(actual.ids) for start, end in actual.spans)


def test_stored_padding_and_truncation_are_ignored():
    tokenizer = build_tiny_tokenizer()
    tokenizer.backend_tokenizer.enable_padding(length=16)
    tokenizer.backend_tokenizer.enable_truncation(2)
    [tokens] = PairTokenizer(tokenizer, "", 24, 100)([Pair("p", "a b c", Span(0, 1), Span(4, 5))])
    assert tokenizer.convert_ids_to_tokens(tokens.ids.tolist()) == ["[CLS]", *"abc", "[SEP]"]


def test_special_tokens_in_text_are_not_parsed():
    tokens = tokenize_pair("Ada wrote [MASK] in Oslo.", "Ada", "Oslo", prompt=PROMPT, max_length=60)
    assert list(tokens.ids).count(TOKENIZER.mask_token_id) == 1


def test_long_entities_extend_window_up_to_max_tokens(caplog):
    assert decode_spans(tokenize_pair("a " * 40 + "in Oslo", "a " * 40, "Oslo")) == [
        "a" * 40,
        "oslo",
    ]
    assert not caplog.text
    head, tail = decode_spans(tokenize_pair("a " * 120 + "in Oslo", "a " * 120, "Oslo"))
    assert (set(head), tail) == ({"a"}, "oslo")
    assert "Pair 'p': its entities exceed the encoder's" in caplog.text


def test_tokenizer_without_special_tokens_needs_prompt_without_mask():
    tokenizer = build_tiny_tokenizer()
    tokenizer.cls_token = tokenizer.sep_token = tokenizer.mask_token = None
    pairs = [Pair("p", "a b c", Span(0, 1), Span(4, 5))]
    [tokens] = PairTokenizer(tokenizer, "", 24, 100)(pairs)
    assert tokenizer.convert_ids_to_tokens(tokens.ids.tolist()) == ["a", "b", "c"]
    assert tokens.spans == ((0, 1), (2, 3))
    with pytest.raises(ConfigurationError, match=r"`prompt`.*no mask token"):
        PairTokenizer(tokenizer, PROMPT, 24, 100)(pairs)
