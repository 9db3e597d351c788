"""All that can change a row, fed to the session table: files, processes, logs, store and time."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import partial

from fleetui import log
from fleetui.engine.activity import ActivityMeter
from fleetui.model.event import Event
from fleetui.model.session import SessionRef
from fleetui.model.update import Activity
from fleetui.observe.failure_logs.log_commands import LogCommand
from fleetui.observe.failure_logs.log_files import LogFiles
from fleetui.observe.homes import Home
from fleetui.observe.indexing.index import LOCAL
from fleetui.observe.indexing.inventory import Progress
from fleetui.observe.indexing.store_follower import StoreFollower
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.observe.watched_files import WatchedFiles
from fleetui.sessions.table import SessionTable
from fleetui.state.runs import Run, settle_runs

EARLIER_EVENTS = 200
"""How many events from before the watch began its first update carries."""
_TICK = 1.0
_TICKS_BETWEEN_WRITER_CHECKS = 10
_TICKS_BETWEEN_SWEEPS = 60
_RESCUED_PER_SWEEP = 200
_ACTIVE_FOR = 600
_REGISTRIES_SHARE = 0.02
"""Of the time. A registry is read whole, and with hundreds of agents it is always changing."""
_LOG_TIME_SLICE = 0.05
"""A flooded log is read for this long, and then left for as long, by turns."""


class Inputs:
    """Belongs to the engine's thread. Its own threads `post` what they hear, to be run there."""

    def __init__(
        self,
        table: SessionTable,
        post: Callable[[Callable[[], object]], None],
        follows_all: Callable[[], bool],
    ) -> None:
        self.ticks = 0
        self._table = table
        self._follows_all = follows_all
        self._context = context = table.context
        self._logs = LogFiles(context)
        self._meter = ActivityMeter(context)
        self._files = WatchedFiles(context, lambda paths: post(partial(self._take_paths, paths)))
        self._follower = StoreFollower(
            *(context, table.index, table.rounds),
            lambda answer: post(partial(self._take_answer, answer)),
            follows_all,
        )
        self._commands = [
            LogCommand(context, command, lambda: post(lambda: None))
            for command in context.settings.log_commands
        ]
        self._has_read_everything = False
        self._tick_at = self._registries_at = 0.0
        self._changed_paths: set[str] = set()
        self._writers_are_stale = self._homes_are_stale = self._runs_are_unsettled = False
        self._stale_registries: set[str] = set()
        """The harnesses whose registry of live processes has changed."""
        self._activity: dict[SessionRef, Activity | None] = {}
        self._runs: dict[str, Run] = {}
        self.state_revision: object = None
        self._events_revision: object = None
        self._last_event: int | None = None

    def start(self) -> None:
        for command in self._commands:
            command.start()
        self._logs.follow(_LOG_TIME_SLICE)
        self._table.open_saved_rows()
        if self._context.store.enumerable:
            self._follower.start()

    def read_everything(self) -> Iterator[Progress]:
        table, self._writers_are_stale = self._table, True
        table.inventory.processes.refresh()
        table.take_homes(table.inventory.find_homes())
        yield from table.inventory.sweep()
        table.stop_waiting()
        if not self._context.store.enumerable:  # It can only be asked about sessions by name.
            self._follower.start()
        self._homes_are_stale = self._has_read_everything = True

    def ask_the_store(self) -> None:
        """About the sessions whose rows need it."""
        questions = self._table.news.take_questions()
        self._follower.ask(questions, is_last_of_own=self._has_read_everything)

    def close(self) -> None:
        for command in self._commands:
            command.stop()
        self._follower.stop()
        self._files.close()

    @property
    def notices(self) -> list[str]:
        """What cannot be followed just now."""
        failing = (command for command in self._commands if command.problem)
        problems = (f"The log command `{command.label}` {command.problem}" for command in failing)
        return [*self._logs.notices, *problems, *self._files.notices]

    def time_to_next_look(self) -> float:
        due = min(self._tick_at, self._registries_at) if self._stale_registries else self._tick_at
        return _LOG_TIME_SLICE if self._logs.is_behind else due - time.monotonic()

    def look(self) -> None:
        if time.monotonic() >= self._tick_at:
            self._tick_at = time.monotonic() + _TICK
            self._tick()
        self._follow_files()

    def catch_up_with_state(self) -> None:
        """Take in what any process has written to the database, and who is writing what."""
        table = self._table
        if (revision := self._context.database.revision()) != self.state_revision:
            table.reload_state()
            self.state_revision = revision
        if self._runs != table.state.runs:
            self._runs, self._writers_are_stale = dict(table.state.runs), True
        is_rested = time.monotonic() >= self._registries_at
        if self._writers_are_stale or (self._stale_registries and is_rested):
            began = time.thread_time()
            only = None if self._writers_are_stale else self._stale_registries
            table.writers.process_table.refresh(only)
            table.take_writers()
            self._writers_are_stale, self._stale_registries = False, set()
            rest = (time.thread_time() - began) / _REGISTRIES_SHARE
            self._registries_at = time.monotonic() + min(rest, _TICK / 2)

    def take_events(self) -> list[Event]:
        if (revision := self._context.database.revision()) == self._events_revision:
            return []
        last, event_log = self._last_event, self._context.events
        events = event_log.latest(EARLIER_EVENTS) if last is None else event_log.after(last)
        self._last_event, self._events_revision = events[-1].seq if events else last or 0, revision
        return events

    def take_activity(self) -> dict[SessionRef, Activity | None]:
        activity, self._activity = self._activity, {}
        return activity

    def _take_paths(self, paths: set[str]) -> None:
        self._changed_paths |= paths
        self._homes_are_stale |= not paths

    def _take_answer(self, answer: StoreAnswer) -> None:
        table = self._table
        table.take_answer(answer)
        table.touch(ref for ref, due in table.reviews.items() if due <= answer.asked_at)

    def _follow_files(self) -> None:
        table, files, paths = self._table, self._files, self._changed_paths
        if self._logs.is_behind or not files.log_folders.isdisjoint(map(os.path.dirname, paths)):
            self._logs.follow(_LOG_TIME_SLICE)
        self._stale_registries |= files.registries_among(paths)
        # An agent that is in no registry may have just opened one of these files.
        self._stale_registries |= {
            suspect.harness
            for suspect in (table.writers.suspects if paths else ())
            if not suspect.claimed and any(path.startswith(f"{suspect.home}/") for path in paths)
        }
        if self._homes_are_stale or any(map(files.may_be_a_home, paths)):
            if table.writers.process_table.refresh(only=()):  # The next tick will not see it.
                self._writers_are_stale = self._runs_are_unsettled = True
            self._take_homes(table.inventory.find_homes(rescued_too=False))
            if unheard := files.aim(table.inventory.homes, self._logs.paths()):
                paths.update(unheard)
                self._writers_are_stale = True
            if not files.rescued_folders.isdisjoint(unheard):
                self._take_homes(table.inventory.find_homes())
                paths.update(table.inventory.rescued.by_path)
            self._homes_are_stale = False
        self._take_homes(table.inventory.follow_rescued(paths))
        if paths:
            table.inventory.notice(filter(table.inventory.covers, paths))
        paths.clear()  # Only now, so that a round that fails leaves them for the next.

    def _take_homes(self, differing: set[Home]) -> None:
        if differing:
            self._table.inventory.notice(home.path for home in differing)
            self._table.take_homes(differing)
            self._writers_are_stale |= any(home.kind != "rescued" for home in differing)

    def _homes_to_sweep(self) -> list[str]:
        """Rescued homes take turns, so that a sweep does not grow with them."""
        inventory = self._table.inventory
        rescued = list(inventory.rescued.by_path)
        turns = len(rescued) // _RESCUED_PER_SWEEP + 1
        turn = self.ticks // _TICKS_BETWEEN_SWEEPS % turns
        return [home.path for home in inventory.homes] + rescued[turn::turns]

    def _tick(self) -> None:
        """Look for what no file announces: processes, the passing of time, missed changes."""
        table, now = self._table, time.time()
        self.ticks += 1
        self._context.database.catch_up()
        table.index.save(LOCAL, [], now)  # Whatever a full disk has held back.
        if table.writers.may_have_changed():
            self._writers_are_stale = self._runs_are_unsettled = True
            self._homes_are_stale |= table.inventory.finder.may_have_changed()
        if self._runs_are_unsettled:
            with log.tolerating("recording the end of a run", sqlite3.OperationalError):
                settle_runs(self._context)
                self._runs_are_unsettled = False
        if self.ticks % _TICKS_BETWEEN_WRITER_CHECKS == 0:
            table.writers.process_table.review_programs()
            self._writers_are_stale = self._homes_are_stale = True
            self._follower.active = () if self._follows_all() else self._active(now)
        if self.ticks % _TICKS_BETWEEN_SWEEPS == 0:
            self._take_homes(table.inventory.find_homes())
            self._changed_paths.update(self._homes_to_sweep())
            table.review()
        self._logs.follow(_LOG_TIME_SLICE)
        due = [ref for ref, review_at in table.reviews.items() if review_at <= now]
        table.touch(due)
        live = list(filter(None, map(table.sessions.held.get, table.writers.by_session)))
        # A finished turn should be in the store by now. What is in mid-turn is not asked after.
        awaited = (row.ref for row in live if row.mirror == "pending" and row.state != "working")
        self._follower.ask([*due, *awaited])
        self._activity |= self._meter.sample([session for session in live if session.pid])

    def _active(self, now: float) -> list[SessionRef]:
        """This host's sessions that are in alarm, or were written lately."""
        table = self._table
        alarms = (row for row in table.sessions.in_memory() if row.alarm)
        lately = (source.owner for source in table.index.latest(LOCAL, now - _ACTIVE_FOR))
        return [*(row.ref for row in alarms if table.has_own_knowledge(row)), *lately]
