"""Validates a run's oracle, sets its budget, and connects to it on first use."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from al_loop.active_learning.annotation import Annotator
from al_loop.active_learning.human_annotator import HumanAnnotator
from al_loop.active_learning.model_manager import ModelManager
from al_loop.active_learning.oracle_annotator import OracleAnnotator
from al_loop.api.inputs import RunInputs
from al_loop.api.planning import estimate_plan, log_plan
from al_loop.config import DEFAULT_BUDGET_USD, Settings, choose_budget
from al_loop.db.answer_cache import AnswerCache
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.ledger import RunLedger, get_budget_usd, get_spent_usd
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.db.repositories.run_state import ORACLE_NAME, SHARED_BUDGET_NAME
from al_loop.db.repositories.shared_budget import SharedBudget
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.oracle.base import Oracle
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.documents import PassageOracle
from al_loop.oracle.factory import open_document_oracle, open_oracle, probe_server, resolve_model
from al_loop.oracle.pricing.prices import find_prices
from al_loop.oracle.probe import PROBE_PURPOSE
from al_loop.oracle.providers.base import LLMProvider
from al_loop.oracle.providers.openai.endpoint import Endpoint
from al_loop.oracle.providers.openai.retirement import get_shutdown_date, warn_of_shutdown
from al_loop.oracle.providers.request_builder import RequestBuilder
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import RunManifest, is_same_model, write_manifest
from al_loop.utils.progress import Progress

log = logging.getLogger(__name__)


@dataclass
class OracleSetup:
    """The oracle of one call of `run`.

    Attributes:
        manifest: The run's manifest. The resolved model and its shutdown date are added to it.
        oracle: A custom oracle, which replaces the one that `settings` describe.
        provider: A custom LLM, which replaces the OpenAI-compatible endpoint.
    """

    directory: RunDirectory
    settings: Settings
    inputs: RunInputs
    manifest: RunManifest
    oracle: Oracle | None
    provider: LLMProvider | None
    _builder: RequestBuilder | None = None
    _earlier_probe_usd: float = 0.0
    _has_logged_cost: bool = False
    _logged_shutdowns: set[tuple[str, str]] = field(default_factory=set)

    @property
    def kind(self) -> str:
        """One of "openai" (any real LLM), "simulated", "human" and "own"."""
        return str(self.manifest["oracle.kind"])

    @property
    def is_online(self) -> bool:
        """Whether requests are sent to a real LLM."""
        return self.kind == "openai" and not self.settings.oracle.offline

    @cached_property
    def author(self) -> str:
        """The name stored with the labels. For an LLM, this checks the key and pins the model."""
        if self.oracle:
            return type(self.oracle).__name__
        if self.kind == "human":
            return "people"
        model = resolve_model(
            self.settings.oracle,
            self._record_shutdown_date,
            open_cache=AnswerCache,
            provider=self.provider,
        )
        if self.kind == "simulated":
            self._check_gold_labels()
            return "the simulated LLM"
        self.manifest["oracle.model"] = model
        log.info(f"The oracle is {model}.")
        return model

    def check_oracle(self, stored: RunManifest) -> None:
        """Detect an invalid key or model before any training, and before the model is stored."""
        config = self.settings.oracle
        is_unchanged = self.is_online and is_same_model(config, stored)
        if is_unchanged and config.model:
            published_date = get_shutdown_date(Endpoint.from_config(config), config.model)
            if shutdown_date := stored.get("oracle.shutdown_date") or published_date:
                self._record_shutdown_date(config.model, shutdown_date)
        self.check_pool_labels()
        if self.settings.rounds and (not stored or (self.is_online and not is_unchanged)):
            _ = self.author
        if not stored and self.directory.has_run():
            # A run that was stopped during round 0 is replaced, but its probe has been billed.
            with self.directory.read_database() as connection:
                is_shared = SHARED_BUDGET_NAME.read(connection)
                self._earlier_probe_usd = 0.0 if is_shared else get_spent_usd(connection)

    def probe_oracle(self, ledger: RunLedger) -> None:
        """Test the LLM with one request, before a new run encodes anything."""
        if self._earlier_probe_usd:
            request_id = ledger.reserve_request("earlier starts", PROBE_PURPOSE, {}, 0.0)
            ledger.settle_request(request_id, cost_usd=self._earlier_probe_usd)
        if self.is_online and self.settings.rounds and not self.provider:
            config = self.settings.oracle
            self._builder = probe_server(config, self.author, ledger, open_cache=AnswerCache)

    def check_pool_labels(self) -> None:
        """Refuse to spend on a partly labelled pool unless `pool_labels` is set."""
        pool = self.inputs.pool
        labelled_count = sum(bool(pair.relations) for pair in pool)
        if self.settings.pool_labels is None and 0 < labelled_count < len(pool) and self._is_paid():
            raise ConfigurationError(
                f"{labelled_count:,} of the pool's {len(pool):,} pairs have labels, and the oracle "
                'is paid. Pass `pool_labels="keep"` to use those labels and never pay for those '
                'pairs, or `pool_labels="gold"` to hold them out for scoring.'
            )

    def open_shared_budget(self, stack: ExitStack) -> SharedBudget | None:
        """Join the shared budget, if the settings name one, until `stack` closes."""
        if not (location := self.settings.shared_budget):
            return None
        is_simulated = self.kind == "simulated"
        shared = stack.enter_context(SharedBudget(location, durable=not is_simulated))
        shared.configure_limit(self.settings.budget, DEFAULT_BUDGET_USD, simulated=is_simulated)
        return shared

    def resolve_budget(self, connection: Connection, shared: SharedBudget | None) -> float | None:
        """Store the name of the `shared` budget, and return the run's own budget in USD.

        Raises:
            ConfigurationError: Omitting `shared_budget` would release the run from its limit.
        """
        stored_name, requested_usd = SHARED_BUDGET_NAME.read(connection), self.settings.budget
        if self.kind != "simulated" and stored_name and not shared and requested_usd is None:
            raise ConfigurationError(
                f"This run draws on the shared budget {stored_name}. Pass `shared_budget` again, "
                "or `budget` for one of its own."
            )
        SHARED_BUDGET_NAME.write(connection, shared.name if shared else None)
        # With documents, the simulated LLM has the default limit too, which sizes its rounds.
        is_paid = self.kind == "openai" or (
            self.kind == "simulated" and bool(self.inputs.documents)
        )
        return choose_budget(requested_usd, get_budget_usd(connection), is_paid=is_paid)

    def log_expected_cost(self, database: Database, ledger: RunLedger) -> None:
        """Log the expected cost of the remaining rounds, at most once."""
        if self._has_logged_cost or not self.is_online:
            return
        self._has_logged_cost = True
        with database.read() as connection:
            first_round, budget_usd = get_next_round_number(connection), get_budget_usd(connection)
        if (
            limit_usd := ledger.shared.get_limit_usd() if ledger.shared else budget_usd
        ) is not None:
            oracle = replace(self.settings.oracle, model=self.author)
            settings = self.settings.model_copy(update={"oracle": oracle})
            plan = estimate_plan(self.inputs, settings, self.provider)
            spent_usd = (ledger.shared or ledger).get_spent_usd()
            log_plan(plan, first_round, settings.rounds, limit_usd, spent_usd)

    def create_annotator(
        self, database: Database, ledger: RunLedger, manager: ModelManager
    ) -> Annotator:
        """Connect to the oracle of a run on pairs."""
        self._store_oracle(database, ledger)
        if self.kind == "human":
            return HumanAnnotator(database, self.directory.path, manager.progress)
        oracle = self.oracle or open_oracle(
            self.get_pinned_config(),
            ledger,
            pairs=self.inputs.known + self.inputs.pool if self.kind == "simulated" else (),
            **self._get_oracle_options(manager.progress),
        )
        return OracleAnnotator(
            database,
            oracle,
            self.author,
            manager.known,
            manager.pool,
            repair=self.settings.oracle.repair,
            model_manager=manager,
            is_staged=not self.settings.oracle.batch,  # Each stage would wait for its own batch.
        )

    def open_passage_oracle(
        self, database: Database, ledger: RunLedger, progress: Progress
    ) -> PassageOracle:
        """Connect to the oracle of a run on documents."""
        self._store_oracle(database, ledger)
        if isinstance(self.oracle, PassageOracle):
            return self.oracle
        return open_document_oracle(
            self.get_pinned_config(),
            ledger,
            gold_documents=self.inputs.documents if self.kind == "simulated" else (),
            **self._get_oracle_options(progress),
        )

    def get_pinned_config(self) -> OracleConfig:
        """Return the oracle's settings with the model that `author` resolved."""
        return replace(self.settings.oracle, model=self.manifest["oracle.model"])

    def _store_oracle(self, database: Database, ledger: RunLedger) -> None:
        """Store the oracle's name and its pinned model."""
        author = self.author
        self.log_expected_cost(database, ledger)
        with database.write() as connection:
            ORACLE_NAME.write(connection, author)
            write_manifest(connection, self.directory, self.manifest)

    def _get_oracle_options(self, progress: Progress) -> dict[str, Any]:
        return {
            "open_cache": AnswerCache,
            "provider": self.provider,
            "seed": self.settings.seed,
            "progress": progress,
            "builder": self._builder,
        }

    def _is_paid(self) -> bool:
        config = self.settings.oracle
        if not (self.is_online and self.settings.rounds):
            return False
        if self.provider:
            return not self.provider.prices.free
        model = config.model or self.author
        return not find_prices(config, Endpoint.from_config(config), model).free

    def _record_shutdown_date(self, model: str, shutdown_date: str) -> None:
        if (model, shutdown_date) not in self._logged_shutdowns:
            self._logged_shutdowns.add((model, shutdown_date))
            # The stored date serves later calls that contact no endpoint.
            self.manifest["oracle.shutdown_date"] = shutdown_date
            warn_of_shutdown(model, shutdown_date)

    def _check_gold_labels(self) -> None:
        documents = self.inputs.documents
        has_gold = [each.facts is not None for each in documents]
        has_gold += [bool(pair.relations) for pair in self.inputs.pool]
        if not any(has_gold):
            raise InvalidInputError(
                "The simulated LLM answers from the pool's gold labels, and this pool has none. "
                'Use `oracle="openai"`, with OPENAI_API_KEY or the `base_url` of a local server.'
            )
        if unlabelled_count := has_gold.count(False):
            log.warning(
                f"The simulated LLM treats {unlabelled_count:,} "
                f"{'documents' if documents else 'pairs'} without gold labels as having no "
                "relation."
            )
