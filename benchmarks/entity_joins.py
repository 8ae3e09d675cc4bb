"""Measures which of Re-DocRED's gold mentions the export joins, with their entity ids hidden.

python -m benchmarks.entity_joins --data DATA [--half test|dev|between] [--errors]

Rules are chosen on `dev`, the documents with an even index, and reported on `test`. Mentions of
numbers and times are left out, since equal values are trivial joins. `between` scores three
sets of links between the halves, of which only `held_out` was not used to choose rules.

DocRED's entity ids hold within one document, so gold judges only those joins. Joins across
documents are judged by entity_joins.txt, which is model-labelled. That file also lists the gold
entities of one document that were joined and have one referent, which gives a second precision.
"""

import argparse
import json
from collections import Counter, defaultdict
from itertools import combinations, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from al_loop import Pair, Span
from al_loop.data.document import Document, EntityJoin, TextRange
from al_loop.export.entities import EntityResolver
from al_loop.ingestion.entities.grouping import group_mentions
from al_loop.ingestion.joins.candidates import find_join_candidates
from al_loop.ingestion.joins.corpus import describe_entities, group_entities
from al_loop.ingestion.joins.names import normalize_entity_name
from al_loop.ingestion.joins.short_forms import parse_person
from benchmarks.corpora import add_data_option
from benchmarks.plain_text import detokenize_document
from benchmarks.results import Reporter

LABELS_PATH = Path(__file__).with_suffix(".txt")
LINK_LABEL_NAMES = ("between", "sample", "held_out")


class Mention(NamedTuple):
    document: int
    entity: str  # The gold id, as DOCUMENT#ENTITY.
    name: str
    type: str
    node: str


def resolve_mentions(records):
    """Join the mentions of `records`, by document index. The resolver sees spans and types only."""
    pairs, mentions = [], []
    for index, record in records.items():
        document = detokenize_document(record, {})
        sentences = defaultdict(list)
        for start, end, entity, sentence, entity_type in sorted(document.mentions):
            if entity_type not in ("NUM", "TIME"):
                span = Span(start, end, entity_type)
                sentences[sentence].append(span)
                # The pair of a mention with itself covers one that is alone in its sentence.
                pair = Pair("", document.text, span, span, document=str(index))
                mentions.append((index, f"{index}#{entity}", pair))
                pairs.append(pair)
        pairs += (
            Pair("", document.text, head, tail, document=str(index))
            for spans in sentences.values()
            for head, tail in combinations(spans, 2)
            if head.end <= tail.start
        )
    resolver = EntityResolver(pairs, {})
    return [
        Mention(index, entity, pair.head_text, pair.head.type, resolver.get_nodes(pair)[0].id)
        for index, entity, pair in mentions
    ]


def group_documents(records):
    """Group the mentions as `run --documents` does. Each mention's `node` is its entity's id."""
    documents, mentions = [], []
    for index, record in records.items():
        gold = detokenize_document(record, {})
        names = sorted(mention for mention in gold.mentions if mention[4] not in ("NUM", "TIME"))
        sentences = tuple(TextRange(*bounds) for bounds in gold.sentences)
        document = group_mentions(
            Document(str(index), gold.text, sentences, ()),
            [Span(start, end, entity_type) for start, end, _, _, entity_type in names],
        )
        ids = {mention: entity.id for entity in document.entities for mention in entity.mentions}
        documents.append(document)
        mentions += (
            Mention(index, f"{index}#{entity}", gold.text[start:end], entity_type, ids[start, end])
            for start, end, entity, _, entity_type in names
        )
    return documents, mentions


def apply_joins(documents, mentions, decisions=()):
    groups = group_entities(describe_entities(documents), decisions)
    return [mention._replace(node=groups.get_root(mention.node)) for mention in mentions]


def judge_candidates(documents, mentions, referents):
    """Simulate a judge with no errors, by the labels. Return its decisions and their figures."""
    gold_counts = defaultdict(Counter)
    for mention in mentions:
        gold_counts[mention.node][mention.entity] += 1
    gold_ids = {node: counts.most_common(1)[0][0] for node, counts in gold_counts.items()}
    decisions, outcomes = [], defaultdict(list)
    for first_id, second_id, reason in (candidates := find_join_candidates(documents)):
        if first_id.partition("#")[0] == second_id.partition("#")[0]:
            is_same = gold_ids[first_id] == gold_ids[second_id]
            decisions.append(EntityJoin(first_id, second_id, is_same))
            outcomes[reason].append(is_same)
        elif not referents[gold_ids[first_id]].isdisjoint(referents[gold_ids[second_id]]):
            decisions.append(EntityJoin(first_id, second_id, is_same=True))
    figures = {
        f"candidates by {reason}": {
            "count": f"{len(values):,}",
            "confirmed": f"{sum(values) / len(values):.0%}",
        }
        for reason, values in outcomes.items()
    }
    return decisions, figures | {"candidates": {"count": f"{len(candidates):,}"}}


def read_referents():
    """Return the numbers of the lines of the label file on which each gold entity is listed."""
    referents = defaultdict(set)
    for line_number, line in enumerate(LABELS_PATH.read_text().splitlines()):
        for entity in () if line.startswith("#") else line.split():
            referents[entity].add(line_number)
    return referents


def list_errors(joins, referents):
    return [(a, b) for a, b in joins if referents[a.entity].isdisjoint(referents[b.entity])]


def format_scores(outcomes):
    """Format the scores of `outcomes`, which counts (is joined, is one entity) tuples."""
    correct_count = outcomes[True, True]
    join_count = correct_count + outcomes[True, False]
    return {
        "count": f"{join_count:,}",
        "errors": f"{outcomes[True, False]:,}",
        "precision": f"{correct_count / max(join_count, 1):.1%}",
        "recall": f"{correct_count / max(correct_count + outcomes[False, True], 1):.1%}",
    }


def classify_rule(first, second):
    """Return the rule that makes an automatic join of two mentions."""
    if first.name == second.name:
        return "equal spelling"
    if normalize_entity_name(first.name) == normalize_entity_name(second.name):
        return "equal normalized name"
    if first.type != "PER":
        return "acronym or legal form"
    short, full = sorted((parse_person(each.name).words for each in (first, second)), key=len)
    return "surname" if len(short) == 1 < len(full) else "middle name or title"


def list_mention_pairs(mentions):
    documents = groupby(mentions, lambda mention: mention.document)
    return [pair for _, group in documents for pair in combinations(group, 2)]


def count_outcomes(pairs):
    return Counter((a.node == b.node, a.entity == b.entity) for a, b in pairs)


def score_rules(pairs, referents):
    """Score the automatic joins among `pairs` of mentions, for each rule and by model labels."""
    joins, joins_by_rule = [(a, b) for a, b in pairs if a.node == b.node], defaultdict(list)
    for join in joins:
        joins_by_rule[classify_rule(*join)].append(join)
    figures = {}
    for rule, rule_joins in joins_by_rule.items():
        figures[rule] = format_scores(count_outcomes(rule_joins))
        gold_errors = [(a, b) for a, b in rule_joins if a.entity != b.entity]
        figures[rule]["model-labelled errors"] = f"{len(list_errors(gold_errors, referents)):,}"
        del figures[rule]["recall"]
    return figures


def list_links(mentions):
    """Link each node's first mention in a document to its first in the node's next document."""
    first_mentions = defaultdict(dict)
    for mention in mentions:
        first_mentions[mention.node].setdefault(mention.document, mention)
    return [link for group in first_mentions.values() for link in pairwise(group.values())]


def count_link_outcomes(mentions, referents):
    """Count the outcomes of links between documents. A link with no label counts as an error."""
    links = list_links(mentions)
    error_count = len(list_errors(links, referents))
    referent_documents = defaultdict(set)
    for mention in mentions:
        for referent in referents[mention.entity]:
            referent_documents[referent].add(mention.document)
    link_count = sum(len(documents) - 1 for documents in referent_documents.values())
    correct_count = len(links) - error_count
    missed_count = max(0, link_count - correct_count)
    return Counter(
        {(True, True): correct_count, (True, False): error_count, (False, True): missed_count}
    )


def score_mentions(title, mentions, linked_mentions, referents):
    """Score the joins within documents by gold, those across by model labels, and their sum."""
    within = count_outcomes(list_mention_pairs(mentions))
    across = count_link_outcomes(linked_mentions, referents)
    outcomes = {"within": within, "across": across, "together": within + across}
    return {f"{title} {scope}": format_scores(counts) for scope, counts in outcomes.items()}


def score_half(records):
    """Return the figures of `records`, by document index, and the incorrect automatic joins."""
    referents, (documents, grouped) = read_referents(), group_documents(records)
    mentions, pool_mentions = apply_joins(documents, grouped), resolve_mentions(records)
    pairs = list_mention_pairs(mentions)
    figures = score_mentions("automatic", mentions, mentions, referents)
    figures |= score_mentions("pool", pool_mentions, pool_mentions, referents)
    figures |= score_rules(pairs, referents)
    decisions, candidate_figures = judge_candidates(documents, grouped, referents)
    figures |= candidate_figures
    # The labels link equal names, so a join within a document must not change a link's mentions.
    links = [d for d in decisions if d.first_id.split("#")[0] != d.second_id.split("#")[0]]
    confirmed = (apply_joins(documents, grouped, each) for each in (decisions, links))
    figures |= score_mentions("confirmed", *confirmed, referents)
    joins = [(a, b) for a, b in pairs if a.node == b.node and a.entity != b.entity]
    return figures, list_errors([*joins, *list_links(mentions)], referents)


def score_between_halves(records):
    """Return the figures and the errors of labelled links, with all documents as one corpus."""
    mentions = defaultdict(list)
    for mention in apply_joins(*group_documents(dict(enumerate(records)))):
        mentions[mention.entity].append(mention)
    figures, errors = {}, []
    for name in LINK_LABEL_NAMES:
        outcomes = Counter()
        for line in LABELS_PATH.with_stem(f"entity_joins_{name}").read_text().splitlines():
            if not line.startswith("#"):
                first, second, label = line.split()
                is_joined = any(a.node == b.node for a in mentions[first] for b in mentions[second])
                outcomes[is_joined, label == "same"] += 1
                if is_joined and label != "same":
                    errors.append((mentions[first][0], mentions[second][0]))
        figures[name] = format_scores(outcomes)
        if name != "between":  # These were drawn from the joins, so they have no missed link.
            del figures[name]["recall"]
    return figures, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--half", choices=("dev", "test", "between"), default="test")
    parser.add_argument("--errors", action="store_true", help="list the errors of --documents")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    records = json.loads((arguments.data / "redocred/dev_revised.json").read_bytes())
    if arguments.half == "between":
        figures, errors = score_between_halves(records)
    else:
        indices = range(arguments.half == "test", len(records), 2)
        figures, errors = score_half({index: records[index] for index in indices})
    reporter.report(figures, errors=False)
    descriptions = Counter(f"{a.name} ({a.entity}), {b.name} ({b.entity})" for a, b in errors)
    for description, count in descriptions.items() if arguments.errors else ():
        print(f"{count} x {description}")


if __name__ == "__main__":
    main()
