"""Resolves the `selection` setting to a query strategy, and validates the strategy's result."""

import importlib
import operator
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path

from al_loop.data.ids import PoolIndex
from al_loop.exceptions import ConfigurationError
from al_loop.query_strategies import builtin
from al_loop.query_strategies.base import QueryContext, QueryStrategy
from al_loop.query_strategies.coverage import select_covering_pairs
from al_loop.utils.plugins import get_qualified_name

STRATEGIES: dict[str, QueryStrategy] = {
    "coverage": select_covering_pairs,
    "confidence": builtin.select_least_confident,
    "margin": builtin.select_smallest_margin,
    "entropy": builtin.select_highest_entropy,
    "diversity": builtin.select_diverse_pairs,
    "random": builtin.select_random_pairs,
}


def get_strategy_name(selection: str | QueryStrategy) -> str:
    """Return the name under which a run stores `selection`."""
    return selection if isinstance(selection, str) else get_qualified_name(selection)


def load_query_strategy(selection: str | QueryStrategy) -> QueryStrategy:
    """Resolve a built-in name or "module:function". The module may be in the working directory.

    This executes the module, so `selection` must come from the user, never from a stored run.

    Raises:
        ConfigurationError: The module cannot be imported, or has no such function.
    """
    if not isinstance(selection, str):
        return selection
    if selection in STRATEGIES:
        return STRATEGIES[selection]
    sys.path.insert(0, working_directory := str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        strategy: QueryStrategy = pkgutil.resolve_name(selection)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ConfigurationError(
            f"`selection` {selection!r} cannot be loaded: {error}. Name a function of a module "
            "that is installed or in the working directory."
        ) from error
    finally:
        sys.path.remove(working_directory)
    if not callable(strategy):
        raise ConfigurationError(f"`selection` {selection!r} must be a function f(context, count).")
    return strategy


def select_queries(strategy: QueryStrategy, context: QueryContext, count: int) -> list[PoolIndex]:
    """Call `strategy` for up to `count` pool indices. It is not called if there are none to select.

    Raises:
        ConfigurationError: The result is not 1 to `count` distinct unlabelled indices.
    """
    allowed = set(context.unlabelled_indices.tolist())
    if not (count := min(count, len(allowed))):
        return []

    def build_error(problem: str) -> ConfigurationError:
        return ConfigurationError(
            f"The query strategy {get_qualified_name(strategy)} returned {problem}. It must "
            f"return 1 to {count} distinct integers from context.unlabelled_indices."
        )

    result: object = strategy(context, count)
    if not isinstance(result, Iterable):
        raise build_error(f"a value of type {type(result).__name__}")
    indices = []
    for value in result:
        try:
            indices.append(PoolIndex(operator.index(value)))
        except TypeError:
            raise build_error(f"an item of type {type(value).__name__}") from None
    if not 1 <= len(indices) <= count:
        raise build_error(f"{len(indices):,} indices")
    for index in indices:
        if index not in allowed:
            raise build_error(f"index {index}, which is repeated, labelled or out of range")
        allowed.remove(index)
    return indices
