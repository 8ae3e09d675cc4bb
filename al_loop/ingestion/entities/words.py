"""Segments and normalizes words for term matching, after UAX #29 and NFKC case folding."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

from al_loop.ingestion.word_breaks import UNSPACED

# Unlike that of `re`, this \w includes combining marks and joiners.
_WORD_CHARACTER = rf"[[\w\p{{N}}]--[{UNSPACED}]]"
# Invisible characters, such as a soft hyphen, are no word boundary (rule WB4).
_FORMAT_CHARACTER = r"[\p{Cf}--\u200b]"
# A run of katakana is a word (WB13), as is any other grapheme cluster of an unspaced script.
WORD = regex.compile(
    rf"(?:(?=\p{{Word_Break=Katakana}})\X)+"
    rf"|(?!\p{{Cf}}){_WORD_CHARACTER}+(?:{_FORMAT_CHARACTER}+{_WORD_CHARACTER}+)*"
    r"|(?![\s\p{Cf}])\X",
    regex.VERSION1,
)
# Punctuation inside a number or a word is no boundary (WB6, WB7, WB11, WB12). Possessives and
# elisions, as in "Acme's" and "d'Oslo", remain boundaries: UAX #29 leaves them to tailoring.
NON_BOUNDARY = regex.compile(
    r"""(?<=\d)[.,]\d | (?<=\d[.,])\d
    | (?<=\p{LC})\.\p{Ll} | (?<=\p{LC}\.)\p{Ll} | (?<=\b\p{Lu}\.)\p{Lu}\.
    | (?<=n)['’]t\b | (?<=\bO['’])\p{Lu} | (?<=\bO)['’]\p{Lu}""",
    regex.VERBOSE,
)
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_EQUIVALENT_CHARACTERS = str.maketrans(
    dict.fromkeys("\u2010\u2012\u2013\u2212", "-") | dict.fromkeys("’\u02bc", "'")
)
_HANGUL = regex.compile(r"\p{Hangul}")
# Korean writes case particles, auxiliary particles and the copula onto the noun.
_KOREAN_SUFFIXES = regex.compile(
    "(?:씨|님)?들?"
    "(?:에게서|한테서|에게|한테|에서|께서|께|에|으?로[서써]?|와|과|이?랑|하고|보다|처럼|만큼)?"
    "(?:부터|까지|마저|조차|밖에|마다|뿐|만){0,2}"
    "(?:[은는이가을를의도]|이?(?:나|나마|든지|라|라는|라고|라도|란|며|고|다|자|지만|면서)"
    "|인|인데|입니다|이에요|예요|(?:이었|였)(?:다|고|던|으며|지만|습니다))?"
)


@lru_cache(maxsize=100_000)
def normalize_word(word: str) -> str:
    """Fold the case and width of `word`, and its variants of the hyphen and the apostrophe."""
    folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", word)).casefold()
    # The dotted capital I folds to "i" and a combining dot, which no lowercase text has.
    folded = folded.replace("i\u0307", "i").translate(_EQUIVALENT_CHARACTERS)
    return unicodedata.normalize("NFKC", folded)


def iter_stems(word: str) -> Iterator[str]:
    """Yield `word`, and then each prefix that only Korean particles follow, longest first."""
    yield word
    if _HANGUL.match(word[-1]):
        for length in range(len(word) - 1, 0, -1):
            if _KOREAN_SUFFIXES.fullmatch(unicodedata.normalize("NFC", word[length:])):
                yield word[:length]
