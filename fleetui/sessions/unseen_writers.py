"""Whether a writer that is no process of this host's stands in the way of a resume or a removal."""

from contextlib import closing, suppress
from typing import NamedTuple

from fleetui.fleet.documents import key
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import FleetDown, FleetServer
from fleetui.fleet.urls import open_server
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.verdicts.across_hosts import has_the_writers_copy

_LAST_FLUSH_WITHIN = 10.0


class UnseenWriter(NamedTuple):
    """Why a session may be in mid-turn somewhere else."""

    detail: str
    is_certain: bool = False
    """If not, a person may take the session over."""


def unseen_writer(context: Context, row: Session) -> UnseenWriter | None:
    """For this host's own row. Whoever has a lease or a node is left to `leases.holder`."""
    is_open = row.writer_unseen and row.state == "unknown"
    if is_open and context.settings.fleet:
        with suppress(FleetDown), closing(open_server(context.settings.fleet)) as server:
            is_open = not _fleet_saw_the_writer(context, server, row)
    return UnseenWriter(row.state_detail or "") if is_open else None


def _fleet_saw_the_writer(context: Context, server: FleetServer, row: Session) -> bool:
    """A lease was held until the store's last write, or a host has the copy that it came from."""
    page = server.find([("leases", key(*row.ref)), ("hosts", "")])
    leases = (record for record in page.records if record.topic == "leases")
    if any(lease.at + _LAST_FLUSH_WITHIN >= (row.updated_at or 0) for lease in leases):
        return True
    peers = Peers(context.settings.host)
    peers.take(page._replace(records=[found for found in page.records if found.topic == "hosts"]))
    peers.take(server.find([("sessions", key(host, *row.ref)) for host in peers.heard]))
    return any(has_the_writers_copy(other, row) for other in peers.rows_of(row.ref))
