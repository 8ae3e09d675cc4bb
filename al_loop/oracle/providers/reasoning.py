"""Separates a completion's answer from the reasoning that a server left before it."""

import json
import re

_OPENING_TAG = re.compile(r"\s*(<(think|thinking|thought)>|\[THINK\])")
_CLOSING_TAG = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]")


def strip_reasoning(text: str) -> str:
    """Return the text after the reasoning, whose opening tag may be missing."""
    answers = [text[match.end() :].strip() for match in _CLOSING_TAG.finditer(text)]
    if not answers:
        # JSON in reasoning that never ended is a draft, and not an answer.
        return "" if _OPENING_TAG.match(text) else text
    # The reasoning and the answer can both quote a closing tag from the user's text.
    return next(filter(_is_json, [text, *answers]), answers[-1])


def starts_with_answer(text: str) -> bool:
    """Return whether `text` starts with JSON, or with a code fence."""
    return text.lstrip().startswith(("{", "```"))


def _is_json(text: str) -> bool:
    try:
        json.loads(text.strip().strip("`").removeprefix("json"))
    except ValueError, RecursionError:
        return False
    return True
