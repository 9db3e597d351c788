"""Which alerts have been sent, acknowledged or snoozed.

The fleet's server holds these records. This host's own state holds them when there is no
fleet, and holds what is written during an outage until the server is back.
"""

import time
from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Literal

import msgspec
from msgspec import Struct

from fleetui.fleet.documents import decode, key
from fleetui.fleet.election import ROLE
from fleetui.fleet.server import GONE, Put, RecordPage
from fleetui.model.update import Alert
from fleetui.state.context import Context
from fleetui.state.records import Records

AlertMark = Literal["sent", "hushed"]
_LATEST_PAGE = 10.0
"""No page of the server's records arrives later than this after it was read."""


class AlertRecord(Struct, frozen=True, omit_defaults=True):
    """That an alert has been sent, or silenced (`hushed`, as it is stored)."""

    mark: AlertMark
    alert: Alert
    until: float | None = None
    """When a snooze ends. On the server, it is counted from the time of writing."""
    storm: str | None = None
    """If it shared one message with other alerts, the key that they were sent under."""

    @property
    def key(self) -> str:
        return key(self.mark, self.alert.key)

    @property
    def has_lapsed(self) -> bool:
        return self.until is not None and self.until <= time.time()


def puts_for(changes: Mapping[str, AlertRecord | None]) -> list[Put]:
    return [Put("alerts", name, _encode(entry)) for name, entry in changes.items()]


def _encode(entry: AlertRecord | None) -> bytes:
    if entry and entry.until is not None:
        entry = msgspec.structs.replace(entry, until=entry.until - time.time())
    return msgspec.json.encode(entry) if entry else GONE


class AlertRecords:
    """The records here and on the server. Thread-safe: each dict is replaced, not changed."""

    def __init__(self, context: Context) -> None:
        self.local: dict[str, AlertRecord] = {}
        self.shared: dict[str, AlertRecord] = {}
        self.roles: dict[str, tuple[bytes, float]] = {}
        """Who fills each role, and when that was last renewed."""
        self._records = Records(context.database, "alerts", AlertRecord)
        self._revision = 0
        self._lock = Lock()
        self._own_writes: dict[str, tuple[int, float]] = {}
        """The revision at which this process wrote each key of late, and when."""

    @property
    def entries(self) -> tuple[AlertRecord, ...]:
        return (*self.local.values(), *self.shared.values())

    def get(self, mark: AlertMark, alert: Alert) -> AlertRecord | None:
        name = key(mark, alert.key)
        return self.local.get(name) or self.shared.get(name)

    def closed_by(self, cleared: Sequence[AlertRecord]) -> list[str]:
        """The keys that these were sent under, less those of storms that are not over yet."""
        names = {entry.key for entry in cleared}
        going_on = {
            record.storm for record in self.entries if record.storm and record.key not in names
        }
        return sorted({entry.storm or entry.alert.key for entry in cleared} - going_on)

    def marked(self, alert: Alert) -> Alert:
        """The alert, saying whether it is silenced."""
        entry = self.get("hushed", alert)
        if entry is None or entry.has_lapsed:
            return alert
        return msgspec.structs.replace(alert, hushed="snoozed" if entry.until else "acknowledged")

    def read_local(self) -> None:
        with self._lock:
            changes, self._revision = self._records.changes(self._revision)
            self.local = _updated(self.local, changes)

    def write_local(self, changes: Mapping[str, AlertRecord | None]) -> None:
        with self._records.database.transaction():
            for name, entry in changes.items():
                self._records.put(name, entry)

    def read_shared(self, page: RecordPage) -> None:
        changes: dict[str, AlertRecord | None] = {}
        revisions: dict[str, int] = {}
        for record in (record for record in page.records if record.topic == "alerts"):
            ago = page.now - record.at
            if record.key.startswith(key(ROLE)):
                self.roles = self.roles | {record.key: (record.value, time.monotonic() - ago)}
                continue
            entry = decode(record.value, AlertRecord)
            if entry and entry.key != record.key:
                entry = None  # It could never be cleared.
            if entry and entry.until is not None:
                entry = msgspec.structs.replace(entry, until=time.time() - ago + entry.until)
            changes[record.key], revisions[record.key] = entry, record.revision
        with self._lock:
            # A page that was read before a write of ours would undo it, and repeat an alert.
            now = time.monotonic()
            self._own_writes = {
                name: own for name, own in self._own_writes.items() if now < own[1] + _LATEST_PAGE
            }
            for name, (revision, _) in self._own_writes.items():
                if revisions.get(name, revision) < revision:
                    del changes[name]
            self.shared = _updated(self.shared, changes)

    def note_written(self, changes: Mapping[str, AlertRecord | None], revision: int) -> None:
        with self._lock:
            self._own_writes |= dict.fromkeys(changes, (revision, time.monotonic()))
            self.shared = _updated(self.shared, changes)


def _updated(
    table: dict[str, AlertRecord], changes: Mapping[str, AlertRecord | None]
) -> dict[str, AlertRecord]:
    if not changes:
        return table
    return {name: entry for name, entry in {**table, **changes}.items() if entry}
