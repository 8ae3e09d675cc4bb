"""The public functions that export a run to files or to a DataFrame."""

from __future__ import annotations  # So that signatures can be read without pandas.

from collections.abc import Iterable
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from al_loop.exceptions import ConfigurationError
from al_loop.export.label_writers import PROVENANCE_FIELDS, attach_label, get_provenance
from al_loop.export.overwrite import check_export_path, check_outside_runs
from al_loop.export.registry import EXPORT_FORMATS, MODEL_FORMAT, resolve_format_name
from al_loop.export.view import RunView
from al_loop.run_store.directory import RunDirectory
from al_loop.utils.files import AnyPath, atomic_write

if TYPE_CHECKING:
    import pandas as pd


def graph(
    run: AnyPath,
    *,
    min_confidence: float | None = None,
    min_precision: float | None = None,
    judge: str | None = None,
    labelled_by: Iterable[str] = (),
    aliases: AnyPath | None = None,
) -> pd.DataFrame:
    """Return a run's knowledge graph, one edge per row. See `export_run` for the arguments."""
    import pandas as pd

    view = RunView(RunDirectory(run), min_confidence, min_precision, judge, labelled_by, aliases)
    frame = pd.DataFrame(view.graph.iter_records(), columns=[*view.graph.columns, "more_evidence"])
    return frame.astype({"offset": "Int64"})


def labels(
    run: AnyPath,
    *,
    min_confidence: float | None = None,
    min_precision: float | None = None,
    judge: str | None = None,
    labelled_by: Iterable[str] = (),
    audit: int | None = None,
) -> pd.DataFrame:
    """Return the pool as a table of labelled pairs. See `export_run` for the arguments."""
    import pandas as pd

    from al_loop.formats.dataframes import convert_pairs_to_frame

    view = RunView(
        RunDirectory(run), min_confidence, min_precision, judge, labelled_by, audit=audit
    )
    columns = [*PROVENANCE_FIELDS, *view.location_fields]
    provenance = pd.DataFrame(map(get_provenance, view.labels), columns=columns)
    return convert_pairs_to_frame(map(attach_label, view.labels)).join(provenance)


def export_run(
    run: AnyPath,
    out: AnyPath | BinaryIO,
    format: str | None = None,
    *,
    min_confidence: float | None = None,
    min_precision: float | None = None,
    judge: str | None = None,
    labelled_by: Iterable[str] = (),
    aliases: AnyPath | None = None,
    audit: int | None = None,
    round: int | None = None,
) -> list[Path]:
    """Write a run's graph, labels or model, and return the files written.

    Args:
        run: The run's directory.
        out: A file or an open binary stream; for neo4j, label-studio and model, a directory.
            For opennre, rel2id.json is written beside the file.
        format: csv, jsonl, html, neo4j, turtle, graphml, aliases or likely-aliases for the graph;
            pairs, table (CSV), opennre or label-studio for the labels; model for a saved model. By
            default, it is inferred from the suffix of `out`.
        min_confidence: The lowest confidence to export. By default 0 for labels. For a graph, the
            default is 0.5, and the model's edges also need the support of held-out labels.
        min_precision: Choose that threshold so that the random sample shows this precision.
        judge: Whose labels `min_precision` counts: person (the default), or oracle, which bounds
            agreement with the LLM instead.
        labelled_by: The label sources to export: any of person, oracle or model.
        aliases: A table of `alias` and `name`. By default, the run's aliases.csv if it has one.
        audit: Export only this number of random edges that no person has reviewed.
        round: For the format model, the round to save. By default, the last.
    """
    run_directory = RunDirectory(run)
    path = Path(out) if isinstance(out, str | PathLike) else None
    name = resolve_format_name(format, path)
    if name == MODEL_FORMAT:
        filters = (min_confidence, min_precision, judge, labelled_by or None, aliases, audit)
        if any(value is not None for value in filters):
            raise ConfigurationError('`format="model"` accepts only `out` and `round`.')
        return _export_model(run_directory, path or run_directory.path / name, round)
    if round is not None:
        raise ConfigurationError(f'`round` applies only to `format="model"`, got {name}.')
    export_format = EXPORT_FORMATS[name]
    view = RunView(run_directory, min_confidence, min_precision, judge, labelled_by, aliases, audit)
    if path is None and "" not in export_format.writers:
        path = run_directory.path / name
    content = export_format.select_content(view)
    sidecars = export_format.build_sidecars(content, path)
    if path is None:
        export_format.writers[""](content, cast(BinaryIO, out))
        return []
    writers = {path / file_name: write for file_name, write in export_format.writers.items()}
    output_paths = [*writers, *sidecars]
    alias_rows = view.alias_rows if name == "aliases" else None
    for output_path in output_paths:
        check_export_path(output_path, run_directory, view.aliases_path, alias_rows)
    for output_path in output_paths:
        with atomic_write(output_path) as stream:
            if output_path in sidecars:
                stream.write(sidecars[output_path])
            else:
                writers[output_path](content, stream)
    return output_paths


def _export_model(run_directory: RunDirectory, out: Path, round_number: int | None) -> list[Path]:
    from al_loop.export.model_writer import export_model

    check_outside_runs(out, run_directory)
    return export_model(run_directory, out, round_number)


def render_graph_page(run: AnyPath) -> str:
    """Return the HTML page of the current graph of `run`, with the default filters."""
    stream = BytesIO()
    export_run(run, stream, "html")
    return stream.getvalue().decode()
