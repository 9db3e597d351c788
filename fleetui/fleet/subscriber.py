"""Reading the fleet's changes, on a worker, so that a hung server holds up nothing.

One read brings all that has changed and the server's time, however large the fleet is.
"""

import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from fleetui import log
from fleetui.fleet import guards
from fleetui.fleet.server import GONE, FleetDown, Record, RecordPage, Topic
from fleetui.fleet.urls import open_server
from fleetui.worker import Backoff, Worker

_STATE: tuple[Topic, ...] = ("hosts", "sessions", "alerts", "guards")
_EARLIER_EVENTS = 200
_SCREEN_EVERY = 0.2
_NODE_EVERY = 1.0
_ALERTS_ONLY_EVERY = 4.0
_TRAILS_EVERY = 3.0
_GUARDS_EVERY = 3.0
_RETRY_AFTER = 1.0


class FleetChanges(NamedTuple):
    """What one read of the server brought."""

    page: RecordPage
    is_first: bool
    """It replaces all that came before."""
    has_rows: bool


class Subscriber:
    """Queues the fleet's changes in `news`.

    A screen follows everything. A node follows rows only while it alerts for the fleet.
    """

    def __init__(self, url: str, *, for_screen: bool) -> None:
        self.server = open_server(url)
        self.news: deque[FleetChanges] = deque()
        self.on_news: Callable[[], object] = lambda: None
        self.write_error: Callable[[], str | None] = lambda: None
        self.answered_at: float | None = None
        self.wants_rows = for_screen
        self.wanted_trails: Collection[str] = ()
        self.spent_guards: Collection[str] = ()
        """The keys of dead guards' records that say nothing any more, and are to be erased."""
        self.for_screen = for_screen
        self._guard_keys: set[str] = set()
        self._guards_due = 0.0
        self._read_error: str | None = None
        self._has_rows: bool | None = None
        self._revision = 0
        self._trails_asked: tuple[Collection[str], float] = ((), 0)
        retry = Backoff(_RETRY_AFTER, _RETRY_AFTER)
        self._worker = Worker(
            "reading the fleet", self._step, backoff=retry, finish=self.server.close
        )

    @property
    def error(self) -> str | None:
        """To a node, a server that reads but will not write (full, or a replica) is down too."""
        return self._read_error or (None if self.for_screen else self.write_error())

    def want_rows(self, wanted: bool) -> None:
        self.wants_rows = wanted or self.for_screen

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    def _step(self) -> float:
        before, is_urgent = self.error, False
        try:
            is_urgent = self._read()
            self._read_error, self.answered_at = None, time.monotonic()
        except FleetDown as error:
            self._read_error = error.cause
            raise
        finally:
            if is_urgent or before != self.error:
                self.on_news()
        return self._pause()

    def _pause(self) -> float:
        if self.error:
            return _RETRY_AFTER
        if self.for_screen:
            return _SCREEN_EVERY
        return _NODE_EVERY if self.wants_rows else _ALERTS_ONLY_EVERY

    def _read(self) -> bool:
        """Returns whether there is more to tell than heartbeats."""
        with_rows = self.wants_rows
        is_first = with_rows != self._has_rows
        topics: tuple[Topic, ...] = _STATE if with_rows else ("alerts",)
        if is_first:
            page = self.server.changes(topics)
            if self.for_screen:
                past = self.server.changes(["events"], last=_EARLIER_EVENTS).records
                page.records.extend(record for record in past if record.revision <= page.revision)
        else:
            events: tuple[Topic, ...] = ("events",) if self.for_screen else ()
            page = self.server.changes(topics + events, self._revision)
        page.records.extend(self._trails().records if self._needs_trails() else ())
        self._guard_keys.update(record.key for record in page.records if record.topic == "guards")
        if self._guard_keys and time.monotonic() > self._guards_due:
            page.records.extend(self._erased_guards())
        self._revision, self._has_rows = max(self._revision, page.revision), with_rows
        self.news.append(FleetChanges(page, is_first, with_rows))
        return is_first or any(record.topic != "hosts" for record in page.records)

    def _erased_guards(self) -> list[Record]:
        """Pods are too many to leave a `GONE` record each, so their going is found by listing."""
        with log.tolerating("erasing the records of dead guards", FleetDown):
            guards.erase(self.server, self._guard_keys.intersection(self.spent_guards))
        page = guards.read_all(self.server)
        erased = self._guard_keys.difference(record.key for record in page.records)
        self._guard_keys -= erased
        self._guards_due = time.monotonic() + _GUARDS_EVERY
        return [Record("guards", name, GONE, page.revision, page.now) for name in erased]

    def _needs_trails(self) -> bool:
        asked, at = self._trails_asked
        wanted = self.wanted_trails
        return bool(wanted) and (wanted != asked or time.monotonic() > at + _TRAILS_EVERY)

    def _trails(self) -> RecordPage:
        self._trails_asked = (wanted := self.wanted_trails, time.monotonic())
        return self.server.find([("trails", name) for name in wanted])
