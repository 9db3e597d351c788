"""The duty of telling the fleet about this host: its rows and events, and that it is alive."""

import time
from functools import partial
from threading import Lock

from fleetui import log
from fleetui.engine.duties.publication import NameTaken, OwnRow, Publication
from fleetui.fleet.documents import STUCK_AFTER
from fleetui.fleet.server import FleetDown
from fleetui.fleet.urls import open_server
from fleetui.harnesses import HARNESSES
from fleetui.launch.workspace.programs import find_program, version_of
from fleetui.model.errors import FAILURES
from fleetui.model.event import EventKind
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import StoreIncident, Update
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.source import Source
from fleetui.sessions.peer_rows import main_source
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import HostLock
from fleetui.worker import Backoff, Worker

_EVERY = 1.0
_REST = 0.1
"""Changes that come within this time of each other share a query."""
_STOP_WITHIN = 2.0


class Publisher:
    """A `Duty` that hands this host's changes to a worker, which writes them to the server."""

    def __init__(self, context: Context, *, is_node: bool) -> None:
        self._error: Exception | None = None
        self._recorded: EventKind | None = None
        self._context = context
        self._server = open_server(context.settings.fleet or "")
        self._publication = Publication(context, self._server, is_node=is_node)
        self._turn = HostLock(context, "publish", is_node=is_node)
        self._changes: dict[SessionRef, OwnRow | None] = {}
        self._changes_lock = Lock()
        self._knows_all = False
        self._store_error: str | None = None
        self._incidents: tuple[StoreIncident, ...] = ()
        self._stepped_at = time.monotonic()
        retry = Backoff(_EVERY, _EVERY)
        self._worker = Worker(
            "publishing", self._publish, rest=_REST, backoff=retry, finish=self._finish
        ).start()
        if is_node:
            Worker.once("asking the CLIs for their versions", self._learn_versions)

    def notice(self) -> str | None:
        return (
            f"Other hosts are not being told of this one: {self._error}." if self._error else None
        )

    def write_error(self) -> str | None:
        if isinstance(error := self._error, NameTaken):
            return str(error) if error.is_certain else None
        return error.cause if isinstance(error, FleetDown) else None

    def step(self, table: SessionTable, update: Update) -> None:
        health, knew_all = update.health, self._knows_all
        changes = dict.fromkeys(update.removed) | {
            row.ref: _own_row(table, row) for row in update.changed
        }
        with self._changes_lock:
            self._changes |= changes
            self._knows_all |= health.progress is None and health.store_answered
        self._incidents = health.incidents
        self._store_error, self._stepped_at = health.store_error, time.monotonic()
        if changes or update.events or knew_all != self._knows_all:
            self._worker.wake()

    def close(self) -> None:
        self._worker.stop()
        self._worker.join(_STOP_WITHIN)

    def _publish(self) -> float:
        try:
            self._catch_up()
        except FAILURES as error:
            self._record_outcome(error)
            raise
        return _EVERY

    def _finish(self) -> None:
        try:
            self._publish()
        finally:
            self._turn.give_up()
            self._server.close()

    def _catch_up(self) -> None:
        publication = self._publication
        with self._changes_lock:
            changes, self._changes, knows_all = self._changes, {}, self._knows_all
        publication.take(changes)
        # A heartbeat vouches for the rows, so a watch that is stuck must fall silent.
        if not self._turn.is_mine() or time.monotonic() > self._stepped_at + STUCK_AFTER:
            self._error = self._recorded = None
            return
        beat = publication.beat
        if (beat.store_error, beat.incidents) != (self._store_error, self._incidents):
            beat.store_error, beat.incidents = self._store_error, self._incidents
            publication.beat_due = 0
        while publication.publish(with_rows=knows_all):
            pass
        self._record_outcome(None)

    def _record_outcome(self, error: Exception | None) -> None:
        """An outage may have begun under an earlier process."""
        self._error, events = error, self._context.events
        kind: EventKind = "fleet.down" if error else "fleet.up"
        if kind == self._recorded:
            return
        detail = error.cause if isinstance(error, FleetDown) else str(error or "answers again")
        with log.tolerating("recording an outage of the fleet", *FAILURES):
            last = events.last_of("fleet.down", "fleet.up")
            if kind != (last.kind if last else "fleet.up"):
                events.record(kind, None, f"{self._server.label}: {detail}")
            self._recorded = kind

    def _learn_versions(self) -> None:
        self._publication.beat.harnesses = {
            name: version_of(self._context, harness, program) or "?"
            for name, harness in HARNESSES.items()
            if harness.can_launch
            and (program := find_program(harness.launching.PROGRAM, self._context.env))
        }


def _own_row(table: SessionTable, row: Session) -> OwnRow | None:
    if not table.has_own_knowledge(row):
        return None
    return OwnRow(row, partial(_ids, table.index, main_source(table, row.ref)))


def _ids(index: Index, source: Source | None) -> list[str] | None:
    ledger = index.ledger(source) if source else None
    return ledger.ids if ledger else None
