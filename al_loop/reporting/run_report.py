"""Renders a run's report as one self-contained HTML file without scripts."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from al_loop.data.relation_schema import RelationSchema
from al_loop.db.database import Connection
from al_loop.db.repositories.relation_statistics import count_relation_pairs, get_relation_examples
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import read_figures
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.exceptions import ConfigurationError
from al_loop.reporting import charts, measures
from al_loop.reporting.charts import Chart, Point, RoundScore, build_chart, build_learning_charts
from al_loop.reporting.evidence import (
    GoldTarget,
    QualityEvidence,
    collect_evidence,
    get_gold_scores,
)
from al_loop.reporting.headline import MIN_SAMPLE_SIZE, build_headline
from al_loop.reporting.rendering import write_page
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.facts import FactTable
from al_loop.run_store.run_status import RoundSummary, resolve_round_number, status
from al_loop.run_store.text_segments import split_text_segments
from al_loop.utils.files import AnyPath

MAX_PROJECTIONS = 8
_CALIBRATION_CHARTS = {
    "reliability": (
        "Reliability",
        "Confidence",
        "{2:,} predictions at {0:.0%} confidence: {1:.0%} ",
    ),
    "coverage": (
        "Quality against coverage",
        "Coverage, the most confident first",
        "Confidence {2:.2f} or more: {0:.0%} of predictions, {1:.0%} ",
    ),
}
"""The title, x axis title and tooltip prefix of each stored curve."""


def report(run: AnyPath, out: AnyPath | None = None) -> Path:
    """Write a run's report to `out`, or to report.html in its directory, and return the path."""
    run_directory, run_status = RunDirectory(run), status(run)
    path = run_directory.report if out is None else Path(out)
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise ConfigurationError(f"The report would overwrite {path}. `out` must end in .html.")
    rounds = run_status.rounds
    with run_directory.read_database() as connection:
        last_round = resolve_round_number(connection, len(rounds) - 1)
        schema = read_relation_schema(connection)
        projected_rounds = sorted(
            {round(last_round * step / (MAX_PROJECTIONS - 1)) for step in range(MAX_PROJECTIONS)}
        )
        figures = {
            round_number: read_figures(connection, round_number)
            for round_number in projected_rounds
        }
        relations = _summarize_relations(connection, schema, rounds[-1])
        manifest, evidence = MANIFEST.read(connection), collect_evidence(connection, run_status)
    item_count = sum(relation["pairs"] for relation in relations)
    splits: tuple[GoldTarget, ...] = ("test", "pool")
    split = next((name for name in splits if name in evidence.gold), None)
    write_page(
        path,
        "report.html.jinja",
        name=run_directory.path.resolve().name,
        evidence=evidence,
        headline=build_headline(evidence, item_count, {r["id"]: r["name"] for r in relations}),
        min_sample_size=MIN_SAMPLE_SIZE,
        item_count=item_count,
        settings=_group_by_section(manifest),
        split=split,
        measures=measures.list_measures(evidence, split),
        definitions=measures.DEFINITIONS,
        estimate_titles=measures.ESTIMATE_TITLES,
        fact_titles=measures.FACT_TITLES,
        final_label_title=measures.FINAL_LABEL_TITLE,
        relations=relations,
        learning=_build_learning_charts(evidence, split),
        projections=dict(_build_projections(figures, schema, [entry["id"] for entry in relations])),
        curves=figures[last_round]["curves"],
        calibration=_build_calibration_charts({n: figures[n]["curves"] for n in (last_round, 0)}),
        versions=figures[last_round]["versions"]
        | _read_encoder_version(run_directory.get_checkpoint_path(last_round)),
    )
    return path


def _summarize_relations(
    connection: Connection, schema: RelationSchema, last: RoundSummary
) -> list[dict[str, Any]]:
    """Return the name, definition, size and examples of each non-empty relation, largest first."""
    sizes: dict[int, Counter[str]] = defaultdict(Counter)
    if last.documents:  # Its rows include rejected facts and duplicates.
        for fact in FactTable(connection).read_final_facts(connection, last.round):
            sizes[fact.key.relation_id][fact.label.source] += 1
    else:
        sizes = count_relation_pairs(connection)
    summaries: list[dict[str, Any]] = [
        {
            "id": relation_id,
            "name": schema[relation_id].display_name,
            "definition": schema[relation_id].definition,
            "examples": list(map(split_text_segments, examples.values())),
            "sizes": counts,
            "pairs": counts.total(),
        }
        for relation_id, examples in get_relation_examples(connection).items()
        if (counts := sizes[relation_id])
    ]
    return sorted(summaries, key=lambda summary: -summary["pairs"])


def _read_encoder_version(checkpoint_path: Path) -> dict[str, str]:
    """Return the hash of the encoder's weights, which a hub may change under the same name."""
    try:
        fingerprint = json.loads((checkpoint_path / "model.json").read_bytes())["fingerprint"]
    except OSError, ValueError, KeyError, TypeError:
        # The report does not need the model, and a custom classifier writes its own files.
        return {}
    return {"encoder's hash": fingerprint}


def _group_by_section(settings: dict[str, Any]) -> dict[str, list[tuple[str, Any]]]:
    sections = defaultdict(list)
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        sections[section or "run"].append((name, value))
    return sections


def _build_learning_charts(evidence: QualityEvidence, split: GoldTarget | None) -> list[Chart]:
    """Plot gold scores, or else sample estimates, against label count and against cost."""
    rounds = evidence.run.rounds
    lines: dict[str, list[RoundScore]] = defaultdict(list)

    def add_score(title: str, summary: RoundSummary, score: float, interval: Any = None) -> None:
        point = Point(summary.labels, score, f"Round {summary.round}: {score:.1%}", interval)
        lines[title].append((summary.spent_usd + summary.simulated_usd, point))

    series: list[tuple[str, GoldTarget | None, str]] = [
        (measures.FINAL_LABEL_TITLE, "final", "accuracy"),
        ("Accuracy by name", split, "accuracy"),
        ("B³ F1", split, "b3"),
    ]
    if evidence.unit == "fact":
        series = [(f"F1, {noun}", target, "f1") for target, noun in measures.FACT_TITLES.items()]
    for title, target, metric in series:
        for summary in rounds:
            scores = get_gold_scores(summary, target) if target else None
            if scores and scores[metric] is not None:
                add_score(title, summary, scores[metric])
    if not lines:
        for metric, title in measures.ESTIMATE_TITLES.items():
            for summary in rounds:
                if estimate := getattr(summary, f"estimated_{metric}"):
                    interval = estimate["low"], estimate["high"]
                    add_score(title, rounds[estimate["model_round"]], estimate[metric], interval)
        for summary in rounds:
            add_score("Mean confidence", summary, summary.overall_confidence)
    if rounds[-1].spent_usd:
        return build_learning_charts(lines, "Dollars spent")
    return build_learning_charts(lines, "Simulated dollars" if rounds[-1].simulated_usd else None)


def _build_projections(
    figures: dict[int, Any], schema: RelationSchema, ranking: Sequence[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each round's scatter plot, grouped by relation rank from 1, or 0 if it is now empty."""
    ranks = {
        relation.id: ranking.index(target) + 1 if target in ranking else 0
        for relation in schema
        for target in [schema.resolve_id(relation.id)]
    }
    for round_number, stored in figures.items():
        if points := [
            (x, y, ranks[group], confidence) for _, x, y, group, confidence in stored["points"]
        ]:
            yield round_number, charts.build_scatter_plot(points)


def _build_calibration_charts(curves: dict[int, Any]) -> Iterator[Chart]:
    """Yield a reliability diagram and a coverage curve for each metric in `curves`."""
    by_metric: defaultdict[tuple[str, str], dict[int, Any]] = defaultdict(dict)
    for round_number, stored in curves.items():
        if stored:
            model_round = stored.get("model_round", round_number)
            by_metric[_describe_curve_metric(stored)][model_round] = stored
    for (y_title, outcome), by_round in by_metric.items():
        for kind, (title, x_title, tooltip) in _CALIBRATION_CHARTS.items():
            series = {
                f"Round {round_number}": [
                    Point(p[0], p[1], tooltip.format(*p) + outcome) for p in stored[kind]
                ]
                for round_number, stored in by_round.items()
            }
            yield build_chart(title, series, x_title, y_title, diagonal=kind == "reliability")


def _describe_curve_metric(curves: dict[str, Any]) -> tuple[str, str]:
    """Return the y axis title of `curves`, and the tooltip's term for a matching prediction."""
    if curves["against"] == "sample":
        return "Agreement", "in agreement"
    # Version 0.1.0 always matched against gold, and stored no flag.
    if curves["against"] != "people" and curves.get("matched", True):
        return "Clusters matched to gold", "matched"
    return "Accuracy", "right"
