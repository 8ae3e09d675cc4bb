import io
import json
import sqlite3
from contextlib import closing

import igraph
import pandas as pd
import pyoxigraph
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import al_loop
from al_loop import UserError
from al_loop.export.graph_writers import format_turtle_literal
from al_loop.utils.text import sanitize_text
from tests.support.run_factories import make_pair, store_run

EMPLOYMENT_TYPES = {"types": ("PER", "ORG")}


@pytest.fixture
def run(create_run):
    predictions = [
        (make_pair("Ada", "Acme", "works at", **EMPLOYMENT_TYPES), "employer", 0.7),
        (
            make_pair("Acme", "Ada", "pays", types=("ORG", "PER"), document="b.txt"),
            "^employer",
            0.9,
        ),
        (make_pair("Bo", "Acme", "left", **EMPLOYMENT_TYPES), "employer", 0.4),
        (make_pair("Bo", "Cy", "passed"), "no_relation", 0.99),
        (make_pair("Cy", "Di", "bore"), "employer", 0.9),
        (make_pair("Di", "Ed", "wed"), "employer", 0.2),
        (make_pair("Ed", "The", "saw"), "spouse", 0.9),
        (make_pair("Ed", "ED", "is"), "spouse", 0.9),
    ]
    oracle = {4: "^parent", 5: "parent"}
    return create_run(predictions, oracle=oracle, person={5: "spouse", 6: None})


def test_edge_has_direction_evidence_and_author(run, run_command):
    code, out, err = run_command("export", run, "--min-confidence", "0.5")
    columns = ["head", "relation", "tail", "confidence", "labelled_by", "author", "evidence"]
    table = pd.read_csv(io.StringIO(out))
    assert code == 0
    assert table[[*columns, "document", "offset", "support"]].to_numpy().tolist() == [
        ["Ada", "employer", "Acme", 0.9, "model", "round 0", "Acme pays Ada.", "b.txt", 5, 2],
        ["Di", "parent", "Cy", 0.8, "oracle", "llm", "Cy bore Di.", "a.txt", 5, 1],
        ["Di", "spouse", "Ed", 1.0, "person", "Kim", "Di wed Ed.", "a.txt", 5, 1],
    ]
    assert "1 of 7 pairs with no relation" in err
    assert "1 of 6 pairs below --min-confidence 0.5" in err
    assert "1 pairs whose two mentions are one entity" in err
    [extra_evidence] = al_loop.graph(run, min_confidence=0.5)["more_evidence"][0]
    assert (extra_evidence["document"], extra_evidence["evidence"]) == (
        "a.txt",
        "Ada works at Acme.",
    )


def test_graph_filters_by_confidence_and_source(run):
    assert len(al_loop.graph(run, min_confidence=0)) == 4
    assert list(al_loop.graph(run, labelled_by=["Person,oracle"])["tail"]) == ["Cy", "Ed"]
    assert al_loop.graph(run, labelled_by="model", min_confidence=1)["head"].empty


def test_duplicate_pairs_keep_their_documents(create_run):
    run = create_run([(make_pair("Ada", "Bo", document=name), "friend", 0.9) for name in "ab"])
    [edge] = al_loop.graph(run, min_confidence=0.5).to_dict("records")
    assert (edge["document"], edge["more_evidence"][0]["document"]) == ("a", "b")


def unescape_cell(cell):
    assert not cell.startswith(tuple("=+@")), "A spreadsheet would evaluate this cell."
    return cell.removeprefix("'")


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(unescape_cell)


def read_csv_edges(path):
    return read_csv(path)[["head", "relation", "tail", "evidence"]].to_numpy()


def read_jsonl_edges(path):
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [(row["head"], row["relation"], row["tail"], row["evidence"]) for row in rows]


def read_neo4j_edges(directory):
    paths = (directory / f"{name}.csv" for name in ("nodes", "relationships"))
    nodes, edges = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
    assert (directory / "relationships.csv").read_bytes().count(b"\n") == len(edges) + 1
    assert edges[":TYPE"].str.fullmatch(r"[^\s;`=]+").all()
    assert nodes[":LABEL"].str.count(";").eq(1).all()
    with closing(sqlite3.connect(":memory:")) as store:
        nodes.to_sql("nodes", store, dtype={"id:ID": "TEXT UNIQUE"})
        edges.to_sql("edges", store)
        return store.execute(
            'SELECT h.name, relation, t.name, evidence FROM edges JOIN nodes h ON h."id:ID" = '
            '":START_ID" JOIN nodes t ON t."id:ID" = ":END_ID"'
        ).fetchall()


def read_turtle_edges(path):
    store = pyoxigraph.Store()
    store.load(path=path, format=pyoxigraph.RdfFormat.TURTLE)
    rows = store.query("""
        PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#>
        PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#>
        PREFIX about: <urn:al-loop:about:>
        SELECT ?head ?relation ?tail ?evidence {
            ?edge rdf:subject ?h; rdf:predicate ?r; rdf:object ?t; about:evidence ?evidence;
                about:confidence 0.912345.
            ?h ?r ?t; rdfs:label ?head. ?r rdfs:label ?relation. ?t rdfs:label ?tail }""")
    return [[term.value for term in row] for row in rows]


def read_graphml_edges(path):
    edges = igraph.Graph.Read_GraphML(str(path)).es
    assert set(edges["confidence"]) <= {0.912345}
    rows = [
        (e.source_vertex["name"], e["relation"], e.target_vertex["name"], e["evidence"])
        for e in edges
    ]
    return [[cell.replace("&#38;", "&") for cell in row] for row in rows]


READERS = {
    "csv": read_csv_edges,
    "jsonl": read_jsonl_edges,
    "neo4j": read_neo4j_edges,
    "turtle": read_turtle_edges,
    "graphml": read_graphml_edges,
}
SPECIAL_STRINGS = [
    '=HYPERLINK("x")',
    "@sum;+1",
    "a <b> & ]]> c",
    'say """ \\',
    "two\r\nlines\x00\x0b\uffff here",
    "100% of a/b#c?d.",
    "-(e)~",
    "Zoë 北京 😀",
]


@pytest.mark.parametrize("name", READERS)
def test_text_round_trips_through_external_parser(create_run, tmp_path, name):
    pairs = [
        make_pair(text, "Bo", types=(text, "PER"), ids=(text, None)) for text in SPECIAL_STRINGS
    ]
    run = create_run([(each, each.head_text, 0.912345) for each in pairs])
    al_loop.export_run(run, tmp_path / "out", name, min_confidence=0.5)
    assert sorted(map(tuple, READERS[name](tmp_path / "out"))) == sorted(
        (
            sanitize_text(each.head_text),
            sanitize_text(each.head_text),
            "Bo",
            sanitize_text(each.text),
        )
        for each in pairs
    )


@pytest.mark.parametrize("name", ["csv", "jsonl", "neo4j", "turtle"])
def test_empty_graph_writes_valid_file(create_run, tmp_path, name):
    al_loop.export_run(
        create_run([(make_pair("Ada", "Bo"), "no_relation", 1)]), tmp_path / "out", name
    )
    assert len(READERS[name](tmp_path / "out")) == 0


def test_format_and_output_directory_have_defaults(run, tmp_path, run_command):
    run_command("export", run, "--out", tmp_path / "graph.TTL")
    assert (tmp_path / "graph.TTL").read_text().startswith("@prefix")
    assert str(run / "neo4j/nodes.csv") in run_command("export", run, "--format", "neo4j")[2]


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("graph.xlsx", {}, "format of .* is unclear"),
        ("graph", {"format": "dot"}, "no format 'dot'"),
        ("graph.csv", {"min_precision": 95}, "between 0 and 1, got 95"),
        ("graph.csv", {"min_precision": 0.9, "min_confidence": 0.5}, "cannot be combined"),
        ("graph.csv", {"labelled_by": ["me"]}, "among person"),
        ("graph.csv", {"judge": "oracle"}, "only to `min_precision`"),
        ("graph.csv", {"judge": "me", "min_precision": 0.9}, "one of person, oracle, got 'me'"),
        ("graph.csv", {"audit": 5}, 'format="label-studio"'),
        ("run/oracle.db", {"format": "csv"}, "the run's own files"),
    ],
)
def test_invalid_options_raise_error(run, tmp_path, out, options, cause):
    with pytest.raises(UserError, match=cause):
        al_loop.export_run(run, tmp_path / out, **options)


def test_neo4j_types_keep_combining_marks_and_stay_distinct(create_run, tmp_path):
    names = ["जन्म स्थान", "ที่อยู่", "uses C++", "uses C#"]
    run = create_run([(make_pair("@NASA", f"B{n}"), name, 1) for n, name in enumerate(names)])
    nodes, edges = al_loop.export_run(run, tmp_path / "out", "neo4j", min_confidence=0)
    types = list(pd.read_csv(edges)[":TYPE"])
    assert types[:2] == ["जन्म_स्थान", "ที่อยู่"]
    assert len(set(types)) == 4
    assert pd.read_csv(nodes)["name"][0] == "@NASA"


def test_turtle_exports_load_into_one_store_without_collisions(tmp_path):
    store = pyoxigraph.Store()
    for tail, tail_type in (("Jordan", "LOC"), ("Jordan", "PER"), ("Bo", "PER")):
        edge = make_pair("Ada", tail, types=("PER", tail_type))
        run = store_run(tmp_path / f"{tail}{tail_type}", [(edge, "likes", 0.912345)])
        [path] = al_loop.export_run(run, tmp_path / "graph.ttl", min_confidence=0)
        for _ in range(2):
            store.load(path=path, format=pyoxigraph.RdfFormat.TURTLE)
    query = "SELECT ?edge ?tail { ?edge <http://www.w3.org/1999/02/22-rdf-syntax-ns#object> ?tail }"
    edges, tails = zip(*map(tuple, store.query(query)), strict=True)
    assert len(edges) == len(set(edges)) == len(set(tails)) == 3


@given(st.text() | st.integers(0, 2**62) | st.integers(0, 10**6).map(lambda value: value / 10**6))
@example('\\u0041 """ \\ \r\n\t\x00\x7f\u2028 😀')
def test_turtle_literal_round_trips_with_datatype(value):
    document = f"<urn:s> <urn:p> {format_turtle_literal(value)} ."
    [quad] = pyoxigraph.parse(document, pyoxigraph.RdfFormat.TURTLE)
    datatype = {str: "string", int: "integer", float: "decimal"}[type(value)]
    assert quad.object.datatype.value == f"http://www.w3.org/2001/XMLSchema#{datatype}"
    assert type(value)(quad.object.value) == value
