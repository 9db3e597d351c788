"""Telling the fleet which sessions this process is writing, and what it has yet to deliver.

A request only leaves a note for a worker, so it never waits for the fleet's server.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from functools import cache

import msgspec

from fleetui import log
from fleetui.fleet import guards
from fleetui.fleet.documents import BEAT_EVERY, key
from fleetui.fleet.guards import GuardRecord
from fleetui.fleet.server import FleetDown, Put
from fleetui.fleet.urls import open_server
from fleetui.guard.open_sessions import OpenSessions
from fleetui.guard.spool import Spool
from fleetui.model.errors import UsageError
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry
from fleetui.worker import Backoff, Worker

_LOOK_EVERY = 0.25
"""A batch does not wake the worker, which would compete with it for the interpreter."""
_LAST_WORD_WITHIN = 1.0
_SWEEP_EVERY = 3_600
_NOTES_KEPT = 2_000

logger = logging.getLogger("fleetui.guard")
_started: list["Presence"] = []


def presence_for(context: Context, spool: Spool) -> "Presence | None":
    """The one that all of this process's guards share, or None with no `fleet` to tell."""
    settings = context.settings
    if presence := settings.fleet and _shared(settings.fleet, settings.host):
        presence.cover(spool)
    return presence or None


@cache
def _shared(url: str, host: str) -> "Presence | None":
    try:
        presence = Presence(url, host)
    except UsageError as error:  # Serving matters more than being seen to.
        logger.warning("guard cannot tell the fleet what it is writing: %s", error)
        return None
    _started.append(presence)
    return presence


def leave_the_fleet() -> None:
    """At exit, once the backlog has been drained: erase the record, or say what is left."""
    for presence in _started:
        presence.close()


class Presence:
    """Keeps one record on the fleet's server for as long as there is something to say."""

    def __init__(self, url: str, host: str) -> None:
        self._url, self._host = url, host
        self._spools: dict[str, Spool] = {}
        self._begin()

    def _begin(self) -> None:
        self._server = open_server(self._url)
        self._pid = os.getpid()
        self._key = key(self._host, os.urandom(8).hex())
        self._sessions = OpenSessions()
        self._notes = deque[tuple[Key, Sequence[SdkEntry], float | None]](maxlen=_NOTES_KEPT)
        self._sent: GuardRecord | None = None
        self._may_be_stored = False
        self._beat_due = self._sweep_due = self._retry_due = 0.0
        self._backoff = Backoff(1, BEAT_EVERY)
        self._worker = Worker("telling the fleet", self._step, finish=self._finish)
        self._worker.start()

    def cover(self, spool: Spool) -> None:
        self._spools = self._spools | {spool.folder: spool}

    def loaded(self, stream: Key, entries: Sequence[SdkEntry]) -> None:
        last = next((entry for entry in reversed(entries) if entry.get("uuid")), None)
        self._note(stream, [last] if last else [], None)

    def appended(self, stream: Key, entries: Sequence[SdkEntry]) -> None:
        self._note(stream, entries, time.time())

    def _note(self, stream: Key, entries: Sequence[SdkEntry], appended_at: float | None) -> None:
        if self._pid != os.getpid():  # A server has forked its workers, which inherit no thread.
            self._begin()
        if not stream.subpath:
            self._notes.append((stream, entries, appended_at))

    def close(self) -> None:
        if self._pid == os.getpid():
            self._worker.stop()
            self._worker.join(
                _LAST_WORD_WITHIN if self._may_be_stored or self._has_backlog() else 0
            )

    def _has_backlog(self) -> bool:
        return any(queue.batches() for spool in self._spools.values() for queue in spool.queues())

    def _step(self) -> float:
        """It goes on looking while the server is down, so that notes do not pile up."""
        with log.tolerating("telling the fleet", Exception):
            record = self._record(is_last=False)
            if time.monotonic() >= self._retry_due:
                self._publish_or_back_off(record)
        return _LOOK_EVERY

    def _record(self, *, is_last: bool) -> GuardRecord:
        while self._notes:
            stream, entries, appended_at = self._notes.popleft()
            if appended_at is None:
                self._sessions.loaded(stream, entries)
            else:
                self._sessions.appended(stream, entries, appended_at)
        spools = self._spools.values()
        return GuardRecord(
            format=guards.FORMAT,
            host=self._host,
            pid=self._pid,
            sessions=self._sessions.left_behind(spools) if is_last else self._sessions.now(spools),
            ended_at=time.time() if is_last else None,
        )

    def _publish_or_back_off(self, record: GuardRecord) -> None:
        try:
            self._publish(record)
        except FleetDown:
            self._sent, self._retry_due = None, time.monotonic() + self._backoff.grow()
            raise
        self._backoff.reset()

    def _publish(self, record: GuardRecord) -> None:
        now = time.monotonic()
        if not (record.sessions or self._may_be_stored):
            return
        if record == self._sent and now < self._beat_due:
            return
        if record == self._sent and not record.sessions:
            # Readers have had a beat's time to see it empty: they are not told of an erasure.
            self._erase()
            self._server.close()
            return
        self._write(record)
        self._sent, self._beat_due = record, now + BEAT_EVERY
        if now >= self._sweep_due:
            self._sweep_due = now + _SWEEP_EVERY
            guards.sweep(self._server)

    def _write(self, record: GuardRecord) -> None:
        self._may_be_stored = True  # Even if the answer is lost.
        self._server.write([Put("guards", self._key, msgspec.json.encode(record))])

    def _erase(self) -> None:
        guards.erase(self._server, [self._key])
        self._may_be_stored, self._sent = False, None

    def _finish(self) -> None:
        try:
            if (record := self._record(is_last=True)).sessions:
                self._write(record)
            elif self._may_be_stored:
                self._erase()
        finally:
            self._server.close()
