"""This host's sessions joined with those that other hosts have published."""

from collections.abc import Collection
from contextlib import closing

import msgspec

from fleetui.fleet.documents import key
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import Server
from fleetui.fleet.urls import open_server
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.source import Source
from fleetui.sessions.table import Survey
from fleetui.verdicts.across_hosts import (
    goes_beyond_store,
    is_current,
    merge,
    passes_through,
    trail,
)


def has_a_stake(survey: Survey, row: Session) -> bool:
    """Whether this host knows more of a session than every host can read in the store."""
    if row.home or row.pid or row.run or row.ticket or row.acknowledged:
        return True
    note = survey.memory.notes.get(row.ref)
    return bool(note and (note.failures or note.vanished))


def without_peers(survey: Survey, row: Session) -> Session:
    """What only the store has here, another host may be running, or may hold in full."""
    if has_a_stake(survey, row):
        return row
    row = msgspec.structs.replace(row, state="unknown", state_detail="other hosts cannot be asked")
    if row.mirror == "lost":
        row.authority, row.mirror = "unknown", "unreachable"
        row.evidence = ("The store's copy has a hole, which another host may be able to fill.",)
        row.next_step = "Restore the connection to the fleet's server."
    return row


def main_source(survey: Survey, ref: SessionRef) -> Source | None:
    """The transcript that a row's `digest` is of."""
    copy = survey.copies(ref).fullest_local
    return copy.main if copy else None


class Joiner:
    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.wanted: dict[SessionRef, str] = {}
        """The trails that would have helped, by key."""

    def row(self, survey: Survey, ref: SessionRef) -> Session | None:
        own = survey.sessions.get(ref)
        self.wanted.pop(ref, None)
        if ref not in self.peers.rows:
            return own
        rows = self.peers.rows_of(ref)
        if own and has_a_stake(survey, own):
            rows.append(own)
        return merge(rows, lambda row: self._trail(survey, row, row is own))

    def rows(
        self, survey: Survey, server: Server, refs: Collection[SessionRef]
    ) -> dict[SessionRef, Session]:
        """As `row`, but it waits for the trails that it needs."""
        rows = {ref: self.row(survey, ref) for ref in refs}
        if self.wanted:
            self.peers.take(server.find([("trails", one) for one in self.wanted.values()]))
            rows |= {ref: self.row(survey, ref) for ref in list(self.wanted)}
        return {ref: row for ref, row in rows.items() if row}

    def _trail(self, survey: Survey, row: Session, is_own: bool) -> bytes:
        if is_own:
            source = main_source(survey, row.ref)
            return trail(survey.ledger(source).ids) if source else b""
        its_key = key(row.host, *row.ref)
        marks = self.peers.trails.get(its_key, b"")
        if not is_current(marks, row):
            self.wanted[row.ref] = its_key
        return marks


def fuller_copy(survey: Survey, ref: SessionRef) -> str | None:
    """Why a resume here would forget what another host holds. Raises `FleetDown`."""
    settings = survey.context.settings
    if not settings.fleet:
        return None
    peers = Peers(settings.host)
    with closing(open_server(settings.fleet)) as server:
        peers.take(server.changes(["hosts"]))
        peers.take(server.find([("sessions", key(host, *ref)) for host in peers.heard]))
    ahead = (row for row in peers.rows_of(ref) if goes_beyond_store(row))
    hosts = " and ".join(sorted(row.host for row in ahead if not _is_covered(survey, row)))
    return f"{hosts} holds turns that are neither in the store nor here" if hosts else None


def _is_covered(survey: Survey, row: Session) -> bool:
    """A copy here continues it, or the store does by now, whatever its host last said."""
    copies = survey.copies(row.ref)
    return any(
        copy.main and passes_through(trail(survey.ledger(copy.main).ids), row)
        for copy in (*copies.local, *copies.stored)
        if copy.entries >= (row.entries or 0)
    )
