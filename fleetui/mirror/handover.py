"""Getting all that only this host holds into the store, before its disk goes."""

import time
from contextlib import closing

from fleetui import log
from fleetui.guard.delivery import Delivery
from fleetui.guard.spool import backlog, spools, waiting
from fleetui.guard.streams import ref_of
from fleetui.harnesses import HARNESSES
from fleetui.mirror.repair import needs_repair, repair
from fleetui.mirror.target import ActionTarget
from fleetui.model.errors import FAILURES, first_line
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError

_PAUSE = 0.5
_LAST_FLUSH = 2.0
"""How long a service may take to store a turn after its CLI has ended."""


class Handover:
    """Other threads may read `left` and `unexpected` while `run` goes on."""

    def __init__(self, context: Context) -> None:
        self.left: dict[SessionRef, str] | None = None
        """Each session that has not been delivered, and why. None until that is known."""
        self.unexpected: list[SessionRef] = []
        """Services' sessions that go with this host, since nothing says that they are stored."""
        self._context = context
        self._causes: dict[SessionRef, str] = {}
        self._began = time.monotonic()

    def run(self, seconds: float) -> None:
        """Try until all is delivered, or the time is up."""
        with closing(SessionTable(self._context)) as table:
            while True:
                self._review(table.refresh())
                if not self.left or time.monotonic() > self._began + seconds:
                    return
                if table.store.error or not self._deliver(table):
                    time.sleep(_PAUSE)

    def _review(self, table: SessionTable) -> None:
        held = [row for row in table.sessions.values() if row.home]
        refs = {row.ref for row in held if _is_owed(table, row)}
        refs.update(ref_of(queued.key) for queued in backlog(self._context))
        cause = table.store.error or "the store did not take it in time"
        self.unexpected = [row.ref for row in held if _is_unexpected(table, row)]
        self.left = {ref: self._causes.get(ref, cause) for ref in refs}

    def _deliver(self, table: SessionTable) -> bool:
        """Says whether anything was written."""
        context, has_written = self._context, False
        with log.tolerating("delivering guard's backlog", *FAILURES):
            for spool in spools(context):
                if queues := [queued.queue for queued in waiting(spool.queues())]:
                    Delivery(context).deliver(spool, queues)
        for row in filter(None, map(table.sessions.get, self.left or ())):
            if row.mirror == "pending" and time.monotonic() < self._began + _LAST_FLUSH:
                continue
            if context.settings.auto_repair is False:
                self._causes[row.ref] = "`auto_repair` is false"
                continue
            try:
                change = repair(context, ActionTarget.of(table, row.ref).without_cut())
            except FAILURES as error:
                log.failure(f"delivering {row.harness} {row.id}", error)
                self._causes[row.ref] = first_line(error)
            else:
                has_written |= change.outcome == "done"
                if change.reason:
                    self._causes[row.ref] = change.reason
        return has_written


def _is_owed(table: SessionTable, row: Session) -> bool:
    """What the store once held and has let go is for a person to put back, so it is not owed."""
    if not HARNESSES[row.harness].can_mirror or table.once_held_more(row.ref):
        return False
    if row.mirror != "unreachable":
        return needs_repair(row)
    copies = table.copies(row.ref)
    try:  # By what the store held when it last answered.
        return not all(
            any(not local.adds_to(stored, table.ledger) for stored in copies.stored)
            for local in copies.local
        )
    except StoreError:
        return True


def _is_unexpected(table: SessionTable, row: Session) -> bool:
    is_fleeting = row.sdk and row.temporary and bool(row.entries)
    return is_fleeting and row.mirror == "off" and not table.once_held_more(row.ref)
