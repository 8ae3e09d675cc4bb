"""Measures how fast Chromium opens and searches the HTML export of a generated graph.

python -m benchmarks.graph_page [--edges 50000] [--repeats 5] [--out FILE]

Times are wall-clock, up to the frame that shows the result, and the renderer process's CPU time.
The exit status is 1 if the best repeat misses a limit in wall-clock time.
"""

import argparse
import os
import random
import sys
import tempfile
from collections import defaultdict
from itertools import accumulate
from pathlib import Path
from string import ascii_lowercase

from al_loop.export.exporter import export_run
from benchmarks.results import Reporter
from tests.support.browser import launch_chromium
from tests.support.run_factories import make_pair, store_run

LIMITS_MS = {"open": 2000, "search": 100}
SYLLABLES = ("an", "bel", "cor", "dé", "ek", "fa", "gun", "ha", "is", "jø", "ka", "lu", "mar", "no")
SENTENCE_WORD_COUNT = 25
QUERIES = ("a", "mar", "JODE", "bel ka", "no such name")

# A task queued from an animation frame runs after that frame's layout and paint.
AWAIT_FRAME = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
MEASURE_OPEN = f"""async () => {{
    while (!document.querySelector("tbody tr")) await new Promise((done) => setTimeout(done, 10));
    {AWAIT_FRAME}
    return performance.now();
}}"""
MEASURE_INPUT = f"""async (input, value) => {{
    const start = performance.now();
    input.value = value;
    input.dispatchEvent(new Event("input", {{ bubbles: true }}));
    {AWAIT_FRAME}
    return performance.now() - start;
}}"""


def generate_predictions(edge_count):
    """Return distinct facts, each with its own sentence. Tails are skewed, which gives hubs."""
    rng = random.Random(0)
    names = [
        " ".join("".join(rng.choices(SYLLABLES, k=3)).title() for _ in range(2))
        for _ in range(edge_count)
    ]
    # Random words with Zipf frequencies, so that the text compresses no better than prose.
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 8))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    facts = {}
    while len(facts) < edge_count:
        head, tail = rng.choice(names), names[int(len(names) * rng.random() ** 4)]
        if head != tail:
            facts[head, tail] = f"relation {rng.randrange(50)}"
    return [
        (
            make_pair(
                head,
                tail,
                " ".join(rng.choices(words, cum_weights=weights, k=SENTENCE_WORD_COUNT)),
                document=f"{index // 200}.pdf#page={index % 20 + 1}",
            ),
            relation,
            rng.uniform(0.5, 1),
        )
        for index, ((head, tail), relation) in enumerate(facts.items())
    ]


def measure_page(browser, path, edge_count):
    """Return the milliseconds to open `path` in a new context, and of the slowest interactions."""
    timings = defaultdict(float)
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        session = context.new_cdp_session(page)
        session.send("Performance.enable")

        def get_cpu_ms():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "ProcessTime") * 1000

        def record_timing(name, wall_ms, start_cpu_ms):
            timings[name] = max(timings[name], wall_ms)
            timings[f"{name} CPU"] = max(timings[f"{name} CPU"], get_cpu_ms() - start_cpu_ms)

        def measure_input(name, selector, value):
            start_cpu_ms = get_cpu_ms()
            record_timing(name, page.eval_on_selector(selector, MEASURE_INPUT, value), start_cpu_ms)

        page.goto(path.as_uri())
        record_timing("open", page.evaluate(MEASURE_OPEN), 0)
        assert page.inner_text("#summary").startswith(f"{edge_count:,} facts")
        for query in QUERIES:
            measure_input("search", "#query", query)
            assert bool(page.locator("#matches a").count()) == (query != QUERIES[-1])
        measure_input("filter", "#confidence", "60")
        assert f" of {edge_count:,} facts" in page.inner_text("#summary")
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, help="keep the page in this file")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    with tempfile.TemporaryDirectory() as work_directory, launch_chromium() as browser:
        run = store_run(Path(work_directory, "run"), generate_predictions(arguments.edges))
        path = (arguments.out or Path(work_directory, "graph.html")).resolve()
        export_run(run, path, "html", min_confidence=0.5)
        page = {"Chromium": browser.version, "size": f"{path.stat().st_size / 1e6:.1f}"}
        repeats = []
        for _ in range(arguments.repeats):
            repeats.append(measure_page(browser, path, arguments.edges))
            print(format_timings(repeats[-1]), f"(load {os.getloadavg()[0]:.1f})", flush=True)
    best = {name: min(timings[name] for timings in repeats) for name in repeats[0]}
    figures = {name: {"time": f"{value:,.0f}"} for name, value in best.items()}
    reporter.report({"page": page} | figures)
    sys.exit(any(best[name] > limit for name, limit in LIMITS_MS.items()))


def format_timings(timings):
    return ", ".join(f"{name} {milliseconds:,.0f} ms" for name, milliseconds in timings.items())


if __name__ == "__main__":
    main()
