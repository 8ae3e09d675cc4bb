"""The jobs that `execute_run` accepts. Each connects a run's storage, model and evaluator."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial

from al_loop.active_learning.budgeting import BudgetSchedule
from al_loop.active_learning.documents.model_manager import DocumentModelManager
from al_loop.active_learning.documents.training import DocumentTrainer
from al_loop.active_learning.loop import ActiveLearningLoop
from al_loop.active_learning.model_manager import ModelManager
from al_loop.active_learning.selection import QuerySelector
from al_loop.active_learning.training import BaseTrainer, RoundTrainer
from al_loop.api.execution import PreparedRun
from al_loop.api.inputs import RunInputs
from al_loop.api.oracle_setup import OracleSetup
from al_loop.api.planning import estimate_plan
from al_loop.api.request import build_request
from al_loop.config import DEFAULT_BUDGET_USD, Settings
from al_loop.data.relation_schema import StoredRelation
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.ledger import RunLedger
from al_loop.db.url import DatabaseUrl
from al_loop.evaluation.document_evaluator import DocumentEvaluator
from al_loop.evaluation.evaluator import Evaluator
from al_loop.model.base import Classifier
from al_loop.oracle.base import Oracle
from al_loop.oracle.providers.base import LLMProvider
from al_loop.query_strategies.registry import load_query_strategy
from al_loop.run_store.compatibility import RunRequest, check_run_directory
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.document_update import has_documents
from al_loop.run_store.initialization import initialize_run, store_pool_labels
from al_loop.run_store.manifest import (
    RunManifest,
    build_manifest,
    check_classifier,
    get_model_config,
    read_manifest,
    restore_settings,
    write_manifest,
)
from al_loop.run_store.pool_update import diff_pool, extend_pool
from al_loop.run_store.remote_database import attach_database
from al_loop.run_store.run_status import RoundSummary, resolve_round_number
from al_loop.utils.progress import Progress, null_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _JobOptions:
    classifier: type[Classifier] | None = None
    progress: Progress = null_progress
    on_round: Callable[[RoundSummary], None] = lambda summary: None


@dataclass(frozen=True)
class _DataJob(_JobOptions):
    directory: RunDirectory
    settings: Settings
    inputs: RunInputs

    def _open_database(self, *, is_resuming: bool, durable: bool) -> Database:
        log.info(f"{'Resuming' if is_resuming else 'Starting'} the run in {self.directory.path}.")
        if not is_resuming:
            self.directory.remove_database()
        return self.directory.open_database(durable=durable, create=True)

    def _store_inputs(self, connection: Connection, *, repair: bool) -> None:
        inputs = self.inputs
        user_names = {relation.name for relation in inputs.relations}
        relations = [
            StoredRelation(r.id, "user" if r.name in user_names else "known", r.name, r.definition)
            for r in inputs.starting_relations
        ]
        pool, test = inputs.unlabelled_pool, [pair.strip_labels() for pair in inputs.test]
        initialize_run(
            connection, relations, inputs.known, pool, test, inputs.closed_schema, repair=repair
        )

    def _create_trainer(
        self, database: Database, inputs: RunInputs, *, score_pool: bool = True
    ) -> RoundTrainer:
        model_manager = ModelManager(
            database,
            self.directory,
            self.settings.model,
            seed=self.settings.seed,
            relation_count=self.settings.relation_count,
            device=self.settings.device,
            ray=self.settings.ray,
            classifier=self.classifier,
            progress=self.progress,
        )
        pool_gold = [pair.relations for pair in inputs.pool] if score_pool else []
        evaluator = Evaluator(pool_gold, [pair.relations for pair in inputs.test])
        return RoundTrainer(database, model_manager, evaluator, self.on_round)


@dataclass(frozen=True)
class LabellingJob(_DataJob):
    """Starts or resumes a run, up to round `settings.rounds`. `run` describes the attributes."""

    change_oracle: bool = False
    database_url: DatabaseUrl | None = None
    oracle: Oracle | None = None
    provider: LLMProvider | None = None

    @contextmanager
    def prepare_run(self) -> Iterator[PreparedRun]:
        load_query_strategy(self.settings.selection)  # Fail before anything is written.
        request = self._build_request()
        setup = self._check_setup(request)
        with self.directory.acquire_lock(), ExitStack() as stack:
            check_run_directory(self.directory, request)  # It may have changed before the lock.
            if self.database_url:
                attach_database(self.directory, self.database_url)
            stack.enter_context(self.directory.acquire_database_lock())
            shared_budget = setup.open_shared_budget(stack)
            is_resuming = bool(read_manifest(self.directory))
            database = stack.enter_context(
                self._open_database(is_resuming=is_resuming, durable=setup.kind != "simulated")
            )
            with database.write() as connection:
                self._store_pool(connection, setup, is_resuming=is_resuming)
                write_manifest(connection, self.directory, setup.manifest)
                budget_usd = setup.resolve_budget(connection, shared_budget)
            ledger = RunLedger(database, budget_usd, shared_budget)
            if not is_resuming and setup.settings.rounds:
                # Log the cost before round 0 trains, which leaves time to interrupt.
                setup.log_expected_cost(database, ledger)
            if not is_resuming:
                setup.probe_oracle(ledger)
            loop = self._create_loop(database, setup, ledger, budget_usd)
            yield PreparedRun(loop.trainer, loop.run_rounds)

    def _create_loop(
        self, database: Database, setup: OracleSetup, ledger: RunLedger, budget_usd: float | None
    ) -> ActiveLearningLoop:
        settings = setup.settings
        score_pool = settings.pool_labels != "keep"
        trainer = self._create_trainer(database, setup.inputs, score_pool=score_pool)
        manager, strategy = trainer.model_manager, load_query_strategy(settings.selection)
        selector = QuerySelector(database, settings, strategy, self.inputs.relations, manager)
        get_annotator = cache(partial(setup.create_annotator, database, ledger, manager))
        get_schedule = cache(partial(_build_budget_schedule, setup, budget_usd))
        return ActiveLearningLoop(
            database, settings, selector, trainer, ledger, get_annotator, get_schedule
        )

    def _build_request(self) -> RunRequest:
        return build_request(
            self.settings,
            self.inputs,
            change_oracle=self.change_oracle,
            oracle=self.oracle,
            provider=self.provider,
            classifier=self.classifier,
        )

    def _check_setup(self, request: RunRequest) -> OracleSetup:
        """Restore the stored settings, and validate the run before anything is written."""
        check_run_directory(self.directory, request)
        stored = read_manifest(self.directory)
        settings = restore_settings(self.settings, stored)
        request.manifest["pool_labels"] = settings.pool_labels
        for name in ("model", "input_price", "cached_price", "output_price"):
            request.manifest[f"oracle.{name}"] = getattr(settings.oracle, name)
        setup = OracleSetup(
            self.directory, settings, self.inputs, request.manifest, self.oracle, self.provider
        )
        setup.check_oracle(stored)
        return setup

    def _store_pool(self, connection: Connection, setup: OracleSetup, *, is_resuming: bool) -> None:
        """Store the inputs of a new run, or extend a resumed run's pool."""
        if is_resuming:
            diff = diff_pool(connection, self.inputs.unlabelled_pool)
            setup.inputs = self.inputs.align_pool(diff)
            setup.check_pool_labels()
            extend_pool(connection, diff, self.settings.seed)
        else:
            self._store_inputs(connection, repair=self.settings.oracle.repair)
        if setup.settings.pool_labels == "keep":
            store_pool_labels(connection, setup.inputs.pool_labels)


def _build_budget_schedule(setup: OracleSetup, budget_usd: float | None) -> BudgetSchedule | None:
    """Price the rounds of `query_fraction="auto"`. Return None if their size is fixed."""
    settings = setup.settings
    if settings.query_fraction != "auto":
        return None
    if setup.kind in ("openai", "simulated"):
        priced_settings = settings.model_copy(update={"oracle": setup.get_pinned_config()})
        plan = estimate_plan(setup.inputs, priced_settings, setup.provider)
        if plan.label_usd:
            # The simulated LLM has no default limit, and spreads what a real one would have.
            limit_usd = DEFAULT_BUDGET_USD if budget_usd is None else budget_usd
            return BudgetSchedule(limit_usd, plan.label_usd, plan.naming_usd)
    log.info(
        f"Labels have no price, so each round queries {settings.fixed_query_fraction:.0%} of the "
        "pool. To change that, pass a number as `query_fraction`."
    )
    return None


@dataclass(frozen=True)
class DiscoveryJob(_DataJob):
    """Trains only round 0, for runs that differ in their oracle or selection to start from."""

    @contextmanager
    def prepare_run(self) -> Iterator[PreparedRun]:
        with self.directory.acquire_lock():
            is_resuming = bool(read_manifest(self.directory))
            with self._open_database(is_resuming=is_resuming, durable=False) as database:
                if not is_resuming:
                    manifest = build_manifest(self.settings, self.inputs.fingerprints)
                    with database.write() as connection:
                        self._store_inputs(connection, repair=self.settings.oracle.repair)
                        write_manifest(connection, self.directory, manifest)
                trainer = self._create_trainer(database, self.inputs)

                def train_first_round() -> None:
                    if not is_resuming:
                        trainer.train_round(0)

                yield PreparedRun(trainer, train_first_round)


@dataclass(frozen=True)
class RetrainingJob(_JobOptions):
    """Trains one round on new reviews, with the stored model settings and no oracle."""

    directory: RunDirectory
    device: str | None = None

    @contextmanager
    def prepare_run(self) -> Iterator[PreparedRun | None]:
        directory = self.directory
        with (
            directory.open_database() as database,
            directory.acquire_lock(),
            directory.acquire_database_lock(),
        ):
            database.fetch(resolve_round_number, None)
            stored = read_manifest(directory)
            check_classifier(stored, self.classifier)
            trainer = self._create_trainer(database, stored)
            has_work = trainer.has_untrained_reviews()
            yield PreparedRun(trainer, trainer.train_on_reviews) if has_work else None

    def _create_trainer(self, database: Database, stored: RunManifest) -> BaseTrainer:
        arguments = database, self.directory, get_model_config(stored)
        options = {"seed": stored["seed"], "device": self.device, "progress": self.progress}
        if has_documents(stored):
            document_manager = DocumentModelManager(*arguments, **options)
            return DocumentTrainer(database, document_manager, DocumentEvaluator(), self.on_round)
        manager = ModelManager(*arguments, classifier=self.classifier, **options)
        return RoundTrainer(database, manager, Evaluator(), self.on_round)
