"""One budget for several runs, which may be in other processes or on other machines."""

from sqlalchemy import or_, update

from al_loop.db.database import Database
from al_loop.db.repositories.ledger import get_budget_usd, get_spent_usd, set_budget
from al_loop.db.repositories.run_state import IS_SIMULATED_BUDGET, MANIFEST
from al_loop.db.schema import account
from al_loop.exceptions import ConfigurationError

_CHARGED, _LIMIT = account.c.charged_nanousd, account.c.budget_nanousd


class SharedBudget(Database):
    """A database that uses only the `account` table.

    A run charges it before its own ledger and refunds it afterwards, so a crash between the two
    can overcharge it, but never undercharge it.
    """

    def configure_limit(
        self, limit_usd: float | None, default_usd: float, *, simulated: bool
    ) -> None:
        """Set `limit_usd`. If it is None, keep the stored limit, or use `default_usd` if real."""
        with self.write() as connection:
            if MANIFEST.read(connection):
                raise ConfigurationError(
                    f"`shared_budget` names a run's database, {self.name}. Use a separate one."
                )
            if IS_SIMULATED_BUDGET.read(connection) not in (None, simulated):
                raise ConfigurationError(
                    f"Real and simulated dollars cannot share the budget {self.name}. Pass "
                    "another `shared_budget`."
                )
            IS_SIMULATED_BUDGET.write(connection, simulated)
            if limit_usd is not None:
                set_budget(connection, limit_usd)
            elif not simulated and get_budget_usd(connection) is None:
                set_budget(connection, default_usd)

    def add_charge(self, nanousd: int) -> bool:
        """Charge `nanousd` if the remaining budget covers it, and return whether it does."""
        if not nanousd:
            return True
        # One statement checks and charges, so the two are atomic.
        query = update(account).where(or_(_LIMIT.is_(None), _CHARGED + nanousd <= _LIMIT))
        with self.write() as connection:
            return bool(connection.execute(query.values({_CHARGED: _CHARGED + nanousd})).rowcount)

    def adjust_charge(self, nanousd: int) -> None:
        """Add the difference between a request's actual cost and its earlier charge."""
        if nanousd:
            with self.write(durable=False) as connection:
                connection.execute(update(account).values({_CHARGED: _CHARGED + nanousd}))

    def get_limit_usd(self) -> float | None:
        return self.fetch(get_budget_usd)

    def get_spent_usd(self) -> float:
        return self.fetch(get_spent_usd)
