"""The lines of the list. Only a page of them is in memory: the rest stay in the index."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from fleetui import log
from fleetui.model.event import Event
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.model.totals import Totals
from fleetui.model.update import Activity, Update
from fleetui.sessions.row_query import Line, ListLayout, Page, RowQuery
from fleetui.sessions.row_set import RowSet
from fleetui.sessions.saved_rows import SavedRows
from fleetui.state.database import IN_MEMORY
from fleetui.tui.update_queue import EVENTS_KEPT

T = TypeVar("T")
QUICK_UP_TO = 1_000
"""With more sessions than this, a query may outlast a frame, and so runs on another thread."""
_PATIENCE = 0.003
"""An answer that comes from that thread this soon is drawn in the same frame."""
_MARGIN = 30
"""Lines that are read above and below those in view."""
_BUSY_SHARE = 0.04
"""Of the time, so much may go on putting the list in order as its rows change."""


class Listing:
    """Every session, and the lines that the filter, the order and the grouping make of them."""

    def __init__(self) -> None:
        self.sessions = RowSet()
        self.revision = 0
        self.activity: dict[SessionRef, Activity | None] = {}
        self.events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self.spans_hosts = False
        self.layout = ListLayout(shows_hidden=False)
        self.matches: dict[SessionRef, Match] = {}
        """Where the filter's words were said, for the rows in view."""
        self.page = Page()
        self._query = RowQuery(IN_MEMORY)
        self._thread = ThreadPoolExecutor(1, "listing")
        self._changes: dict[SessionRef, Session | None] = {}
        self._freed: set[SessionRef] = set()
        """With `_changes`, what the query has yet to be told of the rows that are held."""
        self._in_view: dict[SessionRef, Session | None] = {}
        self._since_read: set[SessionRef] = set()
        """Those that have changed since the last page was asked for."""
        self._is_large = False
        self._rested_at = 0.0

    @property
    def order(self) -> str:
        return self.layout.order

    @property
    def grouping(self) -> str | None:
        return self.layout.grouping

    @property
    def filter(self) -> Filter | None:
        return self.layout.filter

    @property
    def hits(self) -> Mapping[SessionRef, int]:
        return self.layout.hits

    @property
    def totals(self) -> Totals:
        return self.page.totals

    @property
    def groups(self) -> Mapping[str, Totals]:
        return self.page.groups

    @property
    def shown_count(self) -> int:
        return self.page.length - len(self.page.groups)

    @property
    def rest(self) -> float:
        """How long a mere change to the rows should wait for its query."""
        return max(self._rested_at - time.monotonic(), 0)

    def line(self, position: int) -> Line | None:
        """None unless it is on the page that was last read."""
        at = position - self.page.start
        return self.page.lines[at] if 0 <= at < len(self.page.lines) else None

    def has_lines(self, top: int, height: int) -> bool:
        last = min(top + height, self.page.length) - 1
        return last < top or bool(self.line(top) and self.line(last))

    def session(self, ref: SessionRef | None) -> Session | None:
        if ref and ref not in self._in_view:
            self._in_view[ref] = self.sessions.get(ref)
        return self._in_view[ref] if ref else None

    def in_order(self, refs: Iterable[SessionRef]) -> list[Session]:
        return sorted(self.sessions.among(list(refs)), key=self.layout.key)

    def next_needing(self, after: Session | None, direction: int) -> Session | None:
        """The next in the list that needs a person or is unread, going round."""
        key, shows = self.layout.key, self.layout.shows
        needing = (row for row in self.sessions.in_memory() if row.needs_person or row.unread)
        needing = (row for row in needing if shows(row))
        rows = sorted(needing, key=key)[::direction]
        if after:
            at = key(after)
            rows = [
                row for row in rows if (key(row) > at if direction > 0 else key(row) < at)
            ] + rows
        return rows[0] if rows else None

    def group_of(self, session: Session) -> Totals | None:
        return self.groups.get(self.layout.key(session)[0])

    def take(self, update: Update) -> None:
        self.events.extend(update.events)
        self.activity |= update.activity
        self.spans_hosts = len(update.health.hosts) > 1
        saved, held = self.sessions.saved, self.sessions.held
        if update.rows_file and update.rows_file != (saved and saved.path):
            self.sessions.saved = saved = SavedRows(update.rows_file)
            self._query, self._changes = RowQuery(update.rows_file), dict(held)
            self.revision += 1
        rows = dict.fromkeys(update.removed) | {row.ref: row for row in update.changed}
        for ref, row in rows.items():
            if ref in self._in_view:
                self._in_view[ref] = row
            if ref not in update.saved and (row or saved):
                held[ref] = self._changes[ref] = row
                self._freed.discard(ref)
            elif ref in held:
                del held[ref]
                self._changes.pop(ref, None)
                self._freed.add(ref)
        self._since_read.update(rows if self._is_large else ())
        self.revision += bool(rows)

    def arrange(self, order: str, grouping: str | None) -> None:
        self.layout = self.layout._replace(order=order, grouping=grouping)

    def toggle_hidden(self) -> None:
        self.layout = self.layout._replace(shows_hidden=not self.layout.shows_hidden)

    def narrow(self, wanted: Filter | None, hits: Iterable[SessionRef] = ()) -> None:
        """Show the rows that match, and after them the `hits` of a search, best first."""
        ranks = {ref: rank for rank, ref in enumerate(hits)} if wanted else {}
        self.layout = self.layout._replace(filter=wanted, hits=ranks)

    def read(
        self, top: int, height: int, anchor: SessionRef | None, *, follows: bool
    ) -> "Page | asyncio.Future[Page]":
        """The lines in view, and the anchor's position. If it `follows`, the view goes to that."""
        layout, row = self.layout, self.session(anchor)
        size = height + 2 * _MARGIN

        def page(query: RowQuery) -> Page:
            found = query.page(layout, top - _MARGIN, size, row)
            if follows and found.anchor:
                around = found.anchor[1] - height - _MARGIN
                found = query.page(layout, around, size + height, row)
            # On the screen's thread, each row that is read would wait for any other busy thread.
            return query.with_saved_rows(found) if self._is_large else found

        self._since_read = set()
        return self._ask(page, self.page)

    def show(self, page: Page) -> None:
        held, outdated = self.sessions.held, self._since_read
        current = (row for row in page.saved if not (row.ref in held or row.ref in outdated))
        self.page, self._in_view = page._replace(saved=()), {row.ref: row for row in current}

    async def shown_refs(self) -> list[SessionRef]:
        layout, length = self.layout, self.page.length
        page = self._ask(lambda query: query.page(layout, 0, length), Page())
        lines = (page if isinstance(page, Page) else await page).lines
        return [line.ref for line in lines if line.ref]

    def _ask(self, question: Callable[[RowQuery], T], otherwise: T) -> "T | asyncio.Future[T]":
        query, changes, freed = self._query, self._changes, self._freed
        self._changes, self._freed = {}, set()

        def run() -> T:
            began, answer = time.thread_time(), otherwise
            query.cover(changes, freed)
            with log.tolerating("reading the saved rows", sqlite3.DatabaseError):
                answer = question(query)
            self._rested_at = time.monotonic() + (time.thread_time() - began) / _BUSY_SHARE
            return answer

        saved = self.sessions.saved
        self._is_large |= bool(saved and saved.extent() > QUICK_UP_TO)
        if not self._is_large:
            return run()
        asked = self._thread.submit(run)
        return asked.result() if wait([asked], _PATIENCE).done else asyncio.wrap_future(asked)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
