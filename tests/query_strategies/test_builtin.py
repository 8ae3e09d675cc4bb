import numpy as np
import pytest

from al_loop.exceptions import ConfigurationError
from al_loop.query_strategies.base import QueryContext
from al_loop.query_strategies.registry import load_query_strategy, select_queries
from al_loop.query_strategies.sampling import interleave_queries
from al_loop.utils.sampling import draw_sample

PROBABILITIES = np.array(
    [[0.9, 0.1, 0, 0], [0.5, 0.5, 0, 0], [0.4, 0.3, 0.3, 0], [0.46, 0.18, 0.18, 0.18]], "float32"
)


def run_strategy(
    selection, probabilities=PROBABILITIES, *, vectors=None, excluded=(), count=1, seed=0
):
    indices = np.delete(np.arange(len(probabilities)), list(excluded))
    rng = np.random.default_rng(seed)
    context = QueryContext([], indices, {}, probabilities, rng, lambda: vectors)
    return select_queries(load_query_strategy(selection), context, count)


@pytest.mark.parametrize(
    ("strategy", "expected"), [("confidence", 2), ("margin", 1), ("entropy", 3)]
)
def test_uncertainty_strategy_selects_expected_index(strategy, expected):
    assert run_strategy(strategy) == [expected]


@pytest.mark.parametrize("strategy", ["confidence", "margin", "entropy", "diversity", "random"])
def test_excluded_indices_are_not_selected_with_one_category(strategy):
    assert sorted(run_strategy(strategy, np.ones((4, 1), "float32"), excluded=[2], count=9)) == [
        0,
        1,
        3,
    ]


def test_random_selection_depends_on_seed():
    assert {run_strategy("random", seed=seed)[0] for seed in range(30)} == {0, 1, 2, 3}


def test_diversity_selects_from_distinct_clusters():
    confidence = np.linspace(0.5, 0.9, 6, dtype="float32")
    probabilities = np.stack([confidence, 1 - confidence], axis=1)
    vectors = np.array([[0], [0.1], [0.2], [0.3], [9], [9.1]], "float32")
    assert run_strategy("diversity", probabilities, vectors=vectors, count=2) == [0, 4]


def test_larger_sample_extends_smaller_sample():
    assert draw_sample(100, 30, seed=1)[:10] == draw_sample(100, 10, seed=1)
    assert sorted(draw_sample(5, 9, seed=1)) == [0, 1, 2, 3, 4]


def test_interleave_queries_spaces_sample_evenly():
    assert interleave_queries([1, 2, 3, 4], [8, 9]) == [1, 8, 2, 3, 9, 4]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "a value of type NoneType"),
        ([0.5], "an item of type float"),
        ([], "0 indices"),
        ([0, 1, 3], "3 indices"),
        ([1, 1], "index 1, which is repeated"),
        ([2], "index 2"),
        ([-1], "index -1"),
    ],
)
def test_invalid_strategy_result_is_rejected(result, message):
    with pytest.raises(ConfigurationError, match=f"returned {message}.*1 to 2 distinct integers"):
        run_strategy(lambda context, count: result, excluded=[2], count=2)


@pytest.mark.parametrize("selection", ["missing_module:select", "math:missing", "math:pi", "a b:c"])
def test_unloadable_strategy_is_rejected(selection):
    with pytest.raises(ConfigurationError, match=selection):
        load_query_strategy(selection)
