"""The `compare` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from al_loop.cli import display
from al_loop.cli.data import reserve_stdout_for_data
from al_loop.cli.flags import format_flags
from al_loop.cli.runs import Device, Ray
from al_loop.utils.text import format_usd

if TYPE_CHECKING:
    from al_loop.experiments.results import Comparison


def compare_settings(
    context: typer.Context,
    file: Annotated[Path, Argument(help="The data, the settings and the grid, in TOML.")],
    budget: Annotated[
        float | None,
        Option(metavar="USD", help="The spending limit for all trials together. Default: 5."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output directory. Default: runs/FILE.")
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="The number of seeds. Default: 3.")
    ] = None,
    at_usd: Annotated[
        float | None, Option(metavar="USD", help="Rank the variants at this cost for one run.")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Rank the variants on these labelled pairs.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="The number of parallel trials. Default: 1.")
    ] = None,
    shared_budget: Annotated[
        str | None, Option(metavar="FILE|URL", help="Store the budget here instead of in --out.")
    ] = None,
    ray: Ray = None,
    device: Device = None,
    plan: Annotated[
        bool, Option("--plan", help="Only show the expected cost. This needs no key.")
    ] = False,
) -> None:
    """Compare settings over several seeds, under one budget. The same command resumes."""
    from al_loop import api
    from al_loop.experiments import comparison

    # The other parameter names are the keys of the settings.
    options = {key: value for key, value in context.params.items() if key not in ("file", "plan")}
    if plan:
        with reserve_stdout_for_data():
            costs = comparison.plan_comparison(file, **options)
        rows = [*costs.items(), ("all", sum(costs.values()))]
        _show_table([["variant", "expected"], *([name, format_usd(usd)] for name, usd in rows)])
        display.print_line(
            "This covers the LLM for every seed, and assumes that no answer is shared or cached."
        )
        return
    # At the INFO level, every trial would log its start, its oracle and its expected cost.
    run_logger = logging.getLogger(api.__name__)
    run_logger.setLevel(logging.WARNING)
    try:
        with reserve_stdout_for_data() as (_, progress):
            result = comparison.compare(file, progress=progress, **options)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes.", err=True)
        raise
    finally:
        run_logger.setLevel(logging.NOTSET)
    _show_comparison(result)


def _show_comparison(result: Comparison) -> None:
    from al_loop.experiments import tables
    from al_loop.experiments.writers import PAGE_FILENAME

    _show_table(tables.format_table(result))
    if differences := tables.format_differences(result):
        _show_table(differences)
    if verdict := tables.format_verdict(result):
        display.print_line(format_flags(verdict))
        display.print_line("")
    for line in tables.format_notes(result):
        display.print_line(format_flags(line))
    display.print_line(
        f"The tables (CSV, LaTeX) and figures (SVG) are in {result.folder}. To see them, open "
        f"{result.folder / PAGE_FILENAME}."
    )


def _show_table(rows: list[list[str]]) -> None:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        display.print_line(
            "  ".join(
                [name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]
            ).rstrip()
        )
    display.print_line("")
