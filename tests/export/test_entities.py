from dataclasses import replace

import pytest

import al_loop
from al_loop import UserError
from al_loop.export.entities import EntityResolver
from tests.support.run_factories import make_pair


def resolve_names(*names, entity_type="PER", **options):
    pairs = [make_pair(name, "Zed", types=(entity_type, None), **options) for name in names]
    entities = EntityResolver(pairs, {})
    return [entities.get_nodes(each)[0].name for each in pairs]


@pytest.mark.parametrize("entity_type", ["PER", None])
@pytest.mark.parametrize("document", ["a.txt", None])
def test_name_variants_resolve_to_one_node(entity_type, document):
    names = "Holmes", "Mr. Holmes", "Sherlock  Holmes", "SHERLOCK HOLMES's", "Holmes"
    assert set(resolve_names(*names, entity_type=entity_type, document=document)) == {
        "Sherlock Holmes"
    }


@pytest.mark.parametrize(
    ("names", "entity_type"),
    [
        (["Holmes", "Sherlock Holmes", "Mycroft Holmes"], "PER"),
        (["John", "John Watson"], "PER"),
        (["Jordan", "Jordan Lind", "Nils Jordan"], "PER"),
        (["Mrs. Watson", "John Watson"], "PER"),
        (["York", "New York"], "LOC"),
        (["York", "New York"], None),
        (["C", "C++", "C#", "1.5", "15"], None),
        (["AB", "Alpha Bank", "Acme Bakery"], "ORG"),
    ],
)
def test_ambiguous_names_stay_separate(names, entity_type):
    assert resolve_names(*names, entity_type=entity_type) == names


def test_middle_names_and_acronyms_resolve_to_full_name():
    assert set(resolve_names("King", "Ada King", "Ada Augusta King")) == {"Ada Augusta King"}
    assert set(resolve_names("U.N.", "United Nations", "UN", entity_type="ORG")) == {
        "United Nations"
    }


def test_short_name_resolves_only_within_document():
    pairs = [
        make_pair("Holmes", "Zed", document="a"),
        make_pair("Sherlock Holmes", "Zed", document="b"),
    ]
    first, second = map(EntityResolver(pairs, {}).get_nodes, pairs)
    assert first[0] != second[0]
    assert first[1] == second[1]


def test_subject_is_found_by_offset_in_shuffled_pool():
    offsets = {"Ivo Lind": 50, "Lind": 100, "Per Holm": 0, "Holm": 150}
    pairs = [
        replace(make_pair(name, "Zed", types=("PER", None)), offset=offset)
        for name, offset in offsets.items()
    ]
    entities = EntityResolver(pairs, {})
    names = [entities.get_nodes(pair)[0].name for pair in pairs]
    assert names == ["Ivo Lind", "Lind", "Per Holm", "Per Holm"]


def test_likely_aliases_apply_only_once_copied_to_alias_file(create_run, run_command, tmp_path):
    heads = ["Per Holm", "Holm", "Ivo Lind", "Ivo", "Lind"]
    run = create_run(
        [(make_pair(head, f"Z{n}"), "friend", 1) for n, head in enumerate(heads)],
        person=dict.fromkeys(range(5), "friend"),
    )

    def export_likely_rows(path):
        assert run_command("export", run, "--format", "likely-aliases", "--out", path)[0] == 0
        return path.read_text().splitlines()

    header, *rows = export_likely_rows(tmp_path / "likely.csv")
    assert rows == ["Lind,Ivo Lind,a.txt,PER", "Ivo,Ivo Lind,a.txt,PER"]
    assert list(al_loop.graph(run)["head"]) == ["Per Holm", "Per Holm", *heads[2:]]
    with pytest.raises(UserError, match="is an alias file"):
        al_loop.export_run(run, run / "aliases.csv", "likely-aliases")

    (run / "aliases.csv").write_text(f"alias,name,document,type\n{rows[0]}\nIvo,Ivo,a.txt,PER\n")
    assert list(al_loop.graph(run)["head"][2:]) == ["Ivo Lind", "Ivo", "Ivo Lind"]
    assert export_likely_rows(tmp_path / "likely.csv") == [header]


def test_entity_id_overrides_name():
    pairs = [
        make_pair("Paris", "Paris", ids=("Q1", "Q2")),
        make_pair("Lutetia", "Zed", ids=("Q1", None)),
    ]
    first, second = map(EntityResolver(pairs, {}).get_nodes, pairs)
    assert second[0] == first[0] != first[1]
    assert (first[0].id, first[0].aliases) == ("Q1", ("Lutetia",))


@pytest.fixture
def run(create_run):
    heads = ["Holmes", "Sherlock Holmes", "the detective", "=Sigerson"]
    return create_run(
        [(make_pair(head, f"Z{n}"), "friend", 1) for n, head in enumerate(heads)],
        person=dict.fromkeys(range(4), "friend"),
    )


def test_edited_alias_file_is_applied_and_preserved(run, run_command):
    run_command("export", run, "--format", "aliases", "--out", path := run / "aliases.csv")
    assert path.read_text().splitlines()[1:] == ["Holmes,Sherlock Holmes,a.txt,PER"]
    path.write_text("Alias;Name\nholmes;Holmes\n=Sigerson;Detective\nDetective;Sherlock Holmes\n")
    for _ in range(2):
        assert list(al_loop.graph(run)["head"]) == ["Holmes", *["Sherlock Holmes"] * 3]
        assert run_command("export", run, "--format", "aliases", "--out", path)[0] == 0


def test_alias_of_full_name_applies_to_short_names(run, tmp_path):
    (path := tmp_path / "aliases").write_text("alias,name\nSherlock Holmes,S\n")
    assert list(al_loop.graph(run, aliases=path)["head"][:2]) == ["S", "S"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Holmes,Sherlock Holmes", "needs a header"),
        ("alias,name\nA,", "row 2: each row needs"),
        ("alias,name\nA,B\na,C", "row 3: 'a' is already an alias of 'B'"),
        ("alias,name\nA,B\nB,C\nC,A", "row 4: .* cycle"),
    ],
)
def test_invalid_alias_file_raises_error(run, content, cause):
    (run / "aliases.csv").write_text(content)
    with pytest.raises(UserError, match=f"aliases.csv.*{cause}"):
        al_loop.graph(run)
