"""The other hosts' part in a command that looks once."""

from collections.abc import Collection
from contextlib import closing, suppress
from threading import Thread

from fleetui.fleet.documents import own_origin
from fleetui.fleet.host_counts import Census
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import FleetDown, Page
from fleetui.fleet.urls import open_server
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Health
from fleetui.sessions.peer_rows import Joiner, without_peers
from fleetui.sessions.table import Survey
from fleetui.state.context import Context


def fleet_sessions(survey: Survey, local: Health) -> tuple[Collection[Session], Health]:
    """If the server is down, this host's rows, and a health that says so."""
    settings = survey.context.settings
    peers, error = Peers(settings.host), None
    rows: dict[SessionRef, Session] = survey.sessions
    with closing(open_server(settings.fleet or "")) as server:
        try:
            peers.take(server.changes(["hosts", "sessions"]))
            rows = rows | Joiner(peers).rows(survey, server, peers.rows)
        except FleetDown as down:
            error = down.cause
            rows = {ref: without_peers(survey, row) for ref, row in rows.items()}
    census = Census(settings.host, rows.values(), own_origin(survey.context))
    return rows.values(), census.health(local, peers, server.label, error)


def whereabouts(survey: Survey, within: float | None) -> list[Session] | None:
    """Rows that serve only to tell where sessions are, or None with no answer in time."""
    settings, pages = survey.context.settings, list[Page]()
    server = open_server(settings.fleet or "")

    def ask() -> None:
        with closing(server), suppress(FleetDown):
            pages.append(server.changes(["hosts", "sessions"]))

    (asking := Thread(target=ask, name="fleet", daemon=True)).start()
    asking.join(within)
    if not pages:
        return None
    (peers := Peers(settings.host)).take(pages[0])
    joiner = Joiner(peers)
    return list(filter(None, (joiner.row(survey, ref) for ref in {*survey.sessions, *peers.rows})))


def fleet_events(context: Context) -> list[Event]:
    """The other hosts' events. Raises `FleetDown`."""
    peers = Peers(context.settings.host)
    with closing(open_server(context.settings.fleet or "")) as server:
        _, events = peers.take(server.changes(["hosts", "events"]))
    return list(dict.fromkeys((*events, *peers.silences().values())))
