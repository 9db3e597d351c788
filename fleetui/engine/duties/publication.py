"""Bringing the fleet's server up to date with this host, a batch at a time.

Every batch carries the heartbeat, and is written only if the heartbeat before it was ours. So a
write whose answer was lost, or a server that lost its data, is noticed and made good.
"""

import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

import msgspec

from fleetui import __version__
from fleetui.fleet.documents import (
    BEAT_EVERY,
    FORMAT,
    SILENT_AFTER,
    Heartbeat,
    decode,
    key,
    own_name,
    own_origin,
    parts,
    published_state,
)
from fleetui.fleet.server import GONE, NEW, FleetServer, Put, RecordPage
from fleetui.model.errors import FleetuiError
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import redact
from fleetui.state.context import Context
from fleetui.verdicts.across_hosts import is_current, last_mark, trail

EVENTS_KEPT = 10_000
"""On the server, for each host. The host itself keeps them all."""
_BATCH = 500
_LIVE_TRAIL_EVERY = 30.0
_SKEW_IGNORED = 2.0
_TIMES = ("created_at", "updated_at", "expires_at", "last_verdict_at")
_DEFAULTS = msgspec.structs.asdict(Session(harness="", id="", host=""))


class NameTaken(FleetuiError):
    """Another machine is publishing under this host's name."""

    def __init__(self, host: str, is_certain: bool) -> None:
        super().__init__(f"another host is called {host}; set `host` to a new name")
        self.is_certain = is_certain
        """False after one heartbeat, which may be the last of a machine that this one replaced."""


class OwnRow(NamedTuple):
    """A session of which this host knows more than the store shows, and which it publishes."""

    row: Session
    ids: Callable[[], list[str] | None]
    """The identities of its main transcript's entries."""


class Publication:
    """What the server holds of this host, and what it has yet to be sent."""

    def __init__(self, context: Context, server: FleetServer, *, is_node: bool) -> None:
        self.beat = Heartbeat(format=FORMAT, version=__version__, node=is_node)
        self.beat_due = 0.0
        self._context = context
        self._server = server
        self._host = own_name(context)
        self._revision: int | None = None
        self._rival_revision: int | None = None
        self._skew = 0
        self._own_rows: dict[SessionRef, OwnRow] = {}
        self._unsent: set[SessionRef] = set()
        self._sent: dict[SessionRef, int | None] = {}
        self._trails: dict[SessionRef, tuple[bytes, float]] = {}
        self._trails_behind: set[SessionRef] = set()
        self._erasures: list[Put] = []

    def take(self, changes: Mapping[SessionRef, OwnRow | None]) -> None:
        for ref, own_row in changes.items():
            if own_row:
                self._own_rows[ref] = own_row
            elif self._own_rows.pop(ref, None) is None:
                continue
            self._unsent.add(ref)

    def publish(self, *, with_rows: bool) -> bool:
        """Write one batch, if there is anything to say, and return whether there was."""
        if self._revision is None:
            self._reconcile()
        if time.monotonic() >= self.beat_due:
            self._unsent, self._trails_behind = self._unsent | self._trails_behind, set()
        refs = list(islice(self._unsent, _BATCH)) if with_rows else []
        events = self._context.events.after(self.beat.events, _BATCH)
        rows = {ref: self._document(ref) for ref in refs}
        rows = {
            ref: row for ref, row in rows.items() if hash(row) != self._sent.get(ref, hash(GONE))
        }
        trails = {ref: marks for ref in refs if (marks := self._trail(ref)) is not None}
        if not (rows or trails or events or time.monotonic() >= self.beat_due):
            self._unsent.difference_update(refs)
            return bool(refs)

        self.beat_due = 0  # Until a write succeeds.
        beat = msgspec.structs.replace(self.beat, events=events[-1].seq) if events else self.beat
        puts = [Put("hosts", key(self._host), msgspec.json.encode(beat)), *self._erasures]
        puts += (Put("sessions", key(self._host, *ref), row) for ref, row in rows.items())
        puts += (
            Put("trails", key(self._host, *ref), marks or None) for ref, marks in trails.items()
        )
        puts += (put for event in events for put in self._event_puts(event))
        asked_at = time.time()
        if (page := self._server.write(puts, expect=self._revision)) is None:
            self._revision = None
            return True
        self._revision, self.beat.events, self._erasures = page.revision, beat.events, []
        self.beat_due = time.monotonic() + BEAT_EVERY
        self._unsent.difference_update(refs)
        self._sent |= {ref: hash(row) for ref, row in rows.items()}
        self._trails |= {ref: (last_mark(marks), time.monotonic()) for ref, marks in trails.items()}
        for ref in set(refs).difference(self._own_rows):
            self._sent.pop(ref, None)
            self._trails.pop(ref, None)
        self._set_clock(page, asked_at)
        return True

    def _set_clock(self, page: RecordPage, asked_at: float) -> None:
        """Times are published as the server's clock has them, however wrong this host's is."""
        if not asked_at - _SKEW_IGNORED <= page.now - self._skew <= time.time() + _SKEW_IGNORED:
            self._skew = round(page.now - time.time())
            self._unsent.update(self._own_rows)

    def _reconcile(self) -> None:
        """Learn what the server holds of this host, so that only the difference is sent."""
        own, origin = key(self._host), own_origin(self._context)
        asked_at = time.time()
        self._set_clock(page := self._server.find([("hosts", own)]), asked_at)
        record = next(iter(page.records), None)
        before = record and decode(record.value, Heartbeat)
        is_ours = before is not None and before.origin == origin
        if record and before and not is_ours and page.now - record.at <= SILENT_AFTER:
            self._rival_revision = self._rival_revision or record.revision
            raise NameTaken(self._host, is_certain=self._rival_revision != record.revision)
        # A row that the server has lost may still be on screens, which must be told if it goes.
        self._sent, self._trails, self._erasures = dict.fromkeys(self._sent), {}, []
        self._rival_revision = None
        for held in self._server.find([("sessions", own), ("trails", own)]).records:
            names = parts(held.key)[1:]
            if len(names) != 2:
                self._erasures.append(Put(held.topic, held.key, GONE))
            elif held.topic == "trails":
                self._trails[SessionRef(*names)] = (last_mark(held.value), -_LIVE_TRAIL_EVERY)
            elif held.value:
                self._sent[SessionRef(*names)] = hash(held.value)
        self._unsent = {*self._own_rows, *self._sent}
        self.beat.origin, self.beat.events = origin, before.events if before and is_ours else 0
        self.beat.node |= bool(before and before.node)
        self._revision = record.revision if record else NEW

    def _document(self, ref: SessionRef) -> bytes:
        """A row without its defaults or any password."""
        if (own_row := self._own_rows.get(ref)) is None:
            return GONE
        fields = msgspec.structs.asdict(own_row.row)
        fields["state"] = published_state(own_row.row)
        fields = {name: value for name, value in fields.items() if value != _DEFAULTS[name]}
        fields |= {name: fields[name] + self._skew for name in _TIMES if name in fields}
        if "title" in fields:
            fields["title"] = redact(fields["title"])
        return msgspec.json.encode(fields)

    def _trail(self, ref: SessionRef) -> bytes | None:
        """The trail to publish, empty to erase it, or None to leave it."""
        own_row, sent = self._own_rows.get(ref), self._trails.get(ref)
        if own_row is None or not own_row.row.digest:
            return b"" if sent and sent[0] else None
        if sent and is_current(sent[0], own_row.row):
            return None
        if sent and own_row.row.pid and time.monotonic() < sent[1] + _LIVE_TRAIL_EVERY:
            self._trails_behind.add(ref)
            return None
        ids = own_row.ids()
        return trail(ids) if ids else None

    def _event_puts(self, event: Event) -> list[Put]:
        def event_key(seq: int) -> str:
            return key(self._host, self.beat.origin, str(seq))

        dated = msgspec.structs.replace(event, time=event.time + self._skew)
        puts = [Put("events", event_key(event.seq), msgspec.json.encode(dated))]
        if event.seq > EVENTS_KEPT:
            puts.append(Put("events", event_key(event.seq - EVENTS_KEPT), None))
        return puts
