"""Stores reviewers' names."""

from sqlalchemy import Connection, delete, insert, select, update

from al_loop.data.relation_names import normalize_relation_name
from al_loop.db.repositories.labels import BY_PERSON
from al_loop.db.schema import decisions, labels, relation_history, reviewers
from al_loop.db.statements import has_rows

_REVIEWER_NAMES = select(reviewers.c.name)


def get_or_create_reviewer(connection: Connection, name: str) -> str:
    """Return the first stored spelling of `name`, so that "ada" and "Ada" are one reviewer."""
    for stored_name in connection.scalars(_REVIEWER_NAMES).all():
        if normalize_relation_name(stored_name) == normalize_relation_name(name):
            return str(stored_name)
    connection.execute(insert(reviewers), {"name": name, "turn": 0})
    return name


def rename_reviewer(connection: Connection, old_name: str, new_name: str) -> bool:
    """Rename a reviewer everywhere. Return False if another has decisions under `new_name`."""
    key = normalize_relation_name(new_name)
    authors = connection.scalars(_REVIEWER_NAMES.union(select(decisions.c.reviewer)))
    others = [name for name in authors if name != old_name and normalize_relation_name(name) == key]
    if has_rows(connection, decisions.c.reviewer.in_(others)):
        return False
    connection.execute(delete(reviewers).where(reviewers.c.name.in_(others)))
    for column, *conditions in (
        (reviewers.c.name,),
        (decisions.c.reviewer,),
        (labels.c.author, BY_PERSON),
        (relation_history.c.author, relation_history.c.decision_id.is_not(None)),
    ):
        statement = update(column.table).where(column == old_name, *conditions)
        connection.execute(statement.values({column: new_name}))
    return True
