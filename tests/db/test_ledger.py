from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from al_loop.db.database import Database
from al_loop.db.repositories.ledger import RunLedger, get_spent_usd
from al_loop.db.repositories.shared_budget import SharedBudget
from al_loop.exceptions import BudgetExhaustedError


@pytest.fixture
def database(location):
    with Database(location, durable=False) as database:
        yield database


def test_reservation_is_charged_until_settled(database):
    ledger = RunLedger(database, 1.0)
    first = ledger.reserve_request("a", "label", {}, 0.6)
    with pytest.raises(BudgetExhaustedError, match="`budget`"):
        ledger.reserve_request("b", "label", {}, 0.6)
    ledger.settle_request(first, cost_usd=None, error="timed out")
    assert ledger.get_spent_usd() == 0.6
    for _ in range(2):
        ledger.settle_request(first, cost_usd=0.1, response={"n": 1})
    ledger.reserve_request("b", "label", {}, 0.9)
    assert ledger.get_spent_usd() == 1.0


def test_free_request_passes_exceeded_budget(database):
    RunLedger(database, 1.0).reserve_request("a", "label", {}, 1.0)
    assert RunLedger(database, 0.5).reserve_request("b", "label", {}, 0.0)


def test_responses_costs_and_state_survive_restart(database):
    ledger = RunLedger(database, None)
    for response in ({"n": 1}, None, {"n": 2}):
        ledger.settle_request(
            ledger.reserve_request("a", "label", {}, 9.0), cost_usd=0.25, response=response
        )
    ledger.set_state("batch", {"id": "b1"})
    with Database(database.name) as reopened:
        ledger = RunLedger(reopened, None)
        assert ledger.get_responses("a") == [{"n": 1}, {"n": 2}]
        assert ledger.get_responses("b") == []
        assert ledger.get_spent_usd() == 0.75
        assert (ledger.get_state("batch"), ledger.get_state("other")) == ({"id": "b1"}, None)


def test_concurrent_reservations_stay_within_budget(database):
    with Database(database.name, durable=False) as other:
        ledgers = [RunLedger(database, 1.0), RunLedger(other, 1.0)]

        def reserve_request(index):
            with suppress(BudgetExhaustedError):
                return ledgers[index % 2].reserve_request(str(index), "label", {}, 0.01)

        with ThreadPoolExecutor(32) as threads:
            request_ids = set(threads.map(reserve_request, range(200))) - {None}
    assert len(request_ids) == 100


def test_separate_ledgers_stay_within_shared_budget(location, tmp_path):
    def spend_budget(index):
        path = tmp_path / f"{index}.db"
        with SharedBudget(location) as shared, Database(path, durable=False) as database:
            shared.configure_limit(1.0, 5.0, simulated=False)
            ledger = RunLedger(database, None, shared)
            with suppress(BudgetExhaustedError):
                while True:
                    ledger.settle_request(
                        ledger.reserve_request("key", "label", {}, 0.05), cost_usd=0.02
                    )
            return ledger.get_spent_usd()

    with ThreadPoolExecutor(4) as threads:
        total = sum(threads.map(spend_budget, range(4)))
    with SharedBudget(location) as shared:
        assert 0.95 < total == pytest.approx(shared.get_spent_usd())
        assert shared.get_spent_usd() <= 1


def test_requests_deduplicate_preamble(database):
    ledger = RunLedger(database, None)
    for prompt in ("one", "two"):
        ledger.reserve_request(prompt, "label", {"model": "m", "messages": ["rules", prompt]}, 0.5)
    with database.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM preambles")) == 1
        query = "SELECT CAST(preamble AS TEXT), CAST(last_message AS TEXT) FROM oracle_requests"
        rows = connection.execute(text(f"{query} ORDER BY request")).all()
    assert rows[1] == ('{"model": "m", "messages": ["rules"]}', '"two"')


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 0.4), st.none() | st.floats(0, 1)), max_size=20))
def test_total_covers_bill_and_stays_within_budget(make_location, requests):
    with Database(make_location(), durable=False) as database:
        ledger, bill = RunLedger(database, 1.0), 0.0
        for worst_case, cost_fraction in requests:
            with suppress(BudgetExhaustedError):
                request = ledger.reserve_request("key", "label", {}, worst_case)
                ledger.settle_request(
                    request, cost_usd=None if cost_fraction is None else worst_case * cost_fraction
                )
                bill += worst_case * (1 if cost_fraction is None else cost_fraction)
        with database.read() as connection:
            assert bill - 1e-10 <= get_spent_usd(connection) == get_spent_usd(connection, 0) <= 1.0
