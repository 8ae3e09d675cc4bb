"""The commands that use a run's results: `predict`, `evaluate`, `export` and `import`."""

import getpass
import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from al_loop.cli import display
from al_loop.cli.data import OutputFile, SkipBadRows, reserve_stdout_for_data
from al_loop.cli.evaluation_display import show_evaluation
from al_loop.cli.runs import Device, Ray, Run
from al_loop.export import MIN_CONFIDENCE

ModelDirectory = Annotated[Path, Argument(help="A run directory, or a saved model's.")]
RoundNumber = Annotated[
    int | None,
    Option("--round", metavar="N", help="The round whose model is used. Default: the last."),
]


def predict_relations(
    model: ModelDirectory,
    files: Annotated[
        list[Path], Argument(help="Pairs or documents in any supported format, or raw text.")
    ],
    out: OutputFile = None,
    round_number: RoundNumber = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Read tables as raw text, from this column.")
    ] = None,
    terms: Annotated[
        Path | None, Option(metavar="FILE", help="The entities to look for in raw text.")
    ] = None,
    ner: Annotated[
        str | None, Option(metavar="NAME", help="The model that finds entities in raw text.")
    ] = None,
    language: Annotated[str, Option(metavar="CODE", help="The language of raw text.")] = "en",
    device: Device = None,
    ray: Ray = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Print each pair's relation, or each document's facts, as JSON Lines."""
    from al_loop.api.loaded_model import LoadedModel
    from al_loop.api.prediction import open_model
    from al_loop.formats.writers import write_json_lines
    from al_loop.utils.files import atomic_write

    if out:
        _check_predictions_path(out, model, [*files, terms] if terms else files)
    with reserve_stdout_for_data() as (stdout, _):
        opened = open_model(model, round_number, device)
        loaded = LoadedModel(opened, column=column, terms=terms, ner=ner, language=language)
        records = loaded.iter_records(files, skip_bad_rows=skip_bad_rows, ray=ray)
        with atomic_write(out) if out else nullcontext(stdout) as stream:
            record_count = write_json_lines(records, stream)
        if out:
            display.print_line(f"Wrote {record_count:,} predictions to {out}.")


def _check_predictions_path(out: Path, model: Path, input_paths: list[Path]) -> None:
    """Raise ConfigurationError if `out` is an input, or a file of a run or of the saved model."""
    from al_loop.export.overwrite import check_outside_runs
    from al_loop.formats.reading import list_input_files
    from al_loop.formats.writers import check_json_lines_path
    from al_loop.ingestion.loaders.registry import list_files
    from al_loop.run_store.directory import RunDirectory
    from al_loop.utils.files import check_output_path

    run_directory = RunDirectory(model)
    check_outside_runs(out, run_directory)
    model_files = () if run_directory.has_run() else model.rglob("*")
    documents = list_files(input_paths, quiet=True, annotated=True)
    check_output_path(out, [*documents, *list_input_files(input_paths), *model_files])
    check_json_lines_path(out)


def evaluate_model(
    model: ModelDirectory,
    files: Annotated[list[Path], Argument(help="Labelled pairs or documents.")],
    round_number: RoundNumber = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    device: Device = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Score a model on a labelled file, by relation name and direction."""
    from al_loop.api.prediction import evaluate

    with reserve_stdout_for_data():
        result = evaluate(
            model, files, round=round_number, device=device, skip_bad_rows=skip_bad_rows
        )
    if as_json:
        echo(json.dumps(result, indent=2))
    else:
        show_evaluation(result)


def export_results(
    run: Run,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="The graph: csv, jsonl, html (a page to browse), neo4j, turtle, graphml, or its "
            "aliases or likely-aliases. The labels: pairs, table (CSV), opennre or label-studio. "
            "A saved model: model. Default: by the suffix of --out, else csv.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The output file. Default: standard output. For neo4j, label-studio and model, "
            "the output directory. Default: one inside the run directory.",
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Omit results of lower confidence. Default: 0 for labels; for a graph "
            f"{MIN_CONFIDENCE}, and only the model's edges that held-out labels support.",
        ),
    ] = None,
    min_precision: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Choose that threshold from reviewed random edges."),
    ] = None,
    judge: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The reference for --min-precision: person (default), or oracle to bound "
            "agreement with the LLM.",
        ),
    ] = None,
    labelled_by: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Filter by label source: person,oracle,model."),
    ] = None,
    aliases: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table of alias and name. Default: RUN/aliases.csv."),
    ] = None,
    audit: Annotated[
        int | None,
        Option(metavar="N", help="Only the next N random edges that no person has reviewed."),
    ] = None,
    round_number: RoundNumber = None,
) -> None:
    """Write a run's knowledge graph, its labels or its model."""
    from al_loop.export.exporter import export_run

    with reserve_stdout_for_data() as (stdout, _):
        output_paths = export_run(
            run,
            out or stdout,
            format_name,
            min_confidence=min_confidence,
            min_precision=min_precision,
            judge=judge,
            labelled_by=labelled_by or (),
            aliases=aliases,
            audit=audit,
            round=round_number,
        )
        for path in output_paths:
            display.print_line(f"Wrote {path}.")


def import_label_files(
    run: Run,
    files: Annotated[list[Path], Argument(help="Label Studio exports, or any labelled pairs.")],
    reviewer: Annotated[
        str | None,
        Option(metavar="NAME", help="The author of the labels. Default: your user name."),
    ] = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Import labels for pool pairs as human labels."""
    from al_loop.export.label_import import import_labels

    reviewer = getpass.getuser() if reviewer is None else reviewer
    with display.enable_console_logging():
        label_count = import_labels(run, files, reviewer=reviewer, skip_bad_rows=skip_bad_rows)
    display.print_line(
        f"Stored {label_count:,} new labels by {reviewer}. The next round trains on them."
    )
