"""Builds the prompts that compare proposed relations with existing ones, for any number of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from al_loop.data.relation import Relation
from al_loop.oracle.providers.context_window import ContextWindow
from al_loop.oracle.tasks.parsing import RelationResponseParser
from al_loop.oracle.tasks.prompts import (
    Prompt,
    PromptBuilder,
    RelationProposal,
    build_proposals_prompt,
    strip_examples,
)
from al_loop.oracle.tasks.relation_search import RelationSearchIndex
from al_loop.oracle.tasks.shortlisting import fits_partial_prompt

MAX_LISTED_RELATIONS = 200
"""With more relations, a prompt lists only those that resemble its proposals."""
RELATIONS_PER_PROPOSAL = 8

type Proposals = Sequence[RelationProposal]


class ReconciliationPrompts:
    """The prompts of `task`, "refinement" or "merging", for the existing `relations`.

    Attributes:
        system: The system prompt that lists every relation.
        parser: The parser for the response to any of the prompts.
    """

    def __init__(
        self,
        prompts: PromptBuilder,
        task: str,
        relations: Sequence[Relation],
        context: ContextWindow,
    ) -> None:
        self.system = prompts.build_reconciliation_system_prompt(task, relations)
        self.parser = RelationResponseParser(prompts.list_options(relations), prompts.repair)
        self._prompts, self._context = prompts, context
        self._relations = {relation.id: relation for relation in relations}
        index = RelationSearchIndex(relations)
        self._find_similar_ids = cache(
            lambda text: index.find_similar_ids([text], RELATIONS_PER_PROPOSAL)[0]
        )

    @property
    def lists_all_relations(self) -> bool:
        """Whether prompts list every relation if the server's context allows it."""
        return len(self._relations) <= MAX_LISTED_RELATIONS or self._prompts.config.shortlist == 0

    def iter_prompts(
        self, proposals: Proposals, definitions: Mapping[str, str], *, has_examples: bool = True
    ) -> Iterator[tuple[Proposals, Prompt]]:
        """Split `proposals` into consecutive groups, and yield each with a prompt that fits.

        `definitions` are the new relations accepted so far. It is read again for each prompt.
        """
        if has_examples and self.lists_all_relations:
            prompt = build_proposals_prompt(self.system, proposals, definitions)
            if self._context.fits_prompt(prompt):
                yield proposals, prompt
                return
        count = RELATIONS_PER_PROPOSAL
        prompt = self._build_partial_prompt(proposals, definitions, count, has_examples)
        if len(proposals) > 1 and not fits_partial_prompt(prompt, self._context):
            middle = len(proposals) // 2
            for half in (proposals[:middle], proposals[middle:]):
                yield from self.iter_prompts(half, definitions, has_examples=has_examples)
            return
        while count and not fits_partial_prompt(prompt, self._context):
            prompt = self._build_partial_prompt(proposals, definitions, count, has_examples=False)
            count //= 2
        yield proposals, prompt

    def _build_partial_prompt(
        self, proposals: Proposals, definitions: Mapping[str, str], count: int, has_examples: bool
    ) -> Prompt:
        """List `count` existing relations, and `count` of `definitions`, for each proposal."""
        texts = [f"{proposal.name} {proposal.definition}" for proposal in proposals]
        ids = {key for text in texts for key in self._find_similar_ids(text)[:count]}
        relations = [self._relations[key] for key in ids]
        if len(definitions) > count * len(proposals):
            accepted = [Relation(index, *item) for index, item in enumerate(definitions.items())]
            matches = RelationSearchIndex(accepted).find_similar_ids(texts, count)
            definitions = {accepted[i].name: accepted[i].definition for row in matches for i in row}
        if not has_examples:
            relations = strip_examples(relations)
            proposals = [replace(proposal, examples=()) for proposal in proposals]
        system = self._prompts.build_reconciliation_system_prompt(self.system.task, relations)
        return build_proposals_prompt(system, proposals, definitions)
