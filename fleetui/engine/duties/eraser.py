"""Erasing fleetui's own copies of sessions that were deleted from the store `keep_removed` ago."""

import time
from itertools import chain
from queue import SimpleQueue

from fleetui.model.session import SessionRef
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.erasure import erase_copies, erase_rescued_files
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import MirrorState, MirrorStates
from fleetui.verdicts.deleted_copies import of_a_deleted_conversation
from fleetui.worker import UNTIL_WOKEN, Worker

_SWEEP_EVERY = 60.0
_SESSIONS_AT_ONCE = 200


class Eraser:
    """A `Duty`. It chooses sessions on the engine's thread, and erases them on a worker."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._sweep_at = 0.0
        self._batches: SimpleQueue[list[SessionRef]] = SimpleQueue()
        self._superseded: SimpleQueue[tuple[SessionRef, dict[str, str]]] = SimpleQueue()
        """Sessions that have begun afresh, with the rescued files of what was deleted."""
        self._worker = Worker("erasing removed sessions", self._work).start()

    def step(self, table: SessionTable, update: Update) -> None:
        # A store that does not answer may have been restored meanwhile.
        if time.monotonic() < self._sweep_at or update.health.progress or table.store.error:
            return
        self._sweep_at = time.monotonic() + min(_SWEEP_EVERY, self._context.settings.keep_removed)
        # A run that was under way may have left a rescued copy since the others were erased.
        rescued = table.inventory.rescued.by_path
        states = table.state.mirror_records
        again = [(ref, states.of(ref)) for ref in table.catalog.in_homes(rescued)]
        if self._superseded.empty():
            self._find_superseded(table, again)
        due = list(
            dict.fromkeys(
                ref
                for ref, state in chain(states.each("unerased"), again)
                if self._is_due(state.removed_at)
                and table.is_removed(ref)
                and not table.writer(ref)
            )
        )
        if due and self._batches.empty():
            for start in range(0, len(due), _SESSIONS_AT_ONCE):
                self._batches.put(due[start : start + _SESSIONS_AT_ONCE])
            self._worker.wake()

    def close(self) -> None:
        self._worker.stop()

    def _find_superseded(
        self, table: SessionTable, rescued: list[tuple[SessionRef, MirrorState]]
    ) -> None:
        for ref, state in rescued:
            if self._is_due(state.deleted_at) and not state.removed_at:
                old = of_a_deleted_conversation(table.catalog.family(ref), state)
                if paths := {source.path: source.home.path for source in old if source.home}:
                    self._superseded.put((ref, paths))
                    self._worker.wake()

    def _is_due(self, since: float | None) -> bool:
        return since is not None and time.time() >= since + self._context.settings.keep_removed

    def _work(self) -> float:
        """What fails is still due at the next sweep."""
        while not self._superseded.empty():
            ref, paths = self._superseded.get()
            if not StoreIncidents(self._context).is_open("store.lost"):
                erase_rescued_files(self._context, ref, paths)
        if self._batches.empty():
            return UNTIL_WOKEN
        context, states = self._context, MirrorStates(self._context.database)
        refs = [ref for ref in self._batches.get() if self._is_due(states.of(ref).removed_at)]
        if refs and not StoreIncidents(context).is_open("store.lost"):
            erase_copies(context, refs)
            with context.database.transaction():
                for ref in refs:
                    states.copies_were_erased(ref)
        return 0
