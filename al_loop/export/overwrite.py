"""Checks that an export replaces none of a run's files, inputs or aliases."""

from collections.abc import Sequence
from pathlib import Path

from al_loop.data.pair import get_content_key
from al_loop.db.repositories.pairs import get_distinct_pairs
from al_loop.exceptions import ConfigurationError, UserError
from al_loop.export.aliases import (
    Alias,
    can_rewrite_aliases,
    has_alias_header,
    list_aliases,
    read_aliases,
)
from al_loop.formats.input_file import open_input_file
from al_loop.formats.reading import read_pairs
from al_loop.run_store.directory import RunDirectory, is_same_path

# Every export that can be read back as pairs has one of these near its start.
_EXPORT_MARKERS = ("labelled_by", '"h":{"name":')


def check_export_path(
    path: Path, run_directory: RunDirectory, aliases_path: Path, alias_rows: Sequence[Alias] | None
) -> None:
    """Raise ConfigurationError if writing `path` would lose data.

    Args:
        path: A file that the export is about to write.
        run_directory: The exported run. Any other run that contains `path` is protected too.
        aliases_path: The alias file that the export reads.
        alias_rows: The rows to be written if the format is aliases, and otherwise None.
    """
    check_outside_runs(path, run_directory)
    if _is_run_input(path, run_directory):
        raise ConfigurationError(f"{path} holds input pairs of this run. Pass another `out`.")
    reserved = (aliases_path, *(run.aliases for run in _list_runs(path, run_directory)))
    if not (any(is_same_path(path, each) for each in reserved) or _is_alias_table(path)):
        return
    if alias_rows is None:
        raise ConfigurationError(
            f'{path} is an alias file, which only `format="aliases"` writes. Pass another `out`.'
        )
    if not path.is_file():
        return
    if missing := set(list_aliases(read_aliases(path))).difference(alias_rows):
        raise ConfigurationError(
            f"{path} has {len(missing):,} aliases that this export would drop. Pass "
            f'`aliases="{path}"` to keep them, or another `out`.'
        )
    if not can_rewrite_aliases(path):
        raise ConfigurationError(
            f"{path} has titles, columns or formatting that this export would drop. Pass another "
            "`out`, and copy the new rows from there."
        )


def check_outside_runs(path: Path, run_directory: RunDirectory) -> None:
    """Raise ConfigurationError if `run_directory`, or a run that contains `path`, owns `path`."""
    if any(run.owns_path(path) for run in _list_runs(path, run_directory)):
        raise ConfigurationError(f"{path} is one of the run's own files. Pass another `out`.")


def _list_runs(path: Path, run_directory: RunDirectory) -> list[RunDirectory]:
    return [run_directory, *filter(RunDirectory.has_run, map(RunDirectory, path.resolve().parents))]


def _is_alias_table(path: Path) -> bool:
    try:
        return path.is_file() and has_alias_header(path)
    except UserError:  # Not a table at all, such as a binary file.
        return False


def _is_run_input(path: Path, run_directory: RunDirectory) -> bool:
    """Return whether the run contains the first pair in `path`. A run stores no file names."""
    if not path.is_file():
        return False
    try:
        with open_input_file(path) as source:
            if any(marker in source.prefix for marker in _EXPORT_MARKERS):
                return False
        first = next(iter(read_pairs(path)), None)
    except UserError:
        return False
    with run_directory.read_database() as connection:
        return first is not None and any(
            get_content_key(pair) == get_content_key(first)
            for split in ("known", "pool", "test")
            for pair in get_distinct_pairs(connection, split).values()
        )
