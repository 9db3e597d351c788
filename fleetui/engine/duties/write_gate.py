"""Keeping unasked writes from a store that would refuse them."""

import time
from contextlib import suppress

from fleetui.model.errors import first_line
from fleetui.model.text import redact
from fleetui.model.update import Update
from fleetui.observe.store_writes import review_writes
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.backend import StoreError, StoreRefusesWrites
from fleetui.worker import Backoff, Worker

_ASK_EVERY, _ASK_WHILE_REFUSED = 15.0, 2.0
_REST = 0.5
_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 900.0


class WriteGate:
    """Shut while the server says that it takes no writes, and for a time after it refuses one.

    The first is an incident. The second may only be this user's rights.
    """

    def __init__(self, context: Context, *, is_node: bool) -> None:
        self._context = context
        self._must_be_primary = is_node
        self._is_incident_open = self._store_answers = False
        self._refusal: str | None = None
        self._shut_until = 0.0
        self._backoff = Backoff(_FIRST_RETRY, _SLOWEST_RETRY)
        self._worker = Worker("asking whether the store takes writes", self._ask, rest=_REST)
        self._worker.start()

    @property
    def is_shut(self) -> bool:
        return self._is_incident_open or time.monotonic() < self._shut_until

    @property
    def why_shut(self) -> str | None:
        """It stays the same from one try to the next, so that it is said once."""
        if self._is_incident_open:
            return "the store refuses writes"
        return self._refusal and f"the store refuses its writes: {self._refusal}"

    def take(self, update: Update) -> None:
        health = update.health
        is_open = any(incident.kind == "store.read_only" for incident in health.incidents)
        if self._is_incident_open and not is_open:
            self.write_succeeded()
        answers = health.store_answered and not health.store_error
        has_drops = any(row.mirror in ("dropped", "lost") for row in update.changed)
        is_news = (answers, is_open) != (self._store_answers, self._is_incident_open)
        self._is_incident_open, self._store_answers = is_open, answers
        self._must_be_primary |= has_drops
        if has_drops or is_news:
            self._worker.wake()

    def write_was_refused(self, error: StoreRefusesWrites) -> None:
        self._shut_until = time.monotonic() + self._backoff.grow()
        self._review()
        if not StoreIncidents(self._context).is_open("store.read_only"):
            self._refusal = self._refusal or redact(first_line(error))

    def write_succeeded(self) -> None:
        self._refusal, self._shut_until = None, 0
        self._backoff = Backoff(_FIRST_RETRY, _SLOWEST_RETRY)

    def close(self) -> None:
        self._worker.stop()

    def _ask(self) -> float:
        if self._store_answers:
            self._review()
        return _ASK_WHILE_REFUSED if self._is_incident_open else _ASK_EVERY

    def _review(self) -> None:
        with suppress(StoreError):  # An outage has an alarm of its own.
            review_writes(self._context, must_be_primary=self._must_be_primary)
