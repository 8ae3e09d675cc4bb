"""Distills a run on documents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from al_loop.active_learning.documents.model_manager import DocumentModelManager
from al_loop.data.document import Passage
from al_loop.data.relation import DirectedRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.document_facts import FactKey
from al_loop.db.repositories.passage_queries import get_read_passage_rounds
from al_loop.distillation.holdout import split_holdout
from al_loop.distillation.job import Agreement, DistillationJob, TrainedStudent
from al_loop.exceptions import RunStateError
from al_loop.inference.model import Model
from al_loop.metrics.intervals import compute_clustered_interval
from al_loop.model.document.base import PassagePrediction
from al_loop.model.student.document_network import DocumentNetwork
from al_loop.model.student.document_training import (
    PassageExample,
    calibrate_document_network,
    train_document_network,
)
from al_loop.model.student.predictor import encode_passage
from al_loop.model.student.student import Student
from al_loop.run_store.facts import FactTable
from al_loop.run_store.manifest import get_model_config, read_manifest
from al_loop.run_store.run_status import resolve_round_number

DEFAULT_EPOCH_COUNT = 6
MAX_UNLABELLED_PASSAGES = 5000
_MAX_HELD_OUT_PASSAGES = 100
_MIN_DOCUMENT_COUNT = 10  # With fewer, passages are held out instead of whole documents.
# The factor on the model's confidence in a fact that the oracle omitted from a passage.
_OMISSION_FACTOR = 0.3

type Triple = tuple[int, int, int]
"""The head's index, the relation id and the tail's index."""


@dataclass(frozen=True)
class _LabelledPassage:
    """A passage, the run's final facts in it, and the target of each fact that has one above 0."""

    passage: Passage
    final_facts: set[Triple]
    targets: dict[Triple, float]
    is_read: bool


def distill_documents(job: DistillationJob) -> TrainedStudent:
    """Train and calibrate a student on the pool's passages. Test documents are not read."""
    items = _sample_passages(job)
    final_ids = {relation_id for item in items for _, relation_id, _ in item.final_facts}
    relations = job.teacher.manifest.list_predicted_relations()
    relation_ids = [relation.id for relation in relations if relation.id in final_ids]
    if not relation_ids:
        raise RunStateError(f"{job.run_directory.path} has no facts to distill. Run more rounds.")
    keys = [item.passage.document for item in items]
    if len(set(keys)) < _MIN_DOCUMENT_COUNT:
        keys = [item.passage.id for item in items]
    training, held_out = split_holdout(keys, _MAX_HELD_OUT_PASSAGES, job.rng)
    types = {entity.type for index in training for entity in items[index].passage.entities}

    categories = list(map(DirectedRelation, relation_ids))
    student = Student.from_pretrained(
        job.pretrained, job.device_context, "document", categories, sorted(filter(None, types))
    )
    assert isinstance(student.network, DocumentNetwork)
    columns = {relation_id: column for column, relation_id in enumerate(relation_ids)}

    def build_example(item: _LabelledPassage) -> PassageExample:
        targets = {
            (head, tail, columns[relation_id]): value
            for (head, relation_id, tail), value in item.targets.items()
            if relation_id in columns
        }
        return PassageExample(encode_passage(student.input_encoder, item.passage), targets)

    train_document_network(
        student.network,
        [build_example(items[index]) for index in training],
        epoch_count=job.epoch_count or DEFAULT_EPOCH_COUNT,
        rng=job.rng,
        device_context=job.device_context,
        progress=job.progress,
    )
    held_out_items = [items[index] for index in held_out]
    examples = list(map(build_example, held_out_items))
    fact_count = sum(len(item.final_facts) for item in held_out_items)
    student.settings.threshold = calibrate_document_network(
        student.network, examples, fact_count, job.device_context
    )
    inputs = [example.inputs for example in examples]
    return TrainedStudent(
        student, len(training), inputs, lambda model: _measure_agreement(model, held_out_items)
    )


def _measure_agreement(model: Model, items: list[_LabelledPassage]) -> Agreement:
    """Return the F1 of `model` against the final facts. It is 0 if neither side has a fact."""
    predictions = model.predict_passages([item.passage for item in items])
    predicted = ({fact[:3] for fact in facts} for facts in predictions)
    counts = [
        (len(triples & item.final_facts), union_count)
        for item, triples in zip(items, predicted, strict=True)
        if (union_count := len(triples | item.final_facts))
    ]
    if not counts:
        return 0.0, (0.0, 1.0)
    # F1 is 2J / (1 + J), where the Jaccard index J is a proportion and so has an interval.
    common_count, union_count = map(sum, zip(*counts, strict=True))
    jaccard = common_count / union_count, *compute_clustered_interval(counts)
    f1, low, high = (2 * value / (1 + value) for value in jaccard)
    return f1, (low, high)


def _sample_passages(job: DistillationJob) -> list[_LabelledPassage]:
    """Return the passages that the oracle read, and up to `MAX_UNLABELLED_PASSAGES` others."""
    directory = job.run_directory
    settings = read_manifest(directory)
    with directory.open_database() as database:
        round_number = database.fetch(resolve_round_number, None)
        manager = DocumentModelManager(
            database,
            directory,
            get_model_config(settings),
            seed=settings["seed"],
            device=job.teacher.device,
            progress=job.progress,
        )
        predictions = manager.predict_pool(round_number)
        with database.read() as connection:
            items = list(_label_passages(connection, round_number, manager.pool, predictions))
    unread = [index for index, item in enumerate(items) if not item.is_read]
    omitted = set(job.rng.permutation(unread)[MAX_UNLABELLED_PASSAGES:].tolist())
    return [item for index, item in enumerate(items) if index not in omitted]


def _label_passages(
    connection: Connection,
    round_number: int,
    pool: Mapping[int, Passage],
    predictions: Mapping[int, PassagePrediction],
) -> Iterator[_LabelledPassage]:
    """Yield each passage that has an entity pair, with its final facts and its other candidates."""
    table, read_ids = FactTable(connection), get_read_passage_rounds(connection)
    rejected_keys = {key for _, key in table.iter_rejections()}
    confidences: dict[FactKey, float] = {}
    facts_by_passage: defaultdict[int, dict[Triple, float]] = defaultdict(dict)
    for fact in table.read_final_facts(connection, round_number):
        triple = fact.to_fact(pool[fact.passage_id])[:3]
        confidences[fact.key] = facts_by_passage[fact.passage_id][triple] = fact.label.confidence

    for passage_id, passage in pool.items():
        if len(passage.entities) < 2:
            continue
        final_facts, candidates = facts_by_passage[passage_id], {}
        is_read = passage_id in read_ids
        for head, relation_id, tail, confidence, _ in predictions[passage_id].candidates:
            head_id, tail_id = passage.entities[head].id, passage.entities[tail].id
            key = table.join_entities(FactKey(head_id, relation_id, tail_id))
            if key in confidences:  # A fact is stored once, for one of the passages that state it.
                final_facts[head, relation_id, tail] = confidences[key]
            elif key not in rejected_keys:
                factor = _OMISSION_FACTOR if is_read else 1
                candidates[head, relation_id, tail] = confidence * factor
        yield _LabelledPassage(passage, set(final_facts), candidates | final_facts, is_read)
