"""Entities within and across whole documents: pronouns, safe joins and candidates."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.data.document import EntityJoin
from al_loop.ingestion.entities.pronouns import attach_pronouns, is_pronoun
from al_loop.ingestion.joins.candidates import JoinReason, find_join_candidates
from al_loop.ingestion.joins.corpus import describe_entities, group_entities
from al_loop.ingestion.joins.groups import EntityGroups
from al_loop.ingestion.joins.homonyms import MIN_CONTEXT_SIZE
from tests.support.marked_documents import parse_document


def count_groups(*texts, decisions=()):
    mentions = describe_entities(parse_document(str(i), text) for i, text in enumerate(texts))
    groups = group_entities(mentions, decisions)
    return len(set(map(groups.get_root, mentions)))


def add_context(text, topic):
    """Append enough names, which only documents on the same `topic` share, to be evidence."""
    return " ".join([text, *(f"[{topic} {index}|MISC] won." for index in range(MIN_CONTEXT_SIZE))])


@pytest.mark.parametrize(
    ("texts", "expected_count"),
    [
        (["[Per Holm|PER] said that [Holm|PER] agrees."], 1),
        (["[Holm|PER] married [Per Holm|PER]."], 2),
        (["In [1990|DATE], [Per Holm|PER] met [Ivo Lind|PER]. [Holm|PER] left."], 3),
        (["[Per Holm|PER] met [Ivo Lind|PER]. [Lind|PER] left."], 3),
        (["[Per Holm|PER] met [Ivo Lind|PER]. Dr. [Lind|PER] left. [Lind|PER] won."], 2),
        (["[Acme|ORG] hired [Ivo Lind|PER]. [Lind|PER] left."], 2),
        (["[Per Holm|PER] ran. He found the [Holm|PER] effect."], 2),
        (["[Per Holm|PER] founded [Holm Motors|ORG]. [Holm|PER] grew."], 3),
        (["[Per Holm|PER] lived in [Holm|LOC]. [Holm|PER] grew."], 3),
        (["[Per Olav Holm|PER] ran. [Per Holm|PER] won."], 1),
        (["[Per Olav Holm|PER] ran. He is the son of [Per Holm|PER]."], 2),
        (["[Per Holm|PER] ran. His father, [Per Olav Holm|PER], won. [Holm|PER] left."], 3),
        (["[Ivo Lind|PER] met [Per Holm|PER]. [Holm|PER] ran.", "[Holm|PER] won."], 4),
        (["[Bergen Boat Co., Ltd.|ORG], known as [BB|ORG], grew."], 1),
        (["[Bergen Boat Club|ORG] or [NATO|ORG] may win."], 2),
        (["[Next Door|MISC] is about the girl [next door|MISC]."], 2),
        (["[Acme, Inc.|ORG] grew. [Acme|ORG] fell."], 1),
        (["[Acme Co., Ltd.|ORG] grew. [Acme|ORG] fell."], 1),
        (["[Acme Ltd|ORG] sued [Acme Inc|ORG]. [Acme|ORG] won."], 3),
        (["[Juan Luis Vega Soto|PER] ran. [Vega|PER] won."], 1),
        (["[Jordan|PER] saw [Jordan|LOC]."], 2),
        (["[The Sacramento Bee|ORG] ran.", "[Sacramento Bee|ORG] won."], 1),
        (["In [Paris|LOC].", "In [Paris|LOC], France."], 1),
        (["In [Paris|LOC].", "In [Paris|LOC], New York and Rome."], 1),
        (["In [Paris|LOC].", "In [Paris|LOC], Texas."], 2),
        (["In [Chicago|LOC].", "In [Chicago|LOC], Illinois."], 1),
        (["In [Salem|LOC], Oregon.", "In [Salem|LOC], Ohio.", "In [Salem|LOC]."], 3),
        (["In [Washington|LOC].", "In [Washington|LOC]."], 2),
        (["In [Boston|LOC], Maine.", "In [Boston|LOC], Ohio."], 1),
        (["In [Ohio|LOC].", "The [Ohio|LOC] team won."], 1),
        (["In [Ohio|LOC].", "It joins the [Ohio|LOC] in the north."], 2),
        (["A [Polish|MISC] poet.", "In [Polish|MISC] towns."], 1),
        (["A [Polish|MISC] poet.", "Sung in [Polish|MISC].", "A [Polish|MISC] word."], 2),
        (["A [Polish|MISC] poet.", "A [Polish|MISC] poet wrote in [Polish|MISC]."], 2),
        (["A [Polish|MISC] poet.", "They use [Polish|MISC] and Czech."], 2),
        (["An [American|MISC] poet.", "She is [American|MISC]."], 1),
        (["[Henry II|PER] ruled.", "[Henry II|PER] died."], 2),
        (["[Mr. Holm|PER] ran.", "Mrs. [Holm|PER] won."], 2),
    ],
)
def test_only_safe_joins_are_automatic(texts, expected_count):
    assert count_groups(*texts) == expected_count


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["In [Washington|LOC].", "In [Washington|LOC]."], JoinReason.SAME_NAME),
        (["[Acme Corp.|ORG] grew.", "[Acme|MISC] fell."], JoinReason.SAME_NAME),
        (["[Zoë A. Lind|PER] ran.", "[Zoe Lind|PER] won."], JoinReason.SAME_NAME),
        (["The [U.S.|LOC] won.", "The [United States of America|LOC] lost."], JoinReason.SAME_NAME),
        (["[Bergen Boat Club|ORG] grew. [BBC|ORG] fell."], JoinReason.ACRONYM),
        (["[Oslo|LOC], formerly known as [Kristiania|LOC], grew."], JoinReason.ALIAS),
        (["The [Bergen Times|ORG] grew. The [Times|ORG] fell."], JoinReason.SHORT_FORM),
        (["[Per Holm|PER] ran. [Per|PER] won."], JoinReason.SHORT_FORM),
        (["[Per Holm|PER] found the [Holm|PER] effect."], JoinReason.SURNAME),
        (["[Beeb|ORG] (short for [Radio Bergen|ORG]) grew."], JoinReason.ALIAS),
        (["The [U.S.|LOC] won. The [American|LOC] team left."], JoinReason.ADJECTIVE),
        (["[Poland|LOC] won. The [Polish|LOC] team left."], JoinReason.ADJECTIVE),
    ],
)
def test_likely_join_is_candidate_until_decided(texts, reason):
    documents = [parse_document(str(index), text) for index, text in enumerate(texts)]
    [candidate] = find_join_candidates(documents)
    assert candidate.reason == reason
    assert len(find_join_candidates(documents, within_documents=False)) == len(texts) - 1
    for is_same in (True, False):
        decisions = [EntityJoin(*candidate[:2], is_same)]
        assert find_join_candidates(documents, decisions) == []
        assert count_groups(*texts, decisions=decisions) == 2 - is_same


@pytest.mark.parametrize(
    ("first_text", "second_text", "is_joined"),
    [
        ("In [Albany|LOC].", "In [Albany|LOC].", False),
        ("[Holm|PER] ran.", "[Holm|PER] won.", False),
        ("In [Milan|LOC].", "In [Milan|LOC], a town of [Vermont|LOC].", False),
        ("In [Milan|LOC].", "In [Milan|LOC], [Italy|LOC], far from [Vermont|LOC].", True),
        ("In [Albany|LOC], by [Acme|ORG].", "In [Albany|LOC], by [Acme|ORG].", True),
        ("An [Indian|MISC] film.", "An [Indian|MISC] treaty.", False),
        ("The [PSD|ORG] won.", "The [PSD|ORG] lost.", False),
        ("The [UN|ORG] met.", "The [UN|ORG] voted.", True),
        ("In [France|LOC].", "In [France|LOC].", True),
        ("In [Tokyo|LOC].", "In [Tokyo|LOC].", True),
        ("The [United States|LOC] won.", "The [United States|LOC] lost.", True),
        ("[Acme|ORG] grew.", "[Acme|ORG] fell.", True),
        ("[Per Holm|PER] ran.", "[Per Holm|PER] won.", True),
    ],
)
def test_ambiguous_name_in_unrelated_documents_is_candidate(first_text, second_text, is_joined):
    documents = [
        parse_document("a", add_context(first_text, "Chess")),
        parse_document("b", add_context(second_text, "Opera")),
    ]
    groups = group_entities(describe_entities(documents), ())
    assert (groups.get_root("a#0") == groups.get_root("b#0")) == is_joined
    candidates = [each[:2] for each in find_join_candidates(documents, within_documents=False)]
    assert candidates == ([] if is_joined else [("a#0", "b#0")])


def test_each_group_of_related_documents_has_its_own_homonym():
    texts = [add_context("In [Albany|LOC].", topic) for topic in ("Chess", "Opera") * 2]
    documents = [parse_document(str(i), text) for i, text in enumerate([*texts, "[Albany|LOC]."])]
    groups = group_entities(describe_entities(documents), ())
    roots = [groups.get_root(f"{index}#0") for index in range(5)]
    assert roots[0] == roots[2] == roots[4] != roots[1] == roots[3]


def test_candidates_with_more_mentions_come_first_and_only_from_named_documents():
    text = "The [Bergen Times|ORG] grew. The [Times|ORG] fell."
    documents = [parse_document("a", text), parse_document("b", f"{text} {text}".replace("T", "L"))]
    assert [each.first_id for each in find_join_candidates(documents)] == ["b#0", "a#0"]
    [candidate] = find_join_candidates(documents, within_documents={"a"})
    assert candidate[:2] == ("a#0", "a#1")


def test_unrelated_names_and_values_are_no_candidates():
    texts = ["[Oslo|LOC] beat [Rome|LOC] in [1990|DATE], in [May 1990|DATE].", "[C++|MISC] won."]
    documents = [parse_document(str(i), text) for i, text in enumerate([*texts, "[C|MISC] won."])]
    assert find_join_candidates(documents) == []


def test_candidate_count_is_linear():
    documents = [parse_document(str(index), "The [Senate|ORG] met.") for index in range(200)]
    assert 199 <= len(find_join_candidates(documents)) < 400


entity_ids = st.sampled_from("abcdef")


@given(st.lists(st.builds(EntityJoin, entity_ids, entity_ids, st.booleans()), max_size=10))
def test_rejection_yields_only_to_confirmations_of_higher_precedence(decisions):
    groups = EntityGroups("abcdef", decisions)
    confirmed = [
        (a, b) for a, b in combinations("abcdef", 2) if len({*map(groups.get_root, a + b)}) == 1
    ]
    groups.join_equal_keys(dict.fromkeys("abcdef", "key"))
    assert all(groups.get_root(first) == groups.get_root(second) for first, second in confirmed)
    for index, (first, second, is_same) in enumerate(decisions):
        earlier = EntityGroups("abcdef", decisions[:index])
        if not earlier.is_decided(first, second):
            assert (groups.get_root(first) == groups.get_root(second)) == is_same


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[Per Holm|PER] is a poet. In 1990 he left. His book sold.", "Per Holm: he His"),
        ("[Per Holm|PER] is a poet. He met [Ivo Lind|PER]. He left.", "Per Holm: He He"),
        ("[Per Holm|PER] is a poet. [Ivo Lind|PER] is not. He left.", "Ivo Lind: He"),
        ("[Per Holm|PER] met [Ivo Lind|PER] before he left.", ""),
        ("[Mary Holm|PER] is a poet. He left. She sold her book.", "Mary Holm: She her"),
        ("[Mary Holm|PER] is a poet. Critics praised her. They sent her to jail.", ""),
        ("[Per Holm|PER] is a poet. He left. She stayed.", "Per Holm: He"),
        ("[Per Holm|PER] is a poet. His father was a miner. He died young.", "Per Holm: His"),
        ('[Per Holm|PER] said "he left".', ""),
        ("A book about [Per Holm|PER] came out. He left.", ""),
        ("[Per Holm|PER] ran. It rained. It froze. It thawed. It dried. He left.", ""),
    ],
)
def test_pronoun_is_attached_only_to_unambiguous_topic(text, expected):
    document = attach_pronouns(parse_document("a", text))
    attached = [
        f"{entity.name}: {' '.join(pronouns)}"
        for entity in document.entities
        if (pronouns := [w for a, b in entity.mentions if is_pronoun(w := document.text[a:b])])
    ]
    assert "; ".join(attached) == expected
