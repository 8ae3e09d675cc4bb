from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.oracle.base import Choice, Vote
from al_loop.oracle.tasks.voting import count_missing_votes, find_majority_choice, is_proposal

CHOICES = {
    "A": Choice(1),
    "a": Choice(1, reversed=True),
    "B": Choice(2),
    "C": Choice(3),
    "x": Choice(name="born in"),
    "X": Choice(name="Born_In"),
    "y": Choice(name="birthplace"),
    "z": Choice(name="native of"),
    "-": None,
}


def make_votes(letters):
    return [Vote(CHOICES[letter]) for letter in letters]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("AAA", "A"),
        ("AB-AA", "A"),
        ("xXx", "x"),
        ("AABBC", "-"),
        ("AABCx", "-"),
        ("AA---", "-"),
        ("AAaaB", "-"),
    ],
)
def test_majority_requires_three_of_five_votes(letters, expected):
    assert find_majority_choice(make_votes(letters), 5) == CHOICES[expected]


@pytest.mark.parametrize(
    ("letters", "expected"), [("", 3), ("AAA", 0), ("AAB", 1), ("ABC", 2), ("---", 0), ("xyzB", 1)]
)
def test_count_missing_votes_returns_minimum(letters, expected):
    assert count_missing_votes(make_votes(letters), 5) == expected


@given(
    st.text("".join(CHOICES), min_size=1, max_size=7),
    st.lists(st.sampled_from("AaBxy"), min_size=3, max_size=3),
)
def test_early_stopping_matches_full_vote_for_any_merge(letters, merges):
    merge_targets = dict(zip(("born in", "birthplace", "native of"), merges, strict=True))
    merge_targets["Born_In"] = merge_targets["born in"]

    def find_merged_majority(votes):
        merged = [
            replace(vote, choice=CHOICES[merge_targets[vote.choice.name]])
            if is_proposal(vote)
            else vote
            for vote in votes
        ]
        return find_majority_choice(merged, len(letters))

    votes, vote_count = make_votes(letters), 0
    while missing_count := count_missing_votes(votes[:vote_count], len(letters)):
        vote_count += missing_count
    assert vote_count <= len(letters)
    assert find_merged_majority(votes[:vote_count]) == find_merged_majority(votes)
