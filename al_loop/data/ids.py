"""The two integers that identify a pair, as types that cannot be confused.

The third identifier is `Pair.id`, the string from the user's file.
"""

from typing import NewType

RowId = NewType("RowId", int)
"""The primary key of a pair in a run's database."""

PoolIndex = NewType("PoolIndex", int)
"""The index of a pair among the distinct pairs of the pool, counted from 0."""
