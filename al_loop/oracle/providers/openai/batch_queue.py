"""Sizes batches to the account's limit on queued tokens."""

import re
from math import inf

from al_loop.exceptions import OracleError
from al_loop.oracle.base import Ledger
from al_loop.oracle.providers.context_window import SAFETY_FACTOR
from al_loop.oracle.providers.openai.responses import ChatRequestError

_STATED_LIMIT = re.compile(r"(?i)(?:limit:|limit of) (\d[\d,]*)")


def is_queue_full(error: ChatRequestError) -> bool:
    return error.details.get("code") == "token_limit_exceeded"


class QueuedTokenLimit:
    """The estimated input tokens that one batch may have.

    The limit that the server states is stored with the run. A further reduction is not, because
    its cause can be the account's other batches.
    """

    def __init__(self, ledger: Ledger, model: str) -> None:
        self._ledger = ledger
        self._state_key = f"queued token limit for {model}"
        self.max_tokens: float = SAFETY_FACTOR * (ledger.get_state(self._state_key) or inf)

    def record_rejection(
        self, error: ChatRequestError, token_count: int, request_count: int
    ) -> None:
        """Lower `max_tokens` after a batch was rejected. The counts are 0 if they are unknown.

        Raises:
            OracleError: The batch had only one request.
        """
        if stated := _STATED_LIMIT.search(error.message):
            stated_tokens = int(stated[1].replace(",", ""))
            self._ledger.set_state(self._state_key, stated_tokens)
            self.max_tokens = min(self.max_tokens, SAFETY_FACTOR * stated_tokens)
        if request_count == 1:
            raise OracleError(
                f"The account's batch queue has no room for one request ({error}): wait for its "
                "other batches, or run without `batch`."
            )
        if 0 < token_count <= self.max_tokens:
            self.max_tokens = token_count / 2
