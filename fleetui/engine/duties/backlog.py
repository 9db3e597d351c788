"""The duty of delivering what `guard` left on disk, when its process has gone or is idle."""

import math
import time
from contextlib import suppress
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING

from fleetui.guard.spool import spools, waiting
from fleetui.model.errors import FAILURES
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

if TYPE_CHECKING:
    from fleetui.guard.delivery import Delivery

_LOOK_EVERY = 2.0
_SLOWEST_RETRY = 600.0


class Backlog:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pause = _LOOK_EVERY
        self._next = 0.0

    def step(self, table: SessionTable, update: Update) -> None:
        if table.store.error:
            self._pause = _LOOK_EVERY
        elif time.monotonic() >= self._next and not self._context.settings.read_only:
            self._next = math.inf
            Thread(target=self._look, name="backlog", daemon=True).start()

    def _look(self) -> None:
        pause = min(2 * self._pause, _SLOWEST_RETRY)
        try:
            with suppress(*FAILURES):  # Its notice says why it waits.
                self.deliver()
                pause = _LOOK_EVERY
        finally:
            self._pause, self._next = pause, time.monotonic() + pause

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
