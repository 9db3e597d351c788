"""Keeping the fleet's server from growing with every session and alert that ever was."""

from fleetui.fleet.server import Put, Server

_TOMBSTONES_KEPT = 7 * 86_400


def sweep(server: Server) -> None:
    """Erase the marks of removal that every follower has long since seen."""
    page = server.changes(["hosts", "sessions", "trails", "alerts"])
    old = (one for one in page.records if not one.value and page.now - one.at > _TOMBSTONES_KEPT)
    server.write([Put(record.topic, record.key, None) for record in old])
