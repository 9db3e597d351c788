"""The live watch of this host: files, processes, logs and the store in, updates out."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TypeVar

from fleetui.engine.activity import ActivityMeter
from fleetui.engine.duty import Duty
from fleetui.engine.health import cannot_save, health
from fleetui.model.errors import FleetuiError
from fleetui.model.event import Event
from fleetui.model.session import SessionRef
from fleetui.model.update import Activity, Health, Update
from fleetui.observe.failure_logs.log_commands import LogCommand
from fleetui.observe.failure_logs.log_files import LogFiles
from fleetui.observe.indexing.store_poller import StorePoller
from fleetui.observe.indexing.store_reader import StoreAnswer
from fleetui.observe.watched_files import WatchedFiles
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import settle_runs

T = TypeVar("T")
EVENT_BACKLOG = 200
"""How many earlier events the first update carries."""
_TICK = 1.0
_TICKS_BETWEEN_WRITER_CHECKS = 10
_TICKS_BETWEEN_SWEEPS = 60
_FIRST_ANSWER_WAIT = 0.15
_PROGRESS_EVERY = 0.1
_FIRST_ROWS = 200
"""Enough to fill a screen, which then need not wait for the rest."""
_LOG_PATIENCE = 0.05
"""A flooded log is read for this long, and then left for as long, by turns."""


class Engine:
    """Runs on its own thread, on which it calls `listener`. Other threads use `ask`."""

    def __init__(
        self, context: Context, listener: Callable[[Update], None], duties: Sequence[Duty] = ()
    ) -> None:
        self._context = context
        self._listener = listener
        self._duties = duties
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._questions: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread = Thread(target=self._run, name="engine", daemon=True)
        self._running = True
        self.finished: Future[None] = Future()
        """Done when the engine has stopped, with the error if one stopped it."""
        self._paths: set[str] = set()
        self._writers_are_stale = self._homes_are_stale = self._runs_are_unsettled = False
        self._stale_registries: set[str] = set()
        """The harnesses whose registry has changed."""
        self._activity: dict[SessionRef, Activity | None] = {}
        self._health: Health | None = None
        self._trouble: str | None = None
        self._revision: object = None
        self._last_event: int | None = None
        self._ticks = self._health_tick = 0

    def start(self) -> "Engine":
        self._thread.start()
        return self

    def stop(self) -> None:
        self._running = False
        self._inbox.put(lambda: None)
        self._thread.join()

    def fail(self, error: BaseException) -> None:
        """End the watch with an error from another thread."""

        def throw() -> None:
            raise RuntimeError(f"a background task has died: {error!r}") from error

        self._inbox.put(throw)

    def ask(self, question: Callable[[SessionTable], T]) -> Future[T]:
        """Run a quick function of the survey on the engine's thread."""
        answer: Future[T] = Future()

        def run() -> None:
            if not answer.set_running_or_notify_cancel():
                return
            try:
                if self.finished.done():
                    raise FleetuiError("the watch has ended")
                answer.set_result(question(self._table))
            except Exception as error:
                answer.set_exception(error)

        self._questions.put(run)
        self._inbox.put(self._answer_questions)
        if self.finished.done():
            self._answer_questions()
        return answer

    def _answer_questions(self) -> None:
        with suppress(Empty):
            while True:
                self._questions.get_nowait()()

    def _run(self) -> None:
        try:
            with ExitStack() as closing:
                self._open(closing)
                self._read_everything()
                self._serve()
        except Exception as error:
            self.finished.set_exception(error)
        else:
            self.finished.set_result(None)
        self._answer_questions()

    def _open(self, closing: ExitStack) -> None:
        context, post = self._context, self._inbox.put
        for duty in self._duties:
            closing.callback(duty.close)
        self._table = SessionTable(context)
        self._logs = LogFiles(context)
        self._meter = ActivityMeter(context)
        self._files = WatchedFiles(context, lambda paths: post(partial(self._hear, paths)))
        closing.callback(self._files.close)
        self._poller = StorePoller(
            self._table.store_reader, lambda answer: post(partial(self._take_answer, answer))
        )
        closing.callback(self._poller.stop)
        self._commands = [
            LogCommand(context, command, lambda: post(lambda: None))
            for command in context.settings.log_commands
        ]
        for command in self._commands:
            command.start()
            closing.callback(command.stop)

    def _read_everything(self) -> None:
        table = self._table
        self._logs.follow(_LOG_PATIENCE)
        table.reload_state()
        if self._context.store.enumerable:
            self._poller.start()
            self._drain(_FIRST_ANSWER_WAIT)
        table.writers.process_table.refresh()
        self._writers_are_stale = True
        told_at = 0.0
        for progress in table.inventory.take_stock():
            if not self._running:
                return
            if time.monotonic() > told_at + _PROGRESS_EVERY:
                self._drain(0)
                self._tell_first_rows()
                self._tell(progress)
                told_at = time.monotonic()
        if not self._context.store.enumerable:
            self._poller.local_keys = table.store_keys(table.catalog.owners())
            self._poller.start()
        self._tell_first_rows()
        self._tell()
        self._homes_are_stale = True

    def _tell_first_rows(self) -> None:
        table = self._table
        if not table.sessions and (total := len(table.catalog.touched)) > _FIRST_ROWS * 4:
            later = table.put_off_all_but(_FIRST_ROWS)
            self._tell((total - len(later), total))
            table.touch(later)

    def _serve(self) -> None:
        tick_at = time.monotonic()
        while self._running:
            try:
                self._drain(_LOG_PATIENCE if self._logs.is_behind else tick_at - time.monotonic())
                if time.monotonic() >= tick_at:
                    tick_at = time.monotonic() + _TICK
                    self._tick()
                self._follow_files()
                self._tell()
                self._trouble = None
            except (OSError, sqlite3.OperationalError) as error:
                # A full disk must not end the watch. What failed is tried again.
                self._trouble = cannot_save(error)
                self._listener(Update(health=self._health_now()))
                time.sleep(_TICK)

    def _drain(self, patience: float) -> None:
        try:
            self._inbox.get(timeout=max(patience, 0))()
        except Empty:
            return
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _hear(self, paths: set[str]) -> None:
        self._paths |= paths
        self._homes_are_stale |= not paths

    def _take_answer(self, answer: StoreAnswer) -> None:
        table = self._table
        table.take_answer(answer)
        table.touch(ref for ref, due in table.reviews.items() if due <= answer.asked_at)

    def _follow_files(self) -> None:
        table, files = self._table, self._files
        paths, self._paths = self._paths, set()
        if self._logs.is_behind or not files.log_folders.isdisjoint(map(os.path.dirname, paths)):
            self._logs.follow(_LOG_PATIENCE)
        self._stale_registries |= files.registries_among(paths)
        if self._homes_are_stale or any(map(files.may_be_a_home, paths)):
            self._homes_are_stale = False
            self._writers_are_stale |= table.inventory.find_new_homes()
            if unheard := files.aim(table.inventory.homes, self._logs.paths()):
                paths.update(unheard)
                self._writers_are_stale = True
        homes = tuple(home.path + "/" for home in table.inventory.homes)
        table.inventory.notice(path for path in paths if (path + "/").startswith(homes))

    def _tick(self) -> None:
        """Look for what no file announces: processes, the passing of time, missed changes."""
        table, now = self._table, time.time()
        self._ticks += 1
        self._context.database.catch_up()
        if table.writers.may_have_changed():
            self._writers_are_stale = self._runs_are_unsettled = True
        if self._runs_are_unsettled:
            with suppress(sqlite3.OperationalError):
                settle_runs(self._context)
                self._runs_are_unsettled = False
        if self._ticks % _TICKS_BETWEEN_WRITER_CHECKS == 0:
            self._writers_are_stale = self._homes_are_stale = True
            if not self._context.store.enumerable:
                self._poller.local_keys = table.store_keys(table.catalog.owners())
        if self._ticks % _TICKS_BETWEEN_SWEEPS == 0:
            self._paths.update(home.path for home in table.inventory.homes)
            table.review_folders()
        self._logs.follow(_LOG_PATIENCE)
        due = [ref for ref, review_at in table.reviews.items() if review_at <= now]
        table.touch(due)
        live = [table.sessions[ref] for ref in table.writers.by_session if ref in table.sessions]
        pending = [session.ref for session in live if session.mirror == "pending"]
        self._poller.ask(table.store_keys((*pending, *due)))
        self._activity |= self._meter.sample([session for session in live if session.pid])

    def _tell(self, progress: tuple[int, int] | None = None) -> None:
        table, database = self._table, self._context.database
        if (revision := database.revision()) != self._revision:
            runs = dict(table.state.runs)
            self._poller.ask(table.store_keys(table.reload_state()))
            self._writers_are_stale |= runs != table.state.runs
        if self._writers_are_stale or self._stale_registries:
            table.writers.process_table.refresh(
                None if self._writers_are_stale else self._stale_registries
            )
            self._writers_are_stale, self._stale_registries = False, set()
            table.take_writers()
        changed, removed = table.update()
        events = self._new_events() if database.revision() != self._revision else []
        self._revision = revision
        before = self._health
        if changed or removed or not before or before.progress or self._ticks != self._health_tick:
            self._health, self._health_tick = self._health_now(progress), self._ticks
        assert self._health is not None
        activity, self._activity = self._activity, {}
        update = Update(
            health=self._health, changed=changed, removed=removed, events=events, activity=activity
        )
        if changed or removed or events or activity or self._health != before:
            self._listener(update)
        for duty in self._duties:
            duty.step(table, update)

    def _new_events(self) -> list[Event]:
        log = self._context.events
        events = (
            log.latest(EVENT_BACKLOG) if self._last_event is None else log.after(self._last_event)
        )
        self._last_event = events[-1].seq if events else self._last_event or 0
        return events

    def _health_now(self, progress: tuple[int, int] | None = None) -> Health:
        trouble = [self._trouble] if self._trouble else []
        trouble += self._logs.notices
        trouble += (
            f"The log command `{command.label}` {command.problem}"
            for command in self._commands
            if command.problem
        )
        return health(self._table, [*trouble, *self._files.notices], progress)
