"""Lists the likely joins of a run on pairs, as rows to copy into the alias file."""

from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

from al_loop.export.aliases import Alias
from al_loop.export.entities import EntityResolver, JoinableName, format_alias_type
from al_loop.ingestion.joins.candidates import PRIOR_PROBABILITIES, iter_similar_names
from al_loop.ingestion.joins.names import VALUE_TYPES
from al_loop.utils.csv_files import write_csv

# With no `name` column, the table cannot be applied as an alias file by mistake.
_HEADER = "alias", "likely_name", "document", "type"


def find_likely_aliases(resolver: EntityResolver) -> list[Alias]:
    """Return the joins within documents that need confirmation, likeliest first."""
    documents: defaultdict[str, dict[str, JoinableName]] = defaultdict(dict)
    for item in resolver.iter_joinable_names():
        if item.name.type not in VALUE_TYPES:
            documents[item.name.document].setdefault(f"{item.name.type}:{item.name.name}", item)
    priors: dict[Alias, float] = {}
    for items in documents.values():
        mentions = {
            key: item.mention._replace(name=item.name.name, type=item.name.type)
            for key, item in items.items()
        }
        for full_key, short_key, reason in iter_similar_names(mentions):
            (_, name, node, is_resolved), target = items[short_key], items[full_key].node
            row = Alias(name.name, target.name, name.document, format_alias_type(name))
            # "Indian" and "Indians" match each other, and both rows would form a cycle.
            is_inverse = row._replace(alias=row.name, name=row.alias) in priors
            if not (is_resolved or node is target or is_inverse):
                priors.setdefault(row, PRIOR_PROBABILITIES[reason])
    return sorted(priors, key=priors.__getitem__, reverse=True)


def write_likely_aliases(aliases: Iterable[Alias], stream: BinaryIO) -> None:
    write_csv([_HEADER, *aliases], stream)
