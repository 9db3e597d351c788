"""Keeping a run's record true, on a thread, since the database may make a writer wait."""

import re
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from threading import Event, Thread

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.launch.keepers.session_finder import SessionFinder
from fleetui.model.errors import FAILURES
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import find_process
from fleetui.state.context import Context
from fleetui.state.locks import Lock, lock_session
from fleetui.state.runs import Ending, Run, Runs, end_run
from fleetui.state.tickets import follow_run

_ATTENTION = "an approval or an answer"
_AT_FIRST, _AFTER_INPUT, _AFTER_OUTPUT = 0.05, 0.25, 5.0
"""Seconds between looks at which session is open. It seldom changes unless something was typed."""
_ALERT_FOR, _SLOWEST_START = 3.0, 90.0


class Recorder:
    def __init__(
        self,
        context: Context,
        run: Run,
        pid: int,
        lock: Lock | None,
        on_session: Callable[[Run], None],
    ) -> None:
        process = find_process(pid)
        self.run = replace(run, pid=pid, pid_started=process.started if process else None)
        self._context, self._lock, self._on_session = context, lock, on_session
        self._runs = Runs(context.database)
        self._runs.put(run.id, self.run)
        self._finder = SessionFinder(run, pid)
        self._attention: str | None = None
        self._looked_at = 0.0
        self._alert_until = time.monotonic() + _ALERT_FOR
        self._woken, self._stopped = Event(), Event()
        self._thread = Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()
        on_session(self.run)

    def notice_input(self) -> None:
        self._alert_until = time.monotonic() + _ALERT_FOR
        self._woken.set()

    def notice_output(self, title: str) -> None:
        asking = HARNESSES[self.run.harness].liveness.ASKING_TITLE
        asks = asking and re.match(asking, title)
        before, self._attention = self._attention, _ATTENTION if asks else None
        if self._attention != before or time.monotonic() > self._looked_at + _AFTER_OUTPUT:
            self._woken.set()

    def _work(self) -> None:
        was_woken = True
        while not self._stopped.is_set():
            self._looked_at = time.monotonic()
            try:
                self._update()
            except FAILURES:
                self._alert_until = time.monotonic() + _ALERT_FOR
            starting_for = inf if self.run.opened else time.time() - self.run.started_at
            self._stopped.wait(_AT_FIRST if starting_for < _ALERT_FOR else _AFTER_INPUT)
            if starting_for > _SLOWEST_START and time.monotonic() > self._alert_until:
                # One more look follows the last output, which may have come too soon to wake this.
                was_woken = self._woken.wait(_AFTER_OUTPUT if was_woken else None)
            self._woken.clear()

    def _update(self) -> None:
        before, found = self.run, self._finder.current()
        now = replace(before, attention=self._attention)
        if found:
            now.session, now.opened = found, True
        if now.ref and (now.ref != before.ref or not self._lock):
            self._move_lock(now.ref)
        if now == before:
            return
        is_news = (now.ref, now.opened) != (before.ref, before.opened)
        with self._context.database.transaction():
            self._runs.update(now.id, lambda kept: replace(now, stopping=(kept or now).stopping))
            if is_news:
                follow_run(self._context.database, now)
        self.run = now
        if is_news:
            self._on_session(now)

    def _move_lock(self, ref: SessionRef) -> None:
        if self._lock:
            self._lock.release()
        self._lock = lock_session(self._context, ref)

    def stop(self) -> None:
        """The agent has gone. Its session is as good as free."""
        self._stopped.set()
        self._woken.set()
        self._thread.join()
        if self._lock:
            self._lock.announce_release()

    def record_end(self, ending: Ending, exit_code: int) -> None:
        with suppress(sqlite3.Error):  # On a full disk the last flush may still work.
            end_run(self._context, self.run.id, ending, exit_code)
