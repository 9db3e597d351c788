"""The duty of delivering what `guard` left on disk, when its process has gone or is idle."""

import math
import time
from contextlib import suppress
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING

from fleetui.mirror.spool import backlog, waiting
from fleetui.mirror.survey import Survey
from fleetui.model.errors import FleetuiError
from fleetui.model.update import Update
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError

if TYPE_CHECKING:
    from fleetui.mirror.courier import Courier

_LOOK_EVERY = 2.0
_SLOWEST_RETRY = 600.0


class Backlog:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pause = _LOOK_EVERY
        self._next = 0.0

    def step(self, survey: Survey, update: Update) -> None:
        if survey.store.error:
            self._pause = _LOOK_EVERY
        elif time.monotonic() >= self._next and not self._context.settings.read_only:
            self._next = math.inf
            Thread(target=self._look, name="backlog", daemon=True).start()

    def _look(self) -> None:
        pause = min(2 * self._pause, _SLOWEST_RETRY)
        try:
            with suppress(FleetuiError, OSError):  # The backlog's notice says why it waits.
                self.deliver()
                pause = _LOOK_EVERY
        finally:
            self._pause, self._next = pause, time.monotonic() + pause

    def deliver(self) -> None:
        """Deliver the batches that were meant for this store, and no others."""
        if not any(one.is_overdue for one in backlog(self._context)):
            return
        import anyio

        courier = self._courier
        if any(one.is_overdue for one in waiting(courier.spool.queues())):
            with self._context.action("deliver guard's backlog"):
                if not anyio.run(courier.deliver_all):
                    raise StoreError("the store did not take all of it")

    @cached_property
    def _courier(self) -> "Courier":
        from fleetui.mirror.courier import Courier
        from fleetui.mirror.destination import destination
        from fleetui.mirror.opening import open_store

        store = open_store(self._context.store_url)
        return Courier(self._context, store, destination(store))

    def close(self) -> None:
        """A delivery that is cut short is safe, and is taken up by the next."""
