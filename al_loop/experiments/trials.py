"""The trials of a comparison. Each is a run in a directory named by a hash of its manifest."""

import hashlib
import json
import shutil
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from al_loop.api.execution import execute_run
from al_loop.api.inputs import RunInputs, check_inputs
from al_loop.api.jobs import DiscoveryJob, LabellingJob
from al_loop.config import Settings
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.exceptions import ConfigurationError
from al_loop.experiments.defaults import RELEASED_DEFAULTS
from al_loop.experiments.grid import Grid, Variant
from al_loop.experiments.reviews import ReviewHook
from al_loop.formats.relation_file import read_relations
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import (
    MUTABLE_SETTINGS,
    RunManifest,
    build_manifest,
    read_manifest,
    restore_settings,
)
from al_loop.run_store.run_status import RoundSummary, RunStatus, status
from al_loop.utils.progress import Progress, null_progress

_QUERY_KEY_PREFIXES = ("oracle.", "selection", "query_fraction")
"""Prefixes of the manifest keys that round 0 does not depend on, besides `random_share`.

It does depend on `oracle.repair`, which decides whether known pairs label their copies in the pool.
"""


@dataclass(frozen=True)
class Trial:
    """One variant with one seed.

    Attributes:
        round_0_directory: A run with only round 0, shared by all trials that would train the same.
        control_directory: The directory of the trial that differs only in selecting at random.
    """

    variant: Variant
    settings: Settings
    inputs: RunInputs
    directory: Path
    round_0_directory: Path
    control_directory: Path

    @property
    def encoder_key(self) -> Hashable:
        """Equal for trials that share entries of the activation cache."""
        model = self.settings.model
        layers = model.depth, model.pool_last_layer, model.tune, model.int8
        return model.encoder, model.prompt, model.max_length, layers

    def read_status(self) -> RunStatus | None:
        return status(self.directory) if self.directory.exists() else None

    def read_rounds(self) -> list[RoundSummary]:
        """Return the summaries of the completed rounds, up to `settings.rounds`."""
        run_status = self.read_status()
        return run_status.rounds[: self.settings.rounds + 1] if run_status else []

    def is_finished(self) -> bool:
        """Return whether the trial completed all its rounds or met a stopping criterion."""
        run_status = self.read_status()
        if run_status is None or run_status.state != "finished":
            return False
        return len(run_status.rounds) > self.settings.rounds or run_status.reason is not None

    def has_completed_round(self, round_number: int) -> bool:
        """Return whether all rounds up to `round_number` are stored. False after an early stop."""
        last_round = self.settings.rounds
        return len(self.read_rounds()) > min(round_number, last_round) and (
            round_number < last_round or self.is_finished()
        )

    def build_discovery_step(self) -> TrainingStep:
        """Build the step that trains the shared round 0."""
        title = f"Seed {self.settings.seed}"
        return TrainingStep(title, DiscoveryJob, self.round_0_directory, self.settings)

    def build_labelling_step(self, round_number: int, budget_location: str | Path) -> TrainingStep:
        """Build the step that runs the trial up to `round_number` on the shared budget."""
        rounds = min(round_number, self.settings.rounds)
        settings = self.settings.model_copy(
            update={"rounds": rounds, "shared_budget": budget_location}
        )
        title = f"{self.variant.name}, seed {settings.seed}"
        review_count = self.variant.review_count
        return TrainingStep(title, LabellingJob, self.directory, settings, review_count)

    def copy_round_0(self) -> None:
        """Create the trial's directory atomically, as a copy of the shared round 0."""
        partial = RunDirectory(self.directory.with_suffix(".partial"))
        shutil.rmtree(partial.path, ignore_errors=True)
        shutil.copytree(self.round_0_directory, partial.path)
        with partial.open_database() as database, database.write() as connection:
            MANIFEST.write(connection, build_manifest(self.settings, self.inputs.fingerprints))
        partial.path.rename(self.directory)


@dataclass(frozen=True)
class TrainingStep:
    """A picklable call that executes one job on the run in `directory`."""

    title: str
    job_class: type[DiscoveryJob | LabellingJob]
    directory: Path
    settings: Settings
    review_count: int = 0

    def __call__(
        self, inputs: RunInputs, progress: Progress = null_progress, ray: str | None = None
    ) -> RunStatus:
        settings = self.settings.model_copy(update={"ray": ray, "pool_labels": "gold"})
        inputs = load_relation_file(inputs, settings)
        directory = RunDirectory(self.directory)
        on_round = ReviewHook(directory, inputs.pool, self.review_count, settings.rounds)
        job = self.job_class(directory, settings, inputs, progress=progress, on_round=on_round)
        return execute_run(job)


def make_trials(grid: Grid, inputs: RunInputs) -> list[Trial]:
    """Return the trials, ordered by seed. A control that equals a variant appears once.

    Raises:
        UserError: Two variants define the same run, or a variant is invalid for `inputs`.
    """
    trials: dict[Path, Trial] = {}
    for variant in grid.variants:
        variant_inputs = load_relation_file(inputs, variant.settings)
        check_inputs(variant_inputs, variant.settings)
        for seed in grid.seeds:
            trial = _make_trial(variant, seed, variant_inputs, grid.experiment.out.resolve())
            other = trials.setdefault(trial.directory, trial)
            if other is not trial and not variant.is_control:
                raise ConfigurationError(
                    f"The variants {other.variant.name!r} and {variant.name!r} would be the same "
                    "run: they differ in no setting that affects a round's result. Remove one."
                )
    names = [
        trial.variant.name for trial in trials.values() if trial.settings.seed == grid.seeds[0]
    ]
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise ConfigurationError(f"Two variants are named {duplicate!r}. Rename one.")
    ordered = sorted(trials.values(), key=lambda trial: grid.seeds.index(trial.settings.seed))
    return _restore_oracles(ordered)


def load_relation_file(inputs: RunInputs, settings: Settings) -> RunInputs:
    """Return `inputs` with the relations of the file `settings.relations`, if that is a path."""
    if isinstance(settings.relations, Path):
        relations = read_relations(settings.relations, closed_schema=settings.closed_schema)
        return replace(inputs, relations=relations)
    return inputs


def _restore_oracles(trials: list[Trial]) -> list[Trial]:
    """Restore each trial's stored model and prices, or those of a trial with the same oracle."""

    def get_oracle_key(trial: Trial) -> tuple[str | None, str | None]:
        return trial.settings.oracle.model, trial.settings.oracle.base_url

    manifests = [read_manifest(RunDirectory(trial.directory)) for trial in trials]
    by_oracle: dict[tuple[str | None, str | None], RunManifest] = {}
    for trial, manifest in zip(trials, manifests, strict=True):
        if manifest and not by_oracle.get(get_oracle_key(trial), {}).get("oracle.model"):
            by_oracle[get_oracle_key(trial)] = manifest
    restored = []
    for trial, manifest in zip(trials, manifests, strict=True):
        stored = manifest if manifest.get("oracle.model") else by_oracle.get(get_oracle_key(trial))
        restored.append(replace(trial, settings=restore_settings(trial.settings, stored or {})))
    return restored


def _make_trial(variant: Variant, seed: int, inputs: RunInputs, output_directory: Path) -> Trial:
    settings = variant.settings.model_copy(update={"seed": seed})
    manifest = build_manifest(settings, inputs.fingerprints)
    # Stored round 0 directories were named with a `random_share` of 0.0.
    round_0_manifest = {
        key: value for key, value in manifest.items() if not key.startswith(_QUERY_KEY_PREFIXES)
    } | {"random_share": 0.0, "oracle.repair": settings.oracle.repair}
    if variant.review_count:  # Trials without reviews keep their stored names.
        manifest["reviews"] = variant.review_count
    return Trial(
        variant,
        settings,
        inputs,
        output_directory / "trials" / build_directory_name(manifest),
        output_directory / "round-0" / build_directory_name(round_0_manifest),
        output_directory / "trials" / build_directory_name(manifest | {"selection": "random"}),
    )


def build_directory_name(manifest: RunManifest) -> str:
    """Hash the data and the immutable settings that differ from the released defaults."""
    differences = {
        key: value
        for key, value in manifest.items()
        if key not in MUTABLE_SETTINGS and value != RELEASED_DEFAULTS["default"].get(key)
    }
    digest = hashlib.sha256(json.dumps(differences, sort_keys=True).encode())
    return f"{digest.hexdigest()[:12]}-seed-{manifest['seed']}"
