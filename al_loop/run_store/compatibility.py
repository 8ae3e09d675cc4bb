"""Decides whether a command resumes the run in a directory."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

from al_loop.data.pair import Pair
from al_loop.exceptions import RunStateError
from al_loop.run_store.directory import RUNS_DIRECTORY, RunDirectory
from al_loop.run_store.document_update import (
    DOCUMENTS_KEY,
    describe_document_conflict,
    has_documents,
)
from al_loop.run_store.manifest import MUTABLE_SETTINGS, RunManifest, read_manifest
from al_loop.run_store.pool_update import diff_pool
from al_loop.utils.files import AnyPath

ORACLE_IDENTITY_SETTINGS = {
    f"oracle.{name}"
    for name in (
        "model",
        "base_url",
        "prompts",
        "temperature",
        "reasoning_effort",
        "max_tokens",
        "shortlist",
    )
}

_POOL_KEY = "data.pool"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRequest:
    """The properties of a command that are compared with a stored run.

    Attributes:
        name: The default name of the run's directory.
        pool: The pool's pairs, without labels.
        change_oracle: Accept differences in `ORACLE_IDENTITY_SETTINGS`.
        document_digests: The digest of each whole document, by name.
    """

    name: str
    manifest: RunManifest
    pool: Sequence[Pair]
    change_oracle: bool = False
    document_digests: Mapping[str, str] = field(default_factory=dict)


def choose_run_directory(out: AnyPath | None, request: RunRequest) -> RunDirectory:
    """Return `out`, or else the first compatible directory of runs/NAME, runs/NAME-2, ..."""
    if request.manifest["add"] and (out is None or not read_manifest(RunDirectory(out))):
        raise RunStateError("`add=True` needs a run to add to. Pass its directory as `out`.")
    if out is not None:
        return RunDirectory(out)
    directory = next(
        candidate
        for candidate in _iter_default_directories(request.name)
        if not (candidate.has_conflicting_files() or _is_database_missing(candidate))
        and not _find_conflicts(candidate, request)
    )
    default = RunDirectory(RUNS_DIRECTORY / request.name)
    if not directory.path.exists() and (keys := _find_conflicts(default, request)):
        log.warning(f"{default.path} is not resumed, as it differs in {', '.join(keys)}.")
    return directory


def find_stored_run(request: RunRequest) -> RunDirectory | None:
    """Return the first of runs/NAME, runs/NAME-2, ... that holds a run that `request` resumes."""
    directories = _iter_default_directories(request.name)
    for directory in takewhile(lambda directory: directory.path.exists(), directories):
        if read_manifest(directory) and not _find_conflicts(directory, request):
            return directory
    return None


def check_run_directory(directory: RunDirectory, request: RunRequest) -> None:
    """Raise `RunStateError`, naming each difference, if `directory` holds a different run."""
    if directory.has_conflicting_files():
        raise RunStateError(
            f"{directory.path} holds files that a run would overwrite. Pass another `out`."
        )
    if _is_database_missing(directory):
        raise RunStateError(
            f"{directory.path} holds a run's results, but its database is missing or empty. "
            f"Restore {directory.database.name} from a copy, or pass another `out`."
        )
    if not (keys := _find_conflicts(directory, request)):
        return
    stored = read_manifest(directory)
    if has_documents(stored) and not request.document_digests:
        raise RunStateError(
            f"{directory.path} holds a run on documents. Pass its `documents` again or, to train "
            "only on reviews, use `al-loop retrain`."
        )
    if request.document_digests and not has_documents(stored):
        raise RunStateError(f"{directory.path} holds a run on pairs. Pass another `out`.")
    if keys == [DOCUMENTS_KEY]:
        conflict = _describe_document_conflict(directory, request)
        raise RunStateError(f"{directory.path} holds a different run: {conflict}.")
    if request.name == "demo" and "data.test" in keys:
        raise RunStateError(
            f"{directory.path} holds a run of other data. Pass its `pool`, `known` and `test` "
            "again or, to train only on reviews, use `al-loop retrain`."
        )
    changes = "; ".join(
        f"{key} was {_format_value(stored.get(key))} and is now "
        f"{_format_value(request.manifest.get(key))}"
        for key in keys
    )
    remedy = "restore the stored value"
    if ORACLE_IDENTITY_SETTINGS.issuperset(keys):
        remedy = "add `change_oracle=True`"
    elif keys == [_POOL_KEY]:
        remedy = "`add=True` to keep the run's pairs and add these"
    raise RunStateError(
        f"{directory.path} holds a different run: {changes}. Pass another `out`, or {remedy}."
    )


def _iter_default_directories(name: str) -> Iterator[RunDirectory]:
    for suffix in count(1):
        yield RunDirectory(RUNS_DIRECTORY / (name if suffix == 1 else f"{name}-{suffix}"))


def _is_database_missing(directory: RunDirectory) -> bool:
    """Return whether predictions.jsonl is the only remaining copy of a run's labels."""
    return directory.predictions.exists() and not read_manifest(directory)


def _find_conflicts(directory: RunDirectory, request: RunRequest) -> list[str]:
    """List the keys that prevent a resume. A pool may gain pairs, or omit any with `add`."""
    stored = read_manifest(directory)
    keys = _diff_manifests(stored, request.manifest, request.change_oracle)
    if has_documents(stored) and request.document_digests:
        # The fingerprint is only that of the last command, so the documents are compared.
        keys = [key for key in keys if key != DOCUMENTS_KEY]
        if _describe_document_conflict(directory, request):
            keys.append(DOCUMENTS_KEY)
    if _POOL_KEY in keys:
        with directory.read_database() as connection:
            diff = diff_pool(connection, request.pool)
        if request.manifest["add"] or (diff.new_pairs and None not in diff.input_indices):
            keys.remove(_POOL_KEY)
    return keys


def _describe_document_conflict(directory: RunDirectory, request: RunRequest) -> str | None:
    with directory.read_database() as connection:
        return describe_document_conflict(
            connection, request.document_digests, allow_missing=request.manifest["add"]
        )


def _diff_manifests(stored: RunManifest, current: RunManifest, change_oracle: bool) -> list[str]:
    if not stored:
        return []
    if stored.get("recipe") != current["recipe"]:  # The preset's differences follow from this one.
        return ["recipe"]
    ignored = MUTABLE_SETTINGS | (ORACLE_IDENTITY_SETTINGS if change_oracle else set())
    if None in (stored.get("oracle.model"), current["oracle.model"]):
        ignored.add("oracle.model")  # The first model to be resolved is pinned.
    if (stored.get("pool_labels"), current["pool_labels"]) != ("keep", "gold"):
        ignored.add("pool_labels")  # Labels that the model has trained on cannot become gold.
    # A setting that only one manifest has was added or dropped by another release.
    return [
        key
        for key in stored | current
        if (key.startswith(("data.", "classifier")) or (key in stored and key in current))
        and key not in ignored
        and stored.get(key) != current.get(key)
    ]


def _format_value(value: object) -> str:
    return "not given" if value is None else str(value)
