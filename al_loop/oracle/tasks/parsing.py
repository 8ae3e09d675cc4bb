"""Parses the text of a completion into an answer, or raises `InvalidResponseError`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import override

from pydantic import BaseModel, ValidationError

from al_loop.data.relation import NO_RELATION_ID, Relation
from al_loop.data.relation_names import normalize_relation_name
from al_loop.oracle.base import Choice, Vote
from al_loop.oracle.tasks.prompts import NO_RELATION_OPTION
from al_loop.oracle.tasks.schemas import (
    ClassificationResponse,
    ExtensionResponse,
    ReconciliationResponse,
    ShortlistResponse,
)

_MAX_NAME_CHARACTERS = 200


class InvalidResponseError(Exception):
    """A completion is unusable. The message is the kind of failure."""


def parse_json[Response: BaseModel](response_type: type[Response], text: str) -> Response:
    """Validate the JSON object in `text`, which a model may have wrapped in a code fence."""
    try:
        return response_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
    except ValidationError as error:
        raise InvalidResponseError("malformed") from error


def parse_definitions(text: str, proposal_count: int) -> list[str]:
    """Return the extended definition of each proposal."""
    items = parse_json(ExtensionResponse, text).drafts
    return _order_items({item.draft: item.definition.strip() for item in items}, proposal_count)


def _order_items[Item](items: Mapping[int, Item], count: int) -> list[Item]:
    try:
        return [items[index] for index in range(1, count + 1)]
    except KeyError as error:
        raise InvalidResponseError("incomplete") from error


def reverse_choice(choice: Choice, reverse: bool) -> Choice:
    """Flip the direction of `choice` if `reverse` is true. "No relation" has no direction."""
    if not reverse or choice.relation_id == NO_RELATION_ID:
        return choice
    return replace(choice, reversed=not choice.reversed)


class RelationResponseParser:
    """Parses responses that select one of `options` or, with `repair`, propose a new relation."""

    def __init__(self, options: Sequence[Relation], repair: bool) -> None:
        self._repair = repair
        self._by_id = {option.id: Choice(option.id) for option in options}
        # An id may arrive as a string if the schema is not enforced, or allows a name.
        self._by_name = {str(key): choice for key, choice in self._by_id.items()}
        self._by_name |= {
            normalize_relation_name(option.name): Choice(option.id) for option in options
        }
        if repair:
            self._by_name.setdefault("none", Choice(NO_RELATION_ID))

    def resolve_name(self, name: str, definition: str = "") -> Choice:
        """Return the option that matches `name` if `repair` is true, otherwise a new relation."""
        option = self._by_name.get(normalize_relation_name(name)) if self._repair else None
        return option or Choice(None, name, definition)

    def parse_vote(self, text: str) -> Vote:
        response = parse_json(ClassificationResponse, text)
        if isinstance(response.relation, int):
            choice = self._by_id.get(response.relation)
        elif isinstance(response.relation, str):
            choice = self._by_name.get(normalize_relation_name(response.relation))
        elif self._repair:
            choice = self.resolve_name(response.relation.name, response.relation.definition)
        else:
            choice = None
        return Vote(self._apply_direction(choice, response.reversed), response.why)

    def parse_reconciliation(self, text: str, proposal_count: int) -> list[Choice]:
        """Return the existing or new relation that each proposal maps to."""
        choices = {}
        for item in parse_json(ReconciliationResponse, text).drafts:
            choice: Choice | None
            if isinstance(item.relation, str):
                choice = self.resolve_name(item.relation)
            elif self._repair:
                choice = self._by_id.get(item.relation)
            else:
                raise InvalidResponseError("malformed")
            choices[item.draft] = self._apply_direction(choice, item.reversed)
        return _order_items(choices, proposal_count)

    def _apply_direction(self, choice: Choice | None, is_reversed: bool) -> Choice:
        if choice is None:
            raise InvalidResponseError("unknown class")
        return reverse_choice(choice, self._repair and is_reversed)


class PartialListParser(RelationResponseParser):
    """Parses votes on a prompt that lists only `relations`, numbered from 1.

    On a shortlist, a vote for another relation is a proposal. On a wider list, `full_parser` maps
    a proposal to the unlisted relation that has its name.
    """

    def __init__(
        self,
        relations: Sequence[Relation],
        full_parser: RelationResponseParser,
        *,
        is_shortlist: bool,
    ) -> None:
        super().__init__((), full_parser._repair)
        self._full_parser, self._is_shortlist = full_parser, is_shortlist
        options = {NO_RELATION_ID: NO_RELATION_OPTION} if self._repair else {}
        for number, option in (options | dict(enumerate(relations, start=1))).items():
            choice = self._by_id[number] = Choice(option.id)
            self._by_name |= {str(number): choice, normalize_relation_name(option.name): choice}

    @override
    def resolve_name(self, name: str, definition: str = "") -> Choice:
        # A number is an index into the prompt's list, not a relation's id.
        listed = self._by_name.get(normalize_relation_name(name))
        return listed or self._full_parser.resolve_name(name, definition)

    @override
    def parse_vote(self, text: str) -> Vote:
        if not self._is_shortlist:
            return super().parse_vote(text)
        response = parse_json(ShortlistResponse, text)
        if isinstance(response.relation, int):
            choice = self._by_id.get(response.relation)
        else:
            answer = response.relation
            name = (answer if isinstance(answer, str) else answer.name).strip()
            other = Choice(None, name[:_MAX_NAME_CHARACTERS] or "another relation")
            choice = self._by_name.get(normalize_relation_name(name), other)
        return Vote(self._apply_direction(choice, response.reversed), response.why)
