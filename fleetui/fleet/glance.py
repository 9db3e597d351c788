"""The other hosts' part in a command that looks once."""

from collections.abc import Collection
from contextlib import closing

from fleetui.fleet.census import Census
from fleetui.mirror.elsewhere import Joiner
from fleetui.mirror.survey import Survey
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Health
from fleetui.state.context import Context
from fleetui.state.shared.peers import Peers
from fleetui.state.shared.server import FleetDown
from fleetui.state.shared.urls import open_server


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
    census = Census(settings.host, rows.values())
    return rows.values(), census.health(local, peers, server.label, error)


def fleet_events(context: Context) -> list[Event]:
    """The other hosts' events. Raises `FleetDown`."""
    peers = Peers(context.settings.host)
    with closing(open_server(context.settings.fleet or "")) as server:
        _, events = peers.take(server.changes(["hosts", "events"]))
    return list(dict.fromkeys((*events, *peers.silences().values())))
