"""The duty of delivering what `guard` left on disk, when its process has gone or is idle."""

from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from fleetui import log
from fleetui.guard.retries import Retries
from fleetui.guard.spool import spools, waiting
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.backend import StoreError
from fleetui.worker import Worker

if TYPE_CHECKING:
    from fleetui.guard.delivery import Delivery

_LOOK_EVERY = 2.0
_SLOWEST_RETRY = 600.0


class Backlog:
    """A `Duty` that looks for undelivered batches every few seconds, while the store answers."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._retries = Retries(2 * _LOOK_EVERY, _SLOWEST_RETRY)
        self._worker = Worker("delivering guard's backlog", self._look)
        self._store_answers = False
        if not context.settings.read_only:
            self._worker.start()

    def step(self, table: SessionTable, update: Update) -> None:
        answered, self._store_answers = self._store_answers, table.store.error is None
        if not self._store_answers:
            self._retries.reset()  # The outage explains the failures so far.
        elif not answered:
            self._worker.wake()

    def _look(self) -> float:
        if self._store_answers:
            self.deliver()
        return _LOOK_EVERY

    def deliver(self) -> None:
        """Deliver the batches that were meant for this store, and no others."""
        overdue = {
            spool: [queued.queue for queued in waiting(spool.queues()) if queued.is_overdue]
            for spool in spools(self._context)
        }
        due = set(self._retries.due(chain(*overdue.values())))
        for spool, queues in overdue.items():
            if spool.withheld.queues():
                is_store_lost = StoreIncidents(self._context).is_open("store.lost")
                spool.expire_withheld(is_store_lost=is_store_lost)
            if queues := [queue for queue in queues if queue in due]:
                with log.tolerating("delivering guard's backlog", StoreError):
                    self._delivery.deliver(spool, queues)

    @cached_property
    def _delivery(self) -> "Delivery":
        from fleetui.guard.delivery import Delivery

        return Delivery(self._context)

    def close(self) -> None:
        """A delivery that is cut short is safe, and is taken up by the next."""
        self._worker.stop()
