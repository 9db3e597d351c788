"""Erasing fleetui's own copies of sessions that were deleted from the store `keep_removed` ago."""

import time
from itertools import chain
from queue import SimpleQueue

from fleetui.model.session import SessionRef
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.erasure import erase_copies
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import MirrorState, MirrorStates
from fleetui.worker import UNTIL_WOKEN, Worker

_SWEEP_EVERY = 60.0
_SESSIONS_AT_ONCE = 200


class Eraser:
    """A `Duty`. It chooses sessions on the engine's thread, and erases them on a worker."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._sweep_at = 0.0
        self._batches: SimpleQueue[list[SessionRef]] = SimpleQueue()
        self._worker = Worker("erasing removed sessions", self._work).start()

    def step(self, table: SessionTable, update: Update) -> None:
        # A store that does not answer may have been restored meanwhile.
        if time.monotonic() < self._sweep_at or update.health.progress or table.store.error:
            return
        self._sweep_at = time.monotonic() + min(_SWEEP_EVERY, self._context.settings.keep_removed)
        # A run that was under way may have left a rescued copy since the others were erased.
        rescued = (home.path for home in table.inventory.homes if home.kind == "rescued")
        states = table.state.mirror_records
        again = ((ref, states.of(ref)) for ref in table.catalog.in_homes(rescued))
        due = list(
            dict.fromkeys(
                ref
                for ref, state in chain(states.each("unerased"), again)
                if self._is_due(state) and table.is_removed(ref) and not table.writer(ref)
            )
        )
        if due and self._batches.empty():
            for start in range(0, len(due), _SESSIONS_AT_ONCE):
                self._batches.put(due[start : start + _SESSIONS_AT_ONCE])
            self._worker.wake()

    def close(self) -> None:
        self._worker.stop()

    def _is_due(self, state: MirrorState) -> bool:
        if state.removed_at is None:
            return False
        return time.time() >= state.removed_at + self._context.settings.keep_removed

    def _work(self) -> float:
        """What fails is still due at the next sweep."""
        if self._batches.empty():
            return UNTIL_WOKEN
        context, states = self._context, MirrorStates(self._context.database)
        refs = [ref for ref in self._batches.get() if self._is_due(states.of(ref))]
        if refs and not StoreIncidents(context).is_open("store.lost"):
            erase_copies(context, refs)
            with context.database.transaction():
                for ref in refs:
                    states.copies_were_erased(ref)
        return 0
