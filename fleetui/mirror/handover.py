"""Getting all that only this host holds into the store, or its fallback, before its disk goes."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice

from fleetui import log
from fleetui.guard.delivery import Delivery
from fleetui.guard.history import as_dicts
from fleetui.guard.spool import backlog, spools, waiting
from fleetui.guard.streams import ref_of
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.mirroring import Entry
from fleetui.mirror.repair import needs_repair, repair
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.transfer.loaded_copies import ids_of
from fleetui.model.errors import FAILURES, first_line
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.refresh import OWN, Refresh
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import Key, StoreError

_PAUSE = 0.5
_LAST_FLUSH = 2.0
"""How long a service may take to store a turn after its CLI has ended."""
_SESSIONS_SEARCHED = 100


class Handover:
    """Other threads may read its fields while `run` goes on."""

    def __init__(self, context: Context) -> None:
        self.left: dict[SessionRef, str] | None = None
        """Each session that has not been delivered, and why. None until that is known."""
        self.unexpected: list[SessionRef] = []
        """Services' sessions that go with this host, since nothing says that they are stored."""
        self.in_fallback: set[SessionRef] = set()
        self._context = context
        self._causes: dict[SessionRef, str] = {}
        self._has_tried_the_store = False
        self._began = time.monotonic()

    def run(self, seconds: float) -> None:
        """Try until all is delivered, or the time is up."""
        with closing(SessionTable(self._context)) as table:
            while True:
                Refresh(table).all(OWN)
                self._review(table)
                if self._context.settings.fallback and not self._context.settings.read_only:
                    self._use_the_fallback(table)
                if not self.left or time.monotonic() > self._began + seconds:
                    return
                if table.store.error or not self._deliver(table):
                    time.sleep(_PAUSE)

    def _review(self, table: SessionTable) -> None:
        held = [row for row in table.sessions.own() if row.home]
        refs = {row.ref for row in held if _is_owed(table, row)}
        refs.update(ref_of(queued.key) for queued in backlog(self._context))
        cause = table.store.error or "the store did not take it in time"
        self.unexpected = [row.ref for row in held if _is_unexpected(table, row)]
        self.left = {ref: self._causes.get(ref, cause) for ref in refs - self.in_fallback}

    def _deliver(self, table: SessionTable) -> bool:
        """Says whether anything was written."""
        context, has_written = self._context, False
        for spool in spools(context):
            with log.tolerating("delivering guard's backlog", *FAILURES):
                if queues := [queued.queue for queued in waiting(spool.queues())]:
                    self._delivery.deliver(spool, queues)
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
        self._has_tried_the_store = True
        return has_written

    def _use_the_fallback(self, table: SessionTable) -> None:
        """For what the store cannot be given, or has been offered and has not taken."""
        if not (table.store.error or self._has_tried_the_store):
            return
        for ref in list(self.left or ()):
            row = table.sessions.get(ref)
            if row and row.mirror == "pending" and ref not in self._causes:
                continue
            try:
                if self._put_in_fallback(table, ref):
                    self.in_fallback = self.in_fallback | {ref}
            except FAILURES as error:
                log.failure(f"keeping {ref.harness} {ref.id} in the fallback", error)
                self._causes[ref] = first_line(error)
        self._review(table)

    def _put_in_fallback(self, table: SessionTable, ref: SessionRef) -> bool:
        """Says whether all that this host holds of the session is now there."""
        held, row = _stored_ids(table, ref), table.sessions.get(ref)
        for spool, queues in self._delivery.on_disk(ref.id):
            for queued in queues:
                if not self._delivery.hand_over(spool, queued.key):
                    return False
                held.setdefault(queued.key.subpath, set()).update(queued.queue.uuids())
        if not (row and row.home and _is_owed(table, row)):
            return True
        # A fallback's batches are a service's, and go where it would have put them.
        if not row.sdk or self._context.settings.auto_repair is False:
            return False
        target = ActionTarget.of(table, ref).without_cut()
        stored = target.copies.stored
        if witness := next(_witnesses(table, ref), None):
            self._delivery.leave_witness(*witness)
        for copy in target.read(self._context, ask_store=False):
            for name, stream in copy.streams.items():
                follows, entries = _beyond(stream, held.setdefault(name.part, set()))
                if entries and not name.is_snapshot:
                    key = Key(stored[0].project if stored else copy.project, *name)
                    self._delivery.keep_in_fallback(key, follows, as_dicts(entries))
                    held[name.part].update(ids_of(entries))
        return True

    @cached_property
    def _delivery(self) -> Delivery:
        return Delivery(self._context)


def _stored_ids(table: SessionTable, ref: SessionRef) -> dict[str, set[str]]:
    """By stream, what the store held when it last answered."""
    held: dict[str, set[str]] = {}
    for copy in table.copies(ref).stored:
        for part, source in copy.streams.items():
            with suppress(StoreError):  # All of it then goes, and a delivery leaves out repeats.
                held.setdefault(part, set()).update(table.ledger(source).ids)
    return held


def _witnesses(table: SessionTable, ref: SessionRef) -> Iterator[tuple[Key, str]]:
    """Entries that the store held when it last answered: this session's, and then others'."""
    for each in (ref, *islice(table.sessions, _SESSIONS_SEARCHED)):
        for copy in table.copies(each).stored if each.harness == ref.harness else ():
            ids: list[str] = []
            with suppress(StoreError):
                ids += table.ledger(copy.main).ids if copy.main else ()
            if ids:
                yield Key(copy.project, each.id), ids[-1]


def _beyond(stream: list[Entry], held: set[str]) -> tuple[str | None, list[Entry]]:
    """The entries that are not held, from the first, and the held one that this follows."""
    follows, start = None, 0
    for at, entry in enumerate(stream):
        if entry.id in held:
            follows, start = entry.id, at + 1
        elif entry.id:
            return follows, [later for later in stream[start:] if later.id not in held]
    return follows, []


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
