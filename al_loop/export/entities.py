"""Resolves entity mentions to the nodes of a graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from al_loop.data.pair import Pair
from al_loop.exceptions import InvalidInputError
from al_loop.export.aliases import Alias, Aliases, find_alias, list_aliases, resolve_alias
from al_loop.formats.rows import InvalidRowError
from al_loop.ingestion.joins.local_names import LocalNames
from al_loop.ingestion.joins.mentions import Mention, ScopedName, extract_mention, qualify_names
from al_loop.ingestion.joins.names import (
    NO_DOCUMENT,
    NO_TYPE,
    classify_case,
    normalize_entity_name,
    normalize_type,
)
from al_loop.ingestion.joins.within_document import resolve_short_forms
from al_loop.utils.text import sanitize_text


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An entity. `id` is the entity id in the input, or else a hash of the name and type."""

    id: str
    name: str
    type: str | None
    aliases: tuple[str, ...]


class JoinableName(NamedTuple):
    """`is_resolved` is whether a rule or a row of the alias file has decided the name's node."""

    mention: Mention
    name: ScopedName
    node: Node
    is_resolved: bool


class EntityResolver:
    """Joins mentions by their entity id, or else by name and type.

    The alias file takes precedence. Otherwise, a short form resolves to the only matching full
    name in its document, if `resolve_short_forms` finds that safe.

    Attributes:
        inferred_aliases: Every join of two different names that has no row in the alias file yet.
    """

    def __init__(self, pairs: Iterable[Pair], aliases: Aliases) -> None:
        mention_pairs, ordered_pairs = [], []
        offsets: dict[Mention, int] = {}
        for pair in pairs:
            head, tail = _extract_pair_mentions(pair)
            mention_pairs.append((head, tail))
            ordered_pairs.append(
                (head, tail) if pair.head.start < pair.tail.start else (tail, head)
            )
            # With no `offset`, the stable sort keeps the order of the pairs.
            for mention in ordered_pairs[-1]:
                start = (pair.head if mention is head else pair.tail).start
                offset = 0 if pair.offset is None else pair.offset + start
                offsets[mention] = min(offset, offsets.get(mention, offset))
        counts = Counter(mention for mention_pair in mention_pairs for mention in mention_pair)
        names = qualify_names(counts)
        full_names = resolve_short_forms(
            {m: names[m] for m in sorted(offsets, key=offsets.__getitem__)}, ordered_pairs
        )
        resolver = AliasResolver(
            aliases, {m: name for m, name in names.items() if m.entity_id is None}
        )

        groups: defaultdict[str, MentionGroup] = defaultdict(MentionGroup)
        ids, joins = {}, {}
        for mention, count in counts.items():
            qualified = target = names[mention]
            if entry := resolver.find_entry(qualified):
                joins[mention] = entry._replace(alias=qualified.name)
            elif mention.entity_id is None and qualified in full_names:
                target = qualified._replace(name=full_names[qualified])
                joins[mention] = Alias(
                    qualified.name, target.name, qualified.document, format_alias_type(qualified)
                )
            canonical = resolver.resolve_name(target)
            ids[mention] = mention.entity_id or resolver.compute_id(canonical or target)
            group = groups[ids[mention]]
            group.add_mention(
                qualified.name, canonical and canonical.name, target.name, mention.type, count
            )
        nodes = {node_id: group.build_node(node_id) for node_id, group in groups.items()}
        self._nodes = {mention: nodes[node_id] for mention, node_id in ids.items()}

        self._names, self._resolved = names, joins.keys()

        existing_rows = set(list_aliases(aliases))
        rows = (
            joins.get(mention)
            or Alias(
                qualified.name,
                self._nodes[mention].name,
                resolver.get_scope(qualified),
                format_alias_type(qualified),
            )
            for mention, qualified in names.items()
            if mention.entity_id is None
        )
        self.inferred_aliases = list(
            dict.fromkeys(r for r in rows if not (r.is_separation or r in existing_rows))
        )

    def get_nodes(self, pair: Pair) -> tuple[Node, Node]:
        head, tail = _extract_pair_mentions(pair)
        return self._nodes[head], self._nodes[tail]

    def iter_joinable_names(self) -> Iterator[JoinableName]:
        """Yield each mention that has no entity id, with its name and its node."""
        for mention, name in self._names.items():
            if mention.entity_id is None:
                yield JoinableName(mention, name, self._nodes[mention], mention in self._resolved)


def _extract_pair_mentions(pair: Pair) -> tuple[Mention, Mention]:
    head, tail = (extract_mention(pair.text, s, pair.document) for s in (pair.head, pair.tail))
    return head, tail


def format_alias_type(name: ScopedName) -> str:
    return name.type if name.type == NO_TYPE else name.type.upper()


class AliasResolver:
    """Applies the alias file to the names of a pool."""

    def __init__(self, aliases: Aliases, names: Mapping[Mention, ScopedName]) -> None:
        self._aliases = aliases
        self._separated = {entry.name for entry in list_aliases(aliases) if entry.is_separation}
        self._types: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for name in names.values() if aliases else ():
            self._types[normalize_entity_name(name.name)][name.type] = None
        self._new_types: dict[str, str] = {}
        self._local_names = LocalNames(
            names,
            # A row with no document says that its name is one entity in every document.
            [
                (normalize_entity_name(row.name), row.type and normalize_type(row.type))
                for row in list_aliases(aliases)
                if not row.document
            ],
        )

    def find_entry(self, name: ScopedName) -> Alias | None:
        """Return the row for `name`. An untyped "Jordan,Nils Jordan" skips the country."""
        entry = find_alias(self._aliases, *name) if self._aliases else None
        if entry and not entry.type:
            common_types = (
                self._types[normalize_entity_name(entry.name)].keys()
                & self._types[normalize_entity_name(name.name)]
            )
            if common_types - {NO_TYPE} and name.type not in common_types:
                return None
        return entry

    def resolve_name(self, name: ScopedName) -> ScopedName | None:
        """Return the name and type that the file assigns to `name`, or None if it has no row."""
        if not (entry := self.find_entry(name)):
            return None
        try:
            canonical = resolve_alias(self._aliases, *name) or name.name
        except InvalidRowError as error:
            raise InvalidInputError(f"In the alias file, {error}") from None
        key = normalize_entity_name(canonical)
        if name.type in self._types[key] or (entry.type and not self._types[key]):
            return name._replace(name=canonical)
        entity_type = next(iter(self._types[key]), "") or self._new_types.setdefault(key, name.type)
        return ScopedName(canonical, name.document, entity_type)

    def get_scope(self, name: ScopedName) -> str:
        """Return the document of `name` if it is joined only there, and otherwise ""."""
        return name.document if self._local_names.contains_name(name) else ""

    def compute_id(self, name: ScopedName) -> str:
        parts = [normalize_entity_name(name.name), classify_case(name.name, name.type)]
        parts.append("" if name.type == NO_TYPE else name.type)
        parts.append(name.name if name.name in self._separated else "")
        parts.append("" if name.document == NO_DOCUMENT else self.get_scope(name))
        parts.append(self._local_names.get_sense(name))
        key = "\0".join(parts).rstrip("\0")
        return f"n{blake2b(key.encode(), digest_size=8).hexdigest()}"


class MentionGroup:
    """The mentions of one entity."""

    def __init__(self) -> None:
        self._canonical_name: str | None = None
        self._spellings: dict[str, None] = {}
        # A Counter is many times slower to construct, and there can be a million groups.
        self._names: defaultdict[str, int] = defaultdict(int)
        self._types: defaultdict[str, int] = defaultdict(int)

    def add_mention(
        self, spelling: str, canonical: str | None, name: str, entity_type: str | None, count: int
    ) -> None:
        self._canonical_name = self._canonical_name or canonical
        self._spellings[spelling] = None
        self._names[name] += count
        if entity_type := entity_type and sanitize_text(entity_type):
            self._types[entity_type] += count

    def build_node(self, node_id: str) -> Node:
        """Build a node named by the alias file, or else by its longest, most frequent name."""
        name, *others = self._names
        if others:
            name = max(
                self._names,
                key=lambda name: (normalize_entity_name(name).count(" "), self._names[name]),
            )
        name = self._canonical_name or name
        entity_type = max(self._types, key=self._types.__getitem__, default=None)
        return Node(
            node_id, name, entity_type, tuple(other for other in self._spellings if other != name)
        )
