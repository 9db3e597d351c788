"""Carrying the engine's updates from its thread to the screen's."""

from collections import deque
from collections.abc import Callable
from threading import Lock

from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Update

EVENTS_KEPT = 300
_LOG_LINES_KEPT = 5


class UpdateQueue:
    """While the screen is busy, or away for an attach, updates fold into one of bounded size."""

    def __init__(self) -> None:
        self.wake: Callable[[], object] = lambda: None
        self._lock = Lock()
        self._folded: Update | None = None
        self._rows: dict[SessionRef, Session | None] = {}
        self._log_lines: deque[str] = deque(maxlen=_LOG_LINES_KEPT)

    def put_log_line(self, line: str) -> None:
        with self._lock:
            self._log_lines.append(line)
        self.wake()

    def take_log_lines(self) -> list[str]:
        with self._lock:
            lines = list(self._log_lines)
            self._log_lines.clear()
        return lines

    def put(self, update: Update) -> None:
        with self._lock:
            was_empty = self._folded is None
            folded = self._folded = self._folded or Update(health=update.health)
            folded.health = update.health
            folded.events = (folded.events + update.events)[-EVENTS_KEPT:]
            folded.raised = (folded.raised + update.raised)[-EVENTS_KEPT:]
            folded.activity |= update.activity
            self._rows |= dict.fromkeys(update.removed)
            self._rows.update((row.ref, row) for row in update.changed)
        if was_empty:
            self.wake()

    def take(self) -> Update | None:
        with self._lock:
            update, rows = self._folded, self._rows
            self._folded, self._rows = None, {}
        if update:
            update.changed = [row for row in rows.values() if row]
            update.removed = [ref for ref, row in rows.items() if not row]
        return update
