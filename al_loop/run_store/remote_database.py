"""Links a run directory to a schema on a PostgreSQL server."""

import logging
import re
import secrets
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from al_loop.db.database import Database
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.db.transfer import is_database_unused, transfer_database
from al_loop.db.url import DatabaseUrl
from al_loop.exceptions import ConfigurationError, RunStateError
from al_loop.run_store.directory import RUNS_DIRECTORY, RunDirectory
from al_loop.utils.files import AnyPath, atomic_write_text

log = logging.getLogger(__name__)


def connect(url: str, out: AnyPath | None = None) -> Path:
    """Create a directory linked to a run on a server, for review, import and export.

    Args:
        url: The URL that `run` printed, with your own user name.
        out: The directory to create. By default, one under `runs/` that is named after the schema.

    Returns:
        The path of the directory.
    """
    address = DatabaseUrl.parse(url)
    if address.schema is None:
        raise ConfigurationError(
            "The URL names no run. End it with the ?schema=NAME that `run` printed."
        )
    with Database(str(address), create=False) as database, database.read() as connection:
        if not MANIFEST.read(connection):
            raise RunStateError(f"{address} holds no run. Check the database and the schema.")
    directory = RunDirectory(RUNS_DIRECTORY / address.schema if out is None else out)
    if directory.has_conflicting_files() or (
        directory.has_run() and directory.get_database_url() != address
    ):
        raise RunStateError(
            f"{directory.path} holds other files or another run. Pass another `out`."
        )
    _write_database_url(directory, address)
    return directory.path


def attach_database(directory: RunDirectory, address: DatabaseUrl) -> None:
    """Create a schema for the run in `directory`, and copy its SQLite tables there."""
    if stored_url := directory.get_database_url():
        if address not in (stored_url, replace(stored_url, schema=None)):
            raise RunStateError(
                f"{directory.path} keeps its run in {stored_url}. Omit `database`, or if the "
                f"server has moved, edit {directory.database_url_path}."
            )
        return
    # Directory names such as runs/pool are common, so a random suffix makes the schema unique.
    words = re.findall("[a-z0-9]+", directory.path.resolve().name.lower()[:40])
    schema = address.schema or "_".join(["run", *words, secrets.token_hex(3)])
    address = replace(address, schema=schema)
    with Database(str(address)) as server, ExitStack() as stack:
        if not server.fetch(is_database_unused):
            raise RunStateError(f"{address} is in use already. Name another schema, or none.")
        if directory.has_run():
            stack.enter_context(
                transfer_database(stack.enter_context(directory.open_database()), server)
            )
            log.info(f"Copied {directory.database} to the server. The file is no longer used.")
        _write_database_url(directory, address)
    log.info(f"To review from another machine: al-loop connect '{address}'")


def _write_database_url(directory: RunDirectory, address: DatabaseUrl) -> None:
    directory.path.mkdir(parents=True, exist_ok=True)
    atomic_write_text(directory.database_url_path, f"{address}\n")
