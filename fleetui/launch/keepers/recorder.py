"""Keeping a run's record true, on a thread, since the database may make a writer wait."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil
from msgspec.structs import replace

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.model.dialogs import START_UP_DIALOG
from fleetui.model.errors import FAILURES, FleetuiError
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import HomeProcesses, ProcessTable, SystemProcess, find_process
from fleetui.state.context import Context
from fleetui.state.locks import Lock, lock_session
from fleetui.state.runs import Ending, LaunchRecords, Run, Runs, end_run
from fleetui.state.tickets import follow_run
from fleetui.worker import UNTIL_WOKEN, Backoff, Worker

_ATTENTION = "an approval or an answer"
_AT_FIRST, _AFTER_INPUT, _AFTER_OUTPUT = 0.05, 0.25, 5.0
"""Seconds between looks at which session is open. It seldom changes unless something was typed."""
_INPUT_LASTS, _QUICK_START, _SLOWEST_START = 3.0, 3.0, 90.0
_DIALOG_SETTLES = 0.7


class Recorder:
    """Follows the session that a run has open, with its lock, its ticket and the run's record."""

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
        self._runs.patch(run.id, pid=pid, pid_started=self.run.pid_started)
        self._finder = SessionFinder(run, pid)
        self._attention: str | None = None
        self._dialog: str | None = None
        self._dialog_since = 0.0
        self._input_at = self._output_at = time.monotonic()
        self._worker = Worker(
            f"recording run {run.id}",
            self._look,
            rest=_AT_FIRST,
            backoff=Backoff(_AFTER_INPUT, _AFTER_OUTPUT),
        )
        on_session(self.run)
        self._worker.start()

    def notice_input(self) -> None:
        last, self._input_at = self._input_at, time.monotonic()
        if self._input_at > last + _INPUT_LASTS:
            self._worker.wake()

    def notice_output(self, title: str) -> None:
        asking = HARNESSES[self.run.harness].liveness.ASKING_TITLE
        asks = asking and re.match(asking, title)
        before, self._attention = self._attention, _ATTENTION if asks else None
        last, self._output_at = self._output_at, time.monotonic()
        if self._attention != before or self._output_at > last + _AFTER_OUTPUT:
            self._worker.wake()

    def notice_dialog(self, waiting_for: str | None) -> None:
        if waiting_for != self._dialog:
            self._dialog_since, self._dialog = time.monotonic(), waiting_for
            self._worker.wake()

    def _look(self) -> float:
        """It sleeps only after a look that began well after the last input and the last output."""
        began = time.monotonic()
        self._update()
        age = time.time() - self.run.started_at
        if not self.run.opened and age < _SLOWEST_START:
            return _AT_FIRST if age < _QUICK_START else _AFTER_INPUT
        if began <= self._input_at + _INPUT_LASTS:
            return _AFTER_INPUT
        if began <= max(self._input_at, self._output_at) + _AFTER_OUTPUT:
            return _AFTER_OUTPUT
        return UNTIL_WOKEN

    def _dialog_shown(self, is_open: bool) -> str | None:
        """A screen that is only passed through on the way up needs nobody."""
        if is_open or self.run.opened:
            is_ours_to_tell = HARNESSES[self.run.harness].dialogs_show_only_on_screen
            return self._dialog if is_open and is_ours_to_tell else None
        has_lasted = self._dialog and time.monotonic() > self._dialog_since + _DIALOG_SETTLES
        return START_UP_DIALOG if has_lasted else None

    def _update(self) -> None:
        before, found = self.run, self._finder.current()
        now = replace(before, attention=self._dialog_shown(bool(found)) or self._attention)
        if found:
            now.session, now.opened = found, True
            if before.opened and found != before.session:
                now.prompted = False
            if now.launch and not now.launch.by_service:  # A wrapper may have set another home.
                now.home = self._finder.home
        if now.ref and (now.ref != before.ref or not self._lock):
            self._move_lock(now.ref)
        if now == before:
            return
        is_news = (now.ref, now.opened) != (before.ref, before.opened)
        with self._context.database.transaction():
            self._runs.patch(
                now.id,
                session=now.session,
                opened=now.opened,
                prompted=now.prompted,
                attention=now.attention,
                home=now.home,
            )
            if is_news:
                # Tickets in a newer format must not keep the session from being mirrored.
                with log.tolerating(f"moving the ticket of run {now.id}", FleetuiError):
                    follow_run(self._context.database, now)
                with log.tolerating(f"recording the launch of run {now.id}", FleetuiError):
                    LaunchRecords(self._context.database).keep(now)
        self.run = now
        if is_news:
            self._on_session(now)

    def _move_lock(self, ref: SessionRef) -> None:
        if self._lock:
            self._lock.release()
        self._lock = lock_session(self._context, ref)

    def is_being_stopped(self) -> bool:
        return bool((self._runs.documents.get(self.run.id) or {}).get("stopping"))

    def stop(self) -> None:
        """The agent has gone, so whoever wants its session may wait for the lock."""
        self._worker.stop()
        self._worker.join()
        if self._lock:
            self._lock.announce_release()

    def record_end(self, ending: Ending, exit_code: int) -> None:
        # On a full disk this fails, and the last flush may still work.
        with log.tolerating(f"recording the end of run {self.run.id}", *FAILURES):
            end_run(self._context, self.run.id, ending, exit_code)


class SessionFinder:
    """Finds the session that a run's harness has open, by the harness's own claims.

    Only the run's own processes count, so runs that start together are never confused.
    """

    def __init__(self, run: Run, pid: int) -> None:
        self._liveness = HARNESSES[run.harness].liveness
        self._home, self._pid, self._session = run.home, pid, run.session
        self._writer: tuple[SystemProcess, str] | None = None
        """The process that was found to have the session, and its home."""

    @property
    def home(self) -> str:
        """The one in which the session was found open."""
        return self._writer[1] if self._writer else self._home

    def current(self) -> str | None:
        """None while no session is open. Once a process has opened one, no other is asked."""
        for process, home in [self._writer] if self._writer else self._candidates():
            if claimed := self._claimed_by(process, home):
                self._writer = process, home
                front = (
                    self._liveness.foreground(home, process, [*claimed])
                    if len(claimed) > 1
                    else None
                )
                if front in claimed:
                    self._session = front
                elif self._session not in claimed:
                    self._session = min(claimed)
                return self._session
        return None

    def _candidates(self) -> Iterator[tuple[SystemProcess, str]]:
        """The harness may be behind a wrapper or a service, which may give it another home."""
        if root := find_process(self._pid):
            yield root, self._home
            if root.home and root.home != self._home:
                yield root, root.home
        with suppress(psutil.Error):  # The agent has just ended.
            for child in psutil.Process(self._pid).children(recursive=True):
                if process := find_process(child.pid):
                    yield process, process.home or self._home

    def _claimed_by(self, process: SystemProcess, home: str) -> set[str]:
        process.forget_open_files()
        claims = self._liveness.claims(home, HomeProcesses(ProcessTable(), [process]))
        own = (claim for claim in claims if claim.process and claim.process.pid == process.pid)
        return {claim.session_id for claim in own if not claim.loading}
