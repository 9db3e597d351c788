"""This host's sessions joined with those that other hosts have published."""

from collections.abc import Collection
from contextlib import closing, suppress

import msgspec

from fleetui.fleet.documents import key
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import FleetServer
from fleetui.fleet.urls import open_server
from fleetui.harnesses.reading import Ledger
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.source import Source
from fleetui.sessions.table import SessionTable
from fleetui.stores.backend import StoreError
from fleetui.verdicts.across_hosts import (
    goes_beyond_store,
    is_current,
    merge,
    only_saw_the_fallback,
    passes_through,
    trail,
)
from fleetui.verdicts.copies import fullest
from fleetui.verdicts.guarded import outstanding, with_claims


def without_peers(table: SessionTable, row: Session) -> Session:
    """The row while the fleet is down: another host may run, or hold, a store-only session."""
    if table.has_own_knowledge(row):
        return row
    row = msgspec.structs.replace(row, state="unknown", state_detail="other hosts cannot be asked")
    if row.losses:
        row.authority, row.mirror = "unknown", "unreachable"
        row.evidence = ("The store's copy has a hole, which another host may be able to fill.",)
        row.next_step = "Restore the connection to the fleet's server."
    return row


def main_source(table: SessionTable, ref: SessionRef) -> Source | None:
    """The transcript that a row's `digest` is of."""
    copy = table.copies(ref).fullest_local
    return copy.main if copy else None


class RowJoiner:
    """Makes one row of this host's and the other hosts' rows for a session."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.wanted: dict[SessionRef, str] = {}
        """For each session whose copies could not be compared, the key of the trail to fetch."""
        self._settled: dict[SessionRef, set[str]] = {}
        """For each session, the records of dead guards whose claims on it have been made good."""

    def row(self, table: SessionTable, ref: SessionRef) -> Session | None:
        row = self._of_hosts(table, ref)
        self._settled.pop(ref, None)
        if not (claims := self.peers.guards.claims_on(ref)):
            return row
        stored = _stored_ledger(table, ref)
        left = outstanding(claims, stored)
        # Answers that look deleted may be in a store that is then restored, so their record stays.
        settled = {claim.record_key for claim in claims if stored or not claim.session.answers}
        self._settled[ref] = settled.difference(claim.record_key for claim in left)
        return with_claims(row or _unstored_row(table, ref), left) if left else row

    def spent_guards(self) -> set[str]:
        """The records of dead guards that have no claim left."""
        guards = self.peers.guards
        return {
            name
            for name in guards.silent
            if all(name in self._settled.get(ref, ()) for ref in guards.sessions_in(name))
        }

    def _of_hosts(self, table: SessionTable, ref: SessionRef) -> Session | None:
        own = table.sessions.get(ref)
        self.wanted.pop(ref, None)
        if ref not in self.peers.rows:
            return own
        rows = self.peers.rows_of(ref)
        if own and own.fallback_entries:  # No other host need be asked for what this one can read.
            rows = [row for row in rows if not only_saw_the_fallback(row)]
        if own and table.has_own_knowledge(own):
            rows.append(own)
        return merge(rows, lambda row: self._trail(table, row, row is own))

    def rows(
        self, table: SessionTable, server: FleetServer, refs: Collection[SessionRef]
    ) -> dict[SessionRef, Session]:
        """As `row`, but it waits for the trails that it needs."""
        rows = {ref: self.row(table, ref) for ref in refs}
        if self.wanted:
            self.peers.take(server.find([("trails", name) for name in self.wanted.values()]))
            rows |= {ref: self.row(table, ref) for ref in list(self.wanted)}
        return {ref: row for ref, row in rows.items() if row}

    def _trail(self, table: SessionTable, row: Session, is_own: bool) -> bytes:
        if is_own:
            source = main_source(table, row.ref)
            return trail(table.ledger(source).ids) if source else b""
        its_key = key(row.host, *row.ref)
        marks = self.peers.trails.get(its_key, b"")
        if not is_current(marks, row):
            self.wanted[row.ref] = its_key
        return marks


def _stored_ledger(table: SessionTable, ref: SessionRef) -> Ledger | None:
    """Its main transcript in the store. None only if the store is known not to have it."""
    if (stored := fullest(table.copies(ref).stored)) and stored.main:
        with suppress(StoreError):
            return table.ledger(stored.main)
    if not (is_asked := table.store.as_of(ref) > 0):
        table.news.questions[ref] = None
    is_absent = is_asked and not (stored or table.store.error) and table.context.store.enumerable
    return None if is_absent else Ledger()


def _unstored_row(table: SessionTable, ref: SessionRef) -> Session:
    """For a session that only a guard knows of."""
    row = Session(harness=ref.harness, id=ref.id, host=table.context.settings.host)
    row.sdk = row.writer_unseen = True
    if error := table.store.error:
        row.mirror, row.evidence = "unreachable", (f"The store cannot be read: {error}",)
    else:
        row.mirror, row.evidence = "pending", ("None of it has reached the store yet.",)
    return row


def fuller_copy(table: SessionTable, ref: SessionRef) -> str | None:
    """Why a resume here would forget what another host holds. Raises `FleetDown`."""
    settings = table.context.settings
    if not settings.fleet:
        return None
    peers = Peers(settings.host)
    with closing(open_server(settings.fleet)) as server:
        peers.take(server.changes(["hosts"]))
        peers.take(server.find([("sessions", key(host, *ref)) for host in peers.heard]))
    ahead = (row for row in peers.rows_of(ref) if goes_beyond_store(row))
    hosts = " and ".join(sorted(row.host for row in ahead if not _is_covered(table, row)))
    return f"{hosts} holds turns that are neither in the store nor here" if hosts else None


def _is_covered(table: SessionTable, row: Session) -> bool:
    """A copy here continues it, or the store does by now, whatever its host last said."""
    copies = table.copies(row.ref)
    return any(
        copy.main and passes_through(trail(table.ledger(copy.main).ids), row)
        for copy in (*copies.local, *copies.stored)
        if copy.entries >= (row.entries or 0)
    )
