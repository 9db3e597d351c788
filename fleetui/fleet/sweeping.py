"""Keeping the fleet's server from growing with every session and alert that ever was."""

from fleetui.fleet.server import FleetServer, Put

_TOMBSTONES_KEPT = 7 * 86_400


def sweep(server: FleetServer) -> None:
    """Erase the marks of removal that every follower has long since seen."""
    page = server.changes(["hosts", "sessions", "trails", "alerts"])
    old = (
        record
        for record in page.records
        if not record.value and page.now - record.at > _TOMBSTONES_KEPT
    )
    server.write([Put(record.topic, record.key, None) for record in old])
