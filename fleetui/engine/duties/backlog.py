"""The duty of delivering what `guard` left on disk or in the fallback, and showing what waits."""

from functools import cached_property
from typing import TYPE_CHECKING

from fleetui import log
from fleetui.guard.retries import Retries
from fleetui.guard.spool import spools, waiting
from fleetui.model.errors import UsageError
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.backend import StoreError
from fleetui.worker import Worker

if TYPE_CHECKING:
    from fleetui.guard.delivery import Delivery
    from fleetui.guard.fallback_watch import FallbackWatch

_LOOK_EVERY = 2.0
_SLOWEST_RETRY = 600.0


class Backlog:
    """A `Duty` that looks for undelivered batches every few seconds.

    It delivers them while the store answers, unless it is to watch only.
    """

    def __init__(self, context: Context, *, on_duty: bool = True) -> None:
        self._context = context
        self._delivers = on_duty and not context.settings.read_only
        self._retries = Retries[str](2 * _LOOK_EVERY, _SLOWEST_RETRY)
        self._worker = Worker("delivering guard's backlog", self._look)
        self._store_answers: bool | None = None
        self._notices: list[str] = []
        if self._delivers or context.settings.fallback:
            self._worker.start()

    def step(self, table: SessionTable, update: Update) -> None:
        if not table.store.has_answered:
            return
        answered, self._store_answers = self._store_answers, table.store.error is None
        if not self._store_answers:
            self._retries.reset()  # The outage explains the failures so far.
        if answered != self._store_answers:
            self._worker.wake()

    def notice(self) -> str | None:
        return " ".join(self._notices)

    def _look(self) -> float:
        if (store_answers := self._store_answers) is None:
            return _LOOK_EVERY
        if store_answers and self._delivers:
            self.deliver()
        if self._context.settings.fallback:
            try:
                self._fallback.look(store_answers=store_answers, delivers=self._delivers)
                self._notices = self._fallback.notices
            except UsageError as error:
                self._notices = [f"The fallback is not watched: {error}."]
        return _LOOK_EVERY

    def deliver(self) -> None:
        """Deliver the batches on disk that were meant for this store, and no others."""
        overdue = {
            spool: [queued.queue for queued in waiting(spool.queues()) if queued.is_overdue]
            for spool in spools(self._context)
        }
        due = self._retries.due(
            {queue.folder: queue.head() for queues in overdue.values() for queue in queues}
        )
        for spool, queues in overdue.items():
            if spool.withheld.queues():
                is_store_lost = StoreIncidents(self._context).is_open("store.lost")
                spool.expire_withheld(is_store_lost=is_store_lost)
            if queues := [queue for queue in queues if queue.folder in due]:
                with log.tolerating("delivering guard's backlog", StoreError):
                    self._delivery.deliver(spool, queues)

    @cached_property
    def _delivery(self) -> "Delivery":
        from fleetui.guard.delivery import Delivery

        return Delivery(self._context)

    @cached_property
    def _fallback(self) -> "FallbackWatch":
        from fleetui.guard.fallback_watch import FallbackWatch

        return FallbackWatch(self._context, self._delivery)

    def close(self) -> None:
        """A delivery that is cut short is safe, and is taken up by the next."""
        self._worker.stop()
