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
from fleetui.sessions.peer_rows import RowJoiner, has_own_knowledge, without_peers
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


class FleetRows:
    """It belongs to the engine's thread."""

    def __init__(
        self, context: Context, follower: Subscriber, on_page: Callable[[RecordPage], None]
    ) -> None:
        self.has_rows = False
        """Other hosts' rows are among these."""
        self.silences: dict[str, Event] = {}
        self._host = host = context.settings.host
        self._follower = follower
        self._is_cut_off = False
        self._on_page = on_page
        self._joiner = RowJoiner(Peers(host))
        self._host_counts = HostCounts(host, origin=own_origin(context))
        self._sessions: dict[SessionRef, Session] = {}
        self._silences_told: set[Event] = set()

    def merge(self, table: SessionTable, local: Update) -> Update:
        touched, events = self._take_news(table)
        if self._is_cut_off != (not self.has_rows and self._follower.error is not None):
            self._is_cut_off = not self._is_cut_off
            touched.update(table.sessions)
        touched.update((row.ref for row in local.changed), local.removed)
        update = Update(health=local.health, activity=local.activity)
        for ref in touched:
            before, row = self._sessions.get(ref), self._row(table, ref)
            if row == before:
                continue
            self._host_counts.count(before, -1)
            self._host_counts.count(row, 1)
            if row:
                self._sessions[ref] = row
                update.changed.append(row)
            else:
                del self._sessions[ref]
                update.removed.append(ref)
        self._follower.wanted_trails = frozenset(self._joiner.wanted.values())
        update.events = sorted((*local.events, *events), key=lambda event: event.time)
        return msgspec.structs.replace(update, health=self.health(local.health))

    def health(self, local: Health) -> Health:
        follower = self._follower
        stale_for = time.monotonic() - (follower.answered_at or 0)
        peers, label = self._joiner.peers, follower.server.label
        return self._host_counts.health(local, peers, label, follower.error, stale_for)

    def _row(self, table: SessionTable, ref: SessionRef) -> Session | None:
        row = self._joiner.row(table, ref)
        if row and self._is_cut_off:
            row = without_peers(table, row)
        # Without the others' rows, a hole in the store that one of them can fill looks like a loss.
        may_judge = self.has_rows or self._follower.for_screen
        return row if may_judge or (row and has_own_knowledge(table, row)) else None

    def _take_news(self, table: SessionTable) -> tuple[set[SessionRef], list[Event]]:
        touched, events = set[SessionRef](), list[Event]()
        while self._follower.news:
            page, is_first, self.has_rows = self._follower.news.popleft()
            if is_first:
                touched.update(self._joiner.peers.rows, table.sessions)
                self._joiner.peers = Peers(self._host)
            refs, heard = self._joiner.peers.take(page)
            self.silences = self._joiner.peers.silences()
            touched |= refs
            events += filter(self._is_new, (*heard, *self.silences.values()))
            self._on_page(page)
        return touched, events

    def _is_new(self, event: Event) -> bool:
        """A silence is both noticed here and published by whoever alerts."""
        if event.kind != "host.silent":
            return True
        is_new = event not in self._silences_told
        self._silences_told.add(event)
        return is_new
