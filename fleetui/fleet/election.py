"""Choosing the one host that fills a role for the whole fleet."""

import time

from fleetui.fleet.documents import BEAT_EVERY, SILENT_AFTER, key
from fleetui.fleet.server import GONE, NEW, FleetServer, Put
from fleetui.worker import Backoff, Worker

ROLE = "role"


class Election:
    """One host's bid for a role. The holder keeps it until its renewals stop."""

    def __init__(self, server: FleetServer, role: str, origin: str) -> None:
        self.key = key(ROLE, role)
        self.server_has_forgotten = False
        """A claim that had been seen is gone, and so is whatever else the server held."""
        self._server = server
        self._origin = origin.encode()
        self._revision = NEW
        self._renewed_at = float("-inf")

    def is_won(self, last_seen: tuple[bytes, float] | None) -> bool:
        """`last_seen` is who had it and when, which spares the others a query."""
        asked_at = time.monotonic()
        if asked_at < self._renewed_at + BEAT_EVERY:
            return True
        if last_seen and self._is_anothers(last_seen[0], asked_at - last_seen[1]):
            return False
        page = self._server.find([("alerts", self.key)])
        record = next(iter(page.records), None)
        self.server_has_forgotten |= bool(last_seen and last_seen[0]) and record is None
        if record and self._is_anothers(record.value, page.now - record.at):
            return False
        claim = Put("alerts", self.key, self._origin)
        if (won := self._server.write([claim], record.revision if record else NEW)) is None:
            return False
        self._renewed_at, self._revision = asked_at, won.revision
        return True

    def resign(self) -> None:
        """Give the role up, to whichever host asks next."""
        self._renewed_at = float("-inf")
        self._server.write([Put("alerts", self.key, GONE)], self._revision)

    def kept(self) -> Worker:
        """Stay in the role for the length of a `with` block that may be slow."""
        every = BEAT_EVERY / 2

        def renew() -> float:
            self.is_won(None)
            return every

        return Worker("keeping the role", renew, backoff=Backoff(every, every)).start(after=every)

    def _is_anothers(self, origin: bytes, renewed_ago: float) -> bool:
        return origin not in (self._origin, GONE) and renewed_ago < SILENT_AFTER
