"""The table of export formats. To add a format, add an entry to `EXPORT_FORMATS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from al_loop.exceptions import ConfigurationError
from al_loop.export import graph_writers, label_writers
from al_loop.export.aliases import write_aliases
from al_loop.export.graph_page import GraphPage, write_html
from al_loop.export.likely_aliases import write_likely_aliases
from al_loop.export.view import RunView
from al_loop.formats.writers import check_json_lines_path


@dataclass(frozen=True)
class ExportFormat[Content]:
    """The data that a format needs, and the functions that write it.

    Attributes:
        select_content: Computes the data. It is called once, before any file is opened.
        writers: The writer of each file by its name in the output directory. A format with a
            single file has the one name "".
        suffix: The file suffix that selects this format by default.
        build_sidecars: Returns the bytes of any files to write beside the output path, which is
            None for a stream.
    """

    select_content: Callable[[RunView], Content]
    writers: Mapping[str, Callable[[Content, BinaryIO], None]]
    suffix: str | None = None
    build_sidecars: Callable[[Content, Path | None], dict[Path, bytes]] = lambda *_: {}


EXPORT_FORMATS: dict[str, ExportFormat[Any]] = {
    "csv": ExportFormat(lambda view: view.graph, {"": graph_writers.write_csv_edges}, ".csv"),
    "jsonl": ExportFormat(lambda view: view.graph, {"": graph_writers.write_json_edges}, ".jsonl"),
    "neo4j": ExportFormat(
        lambda view: view.graph,
        {
            "nodes.csv": graph_writers.write_neo4j_nodes,
            "relationships.csv": graph_writers.write_neo4j_edges,
        },
    ),
    "turtle": ExportFormat(lambda view: view.graph, {"": graph_writers.write_turtle}, ".ttl"),
    "graphml": ExportFormat(lambda view: view.graph, {"": graph_writers.write_graphml}, ".graphml"),
    "html": ExportFormat(
        lambda view: GraphPage(view.run_directory.path.resolve().name, view.graph),
        {"": write_html},
        ".html",
    ),
    "aliases": ExportFormat(lambda view: view.alias_rows, {"": write_aliases}),
    "likely-aliases": ExportFormat(RunView.list_likely_aliases, {"": write_likely_aliases}),
    "pairs": ExportFormat(lambda view: view.labels, {"": label_writers.write_native_pairs}),
    "table": ExportFormat(lambda view: view.labels, {"": label_writers.write_table}),
    "opennre": ExportFormat(
        lambda view: view.labels,
        {"": label_writers.write_opennre},
        build_sidecars=label_writers.build_opennre_sidecars,
    ),
    "label-studio": ExportFormat(
        lambda view: label_writers.StudioProject(
            view.labels, view.snapshot.relation_schema, view.snapshot.unsupported_relation_ids
        ),
        {
            "tasks.json": label_writers.write_studio_tasks,
            "config.xml": label_writers.write_studio_config,
        },
    ),
}
_JSON_LINES_FORMATS = ("jsonl", "pairs", "opennre")
MODEL_FORMAT = "model"
"""Exports a checkpoint instead of a `RunView`, so it has no entry in `EXPORT_FORMATS`."""


def resolve_format_name(name: str | None, path: Path | None) -> str:
    """Return the format that `name` selects, else the one for the suffix of `path`, else csv.

    "pairs" with the suffix .csv is "table".
    """
    names = [*EXPORT_FORMATS, MODEL_FORMAT]
    if not name:
        by_suffix = {each.suffix: key for key, each in EXPORT_FORMATS.items()}
        name = by_suffix.get(path.suffix.lower(), "") if path else "csv"
    if name.lower() not in names:
        cause = f"There is no format {name!r}" if name else f"The format of {path} is unclear"
        raise ConfigurationError(f"{cause}. Set `format` to one of: {', '.join(names)}.")
    name = name.lower()
    if path and name == "pairs" and path.suffix.lower() == ".csv":
        return "table"
    if path and name in _JSON_LINES_FORMATS:
        check_json_lines_path(path)
    return name
