"""The live loop: each round takes in what has changed, redoes those rows, and sends one update."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from fleetui import log
from fleetui.engine.health import cannot_save, health
from fleetui.engine.inputs import Inputs
from fleetui.engine.router import UpdateRouter
from fleetui.model.errors import FleetuiError
from fleetui.model.update import Health, PendingUpdate
from fleetui.observe.indexing.inventory import Progress
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.worker import Worker

T = TypeVar("T")

_RETRY_AFTER = 1.0
_FIRST_ANSWER_WAIT = 0.15
_PROGRESS_EVERY = 0.1
_FIRST_ROWS = 200
"""Enough to fill a screen, which then need not wait for the rest."""


class Engine:
    """Keeps a session table current on a thread of its own. Other threads use `ask`."""

    def __init__(self, context: Context, router: UpdateRouter) -> None:
        self.finished: Future[None] = Future()
        """Done when the engine has stopped, with the error if one stopped it."""
        self._context = context
        self._router = router
        self._worker = Worker("engine", self._step, finish=self._finish)
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._questions: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._resources = ExitStack()
        self._has_begun = False
        self._unsent = PendingUpdate()
        self._health: Health | None = None
        self._health_tick = 0
        self._progress: Progress | None = None
        self._fatal: Exception | None = None

    def start(self) -> "Engine":
        self._worker.start()
        return self

    def stop(self) -> None:
        self._worker.stop()
        self.wake()
        self._worker.join()

    def wake(self) -> None:
        """Bring on the next round."""
        self._inbox.put(lambda: None)

    def fail(self, error: BaseException) -> None:
        """End the watch with an error from another thread."""

        def throw() -> None:
            raise RuntimeError(f"a background task has died: {error!r}") from error

        self._inbox.put(throw)

    def ask(self, question: Callable[[SessionTable], T]) -> Future[T]:
        """Run a quick function of the session table on the engine's thread."""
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

    def _step(self) -> float:
        """A round does its own waiting, on the inbox, so the worker never pauses."""
        try:
            if not self._has_begun:
                self._begin()
                return 0
            with self._surviving_a_failure():
                self._take_inbox(wait=self._inputs.time_to_next_look())
                self._inputs.look()
                self._send()
        except Exception as error:
            log.failure("the watch has ended", error)
            self._fatal = error
            self._worker.stop()
        return 0

    def _begin(self) -> None:
        """Read everything for the first time, sending rows as they come."""
        self._has_begun = True
        self._resources.callback(self._router.close)
        self._table = SessionTable(self._context)
        self._inputs = Inputs(self._table, self._inbox.put)
        self._resources.callback(self._inputs.close)
        self._inputs.start()
        if self._context.store.enumerable:
            self._take_inbox(wait=_FIRST_ANSWER_WAIT)
        sent_at = 0.0
        for progress in self._inputs.read_everything():
            if self._worker.is_stopping:
                return
            if time.monotonic() > sent_at + _PROGRESS_EVERY:
                self._take_inbox(wait=0)
                self._send_most_pressing_first(progress)
                sent_at = time.monotonic()
        self._send_most_pressing_first(None)

    def _send_most_pressing_first(self, progress: Progress | None) -> None:
        table = self._table
        if not table.sessions and (total := len(table.catalog.touched)) > _FIRST_ROWS * 4:
            later = table.put_off_all_but(_FIRST_ROWS)
            with self._surviving_a_failure():
                self._send((total - len(later), total))
            table.touch(later)
        with self._surviving_a_failure():
            self._send(progress)

    @contextmanager
    def _surviving_a_failure(self) -> Iterator[None]:
        """A full disk must not end the watch. What a round could not send goes with the next."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            log.failure("the watch", error)
            self._health = None
            self._router.report(self._health_now(cannot_save(error)))
            self._worker.sleep(_RETRY_AFTER)

    def _take_inbox(self, wait: float) -> None:
        try:
            self._inbox.get(timeout=max(wait, 0))()
        except Empty:
            return
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _send(self, progress: Progress | None = None) -> None:
        inputs, unsent = self._inputs, self._unsent
        self._progress = progress
        inputs.catch_up_with_state()
        changed, removed = self._table.update()
        unsent.add_rows(changed, removed)
        unsent.events += inputs.take_events()
        unsent.activity |= inputs.take_activity()
        was = self._health
        if changed or removed or not was or was.progress or inputs.ticks != self._health_tick:
            self._health, self._health_tick = self._health_now(), inputs.ticks
        assert self._health is not None
        self._router.route(self._table, unsent.take(self._health))

    def _health_now(self, *trouble: str) -> Health:
        return health(self._table, [*trouble, *self._inputs.notices], self._progress)

    def _finish(self) -> None:
        try:
            self._resources.close()
        except Exception as error:
            self._fatal = self._fatal or error
        if self._fatal:
            self.finished.set_exception(self._fatal)
        else:
            self.finished.set_result(None)
        self._answer_questions()
