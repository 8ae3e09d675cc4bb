"""Synonyms of the label column, placeholder labels, and the `reversed` flag."""

import re

from al_loop.data.relation_names import format_relation_label, parse_relation_label
from al_loop.formats.rows import InvalidRowError
from al_loop.utils.text import quote_text

LABEL_SYNONYMS = (
    "label",
    "labels",
    "gold_label",
    "gold_relation",
    "predicate",
    "predicate_label",
    "predicate_name",
    "property",
    "rel",
    "rel_type",
    "relations",
    "relation_label",
    "relation_name",
    "relation_type",
    "relationship",
    "relationship_type",
)
"""Column names that are read as `relation`. `type` and `category` often hold other data."""

# Dashes, question marks and dots, and what spreadsheets and databases write for a missing value.
_PLACEHOLDER = re.compile(
    r"[\s?？¿.…_*/\u2010-\u2015\u2212\uff0d-]*|null|nan|<na>|\\n|\[\]|tb[acd]|todo|unlabell?ed"
    r"|#(n/a|name\?|null!|num!|ref!|value!|div/0!)",
    re.IGNORECASE,
)
_TRUE_VALUES = {"true", "t", "yes", "y", "1", "1.0"}
_FALSE_VALUES = {"false", "f", "no", "n", "0", "0.0", ""}


def is_placeholder(label: str) -> bool:
    """Return whether `label` marks a missing label, as `-` and `?` do."""
    return _PLACEHOLDER.fullmatch(label) is not None


def apply_reversed_flag(labels: tuple[str, ...], flag: object) -> tuple[str, ...]:
    """Invert each label's direction if `flag`, the value of the field `reversed`, is true.

    The direction is part of the label, so the spans and the pair's id do not depend on it.

    Raises:
        InvalidRowError: `flag` is not a Boolean in any known spelling.
    """
    if flag is None or (value := str(flag).strip().casefold()) in _FALSE_VALUES:
        return labels
    if value not in _TRUE_VALUES:
        raise InvalidRowError(f"reversed is {quote_text(str(flag))}. Write true or false.")
    parsed = (parse_relation_label(label.strip()) for label in labels)
    return tuple(format_relation_label(name, not is_reversed) for name, is_reversed in parsed)
