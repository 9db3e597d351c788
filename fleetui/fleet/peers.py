"""What the other hosts have published, as last read. A bad record marks its host, and no more."""

from typing import Literal, NamedTuple, get_args

import msgspec

from fleetui import __version__
from fleetui.fleet.documents import (
    FORMAT,
    SILENT_AFTER,
    Heartbeat,
    decode,
    decode_row,
    is_host_name,
    key,
    parts,
)
from fleetui.fleet.guards import Guards
from fleetui.fleet.server import Record, RecordPage
from fleetui.harnesses import HARNESSES
from fleetui.model.event import Event
from fleetui.model.labels import clock
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, one_line, release_numbers
from fleetui.model.update import Host, StoreIncident, StoreIncidentKind

PeerStatus = Literal["up", "silent", "away"]
SILENCE = "silence"
"""In an event's key, in place of an origin: the host did not record this event itself."""
_NOT_BY_HOSTS = ("alerts", "guards")
_GAP = 5.0
_LATEST_TIME = 1e11
_LARGEST_COUNT = 1e15


class LastHeartbeat(NamedTuple):
    """A host's latest heartbeat, and when the server took it."""

    beat: Heartbeat | None
    """None if it is malformed."""
    at: float


class Peers:
    """The other hosts' heartbeats and rows, kept current by each page that is read."""

    def __init__(self, own_host: str) -> None:
        self.now = 0.0
        """The server's clock at its last answer."""
        self.own_beat: Heartbeat | None = None
        self.heard: dict[str, LastHeartbeat] = {}
        self.statuses: dict[str, PeerStatus] = {}
        self.rows: dict[SessionRef, dict[str, Session]] = {}
        self.trails: dict[str, bytes] = {}
        self.guards = Guards()
        self._own_host = own_host
        self._own_beat_at = 0.0
        self._last_events: dict[tuple[str, str], int] = {}
        self._malformed: dict[str, set[str]] = {}
        self._listening_since = 0.0

    def take(self, page: RecordPage) -> tuple[set[SessionRef], list[Event]]:
        """Returns the sessions that may look different now, and other hosts' new events."""
        if self.now and page.now > self.now + _GAP:
            # What kept us from the server may have kept the others from it: give them time.
            self._listening_since = page.now
        self.now = page.now
        touched, events = self.guards.take(page, self._listening_since), list[Event]()
        told = dict(self._last_events)
        for record in (record for record in page.records if record.topic not in _NOT_BY_HOSTS):
            host, *rest = parts(record.key) or [""]
            if not is_host_name(host) or (record.topic == "hosts" and rest):
                # No fleetui wrote this. Under its escaped name it passes for no other host.
                self._mark(record.key.partition("/")[0], record, is_bad=bool(record.value))
            elif record.topic == "events":
                events += self._event(record, host, rest, told)
            elif host == self._own_host:
                if record.topic == "hosts":
                    self.own_beat, self._own_beat_at = decode(record.value, Heartbeat), record.at
            elif record.topic == "hosts":
                self._take_beat(record, host)
            elif record.topic == "sessions" and len(rest) == 2:
                touched.add(ref := SessionRef(*rest))
                self._take_row(record, host, ref)
            elif record.topic == "sessions":
                self._mark(host, record, is_bad=bool(record.value))
            elif record.topic == "trails" and len(rest) == 2:
                self.trails[record.key] = record.value
                touched.add(SessionRef(*rest))
        before, self.statuses = self.statuses, {name: self._status(name) for name in self.heard}
        if turned := {name for name, _ in before.items() ^ self.statuses.items()}:
            touched.update(ref for ref, rows in self.rows.items() if not turned.isdisjoint(rows))
        return touched, events

    def rows_of(self, ref: SessionRef) -> list[Session]:
        """Each other host's row. What was running on one that is not heard from is unknown."""
        return [
            row if self.statuses.get(host) == "up" else self._unheard(row)
            for host, row in self.rows.get(ref, {}).items()
        ]

    def has_namesake(self, own_origin: str) -> bool:
        """Whether the heartbeat under this host's name is another's."""
        is_heard = self.now - self._own_beat_at <= SILENT_AFTER
        return is_heard and self.own_beat is not None and self.own_beat.origin != own_origin

    def hosts(self) -> list[Host]:
        return [self._describe(name) for name in {*self.heard, *self._malformed} - {self._own_host}]

    def silences(self) -> dict[str, Event]:
        """For each silent host, an event and its key, on which all who notice it agree."""
        return {
            key(name, SILENCE, f"{heard.at:.0f}"): Event(
                time=heard.at + SILENT_AFTER,
                kind="host.silent",
                host=name,
                detail=f"no heartbeat for {SILENT_AFTER:.0f} s",
            )
            for name, heard in self.heard.items()
            if self.statuses[name] == "silent"
        }

    def _take_beat(self, record: Record, host: str) -> None:
        if record.value:
            self.heard[host] = LastHeartbeat(decode(record.value, Heartbeat), record.at)
        else:
            self.heard.pop(host, None)

    def _take_row(self, record: Record, host: str, ref: SessionRef) -> None:
        row = decode_row(record.value)
        if row and not (row.host == host and row.ref == ref and _is_plausible(row)):
            row = None
        self._mark(host, record, is_bad=row is None and bool(record.value))
        rows = self.rows.setdefault(ref, {})
        if row:
            rows[host] = row
            return
        rows.pop(host, None)
        self.trails.pop(record.key, None)
        if not rows:
            del self.rows[ref]

    def _event(
        self, record: Record, host: str, rest: list[str], told: dict[tuple[str, str], int]
    ) -> list[Event]:
        """A host sends its events again to a server that has lost them. They are not news."""
        if host == self._own_host and SILENCE not in rest:
            return []
        event = decode(record.value, Event)
        if event and event.host == host and 0 <= event.time < _LATEST_TIME:
            log = (host, "".join(rest[:1]))
            self._last_events[log] = max(event.seq, self._last_events.get(log, 0))
            return [] if 0 < event.seq <= told.get(log, 0) else [event]
        self._mark(host, record, is_bad=bool(record.value))
        return []

    def _mark(self, host: str, record: Record, is_bad: bool) -> None:
        if is_bad:
            self._malformed.setdefault(host, set()).add(record.key)
        elif keys := self._malformed.get(host):
            keys.discard(record.key)
            if not keys:
                del self._malformed[host]

    def _status(self, name: str) -> PeerStatus:
        beat, at = self.heard[name]
        if self.statuses.get(name) == "up":
            at = max(at, self._listening_since)
        if self.now - at <= SILENT_AFTER:
            return "up"
        return "silent" if beat is None or beat.node else "away"

    def _unheard(self, row: Session) -> Session:
        heard = self.heard.get(row.host)
        said = f"{row.host} has not been heard from" + (
            f" since {clock(heard.at)}" if heard else ""
        )
        row = msgspec.structs.replace(row, evidence=(*row.evidence, f"{said}: this may be old."))
        if row.pid:
            row.state, row.state_detail, row.pid = "unknown", said, None
            row.failure, row.unread = None, False
        return row

    def _describe(self, name: str) -> Host:
        heard = self.heard.get(name)
        beat = (heard and heard.beat) or Heartbeat(format=FORMAT)
        problem = None
        if beat.format > FORMAT or release_numbers(beat.version) > release_numbers(__version__):
            problem = "it runs a newer fleetui, so some of what it says may be missed; upgrade here"
        elif bad := len(self._malformed.get(name, ())) + bool(heard and not heard.beat):
            problem = f"it has published {count(bad, 'malformed record')}"
        return Host(
            name=one_line(name),
            status=self.statuses.get(name, "away"),
            seen_ago=max(0, round(self.now - heard.at)) if heard else None,
            version=one_line(beat.version, 40) or None,
            harnesses={one_line(cli, 40): one_line(at, 40) for cli, at in beat.harnesses.items()},
            store_error=beat.store_error and one_line(beat.store_error),
            incidents=tuple(
                StoreIncident(found.kind, one_line(found.summary, 400))
                for found in beat.incidents
                if found.kind in get_args(StoreIncidentKind)
            ),
            problem=problem,
        )


def _is_plausible(row: Session) -> bool:
    """Whether the views can draw it, and a command can name it."""
    times = (row.created_at, row.updated_at, row.resets_at, row.expires_at, row.last_verdict_at)
    counts = (row.context_tokens, row.entries, row.cost_usd, row.tokens.total if row.tokens else 0)
    return (
        row.harness in HARNESSES
        and row.id[:1] not in ("", "-")
        and max(map(abs, filter(None, times)), default=0) < _LATEST_TIME
        and max(map(abs, filter(None, counts)), default=0) < _LARGEST_COUNT
    )
