"""Measures the time of each export format, on a generated run in which half of the pairs are edges.

python -m benchmarks.exporting [--pairs 100000] [FORMAT...]
"""

import argparse
import tempfile
from pathlib import Path

from al_loop.export.registry import EXPORT_FORMATS
from benchmarks.own_text import run_command
from benchmarks.results import Reporter
from tests.support.run_factories import make_pair, store_run

WORDS = "is said, in one of the newspapers of the time, to have had dealings with"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="by default, all")
    parser.add_argument("--pairs", type=int, default=100_000)
    reporter = Reporter(parser, __file__)
    arguments, figures = reporter.arguments, {}
    with tempfile.TemporaryDirectory() as work_directory:
        predictions = [
            (
                make_pair(f"Ada King{n // 4}", f"Bo{n % 9_973}", WORDS, document=f"{n // 40}.txt"),
                f"relation {n % 50}" if n % 2 else "no_relation",
                0.9,
            )
            for n in range(arguments.pairs)
        ]
        store_run(Path(work_directory, "run"), predictions)
        del predictions
        for name in arguments.formats or EXPORT_FORMATS:
            options = "--format", name, "--out", name, "--min-confidence", "0.5"
            figures[name] = f"{run_command(work_directory, 'export', 'run', *options):.1f}"
    reporter.report({"CPU seconds": figures})


if __name__ == "__main__":
    main()
