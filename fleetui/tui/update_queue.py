"""Carrying the engine's updates from its thread to the screen's."""

from collections import deque
from collections.abc import Callable
from threading import Lock

from fleetui.model.update import Health, PendingUpdate, Update

EVENTS_KEPT = 300
_LOG_LINES_KEPT = 5


class UpdateQueue:
    """While the screen is busy, or away for an attach, updates fold into one of bounded size."""

    def __init__(self) -> None:
        self.wake: Callable[[], object] = lambda: None
        self._lock = Lock()
        self._pending = PendingUpdate()
        self._health: Health | None = None
        """That of the latest update that has not been taken."""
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
            was_empty, self._health = self._health is None, update.health
            self._pending.add(update)
            del self._pending.events[:-EVENTS_KEPT], self._pending.raised[:-EVENTS_KEPT]
        if was_empty:
            self.wake()

    def take(self) -> Update | None:
        with self._lock:
            health, self._health = self._health, None
            return self._pending.take(health) if health else None
