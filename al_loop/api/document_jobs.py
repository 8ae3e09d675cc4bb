"""The job that labels whole documents. It is `LabellingJob` with the parts for passages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from al_loop.active_learning.documents.annotator import PassageAnnotator
from al_loop.active_learning.documents.model_manager import DocumentModelManager
from al_loop.active_learning.documents.selection import PassageSelector
from al_loop.active_learning.documents.training import DocumentTrainer
from al_loop.active_learning.entity_steps import add_typed_entities, confirm_entity_joins
from al_loop.active_learning.loop import ActiveLearningLoop
from al_loop.api.jobs import LabellingJob
from al_loop.api.oracle_setup import OracleSetup
from al_loop.data.document import Passage
from al_loop.data.relation import Relation
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.documents import get_document_digests
from al_loop.db.repositories.ledger import RunLedger
from al_loop.evaluation.document_evaluator import DocumentEvaluator
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.oracle.documents import EntityOracle, parse_entity_types
from al_loop.oracle.pricing.document_cost import DocumentCostEstimator
from al_loop.run_store.document_update import list_passages, store_new_documents


@dataclass(frozen=True)
class DocumentJob(LabellingJob):
    """Starts or resumes a run on `inputs.documents`."""

    def _store_pool(self, connection: Connection, setup: OracleSetup, *, is_resuming: bool) -> None:
        if not is_resuming:
            self._store_inputs(connection, repair=True)
        if not setup.settings.entity_types:
            store_new_documents(connection, self.inputs.documents, self.inputs.document_digests)

    def _store_typed_documents(
        self, database: Database, setup: OracleSetup, ledger: RunLedger
    ) -> None:
        """Store the new documents, with the mentions of `entity_types` that the oracle finds."""
        stored_names = database.fetch(get_document_digests).keys()
        documents = [d.strip_labels() for d in self.inputs.documents if d.name not in stored_names]
        if not documents:
            return
        oracle = setup.open_passage_oracle(database, ledger, self.progress)
        if not isinstance(oracle, EntityOracle):
            raise ConfigurationError(
                "`entity_types` needs an `oracle` with the methods find_mentions and confirm_joins."
            )
        entity_types = parse_entity_types(setup.settings.entity_types)
        documents = add_typed_entities(database, oracle, documents, entity_types)
        if not (stored_names or any(map(list_passages, documents))):
            raise InvalidInputError(
                "The oracle found no passage with two entities of the `entity_types`. Describe "
                "them differently, or add the types that they are related to."
            )
        database.commit(store_new_documents, documents, self.inputs.document_digests)

    def _create_loop(
        self, database: Database, setup: OracleSetup, ledger: RunLedger, budget_usd: float | None
    ) -> ActiveLearningLoop:
        settings, inputs = setup.settings, self.inputs
        if settings.entity_types:
            self._store_typed_documents(database, setup, ledger)
        manager = DocumentModelManager(
            database,
            self.directory,
            settings.model,
            seed=settings.seed,
            device=settings.device,
            progress=self.progress,
        )
        evaluator = DocumentEvaluator(inputs.documents, inputs.test_documents)
        test_passages = [item for each in inputs.test_documents for item in list_passages(each)]
        trainer = DocumentTrainer(database, manager, evaluator, self.on_round, test_passages)

        def price_passages(
            passages: Sequence[Passage], relations: Sequence[Relation]
        ) -> list[float]:
            if setup.oracle:
                return [0.0] * len(passages)
            estimator = DocumentCostEstimator(setup.get_pinned_config(), setup.provider)
            return [c.expected_usd for c in estimator.estimate_passage_costs(passages, relations)]

        @cache
        def get_annotator() -> PassageAnnotator:
            oracle = setup.open_passage_oracle(database, ledger, self.progress)
            if isinstance(oracle, EntityOracle):
                confirm_entity_joins(database, oracle, setup.author, inputs.documents)
            return PassageAnnotator(database, oracle, setup.author, manager, price_passages)

        selector = PassageSelector(database, settings, manager, price_passages)
        return ActiveLearningLoop(database, settings, selector, trainer, ledger, get_annotator)
