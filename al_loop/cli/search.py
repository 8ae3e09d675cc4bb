"""The `search` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from al_loop.cli import display
from al_loop.cli.data import SkipBadRows, reserve_stdout_for_data
from al_loop.cli.runs import Device
from al_loop.search.config import DefaultRecipe


def search_pairs(
    phrase: Annotated[str, Argument(help='The relation in words, such as "X born in Y".')],
    pool: Annotated[list[Path], Option(help="The pairs to search. Repeatable.", metavar="FILE")],
    types: Annotated[
        tuple[str, str] | None, Option(help="The types of X and Y, as in PER LOC.", metavar="X Y")
    ] = None,
    recipe: Annotated[str, Option(help="default or paper.", metavar="NAME")] = "default",
    threshold: Annotated[
        float | None,
        Option(help=f"The minimum score. Default: {DefaultRecipe.threshold}.", metavar="SCORE"),
    ] = None,
    limit: Annotated[int | None, Option(help="The maximum pairs to print.", metavar="N")] = None,
    both_ways: Annotated[
        bool | None,
        Option(
            "--both-ways/--one-way",
            help="Also try each pair's tail as X. By default, only for pairs from `ingest`.",
        ),
    ] = None,
    verify: Annotated[
        int | None,
        Option(
            help=f"Verify the top N pairs by entailment. Default: {DefaultRecipe.verify}.",
            metavar="N",
        ),
    ] = None,
    encoder: Annotated[
        str | None, Option(help="A Hugging Face name or a directory.", metavar="NAME")
    ] = None,
    sentence_encoder: Annotated[
        str | None, Option(help="The default recipe's second encoder.", metavar="NAME")
    ] = None,
    verifier: Annotated[
        str | None, Option(help="The default recipe's entailment model.", metavar="NAME")
    ] = None,
    device: Device = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Print the pairs that express a phrase as JSON Lines, best first."""
    from al_loop.formats.writers import write_json_lines
    from al_loop.search.searcher import Searcher

    with reserve_stdout_for_data() as (stdout, progress):
        searcher = Searcher(
            pool,
            recipe=recipe,
            encoder=encoder,
            sentence_encoder=sentence_encoder,
            verifier=verifier,
            verify=verify,
            both_ways=both_ways,
            device=device,
            skip_bad_rows=skip_bad_rows,
            progress=progress,
        )
        hits = searcher.search_records(phrase, types, threshold=threshold, limit=limit)
        if not write_json_lines(hits, stdout):
            display.print_line("No pair matches. Try another phrase, or a lower --threshold.")
