"""The hosts view: what is known of each host, and how many of the rows are its."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from fleetui import __version__
from fleetui.fleet.documents import Heartbeat
from fleetui.fleet.peers import Peers
from fleetui.model.session import Session
from fleetui.model.update import Health, Host

_NAMESAKE = "another machine or user publishes under this name, and is not shown; change `host`"


class HostCounts:
    """Counts each host's sessions, live agents and alarms, as rows come and go."""

    def __init__(self, own_host: str, rows: Iterable[Session] = (), origin: str = "") -> None:
        self.saved_sessions = 0
        """This host's finished rows, which are not counted one by one."""
        self._origin = origin
        self._own_host = own_host
        self._counts = Counter[tuple[str, str]]()
        for row in rows:
            self.count(row, 1)

    def count(self, row: Session | None, step: int) -> None:
        if row:
            self._counts[row.host, "sessions"] += step
            self._counts[row.host, "live"] += step if row.pid else 0
            self._counts[row.host, "alarms"] += step if row.alarm else 0

    def own(self, local: Health, beat: Heartbeat | None = None) -> Host:
        host = Host(
            name=self._own_host,
            status="up",
            is_local=True,
            version=__version__,
            harnesses=beat.harnesses if beat else {},
            store_error=local.store_error,
        )
        return self._counted(host)

    def health(
        self, local: Health, peers: Peers, fleet: str, error: str | None, stale_for: float = 0
    ) -> Health:
        """This host's health with the fleet's. `stale_for` is how long the server has been down."""
        own = self.own(local, peers.own_beat)
        if not error and peers.has_namesake(self._origin):
            own = msgspec.structs.replace(own, problem=_NAMESAKE)
        others = [self._counted(host) for host in peers.hosts()]
        if error:
            others = [_last_known(host, stale_for) for host in others]
        hosts = tuple(sorted((own, *others), key=lambda host: host.name))
        problems = (f"{host.name}: {host.problem}." for host in hosts if host.problem)
        return msgspec.structs.replace(
            local,
            fleet=fleet,
            fleet_error=error,
            fleet_down_for=round(stale_for) if error and others else None,
            hosts=hosts,
            notices=(*local.notices, *problems),
        )

    def _counted(self, host: Host) -> Host:
        counts = {name: self._counts[host.name, name] for name in ("sessions", "live", "alarms")}
        counts["sessions"] += self.saved_sessions if host.is_local else 0
        return msgspec.structs.replace(host, **counts)


def _last_known(host: Host, stale_for: float) -> Host:
    seen_ago = None if host.seen_ago is None else round(host.seen_ago + stale_for)
    return msgspec.structs.replace(host, status="unknown", seen_ago=seen_ago)
