"""Measures how many of the entities of plain text are found in PDF, DOCX and HTML files.

python -m benchmarks.documents --data DATA --work DIRECTORY [--documents 100] [--skip 30]

LibreOffice and Chromium write Re-DocRED's documents in each format; files that are already in the
work directory are reused. Each file is ingested with its document's gold mentions as the term list,
and is compared with the plain text that is ingested with the same list.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from al_loop.exceptions import InvalidInputError
from al_loop.ingestion.ingester import Ingester
from benchmarks.corpora import add_data_option
from benchmarks.plain_text import detokenize_document
from benchmarks.results import Reporter
from tests.support.document_writers import VARIANTS

TITLE = "Article"
DEVELOPMENT_DOCUMENT_COUNT = 30  # The PDF rules were developed on the first documents.


def count_items(path, terms):
    """Count the paired mentions, the pairs and the sentences of `path`, by their texts."""
    try:
        pairs = list(Ingester(terms=terms, max_pairs=10_000).iter_pairs(path))
    except InvalidInputError as error:
        print(f"{path}: {error}")
        pairs = []

    def normalize_spaces(text):
        return " ".join(text.split())

    mentions = {
        (pair.offset + span.start, normalize_spaces(pair.text[span.start : span.end]))
        for pair in pairs
        for span in (pair.head, pair.tail)
    }
    return {
        "paired mentions": Counter(text for _, text in mentions),
        "pairs": Counter(normalize_spaces(f"{p.head_text} | {p.tail_text}") for p in pairs),
        "sentences": Counter({normalize_spaces(pair.text) for pair in pairs}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--documents", type=int, default=100)
    parser.add_argument(
        "--skip",
        type=int,
        default=DEVELOPMENT_DOCUMENT_COUNT,
        help="the index of the first document",
    )
    reporter = Reporter(parser, __file__)
    arguments, figures = reporter.arguments, {}
    records = json.loads((arguments.data / "redocred" / "dev_revised.json").read_bytes())
    contents, terms, expected = {}, {}, {}
    (arguments.work / "text").mkdir(parents=True, exist_ok=True)
    for index, record in list(enumerate(records))[arguments.skip :][: arguments.documents]:
        document = detokenize_document(record, {})
        contents[index] = TITLE, [document.text]
        terms[index] = sorted({document.text[start:end] for start, end, *_ in document.mentions})
        path = arguments.work / "text" / f"{index}.txt"
        path.write_text(f"{TITLE}\n\n{document.text}\n", "utf-8")
        expected[index] = count_items(path, terms[index])

    for variant, (write_documents, column_count) in VARIANTS.items():
        directory, suffix = arguments.work / variant, Path(variant).suffix[1:]
        paths = {index: directory / f"{index}.{suffix}" for index in contents}
        if missing := {i: contents[i] for i, path in paths.items() if not path.exists()}:
            write_documents(missing, directory, suffix, column_count)
        totals, matched, extra = Counter(), Counter(), Counter()
        for index, path in paths.items():
            for kind, found in count_items(path, terms[index]).items():
                totals[kind] += expected[index][kind].total()
                matched[kind] += (found & expected[index][kind]).total()
                extra[kind] += (found - expected[index][kind]).total()
        figures[variant] = {kind: f"{matched[kind] / totals[kind]:.2%}" for kind in totals}
        figures[variant] |= {f"extra {kind}": f"{extra[kind]:,}" for kind in totals}
    reporter.report({"plain text": {kind: f"{n:,}" for kind, n in totals.items()}} | figures)


if __name__ == "__main__":
    main()
