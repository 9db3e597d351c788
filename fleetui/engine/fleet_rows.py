"""Keeping one row for each session of the whole fleet, as this host and the others change."""

import time
from collections.abc import Callable

import msgspec

from fleetui.fleet.documents import own_origin
from fleetui.fleet.host_counts import HostCounts
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import RecordPage
from fleetui.fleet.subscriber import Subscriber
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Health, Update
from fleetui.observe.indexing.store_rounds import DAY
from fleetui.sessions.peer_rows import RowJoiner, without_peers
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


class FleetRows:
    """Joins this host's updates with what the others publish. It belongs to the engine's thread."""

    def __init__(
        self, context: Context, subscriber: Subscriber, on_page: Callable[[RecordPage], None]
    ) -> None:
        self.has_rows = False
        """Other hosts' rows are among these."""
        self.silences: dict[str, Event] = {}
        self._host = host = context.settings.host
        self._subscriber = subscriber
        self._is_cut_off = False
        self._may_erase = not context.settings.read_only
        self._store_error: str | None = None
        self._on_page = on_page
        self._joiner = RowJoiner(Peers(host))
        self._host_counts = HostCounts(host, origin=own_origin(context))
        self._sessions: dict[SessionRef, Session] = {}
        """The rows that differ from the saved ones."""
        self._covering: set[SessionRef] = set()
        """Those of them for which this host has a row of its own."""
        self._touched: set[SessionRef] = set()
        self._events: list[Event] = []
        self._silences_told: set[Event] = set()

    def start(self, wake: Callable[[], object]) -> None:
        """`wake` is called, from another thread, when there is something to `merge`."""
        self._subscriber.on_news = wake
        self._subscriber.start()

    def close(self) -> None:
        self._subscriber.stop()

    def merge(self, table: SessionTable, local: Update) -> Update:
        """This host's changes, and the others' since the last call that returned."""
        self._take_news(table)
        if self._is_cut_off != (not self.has_rows and self._subscriber.error is not None):
            self._is_cut_off = not self._is_cut_off
            self._touched.update(self._sessions, _that_matter(table))
        if self._store_error != table.store.error:
            self._store_error = table.store.error
            self._touched.update(self._joiner.peers.guards.claims)
        self._touched.update((row.ref for row in local.changed), local.removed)
        # Only these two can fail.
        own = {row.ref: row for row in table.sessions.among(self._touched)}
        rows = {ref: self._row(table, ref) for ref in self._touched}
        update = Update(health=local.health, activity=local.activity, rows_file=local.rows_file)
        for ref, row in rows.items():
            self._keep(table, update, ref, row, own.get(ref))
        if rows:
            self._host_counts.saved_sessions = len(table.sessions) - len(self._covering)
        self._subscriber.wanted_trails = frozenset(self._joiner.wanted.values())
        if self._may_erase and local.health.progress is None:
            self._subscriber.spent_guards = self._joiner.spent_guards()
        update.events = sorted((*local.events, *self._events), key=lambda event: event.time)
        self._touched, self._events = set(), []
        return msgspec.structs.replace(update, health=self.health(local.health))

    def _keep(
        self,
        table: SessionTable,
        update: Update,
        ref: SessionRef,
        row: Session | None,
        own: Session | None,
    ) -> None:
        """A row that is just as the file has it is passed on, and not kept."""
        is_saved, before = row == own and ref not in table.sessions.held, self._sessions.get(ref)
        (self._covering.add if own and not is_saved else self._covering.discard)(ref)
        if is_saved:
            update.saved.add(ref)
        elif row and row == before:
            return
        self._host_counts.count(self._sessions.pop(ref, None), -1)
        if row is None:
            update.removed.append(ref)
            return
        update.changed.append(row)
        if not is_saved:
            self._sessions[ref] = row
            self._host_counts.count(row, 1)

    def health(self, local: Health) -> Health:
        subscriber = self._subscriber
        stale_for = time.monotonic() - (subscriber.answered_at or 0)
        peers, label = self._joiner.peers, subscriber.server.label
        return self._host_counts.health(local, peers, label, subscriber.error, stale_for)

    def _row(self, table: SessionTable, ref: SessionRef) -> Session | None:
        row = self._joiner.row(table, ref)
        if row and self._is_cut_off:
            row = without_peers(table, row)
        # Without the others' rows, a hole in the store that one of them can fill looks like a loss.
        may_judge = self.has_rows or self._subscriber.for_screen
        return row if may_judge or (row and table.has_own_knowledge(row)) else None

    def _take_news(self, table: SessionTable) -> None:
        while self._subscriber.news:
            page, is_first, self.has_rows = self._subscriber.news.popleft()
            if is_first:
                known = self._joiner.peers
                self._touched.update(known.rows, known.guards.claims, self._sessions)
                self._touched.update(_that_matter(table))
                self._joiner.peers = Peers(self._host)
            refs, heard = self._joiner.peers.take(page)
            self.silences = self._joiner.peers.silences()
            self._touched |= refs
            self._events += filter(self._is_new, (*heard, *self.silences.values()))
            self._on_page(page)

    def _is_new(self, event: Event) -> bool:
        """A silence is both noticed here and published by whoever alerts."""
        if event.kind != "host.silent":
            return True
        is_new = event not in self._silences_told
        self._silences_told.add(event)
        return is_new


def _that_matter(table: SessionTable) -> list[SessionRef]:
    return table.sessions.that_matter(time.time() - DAY)
