"""Describes the model of a run's round in the terms of a saved model."""

from pathlib import Path, PureWindowsPath

from al_loop.db.database import Connection
from al_loop.db.repositories.closed_schema import read_closed_schema
from al_loop.db.repositories.relation_support import get_unsupported_relation_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import read_summary_records
from al_loop.db.repositories.run_state import MANIFEST, ORACLE_NAME
from al_loop.inference.encoder_reference import describe_encoder
from al_loop.inference.manifest import ModelManifest, SavedRelation
from al_loop.inference.model import Model
from al_loop.model.base import Classifier
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.document_update import has_documents
from al_loop.run_store.manifest import check_classifier, get_model_config, read_manifest
from al_loop.run_store.run_status import resolve_round_number
from al_loop.utils.files import AnyPath

_TEST_SCORE_TITLES = {
    "pairs": "test pairs",
    "accuracy": "test accuracy",
    "micro_f1": "test micro F1",
    "ece": "test calibration error",
    "precision": "test precision",
    "recall": "test recall",
    "f1": "test F1",
}


def describe_run_model(
    directory: RunDirectory, round_number: int | None = None
) -> tuple[ModelManifest, Path]:
    """Return the manifest and the checkpoint directory of a round's model.

    By default the round is the last, with the relations as they are named now.
    """
    with directory.read_database() as connection:
        resolved_number = resolve_round_number(connection, round_number)
        relation_schema = read_relation_schema(connection, round_number)
        closed_schema = read_closed_schema(connection, round_number)
        unsupported_ids = get_unsupported_relation_ids(connection, resolved_number)
        settings = MANIFEST.read(connection)
        training = _describe_training(connection, resolved_number)
    signatures = closed_schema.signatures if closed_schema else {}
    manifest = ModelManifest(
        kind="document" if has_documents(settings) else "uorex",
        unit="document" if has_documents(settings) else "pair",
        encoder=describe_encoder(get_model_config(settings).encoder),
        relations=tuple(
            SavedRelation.from_stored(
                each, signatures.get(each.id), is_supported=each.id not in unsupported_ids
            )
            for each in relation_schema
        ),
        closed_schema=closed_schema is not None,
        entity_source=settings.get("entity_source"),
        training=training,
    )
    return manifest, directory.get_checkpoint_path(resolved_number)


def load_run_model(
    run: AnyPath,
    round_number: int | None = None,
    device: str | None = None,
    classifier: type[Classifier] | None = None,
) -> Model:
    """Return a round's model. `classifier` must be the class that the run was started with."""
    directory = RunDirectory(run)
    manifest, checkpoint = describe_run_model(directory, round_number)
    check_classifier(read_manifest(directory), classifier)
    return Model(manifest, checkpoint, device, classifier)


def _describe_training(connection: Connection, round_number: int) -> dict[str, str | int | float]:
    summary = read_summary_records(connection)[round_number]
    # A local server may name its model by a path, of which only the last component is kept.
    oracle = PureWindowsPath(ORACLE_NAME.read(connection) or "").name
    scores = (summary.get("documents") or summary).get("test") or {}
    training = {"round": round_number, "labels": summary.get("labels"), "oracle": oracle or None}
    training |= {title: scores.get(key) for key, title in _TEST_SCORE_TITLES.items()}
    return {key: value for key, value in training.items() if value is not None}
