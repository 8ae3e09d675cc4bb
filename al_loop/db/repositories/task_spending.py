"""Reads what one of the oracle's tasks has cost."""

from sqlalchemy import Connection

from al_loop.db.repositories.ledger import sum_charges_usd
from al_loop.db.schema import requests


def get_task_usd(connection: Connection, task: str) -> float:
    """Return what the run's requests with the template `task` have been charged."""
    return sum_charges_usd(connection, requests.c.purpose == task)
