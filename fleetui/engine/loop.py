"""The live loop: each round takes in what has changed, redoes those rows, and sends one update."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from math import inf
from queue import Empty, SimpleQueue
from typing import TypeVar

from fleetui import log
from fleetui.engine.health import cannot_save, health
from fleetui.engine.inputs import Inputs
from fleetui.engine.router import UpdateRouter
from fleetui.model.errors import FleetuiError
from fleetui.model.update import Health, PendingUpdate
from fleetui.observe.indexing.inventory import Progress
from fleetui.observe.indexing.store_looks import batches
from fleetui.observe.indexing.store_rounds import DAY
from fleetui.sessions.refresh import is_damage
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.erasure import URGENT
from fleetui.worker import Worker

T = TypeVar("T")

_RETRY_AFTER = 1.0
_FIRST_ANSWER_WAIT = 0.15
_PROGRESS_EVERY = 0.1
_FIRST_ROWS = 200
"""Enough to fill a screen, which then need not wait for the rest."""
_ANNOUNCED_AT_ONCE = 2_000
_BACKLOG_REST = 0.02
_PRICES_AFTER = 0.5
"""With no index, importing the price list would hold up the screen for a quarter of its start."""


class Engine:
    """Keeps a session table current on a thread of its own. Other threads use `ask`."""

    def __init__(
        self,
        context: Context,
        router: UpdateRouter,
        follows_all: Callable[[], bool] = lambda: True,
        *,
        rows_first: bool = False,
    ) -> None:
        """`follows_all` is as for `StoreFollower`. With `rows_first`, prices come later."""
        self._prices_at = time.time() + _PRICES_AFTER if rows_first else 0
        self.finished: Future[None] = Future()
        """Done when the engine has stopped, with the error if one stopped it."""
        self._context = context
        self._router, self._follows_all = router, follows_all
        self._worker = Worker("engine", self._step, finish=self._finish)
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._questions: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._resources = ExitStack()
        self._has_begun = self._has_table = self._has_started_over = False
        self._unsent = PendingUpdate()
        self._health: Health | None = None
        self._health_as_of: object = None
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
                self._round()
        except Exception as error:
            if self._has_started_over or not self._start_over(error):
                log.failure("the watch has ended", error)
                self._fatal = error
                self._worker.stop()
        return 0

    def _start_over(self, error: Exception) -> bool:
        """Once, if it is a cache that is damaged."""
        if not (self._has_table and is_damage(self._table, error)):
            return False
        self._inputs.close()
        self._table.start_over()
        self._has_begun, self._has_started_over = False, True
        return True

    def _round(self) -> None:
        table = self._table
        # History that is made during an outage could not be saved.
        least_rank = URGENT if table.store.error or table.index.is_behind else -inf
        has_backlog = table.keeper.has_backlog(least_rank)
        self._take_inbox(wait=_BACKLOG_REST if has_backlog else self._inputs.time_to_next_look())
        self._inputs.look()
        if has_backlog:
            table.take_backlog(least_rank, _FIRST_ROWS)
        self._send()

    def _begin(self) -> None:
        """Read this host's files and make the rows that matter, sending them as they come."""
        self._has_begun = True
        if not self._has_table:
            self._resources.callback(self._router.close)
            self._table = SessionTable(self._context)
            self._table.row_builder.prices.put_off_until = self._prices_at
        self._inputs = Inputs(self._table, self._inbox.put, self._follows_all)
        self._has_table = True
        self._resources.callback(self._inputs.close)
        self._inputs.start()
        if self._context.store.enumerable:
            self._take_inbox(wait=_FIRST_ANSWER_WAIT)
        sent_at = 0.0
        for progress in chain(self._inputs.read_everything(), self._first_rows()):
            if self._worker.is_stopping:
                return
            if time.monotonic() > sent_at + _PROGRESS_EVERY or self._table.inventory.unread is None:
                self._take_inbox(wait=0)
                with self._surviving_a_failure():
                    self._send(progress)
                sent_at = time.monotonic()
        with self._surviving_a_failure():
            self._send()

    def _first_rows(self) -> Iterator[Progress]:
        """Those that are still to be made, the most pressing first, and then the saved ones."""
        table, saved = self._table, self._table.sessions.saved
        refs = table.sessions.saved_that_matter(time.time() - DAY)
        done, total = 0, len(refs) + (saved.count_unfinished(URGENT) if saved else 0)
        while table.keeper.has_backlog(URGENT):
            done += table.take_backlog(URGENT, _FIRST_ROWS)
            if total > _FIRST_ROWS:
                yield min(done, total), total
        for batch in batches(refs, _ANNOUNCED_AT_ONCE):
            if total > _ANNOUNCED_AT_ONCE:
                yield min(done, total), total
            table.announce(batch)
            done += len(batch)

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
        changed, removed = (table := self._table).update()
        inputs.ask_the_store()
        refs, file = (*(row.ref for row in changed), *removed), table.sessions.saved
        unsent.add_rows(changed, removed, {ref for ref in refs if ref not in table.sessions.held})
        unsent.rows_file = file.path if file else None
        unsent.events += inputs.take_events()
        unsent.activity |= inputs.take_activity()
        was = self._health
        store = table.store
        moment = inputs.ticks, progress, store.error, store.listed_at, inputs.state_revision
        if not was or moment != self._health_as_of:
            self._health, self._health_as_of = self._health_now(), moment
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
