"""Creates stored runs with fixed predictions and labels, without training a model."""

from al_loop import Choice, Pair, Span
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.pair import NO_RELATION
from al_loop.data.relation_names import parse_relation_label
from al_loop.data.relation_schema import StoredRelation
from al_loop.db.database import Database
from al_loop.db.repositories.decisions import record_human_label
from al_loop.db.repositories.labels import add_label
from al_loop.db.repositories.pairs import add_pairs, get_all_pairs
from al_loop.db.repositories.queries import extend_sample
from al_loop.db.repositories.relations import save_relation
from al_loop.db.repositories.rounds import add_predictions, finish_round, open_round
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.run_store.relation_editor import RelationEditor
from al_loop.utils.sampling import draw_sample


def make_pair(
    head, tail, words="knows", *, types=("PER", "PER"), ids=(None, None), document="a.txt"
):
    text = f"{head} {words} {tail}."
    head_span = Span(0, len(head), types[0], ids[0])
    tail_span = Span(len(text) - 1 - len(tail), len(text) - 1, types[1], ids[1])
    return Pair("", text, head_span, tail_span, (), document, 5)


def store_run(
    run_directory,
    predictions,
    oracle=(),
    person=(),
    sample_size=0,
    folds=5,
    tune=False,
    known=(),
    author="llm",
):
    """Store a run of one round in `run_directory`, and return that path.

    `predictions` contains (pair, label, confidence) tuples. `oracle` and `person` map pool indices
    to labels; a person's label of None flags a bad entity.
    """
    run_directory.mkdir()
    with (
        Database(run_directory / "oracle.db", durable=False) as database,
        database.write() as connection,
    ):
        MANIFEST.write(connection, {"seed": 0, "model.folds": folds, "model.tune": tune})
        save_relation(connection, StoredRelation(0, "none", NO_RELATION), 0)
        editor = RelationEditor(connection, 0, None)

        def get_category(label):
            name, is_reversed = parse_relation_label(label)
            choice = Choice(name=name, reversed=is_reversed)
            return editor.find_or_add_category(connection, choice, "oracle")

        pairs = [
            Pair(f"p{n}", p.text, p.head, p.tail, (), p.document, p.offset)
            for n, (p, _, _) in enumerate(predictions)
        ]
        add_pairs(connection, "pool", [(each, None) for each in pairs])
        add_pairs(connection, "known", [(each, get_category("friend")) for each in known])
        row_ids = [row_id for _, row_id in get_all_pairs(connection, "pool")]
        open_round(connection, 0)
        predicted = [
            Prediction(get_category(name), confidence) for _, name, confidence in predictions
        ]
        add_predictions(connection, 0, dict(zip(row_ids, predicted, strict=True)).items())
        extend_sample(
            connection, 0, [row_ids[i] for i in draw_sample(len(row_ids), sample_size, 0)]
        )
        for index, name in dict(oracle).items():
            add_label(
                connection,
                row_ids[index],
                StoredLabel(get_category(name), "oracle", author, 0.8),
                0,
            )
        finish_round(connection, 0, {"estimated_agreement": None}, {}, {})
        for index, name in dict(person).items():
            flagged = name is None
            category = get_category(name or NO_RELATION)
            record_human_label(connection, row_ids[index], category, "Kim", bad_entity=flagged)
    return run_directory
