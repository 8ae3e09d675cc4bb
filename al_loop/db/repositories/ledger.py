"""Stores the oracle's requests and costs, and enforces the budget."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Protocol

from sqlalchemy import ColumnElement, Connection, func, select, update

from al_loop.db.database import Database
from al_loop.db.repositories.run_state import StateKey
from al_loop.db.schema import account, get_utc_now, requests
from al_loop.exceptions import BudgetExhaustedError
from al_loop.utils.text import format_usd

NANO = 10**9
"""Nanodollars per dollar. Amounts are stored as integers, so that sums are exact."""

CHARGED_NANOUSD = func.coalesce(requests.c.cost_nanousd, requests.c.reserved_nanousd)

# These run for every request, under a lock, where SQLAlchemy's overhead would dominate.
_CHARGE_WITHIN_BUDGET = """
    UPDATE account SET charged_nanousd = charged_nanousd + :amount
    WHERE budget_nanousd IS NULL OR budget_nanousd >= charged_nanousd + :amount OR :amount = 0
"""
_ADD_PREAMBLE = """
    INSERT INTO preambles (digest, body) VALUES (:digest, :preamble) ON CONFLICT DO NOTHING
"""
_ADD_REQUEST = """
    INSERT INTO requests (key, round, purpose, reserved_nanousd, preamble, last_message, created_at,
                          input_tokens, cached_tokens, output_tokens)
    VALUES (:key, :round, :purpose, :amount, :digest, :last_message, :now, 0, 0, 0)
    RETURNING id
"""
_ADJUST_CHARGE = """
    UPDATE account SET charged_nanousd = charged_nanousd + (
        SELECT coalesce(:cost, reserved_nanousd) - coalesce(cost_nanousd, reserved_nanousd)
        FROM requests WHERE id = :id
    )
"""
_SETTLE_REQUEST = """
    UPDATE requests SET cost_nanousd = :cost, reply = :reply, error = :error, settled_at = :now,
        input_tokens = :input, cached_tokens = :cached, output_tokens = :output
    WHERE id = :id
"""
_SELECT_CHARGE = "SELECT coalesce(cost_nanousd, reserved_nanousd) FROM requests WHERE id = :id"
_SELECT_RESPONSES = """
    SELECT CAST(reply AS TEXT) FROM requests WHERE key = :key AND reply IS NOT NULL ORDER BY id
"""


def _execute_sql(connection: Connection, sql: str, values: Mapping[str, Any]) -> Any:
    """Execute `sql` directly on sqlite3 or psycopg, and return the driver's cursor."""
    driver: Any = connection.connection.driver_connection
    is_sqlite = connection.dialect.name == "sqlite"
    return driver.execute(sql if is_sqlite else _convert_placeholders(sql), values)


@cache
def _convert_placeholders(sql: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", sql)


def _format_timestamp() -> str:
    """Return the current UTC time in SQLAlchemy's storage format."""
    return get_utc_now().replace(tzinfo=None).isoformat(" ", "microseconds")


def _to_nanousd(usd: float) -> int:
    """Convert `usd` to nanodollars, rounding up but ignoring floating-point error."""
    return math.ceil(round(usd * NANO, 3))


def get_spent_usd(connection: Connection, round_number: int | None = None) -> float:
    """Return the settled costs plus unsettled reservations, of the run or of `round_number`."""
    if round_number is not None:
        return sum_charges_usd(connection, requests.c.round == round_number)
    return int(connection.scalar(select(account.c.charged_nanousd)) or 0) / NANO


def sum_charges_usd(connection: Connection, *conditions: ColumnElement[bool]) -> float:
    """Return the total charge of the requests that meet `conditions`."""
    return int(connection.scalar(select(func.sum(CHARGED_NANOUSD)).where(*conditions)) or 0) / NANO


def get_budget_usd(connection: Connection) -> float | None:
    """Return the run's budget, or None if it has none."""
    budget = connection.scalar(select(account.c.budget_nanousd))
    return None if budget is None else int(budget) / NANO


def set_budget(connection: Connection, usd: float | None) -> None:
    budget = None if usd is None else math.floor(round(usd * NANO, 3))
    connection.execute(update(account).values(budget_nanousd=budget))


def get_failed_query_key(round_number: int) -> StateKey[int]:
    """Return the key of the number of queries that transient failures left open in a round."""
    return StateKey[int](f"oracle.failed queries {round_number}", 0)


class BudgetAccount(Protocol):
    """The methods of `SharedBudget` that a ledger calls. That class imports this module."""

    def add_charge(self, nanousd: int) -> bool: ...
    def adjust_charge(self, nanousd: int) -> None: ...
    def get_limit_usd(self) -> float | None: ...
    def get_spent_usd(self) -> float: ...


class RunLedger:
    """The oracle's `Ledger`. Every method commits, and is safe across threads and processes.

    Args:
        database: The database of the run.
        budget_usd: The spending limit of the whole run, including earlier starts, or None.
        shared: A budget that other runs also use. It replaces `budget_usd`.

    Attributes:
        round_number: The round that new requests are recorded under.
    """

    def __init__(
        self, database: Database, budget_usd: float | None, shared: BudgetAccount | None = None
    ) -> None:
        self.round_number = 0
        self.shared = shared
        self._database = database
        self._budget_usd = budget_usd
        database.commit(set_budget, None if shared else budget_usd)
        self._transaction: Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's calls once, at its end. It must spend nothing, and use one thread."""
        try:
            with self._database.write(durable=False) as self._transaction:
                yield
        finally:
            self._transaction = None

    def reserve_request(
        self, key: str, purpose: str, request: Mapping[str, Any], worst_case_usd: float
    ) -> int:
        """Record a request before it is sent, charge `worst_case_usd`, and return its id.

        Raises:
            BudgetExhaustedError: `worst_case_usd` exceeds the remaining budget.
        """
        amount = _to_nanousd(worst_case_usd)
        preamble, last_message = dict(request), None
        if request.get("messages"):
            *preamble["messages"], last_message = request["messages"]
        body = json.dumps(preamble)
        row = {
            "key": key,
            "round": self.round_number,
            "purpose": purpose,
            "amount": amount,
            "preamble": body,
            "digest": hashlib.sha256(body.encode()).hexdigest()[:32],
            "last_message": last_message and json.dumps(last_message),
            "now": _format_timestamp(),
        }
        if self.shared and not self.shared.add_charge(amount):
            raise BudgetExhaustedError("The shared budget cannot cover the next request.")
        with self._open_write_connection(durable=amount > 0) as connection:
            # One statement checks and charges, so the two are atomic.
            if not _execute_sql(connection, _CHARGE_WITHIN_BUDGET, row).rowcount:
                raise BudgetExhaustedError(
                    f"The budget of {format_usd(self._budget_usd or 0)} cannot cover the next "
                    "request. Run the same command with a larger `budget` to continue."
                )
            _execute_sql(connection, _ADD_PREAMBLE, row)
            [(request_id,)] = _execute_sql(connection, _ADD_REQUEST, row)
            return int(request_id)

    def settle_request(
        self,
        request_id: int,
        *,
        cost_usd: float | None,
        response: Mapping[str, Any] | None = None,
        error: str | None = None,
        input_tokens: int = 0,
        cached_tokens: int = 0,
        output_tokens: int = 0,
    ) -> None:
        """Record the outcome of a request. If `cost_usd` is None, the reservation stays charged.

        Settling a request again replaces its outcome, and does not charge it twice.
        """
        outcome = {
            "id": request_id,
            "cost": None if cost_usd is None else _to_nanousd(cost_usd),
            "reply": None if response is None else json.dumps(dict(response)),
            "error": error and error.encode(errors="replace").decode(),
            "input": input_tokens,
            "cached": cached_tokens,
            "output": output_tokens,
            "now": _format_timestamp(),
        }
        # If a power failure loses this commit, the reservation stays charged, which is safe.
        with self._open_write_connection(durable=False) as connection:
            (old_charge,) = _execute_sql(connection, _SELECT_CHARGE, outcome).fetchone()
            _execute_sql(connection, _ADJUST_CHARGE, outcome)
            _execute_sql(connection, _SETTLE_REQUEST, outcome)
            (new_charge,) = _execute_sql(connection, _SELECT_CHARGE, outcome).fetchone()
        if self.shared:
            self.shared.adjust_charge(new_charge - old_charge)

    def get_responses(self, key: str) -> list[dict[str, Any]]:
        """Return the responses stored under `key`, oldest first."""
        current = self._transaction
        with nullcontext(current) if current else self._database.read() as connection:
            rows = _execute_sql(connection, _SELECT_RESPONSES, {"key": key})
            return [json.loads(body) for (body,) in rows]

    def get_spent_usd(self) -> float:
        """Return the settled costs plus every reservation whose cost is unknown."""
        return self._database.fetch(get_spent_usd)

    def set_state(self, name: str, value: Any) -> None:
        """Store a JSON value across restarts, such as the id of a pending batch."""
        self._database.commit(StateKey[Any](f"oracle.{name}", None).write, value)

    def get_state(self, name: str) -> Any:
        """Return the value last stored under `name`, or None."""
        return self._database.fetch(StateKey[Any](f"oracle.{name}", None).read)

    def _open_write_connection(self, *, durable: bool) -> AbstractContextManager[Connection]:
        if self._transaction:
            return nullcontext(self._transaction)
        return self._database.write(durable=durable)
