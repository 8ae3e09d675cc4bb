"""Names clusters (appendix A.5, steps 1-4), and reconciles proposed relations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, count

from al_loop.data.pair import Pair
from al_loop.data.relation import Relation
from al_loop.data.relation_names import normalize_relation_name
from al_loop.exceptions import BudgetExhaustedError, OracleError
from al_loop.oracle.base import Choice
from al_loop.oracle.execution.executor import ConcurrentExecutor, SpendLimit
from al_loop.oracle.tasks.jobs import AnyJob, PromptJob
from al_loop.oracle.tasks.parsing import parse_definitions, parse_json
from al_loop.oracle.tasks.prompts import (
    Prompt,
    PromptBuilder,
    RelationProposal,
    build_proposals_prompt,
)
from al_loop.oracle.tasks.reconciliation import Proposals, ReconciliationPrompts
from al_loop.oracle.tasks.schemas import AlignmentResponse
from al_loop.oracle.tasks.shortlisting import is_flagged
from al_loop.utils.progress import Advance

PROPOSALS_PER_PROMPT = 25
_EXAMPLE_SLICES = (slice(None), slice(5), slice(5, 10), slice(1), slice(1, 2))
"""The pairs of a cluster that are tried in turn, while its prompt is too long or is flagged."""


def group_proposals(proposals: Iterable[RelationProposal]) -> list[Sequence[RelationProposal]]:
    """Split `proposals` into groups that each fit one prompt."""
    return list(batched(proposals, PROPOSALS_PER_PROMPT, strict=False))


class ClusterNamer:
    """Converts proposals to relations. A step with only unusable responses leaves them unchanged.

    Every method raises `BudgetExhaustedError` if the budget does not cover it. The responses
    received until then stay stored.
    """

    def __init__(self, prompts: PromptBuilder, executor: ConcurrentExecutor) -> None:
        self._prompts = prompts
        self._executor = executor
        self._context = executor.builder.context

    def name_clusters(
        self,
        clusters: Mapping[int, Sequence[Pair]],
        relations: Sequence[Relation],
        advance: Advance,
    ) -> dict[int, Choice]:
        """Propose a name for each cluster, reconcile the names, and extend their definitions."""
        proposals_by_cluster = self._propose_relations(clusters, advance)
        proposals = list(proposals_by_cluster.values())
        prompts = ReconciliationPrompts(self._prompts, "refinement", relations, self._context)
        new_relations: dict[str, Choice] = {}
        choices = []
        for group in group_proposals(proposals):
            choices += self.reconcile_proposals(prompts, group, new_relations)
        if not self._prompts.repair:
            choices = _deduplicate_names(choices, proposals, relations)
        advance(1)
        choices = self._extend_definitions(choices, proposals)
        advance(1)
        return dict(zip(proposals_by_cluster, choices, strict=True))

    def reconcile_proposals(
        self,
        prompts: ReconciliationPrompts,
        proposals: Sequence[RelationProposal],
        new_relations: dict[str, Choice],
        limit: SpendLimit | None = None,
        *,
        has_examples: bool = True,
    ) -> list[Choice]:
        """Map each proposal to an existing relation or to a new one.

        Args:
            prompts: The refinement or the merging prompts.
            proposals: At most `PROPOSALS_PER_PROMPT` proposals.
            new_relations: The new relations so far, by normalized name. This method adds to it.
            limit: A spending limit in addition to the run's budget.
            has_examples: Whether the prompts may contain the text of pairs.
        """

        def create_job(group: Proposals, prompt: Prompt) -> PromptJob[list[Choice]]:
            parse = partial(prompts.parser.parse_reconciliation, proposal_count=len(group))
            return PromptJob(prompt, parse)

        definitions = {choice.name: choice.definition for choice in new_relations.values()}
        # An answer to the full list that is already paid for makes a shorter prompt unnecessary.
        job = create_job(proposals, build_proposals_prompt(prompts.system, proposals, definitions))
        self._executor.store.load_completions(job)
        if job.answers:
            return _register_new_relations(job.answers[0], proposals, new_relations)
        results = []
        reconcile = partial(self.reconcile_proposals, prompts, new_relations=new_relations)
        for group, prompt in prompts.iter_prompts(
            proposals, definitions, has_examples=has_examples
        ):
            job, fitted = create_job(group, prompt), self._context.fits_prompt(prompt)
            self._execute_jobs([job], limit)
            if job.is_too_long and fitted and not self._context.fits_prompt(prompt):
                results += reconcile(group, limit=limit, has_examples=has_examples)
            elif is_flagged(job) and has_examples:
                results += reconcile(group, limit=limit, has_examples=False)
            else:
                unchanged = [prompts.parser.resolve_name(proposal.name) for proposal in group]
                choices = job.answers[0] if job.answers else unchanged
                results += _register_new_relations(choices, group, new_relations)
            definitions |= {choice.name: choice.definition for choice in new_relations.values()}
        return results

    def _propose_relations(
        self, clusters: Mapping[int, Sequence[Pair]], advance: Advance
    ) -> dict[int, RelationProposal]:
        pending = {cluster: pairs for cluster, pairs in sorted(clusters.items()) if pairs}
        parse_response = partial(parse_json, AlignmentResponse)
        proposals: dict[int, RelationProposal] = {}
        failed_jobs: list[AnyJob] = []
        for example_slice in _EXAMPLE_SLICES:
            examples = {key: pairs[example_slice] for key, pairs in pending.items()}
            examples = {key: pairs for key, pairs in examples.items() if pairs}
            prompts = self._prompts.build_alignment_prompts(list(examples.values()))
            jobs = {prompt: PromptJob(prompt, parse_response) for prompt in prompts}
            self._execute_jobs(list(jobs.values()))
            for (cluster, pairs), prompt in zip(examples.items(), prompts, strict=True):
                job = jobs[prompt]
                if job.answers:
                    answer = job.answers[0]
                    proposals[cluster] = RelationProposal(answer.name, answer.definition, pairs)
                else:
                    failed_jobs.append(job)
                if not _needs_other_prompt(job):
                    del pending[cluster]
                    advance(1)
        if failed_jobs and not proposals:
            first_job = failed_jobs[0]
            reason = first_job.abort_reason or first_job.completions[-1].failure
            raise OracleError(
                f"The oracle could name no cluster ({reason}): check `model` and `base_url`, "
                "and that the prompts fit the model's context."
            )
        return dict(sorted(proposals.items()))

    def _extend_definitions(
        self, choices: list[Choice], proposals: list[RelationProposal]
    ) -> list[Choice]:
        by_name: dict[str, RelationProposal] = {}
        for choice, proposal in _list_new_relations(choices, proposals):
            examples = [p.swap_entities() if choice.reversed else p for p in proposal.examples]
            relation = RelationProposal(choice.name, choice.definition, examples)
            by_name.setdefault(choice.name, relation)
        system = self._prompts.build_extension_system_prompt()
        groups = group_proposals(by_name.values())
        definitions: dict[str, str] = {}
        while groups:
            jobs = [
                PromptJob(
                    build_proposals_prompt(system, group, {}),
                    partial(parse_definitions, proposal_count=len(group)),
                )
                for group in groups
            ]
            self._execute_jobs(jobs)
            halves = []
            for group, job in zip(groups, jobs, strict=True):
                if job.answers:
                    definitions |= zip((item.name for item in group), job.answers[0], strict=True)
                elif _needs_other_prompt(job) and len(group) > 1:
                    halves += [group[: len(group) // 2], group[len(group) // 2 :]]
            groups = halves
        return [replace(c, definition=definitions.get(c.name) or c.definition) for c in choices]

    def _execute_jobs(self, jobs: Sequence[AnyJob], limit: SpendLimit | None = None) -> None:
        list(self._executor.execute_jobs(jobs, limit or (lambda: math.inf)))
        for job in jobs:
            if job.count_missing_completions() and not job.abort_reason:
                if self._executor.provider is not None:
                    raise BudgetExhaustedError(
                        "The budget does not cover naming the relations: pass a larger `budget`."
                    )
                job.abort_reason = "`offline=True`, and no answer is stored"


def _needs_other_prompt(job: AnyJob) -> bool:
    return job.is_too_long or is_flagged(job)


def _register_new_relations(
    choices: Sequence[Choice], proposals: Proposals, new_relations: dict[str, Choice]
) -> list[Choice]:
    """Add the new relations of `choices` to `new_relations`, and return them as stored there."""
    for choice, proposal in _list_new_relations(choices, proposals):
        prefix = "With head and tail swapped: " if choice.reversed else ""
        relation = Choice(None, choice.name, prefix + proposal.definition)
        new_relations.setdefault(normalize_relation_name(choice.name), relation)
    return [
        replace(new_relations[normalize_relation_name(choice.name)], reversed=choice.reversed)
        if choice.relation_id is None
        else choice
        for choice in choices
    ]


def _list_new_relations(
    choices: Sequence[Choice], proposals: Sequence[RelationProposal]
) -> list[tuple[Choice, RelationProposal]]:
    """Pair new relations with their proposals, unreversed first: those define a relation best."""
    items = [item for item in zip(choices, proposals, strict=True) if item[0].relation_id is None]
    return sorted(items, key=lambda item: item[0].reversed)


def _deduplicate_names(
    choices: list[Choice], proposals: list[RelationProposal], relations: Sequence[Relation]
) -> list[Choice]:
    """Add a numeric suffix to repeated names, because the paper makes each cluster a class."""
    used_names = {normalize_relation_name(relation.name) for relation in relations}
    unique_choices = []
    for choice, proposal in zip(choices, proposals, strict=True):
        names = (f"{choice.name} ({suffix})" if suffix > 1 else choice.name for suffix in count(1))
        name = next(name for name in names if normalize_relation_name(name) not in used_names)
        used_names.add(normalize_relation_name(name))
        unique_choices.append(Choice(None, name, proposal.definition))
    return unique_choices
