"""The settings and data hashes that a run stores, and that are checked when it resumes."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from al_loop.config import Settings, flatten_settings
from al_loop.db.database import Connection
from al_loop.db.repositories.rounds import read_summary_records
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.exceptions import ConfigurationError
from al_loop.model.config import ModelConfig
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.providers.openai.endpoint import Endpoint
from al_loop.run_store.directory import RunDirectory
from al_loop.utils.files import AnyPath, atomic_write_text
from al_loop.utils.plugins import get_qualified_name
from al_loop.utils.text import format_usd

# These settings may change on resume: they affect a run's length and speed, not its stored rounds.
MUTABLE_SETTINGS = {
    "rounds",
    "budget",
    "device",
    "stop_below",
    "add",
    "skip_bad_rows",
    "oracle.batch",
    "oracle.offline",
    "oracle.timeout",
    "oracle.concurrency",
    "oracle.input_price",
    "oracle.cached_price",
    "oracle.output_price",
    "oracle.shutdown_date",
}

_ENTITY_SOURCES = ("entity_types", "terms", "ner")

RunManifest = dict[str, Any]

log = logging.getLogger(__name__)


def build_manifest(settings: Settings, fingerprints: Mapping[str, str]) -> RunManifest:
    """Return the flattened settings and the `fingerprints`, without secrets or file names."""
    manifest = flatten_settings(settings)
    has_endpoint = settings.oracle.kind == "openai"
    manifest["oracle.base_url"] = _identify_endpoint(settings.oracle) if has_endpoint else None
    if source := next((name for name in _ENTITY_SOURCES if getattr(settings, name)), None):
        manifest["entity_source"] = source
    if "relations" in fingerprints:
        manifest["relations"] = "a file"
    if settings.oracle.prompts:
        files = sorted(settings.oracle.prompts.glob("*.jinja"))
        digest = hashlib.sha256(b"\0".join(file.read_bytes() for file in files))
        manifest["oracle.prompts"] = f"hash {digest.hexdigest()[:16]}"
    return manifest | {f"data.{split}": value for split, value in fingerprints.items()}


def read_manifest(directory: RunDirectory) -> RunManifest:
    """Return the stored manifest. It is empty until round 0 ends, so such a run may be replaced."""
    if not directory.has_run():
        return {}
    with directory.read_database() as connection:
        if not read_summary_records(connection):
            return {}
        stored = MANIFEST.read(connection)
    # A model setting that the run predates must conflict with any value but its former one.
    return stored | {f"model.{key}": value for key, value in vars(get_model_config(stored)).items()}


def write_manifest(connection: Connection, directory: RunDirectory, manifest: RunManifest) -> None:
    """Store `manifest` in the database, with a copy in settings.json."""
    MANIFEST.write(connection, manifest)
    atomic_write_text(directory.settings, json.dumps(manifest, indent=2) + "\n")


def check_classifier(stored: RunManifest, classifier: type | None) -> None:
    """Raise `ConfigurationError` unless the stored run was trained with `classifier`."""
    expected, actual = stored.get("classifier"), classifier and get_qualified_name(classifier)
    if expected != actual:
        remedy = "Pass that class as `classifier` in Python." if expected else "Omit `classifier`."
        raise ConfigurationError(
            f"The run was trained with the classifier {expected or 'UOREX'}, got "
            f"{actual or 'the default'}. {remedy}"
        )


def is_same_model(config: OracleConfig, stored: RunManifest) -> bool:
    """Return whether `config` has the stored run's endpoint, and its model if one is pinned."""
    if config.kind != "openai":
        return config.kind == stored.get("oracle.kind")
    pinned_model = stored.get("oracle.model")
    is_same_name = None in (config.model, pinned_model) or config.model == pinned_model
    return is_same_name and _identify_endpoint(config) == stored.get("oracle.base_url")


def restore_settings(settings: Settings, stored: RunManifest) -> Settings:
    """Fill in the model, the prices and `pool_labels` from `stored`, where they are None."""
    if not stored:
        return settings
    oracle = replace(settings.oracle, model=settings.oracle.model or stored.get("oracle.model"))
    input_price, output_price = stored.get("oracle.input_price"), stored.get("oracle.output_price")
    is_omitted = oracle.input_price is None and oracle.output_price is None
    if is_omitted and input_price is not None and output_price is not None:
        if is_same_model(oracle, stored):
            oracle = replace(oracle, input_price=input_price, output_price=output_price)
            if oracle.cached_price is None:
                oracle = replace(oracle, cached_price=stored.get("oracle.cached_price"))
        else:
            log.warning(
                f"The run's prices ({format_usd(input_price)} input, {format_usd(output_price)} "
                "output) were for another model or server, and no longer apply. To replace them, "
                "pass `input_price` and `output_price`."
            )
    # A run stored without this setting held the pool's labels out as gold.
    pool_labels = settings.pool_labels or stored.get("pool_labels", "gold")
    return settings.model_copy(update={"oracle": oracle, "pool_labels": pool_labels})


def get_model_config(stored: RunManifest) -> ModelConfig:
    """Return the stored model settings. A newer field's default reproduces the older behaviour."""
    values = {f.name: stored.get(f"model.{f.name}", f.default) for f in fields(ModelConfig)}
    return ModelConfig(**values)


def read_stored_preset(out: AnyPath | None) -> dict[str, ModelConfig]:
    """Return the recipe as stored in `out`, so that the run resumes after the recipe changes."""
    stored = {} if out is None else read_manifest(RunDirectory(out))
    return {stored["recipe"]: get_model_config(stored)} if stored else {}


def _identify_endpoint(config: OracleConfig) -> str:
    endpoint = Endpoint.from_config(config)  # A local server may restart on another port.
    return "a local server" if endpoint.is_local else endpoint.url
