"""Following the store's changes, on workers, so that a hung store holds up nothing.

What is asked for and what the feed names come first. Then, within a budget of load: this host's
sessions, the last day's, history, and for ever after a slow audit of what a feed cannot name.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from math import inf
from threading import Lock as ThreadLock

from msgspec.structs import replace

from fleetui import log
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.observe.indexing.store_reader import ref_of
from fleetui.observe.indexing.store_rounds import DAY, LARGE, TINY, Round, StoreRounds
from fleetui.state.context import Context
from fleetui.state.locks import Lock, take_lock
from fleetui.stores.backend import Changes, Feed, StoreError
from fleetui.worker import Backoff, Worker

AUDIT_RATE = 10
"""The commands a second that the audit may send."""
_AUDIT_SHARE = 0.005
"""And the share of the time that it may take, since one statement can be much work."""
_LONGEST_REST = 10.0
_AUDIT_AT_MOST_EVERY = 2.0
_CATCH_UP_SHARE = 0.7
_PROBE_EVERY = _EDITS_EVERY = _ACTIVE_EVERY = 10.0
_OWN_EVERY = 3_600.0
_STEP = 50
_ASKED_AT_ONCE = 200
_REST = 0.02


@dataclass
class _ScheduledRound:
    """A round that is run a step at a time, and begun again `every` so many seconds."""

    begin: Callable[[], Round]
    is_wanted: Callable[[], bool]
    every: float = inf
    is_urgent: Callable[[], bool] = lambda: False
    """Then it goes as fast as the store's budget allows, and holds back the tasks after it."""
    least_pause: float = 0
    due: float = 0
    steps: Round | None = None


class StoreFollower:
    """`follows_all` is false for a node that leaves other hosts' sessions to the fleet's leader."""

    def __init__(
        self,
        context: Context,
        index: Index,
        rounds: StoreRounds,
        on_answer: Callable[[StoreAnswer], None],
        follows_all: Callable[[], bool],
    ) -> None:
        self.active: Collection[SessionRef] = ()
        """This host's sessions that matter most, for when there is no feed to name them."""
        self._knows_own = self._may_read_history = False
        """This host's files have been read, and asked about. Until then, no history is."""
        self._context, self._backend, self._index = context, context.store, index
        self._rounds, self._on_answer, self._follows_all = rounds, on_answer, follows_all
        rounds.step = int(min(_STEP, max(self._backend.pace, 1)))
        self._at_once = int(min(_ASKED_AT_ONCE, self._backend.pace))
        self._wanted: dict[SessionRef, None] = {}
        self._wanted_lock = ThreadLock()
        self._heard: deque[tuple[Changes, float]] = deque()
        self._feed: Feed | None = None
        self._projects: set[str] = set()
        self._lock: Lock | None = None
        self._listed_at = self._noted_at = self._lock_tried_at = self._free_at = 0.0
        self._must_begin, self._has_gap, self._is_large = True, False, False
        self._tasks = self._make_tasks()
        self._worker = Worker(
            "reading the store",
            self._step,
            rest=_REST,
            backoff=Backoff(0.5, 8),
            finish=self._let_go,
        )
        self._listener = Worker(
            "following the store", self._listen, backoff=Backoff(0.5, 8), finish=self._close_feed
        )

    def _make_tasks(self) -> list[_ScheduledRound]:
        rounds, follows_all, now = self._rounds, self._follows_all, time.monotonic()

        def leads() -> bool:
            return self._lock is not None and self._may_read_history

        def lacks_history() -> bool:
            return not self._listed_at

        self._own = _ScheduledRound(rounds.own, lambda: True, is_urgent=lambda: True)
        self._recent = _ScheduledRound(self._catch_up, leads, is_urgent=lambda: True)
        self._listing = _ScheduledRound(
            rounds.listing,
            lambda: leads() and not self._index.is_behind,
            _AUDIT_AT_MOST_EVERY,
            is_urgent=lacks_history,
        )
        return [
            _ScheduledRound(self._probe, follows_all, _PROBE_EVERY, due=now + _PROBE_EVERY),
            _ScheduledRound(
                lambda: rounds.sessions(self.active),
                lambda: not follows_all(),
                _ACTIVE_EVERY,
                due=now + _ACTIVE_EVERY,
            ),
            *(self._own, self._recent, self._listing),
            _ScheduledRound(
                rounds.own, lambda: not follows_all(), _OWN_EVERY, due=now + _OWN_EVERY
            ),
            _ScheduledRound(
                rounds.edits,
                lambda: leads() and rounds.looks.memory.facts.hides_edits,
                _EDITS_EVERY,
                least_pause=_EDITS_EVERY,
                due=now + _EDITS_EVERY,
            ),
        ]

    def start(self) -> None:
        self._worker.start()
        self._listener.start()

    def stop(self) -> None:
        self._worker.stop()
        self._listener.stop()

    def ask(self, refs: Collection[SessionRef], *, is_last_of_own: bool = False) -> None:
        """Look at these sessions soon, ahead of all else."""
        if refs or (is_last_of_own and not self._knows_own):
            with self._wanted_lock:
                self._wanted |= dict.fromkeys(refs)
                self._knows_own |= is_last_of_own
            self._worker.wake()

    # The feed's thread

    def _listen(self) -> float:
        if self._must_begin or not self._follows_all():
            if not self._follows_all():
                self._close_feed()
            return 1
        if len(self._heard) > 1 or (self._heard and self._heard[0][0].more):
            return _REST
        is_new, position = self._feed is None, "-"
        if self._feed is None:
            position = self._rounds.coverage.position
            self._feed = self._backend.follow(position, self._projects)
        began, sent = time.time(), self._backend.sent
        try:
            changes = self._feed.changes(0 if is_new else 1)
        except StoreError:
            self._must_begin = True
            self._worker.wake()
            raise
        changes.missed |= not position
        # Commands rely on a large store's follower only while it says so each second.
        is_due = time.time() > self._noted_at + (0.9 if self._is_large else 30)
        if changes.keys or changes.missed or changes.flushed or (is_due and self._lock):
            changes.keys = {key._replace(subpath="") for key in changes.keys}
            heard_at = began if changes.keys else time.time()
            self._heard.append((changes, min(heard_at, self._feed.complete_to)))
            self._worker.wake()
        return (self._backend.sent - sent) / self._backend.pace if changes.more else 0

    def _close_feed(self) -> None:
        if feed := self._feed:
            self._feed = None
            feed.close()

    # The reader's thread

    def _step(self) -> float:
        if self._must_begin:
            self._run(self._begin())
            self._must_begin = False
            self._listener.wake()
        self._review_the_lead()
        began, sent = time.monotonic(), self._backend.sent
        self._may_read_history = self._knows_own
        self._answer_questions()
        if self._heard and self._take_some_keys(self._heard[0][0]):
            self._take_changes(*self._heard[0])
            self._heard.popleft()
            self._listener.wake()
        # However many agents are writing, the store's budget holds: S3 charges for each request.
        self._worker.sleep(
            began + (self._backend.sent - sent) / self._backend.pace - time.monotonic()
        )
        pause = self._do_a_task()
        return 0 if self._wanted or self._heard else min(pause, 1)

    def _run(self, steps: Iterable[StoreAnswer]) -> None:
        for answer in self._rounds.answers(steps):
            self._tell(answer)

    def _tell(self, answer: StoreAnswer) -> None:
        if answer.error is not None:
            self._must_begin = True
            self._on_answer(answer)
            raise StoreError(answer.error)
        if answer.sessions is None:
            self._listed_at = answer.asked_at
        if answer.has_news or answer.sessions != () or answer.concerned or self._must_begin:
            self._on_answer(answer)

    def _begin(self) -> Round:
        """At the start and after a failure. A tiny store is read before it counts as answering."""
        rounds = self._rounds
        answers = list(rounds.begin())
        self._projects |= rounds.looks.projects()
        self._own.steps = None
        if listed := rounds.whole_listing(TINY):
            self._own.due, self._listing.due = inf, time.monotonic() + _AUDIT_AT_MOST_EVERY
        else:
            self._own.due, self._is_large = 0, (rounds.coverage.size or 0) > LARGE
        answers.append(listed or rounds.looks.at_a_few())
        yield replace(answers[-1], concerned={ref for each in answers for ref in each.concerned})

    def _probe(self) -> Round:
        yield self._rounds.looks.at_a_few()

    def _catch_up(self) -> Round:
        """What was written while no feed was followed, and then the last day if it is unread."""
        rounds = self._rounds
        if self._has_gap and rounds.coverage.followed_to:
            yield from rounds.since_last_look()
        if rounds.coverage.recent_from > time.time() - DAY:
            yield from rounds.recent(time.time() - DAY)
        self._has_gap = False

    def _review_the_lead(self) -> None:
        """One process on a host reads history and audits. The others find that in the index."""
        if not self._follows_all():
            self._let_go()
        if self._lock or time.monotonic() < self._lock_tried_at + 1:
            return
        self._lock_tried_at = time.monotonic()
        if (listed_at := self._rounds.coverage.listed_at) > self._listed_at:
            self._tell(StoreAnswer(listed_at, None))
        if self._follows_all():
            with log.tolerating("taking the turn to read the store", OSError):
                self._lock = take_lock(self._context, self._rounds.follower_lock)

    def _let_go(self) -> None:
        if lock := self._lock:
            self._lock = None
            lock.release()

    def _answer_questions(self) -> None:
        with self._wanted_lock:
            refs = list(islice(self._wanted, self._at_once))
            for ref in refs:
                del self._wanted[ref]
        try:
            self._run(self._rounds.sessions(refs))
        except StoreError:
            self.ask(refs)
            raise

    def _take_some_keys(self, changes: Changes) -> bool:
        """A few at a time, so that busy writers hold up nothing else. True once none is left."""

        def steps() -> Round:
            if keys := list(islice(changes.keys, self._at_once)):
                yield self._rounds.looks.at(list(map(ref_of, keys)), keys)
                changes.keys.difference_update(keys)

        self._run(steps())
        return not changes.keys

    def _take_changes(self, changes: Changes, heard_at: float) -> None:
        """All but their keys."""
        if changes.missed or changes.flushed:
            self._run(self._probe())
            self._has_gap, self._recent.due, self._recent.steps = True, 0, None
            self._listing.due = 0
            if self._is_large:
                self._own.due = 0
        is_due = heard_at > self._noted_at + 0.9
        if self._lock and is_due and not (self._has_gap or changes.more):
            self._noted_at = heard_at
            self._rounds.note(position=changes.position, followed_to=heard_at)

    def _do_a_task(self) -> float:
        """Take one step of the first task that is due, and return the time until another is."""
        now, tasks = time.monotonic(), [task for task in self._tasks if task.is_wanted()]
        for task in tasks:
            if task.due <= now:
                if task.is_urgent() and now < self._free_at:
                    return self._free_at - now
                self._advance(task)
                return 0
        return min((task.due for task in tasks), default=inf) - now

    def _advance(self, task: _ScheduledRound) -> None:
        backend, is_urgent = self._backend, task.is_urgent()
        began, sent = time.monotonic(), backend.sent
        steps, task.steps = task.steps or self._rounds.answers(task.begin()), None
        if answer := next(steps, None):
            self._tell(answer)
            task.steps = steps
        now, cost = time.monotonic(), backend.sent - sent
        if is_urgent:
            self._free_at = began + max(cost / backend.pace, now - began) / _CATCH_UP_SHARE
        else:
            rest = min((now - began) / _AUDIT_SHARE, _LONGEST_REST)
            task.due = now + max(cost / min(AUDIT_RATE, backend.pace / 5), rest, task.least_pause)
        if answer is None:
            self._projects |= set() if backend.enumerable else self._rounds.looks.projects()
            task.due = max(task.due, now + task.every)
