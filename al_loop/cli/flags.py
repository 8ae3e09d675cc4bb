"""Shows the parameters that a library message names as the flags of the current command."""

import re
from collections.abc import Iterable

_PARAMETER = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
_current_flags: set[str] = set()


def set_current_flags(flags: Iterable[str]) -> None:
    """Record the flags of the command that is about to run."""
    _current_flags.clear()
    _current_flags.update(flags)


def format_flags(message: str) -> str:
    """Replace `min_precision` by --min-precision, `add=True` by --add, `seed=1` by --seed 1."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        flag = f"--{name.replace('_', '-')}"
        if flag not in _current_flags:
            return match[0]
        return flag if value in (None, "True") else f"{flag} {value.strip('"')}"

    return _PARAMETER.sub(format_flag, message)
