"""Combines a call's settings, data and plug-ins into what a stored run is compared with."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from al_loop.api.inputs import RunInputs
from al_loop.config import ConfigSource, Settings, load_settings
from al_loop.db.answer_cache import AnswerCache
from al_loop.model.config import RECIPES
from al_loop.oracle.base import Oracle
from al_loop.oracle.factory import resolve_model
from al_loop.oracle.providers.base import LLMProvider, get_provider_id
from al_loop.query_strategies.registry import STRATEGIES
from al_loop.run_store.compatibility import RunRequest, choose_run_directory, find_stored_run
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import build_manifest, read_manifest, read_stored_preset
from al_loop.utils.files import AnyPath
from al_loop.utils.plugins import get_qualified_name

# Earlier defaults, oldest first: `selection`, and the model's settings that have changed since.
_RELEASED_DEFAULTS: list[tuple[str, dict[str, Any]]] = [
    ("confidence", {"classifier_decay": 0.02, "int8": False, "known_per_relation": 64}),
    ("coverage", {"known_per_relation": 24}),
]
# The settings that those runs lack, and the values with which they were trained.
_ADDED_MODEL_SETTINGS: dict[str, Any] = {"pool_last_layer": True, "feature_width": 768}


def load_run_settings(
    config: ConfigSource | None,
    options: Mapping[str, Any],
    out: AnyPath | None,
    provider: LLMProvider | None,
    *,
    demo: bool,
    has_documents: bool = False,
) -> Settings:
    """Load the settings of `run` or `plan`. The name of a `provider` is used as the model."""
    presets = read_stored_preset(out)
    settings = load_settings(
        config, options, demo=demo and not provider, has_documents=has_documents, presets=presets
    )
    # Only a built-in name is restored, because any other `selection` executes code.
    if (
        out is not None
        and (name := read_manifest(RunDirectory(out)).get("selection")) in STRATEGIES
    ):
        settings = _set_default_selection(settings, name)
    if provider is None:
        return settings
    model = resolve_model(settings.oracle, open_cache=AnswerCache, provider=provider)
    return settings.model_copy(update={"oracle": replace(settings.oracle, model=model)})


def choose_run(
    out: AnyPath | None, settings: Settings, inputs: RunInputs, **request_options: Any
) -> tuple[RunDirectory, Settings]:
    """Return the directory of a call's run, and the settings that start or resume it.

    Without `out`, a run that the same call started under earlier defaults resumes with those.
    """
    if out is None and not (settings.add or inputs.documents):
        for released in _iter_released_settings(settings):
            if directory := find_stored_run(build_request(released, inputs, **request_options)):
                return directory, released
    return choose_run_directory(out, build_request(settings, inputs, **request_options)), settings


def build_request(
    settings: Settings,
    inputs: RunInputs,
    *,
    change_oracle: bool,
    oracle: Oracle | None = None,
    provider: LLMProvider | None = None,
    classifier: type | None = None,
) -> RunRequest:
    """Describe a call for comparison with a stored run. The manifest names each plug-in."""
    manifest = build_manifest(settings, inputs.fingerprints)
    if oracle:
        manifest |= {"oracle.kind": "own", "oracle.base_url": None}
    if provider:
        manifest["oracle.base_url"] = get_provider_id(provider)
    if classifier:
        manifest["classifier"] = get_qualified_name(classifier)
    return RunRequest(
        inputs.name, manifest, inputs.unlabelled_pool, change_oracle, inputs.document_digests
    )


def _set_default_selection(settings: Settings, selection: str) -> Settings:
    if "selection" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"selection": selection})


def _iter_released_settings(settings: Settings) -> Iterator[Settings]:
    """Yield `settings` with each subset of a release's model defaults restored, largest first.

    A value that equals today's default may have been passed explicitly to the stored run.
    """

    def filter_defaults(defaults: dict[str, Any]) -> dict[str, Any]:
        """Keep the entries whose setting still has today's default value."""
        current = vars(RECIPES["default"])
        return {k: v for k, v in defaults.items() if getattr(settings.model, k) == current[k]}

    model = replace(settings.model, **filter_defaults(_ADDED_MODEL_SETTINGS))
    for selection, defaults in _RELEASED_DEFAULTS:
        released = _set_default_selection(settings, selection)
        items = filter_defaults(defaults).items()
        for count in range(len(items), -1, -1):
            for subset in combinations(items, count):
                yield released.model_copy(update={"model": replace(model, **dict(subset))})
