"""The writes that a dashboard or node makes unasked.

These are a node's healing, queued repairs, the settings `auto_repair` and `mirror_all`,
and letting go of rescued copies that have become spare.
"""

import time
from collections.abc import Callable
from functools import partial
from math import inf
from queue import SimpleQueue

from fleetui import log
from fleetui.engine.duties.healing import Healing
from fleetui.engine.duties.rescuer import Rescuer
from fleetui.engine.duties.spare_copies import SpareCopies
from fleetui.engine.duties.write_gate import WriteGate
from fleetui.harnesses import HARNESSES
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.releasing import release
from fleetui.mirror.repair import needs_no_choice, needs_sync, repair, sync, was_removed
from fleetui.mirror.target import ActionTarget
from fleetui.model.change import Change, ChangeOutcome
from fleetui.model.errors import FAILURES, Refused
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import is_locked, take_lock
from fleetui.state.mirror_state import MirrorState, MirrorStates
from fleetui.stores.backend import StoreRefusesWrites
from fleetui.worker import UNTIL_WOKEN, Backoff, Worker

RepairJob = Callable[[], object]
_REST = 1.0
"""Seconds between two jobs for one session."""
_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 300.0
_JOBS_QUEUED = 64
_QUIET = 2.0
_JOINS_TRIED, _JOIN_WINDOW = 5, 600.0
_REPAIR_LOCK = ("turn", "upkeep")
"""One process of a host repairs at a time. The name is shared with earlier releases."""
_NOTHING_TO_DO: tuple[ChangeOutcome, ...] = ("unchanged", "refused")


class _GateIsShut(Exception):
    """A job has to wait, because the store has just refused another's write."""


class Repairer:
    """A `Duty`. It chooses jobs on the engine's thread, and does them on a worker."""

    def __init__(self, context: Context, *, is_node: bool = False) -> None:
        settings = context.settings
        self._healing = Healing(context) if is_node else None
        self._is_turned_off = settings.read_only or settings.auto_repair is False
        self._has_left_a_repair = False
        self._gate = WriteGate(context, is_node=is_node)
        self._at_the_gate: set[SessionRef] = set()
        self._appended_joins: dict[SessionRef, list[float]] = {}
        self._context = context
        self._due: dict[SessionRef, float] = {}
        """Sessions to look at, each no sooner than this."""
        self._busy: set[SessionRef] = set()
        self._spare_copies = SpareCopies(settings.grace)
        self._live_mirrors: dict[SessionRef, LiveMirror] = {}
        self._jobs: SimpleQueue[tuple[SessionRef, RepairJob]] = SimpleQueue()
        self._results: SimpleQueue[tuple[SessionRef, float]] = SimpleQueue()
        self._backoffs: dict[SessionRef, Backoff] = {}
        self._failing: set[SessionRef] = set()
        self._rescuer = Rescuer(context) if context.settings.rescue else None
        if self._rescuer:
            self._rescuer.start()
        self._worker = Worker("repairing", self._work).start()

    def step(self, table: SessionTable, update: Update) -> None:
        now = time.monotonic()
        self._gate.take(update)
        if self._at_the_gate and not self._gate.is_shut:
            self._due |= dict.fromkeys(self._at_the_gate, now)
            self._at_the_gate = set()
        if self._healing:
            self._healing.take(table, update)
        while not self._results.empty():
            ref, again_in = self._results.get()
            self._busy.remove(ref)
            if ref in self._due or again_in:
                self._due[ref] = now + (_REST if ref in self._due else again_in)
        for ref in update.removed:
            self._spare_copies.forget(ref)
        for changed in update.changed:
            self._due[changed.ref] = min(self._due.get(changed.ref, now), now + _REST)
        if update.health.progress or table.store.error:
            return
        for ref in [ref for ref, at in self._due.items() if at <= now and ref not in self._busy]:
            if len(self._busy) >= _JOBS_QUEUED:
                break
            del self._due[ref]
            if (row := table.sessions.get(ref)) and (job := self._job_or_failure(table, row)):
                self._busy.add(ref)
                self._jobs.put((ref, job))
                self._worker.wake()

    def notice(self) -> str | None:
        why = self._gate.why_shut if self._healing and not self._is_turned_off else None
        if self._has_left_a_repair:
            why = (
                "it is read-only" if self._context.settings.read_only else "`auto_repair` is false"
            )
        return why and f"This node does not repair dropped turns, because {why.rstrip('.')}."

    def close(self) -> None:
        """A job that is cut off leaves the old state or the new, so none is waited for."""
        self._worker.stop()
        self._gate.close()
        if self._rescuer:
            self._rescuer.stop()

    def _job_or_failure(self, table: SessionTable, row: Session) -> RepairJob | None:
        """An unforeseen error with one session is reported, and the others are not held up."""
        try:
            return self._job(table, row)
        except FAILURES:
            raise
        except Exception as bug:
            self._report(row.ref, bug)
            return None

    def _job(self, table: SessionTable, row: Session) -> RepairJob | None:
        if not HARNESSES[row.harness].can_mirror:
            return None
        state = table.state.mirror_state(row.ref)
        if self._healing and self._is_turned_off and row.mirror == "dropped":
            self._has_left_a_repair = True
        may_write = not (self._context.settings.read_only or was_removed(table, row))
        if may_write and self._gate.is_shut:
            self._at_the_gate.add(row.ref)
            may_write = False
        job = self._write_job(table, row, state) if may_write else None
        return job or self._release_job(table, row)

    def _write_job(self, table: SessionTable, row: Session, state: MirrorState) -> RepairJob | None:
        context, settings, ref = self._context, self._context.settings, row.ref
        live = table.writer(ref) is not None
        was_followed = not live and self._live_mirrors.pop(ref, None) is not None
        if state.mirrored_to == context.store.identity:
            if live and state.mirroring:
                run = table.state.latest_run.get(ref)
                if run and run.has_stopped_mirroring and run.ended_at is None:
                    return partial(self._follow, ActionTarget.of(table, ref), run.home)
                return None
            if not live and (state.repair_queued or state.mirroring):
                if is_locked(context, ref):  # Its keeper is making the last flush.
                    return self._later(ref)
                return partial(self._act_if_useful, sync, ActionTarget.of(table, ref), ())
        if settings.mirror_all and live and not row.sdk and len(table.copies(ref).local) == 1:
            return partial(self._follow, ActionTarget.of(table, ref), row.home or "")
        if settings.mirror_all and (was_followed or needs_sync(table, row)):
            # A service may have a first batch of its own on the way.
            quiet_for = time.time() - (row.updated_at or 0)
            if live and (row.state == "working" or quiet_for < settings.grace):
                return self._later(ref)
            return partial(self._act_if_useful, sync, ActionTarget.of(table, ref), _NOTHING_TO_DO)
        if needs_no_choice(row) and self._may_heal(table, row):
            return self._repair_job(table, row)
        return None

    def _may_heal(self, table: SessionTable, row: Session) -> bool:
        if (setting := self._context.settings.auto_repair) is not None:
            return setting
        return self._healing is not None and self._healing.allows(table, row)

    def _repair_job(self, table: SessionTable, row: Session) -> RepairJob | None:
        if row.state == "working":  # The end of its turn will bring it round again.
            return None
        if self._context.store.why_not_replace(only_inserts=False):
            # An append can cross a writer's, so it waits for a pause, and is not tried too often.
            now, written = time.time(), table.copies(row.ref).last_write
            tries = [at for at in self._appended_joins.get(row.ref, ()) if now < at + _JOIN_WINDOW]
            if 0 <= now - written < _QUIET or len(tries) >= _JOINS_TRIED:
                return self._later(row.ref)
            self._appended_joins[row.ref] = [*tries, now]
        return partial(self._act_if_useful, repair, ActionTarget.of(table, row.ref), _NOTHING_TO_DO)

    def _later(self, ref: SessionRef) -> RepairJob | None:
        """No job now, but look at the session again soon."""
        self._due[ref] = time.monotonic() + _REST
        return None

    def _follow(self, target: ActionTarget, home: str) -> None:
        context, ref = self._context, target.ref
        if (mirror := self._live_mirrors.get(ref)) is None:
            MirrorStates(context.database).begin_following(ref, context.store.identity)
            mirror = LiveMirror(context, ref, home, lambda: not target.writer_elsewhere(context))
            self._live_mirrors[ref] = mirror
        mirror.send()

    def _act_if_useful(
        self,
        action: Callable[..., Change],
        target: ActionTarget,
        useless: tuple[ChangeOutcome, ...],
    ) -> Change:
        """A preview first, so that a try that changes nothing leaves no audit event."""
        target = target.without_cut()
        preview = action(self._context, target, dry_run=True)
        waits_on = preview.outcome == "queued" and target.row and target.row.repair_queued
        if waits_on or preview.outcome in useless:
            return preview
        if self._gate.is_shut:  # Since this job was chosen.
            raise _GateIsShut
        change = action(self._context, target)
        if change.outcome == "done":
            self._gate.write_succeeded()
        return change

    def _release_job(self, table: SessionTable, row: Session) -> RepairJob | None:
        held = list(self._rescuer.holds) if self._rescuer and row.rescued else []
        homes, more_in = self._spare_copies.of(table, row, held)
        if more_in < inf:
            self._due.setdefault(row.ref, time.monotonic() + more_in)
        if not homes:
            return None
        return partial(release, self._context, ActionTarget.of(table, row.ref), homes)

    def _work(self) -> float:
        if self._jobs.empty():
            return UNTIL_WOKEN
        ref, job = self._jobs.get()
        self._results.put((ref, self._attempt(ref, job)))
        return 0

    def _attempt(self, ref: SessionRef, job: RepairJob) -> float:
        """Returns the seconds after which to look at the session again; 0 if only on a change."""
        try:
            if (lock := take_lock(self._context, _REPAIR_LOCK)) is None:
                return _REST
            with lock:
                result = job()
        except _GateIsShut:
            return _REST
        except StoreRefusesWrites as error:
            log.failure("repairing", error)
            self._gate.write_was_refused(error)
            return _REST
        except Exception as error:  # Even a bug: it must not end the watch of all the others.
            self._report(ref, error)
            must_retry = not isinstance(error, Refused)
        else:
            self._failing.discard(ref)
            must_retry = isinstance(result, Change) and result.outcome == "queued"
        if must_retry:
            return self._backoffs.setdefault(ref, Backoff(_FIRST_RETRY, _SLOWEST_RETRY)).grow()
        self._backoffs.pop(ref, None)
        return 0

    def _report(self, ref: SessionRef, error: Exception) -> None:
        """Each failure is logged. Only the first of a session's run of them is an event."""
        log.failure(f"repairing {ref.harness} {ref.id}", error)
        if ref not in self._failing:
            self._failing.add(ref)
            cause = log.cause(error)
            events = self._context.events
            self._context.database.eventually(lambda: events.record("repair.failed", ref, cause))
