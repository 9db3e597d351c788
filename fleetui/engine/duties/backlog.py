"""The duty of delivering what `guard` left on disk, when its process has gone or is idle."""

from functools import cached_property
from typing import TYPE_CHECKING

from fleetui.guard.spool import spools, waiting
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.worker import Backoff, Worker

if TYPE_CHECKING:
    from fleetui.guard.delivery import Delivery

_LOOK_EVERY = 2.0
_SLOWEST_RETRY = 600.0


class Backlog:
    """A `Duty` that looks for undelivered batches every few seconds, while the store answers."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._backoff = Backoff(2 * _LOOK_EVERY, _SLOWEST_RETRY)
        self._worker = Worker("delivering guard's backlog", self._look, backoff=self._backoff)
        self._store_answers = False
        if not context.settings.read_only:
            self._worker.start()

    def step(self, table: SessionTable, update: Update) -> None:
        answered, self._store_answers = self._store_answers, table.store.error is None
        if not self._store_answers:
            self._backoff.reset()  # The outage explains the failures so far.
        elif not answered:
            self._worker.wake()

    def _look(self) -> float:
        if self._store_answers:
            self.deliver()
        return _LOOK_EVERY

    def deliver(self) -> None:
        """Deliver the batches that were meant for this store, and no others."""
        for spool in spools(self._context):
            if any(queued.is_overdue for queued in waiting(spool.queues())):
                self._delivery.deliver(spool)

    @cached_property
    def _delivery(self) -> "Delivery":
        from fleetui.guard.delivery import Delivery

        return Delivery(self._context)

    def close(self) -> None:
        """A delivery that is cut short is safe, and is taken up by the next."""
        self._worker.stop()
