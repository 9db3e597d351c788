"""The other hosts' part in a command that looks once."""

import time
from contextlib import closing

from fleetui.fleet.documents import own_origin
from fleetui.fleet.host_counts import HostCounts
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import FleetDown, RecordPage
from fleetui.fleet.urls import open_server
from fleetui.model.event import Event
from fleetui.model.session import Session
from fleetui.model.update import Health
from fleetui.observe.indexing.store_rounds import DAY
from fleetui.sessions.peer_rows import RowJoiner, without_peers
from fleetui.sessions.refresh import Refresh
from fleetui.sessions.row_set import RowSet
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.worker import Worker


def fleet_sessions(table: SessionTable, local: Health) -> tuple[RowSet, Health]:
    """If the server is down, this host's rows, and a health that says so."""
    settings = table.context.settings
    peers, error = Peers(settings.host), None
    with closing(open_server(settings.fleet or "")) as server:
        try:
            peers.take(server.changes(["hosts", "sessions", "guards"]))
            Refresh(table).also(peers.guards.claims)
            joined = RowJoiner(peers).rows(table, server, {*peers.rows, *peers.guards.claims})
        except FleetDown as down:
            error = down.cause
            own = table.sessions.among(table.sessions.that_matter(time.time() - DAY))
            joined = {row.ref: without_peers(table, row) for row in own}
    rows = table.sessions.overlaid(joined)
    return rows, host_counts(table, rows).health(local, peers, server.label, error)


def host_counts(table: SessionTable, rows: RowSet) -> HostCounts:
    held = rows.in_memory()
    counts = HostCounts(table.context.settings.host, held, own_origin(table.context))
    counts.saved_sessions = len(rows) - len(held)
    return counts


def whereabouts(table: SessionTable, within: float | None) -> list[Session] | None:
    """Rows that serve only to tell where sessions are, or None with no answer in time."""
    settings, pages = table.context.settings, list[RecordPage]()
    server = open_server(settings.fleet or "")

    def ask() -> None:
        with closing(server):
            pages.append(server.changes(["hosts", "sessions"]))

    Worker.once("reading the fleet", ask).join(within)
    if not pages:
        return None
    (peers := Peers(settings.host)).take(pages[0])
    joiner = RowJoiner(peers)
    return list(filter(None, (joiner.row(table, ref) for ref in {*table.sessions, *peers.rows})))


def fleet_events(context: Context) -> list[Event]:
    """The other hosts' events. Raises `FleetDown`."""
    peers = Peers(context.settings.host)
    with closing(open_server(context.settings.fleet or "")) as server:
        _, events = peers.take(server.changes(["hosts", "events"]))
    return list(dict.fromkeys((*events, *peers.silences().values())))
