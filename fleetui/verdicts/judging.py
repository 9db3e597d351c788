"""Gathering a session's circumstances for the verdict, and remembering what it settles."""

import os
import time
from collections.abc import Callable

import msgspec

from fleetui.harnesses.reading import Ledger
from fleetui.model import labels
from fleetui.model.event import EventKind
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import age
from fleetui.observe.homes import is_temporary
from fleetui.observe.indexing.source import Source
from fleetui.observe.paths import matches
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure, MirrorState, MirrorStates
from fleetui.state.runs import Run
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.store_status import StoreStatus
from fleetui.verdicts.verdict import Circumstances, Verdict, judge

EXPIRY_WARNING = 3 * 86_400
_NO_NOTE = MirrorState()
_QUEUED = "A dashboard or node will repair it once its writer has exited and the store answers."
_ALARM_EVENTS: dict[str, EventKind] = {"dropped": "mirror.dropped", "lost": "mirror.lost"}


class Judge:
    def __init__(
        self, context: Context, store: StoreStatus, ledger: Callable[[Source], Ledger]
    ) -> None:
        self._context = context
        self._store = store
        self._ledger = ledger
        self._identity = context.store.identity
        self._settled: list[tuple[SessionRef, MirrorState, MirrorState, str]] = []

    def verdict(
        self, row: Session, copies: Copies, note: MirrorState | None, run: Run | None
    ) -> Verdict:
        """Judge a session, and write the verdict into its row."""
        note = note or _NO_NOTE
        given = self._circumstances(row, copies, note)
        if run and run.ended_at is None:
            given.mirroring_since = run.started_at
        verdict = judge(given, lambda: copies.compare(self._ledger, note.vanished))
        if note.failures and _made_good(given, verdict):
            given.failure = None
            verdict = judge(given, lambda: copies.compare(self._ledger, note.vanished))
        self._fill(row, verdict, note)
        is_current = given.store_error is None and not self._store.is_doubted(copies.ref)
        if is_current and (given.expected or note is not _NO_NOTE):
            self._settle(row, copies, note, given, verdict)
        return verdict

    def _circumstances(self, row: Session, copies: Copies, note: MirrorState) -> Circumstances:
        settings, as_of = self._context.settings, self._store.as_of(copies.ref)
        was_stored = note.store == self._identity
        mirrored = note.mirrored_to == self._identity
        expected = bool(copies.stored or was_stored or mirrored or note.failures)
        if settings.expect and row.cwd and not expected:
            expected = any(matches(row.cwd, pattern) for pattern in settings.expect)
        written_at = copies.local[-1].modified if copies.local else 0
        return Circumstances(
            now=as_of,
            grace=settings.grace,
            store_error=self._store.error,
            seen_absent=as_of > 0 and not (row.sdk and written_at > as_of),
            expected=expected,
            removed=was_stored and not copies.stored,
            ticketed=row.ticket is not None,
            failure=note.failures[-1].error if note.failures else None,
            unaccounted_failures=sum(
                not self._has_its_copy(failure, copies) for failure in note.failures
            ),
            guarded=any(
                failure.spool and os.path.isdir(failure.spool) for failure in note.failures
            ),
            live=row.pid is not None or row.state == "unknown",
            written_at=written_at,
            mirrored_by_fleetui=mirrored and note.mirroring,
            expiring=row.expires_at is not None and row.expires_at < time.time() + EXPIRY_WARNING,
        )

    def _has_its_copy(self, failure: Failure, copies: Copies) -> bool:
        """Whether the failed batch can be in a local copy that is still here."""
        if not copies.local:
            return False
        if any(copy.home and not copy.home.lasts for copy in copies.local):
            return True
        if failure.path:
            return not is_temporary(copies.ref.harness, failure.path)
        # A copy that the store has outgrown is not the one that was being written.
        found = copies.compare(self._ledger, {})
        return bool(found.missing_in_store) or not found.missing_locally

    def _fill(self, row: Session, verdict: Verdict, note: MirrorState) -> None:
        row.authority, row.mirror, row.at_risk = verdict.authority, verdict.mirror, verdict.at_risk
        row.evidence, row.next_step = verdict.evidence, verdict.next_step
        if note.repair_queued and verdict.mirror != "synced":
            row.repair_queued, row.next_step = True, _QUEUED
        if verdict.mirror == "unreachable":
            row.evidence += (self._last_known(row, note),)
        elif (found := verdict.comparison) and verdict.mirror != "off":
            row.missing_in_store = found.missing_in_store if found.local else None
            row.missing_locally, row.store_entries = found.missing_locally, found.stored
            row.entries, row.losses = found.local, verdict.losses
            if row.losses and note.acknowledged >= row.losses:
                row.acknowledged, row.next_step = True, None
                row.evidence += ("This loss has been acknowledged.",)

    def _last_known(self, row: Session, note: MirrorState) -> str:
        as_of = self._store.as_of(row.ref)
        if not (as_of and note.verdict):
            return "It has never been compared with this store."
        row.last_verdict, row.last_verdict_at = note.verdict, as_of
        clock = labels.clock(as_of, "%H:%M")
        return f"Last known, {age(time.time() - as_of)} ago at {clock}: {', '.join(note.verdict)}."

    def _settle(
        self,
        row: Session,
        copies: Copies,
        note: MirrorState,
        given: Circumstances,
        verdict: Verdict,
    ) -> None:
        wanted = msgspec.structs.replace(note, removed=given.removed)
        if copies.stored:
            wanted.store = self._identity
        # Every host of a fleet sees the same hole in the store, and another may hold the copy.
        ours = copies.local or note.failures or note.vanished or not self._context.settings.fleet
        was_alarm = note.verdict is not None and note.verdict[1] in _ALARM_EVENTS
        if ours and (verdict.mirror != "pending" or was_alarm):
            wanted.verdict = (verdict.authority, verdict.mirror)
        if given.failure is None or given.removed:
            wanted.failures = []
        if verdict.mirror != "lost" and not given.guarded:
            wanted.vanished, wanted.acknowledged = {}, 0
        if wanted != note:
            self._settled.append((row.ref, note, wanted, verdict.evidence[0]))

    def save(self) -> None:
        """Write what the latest verdicts settled, with an event for each that is news."""
        settled, self._settled = self._settled, []

        def write() -> None:
            notes = MirrorStates(self._context.database)
            for ref, before, after, reason in settled:
                # If another process got there first, its change brings the session round again.
                if (notes.get(MirrorStates.key(ref)) or _NO_NOTE) == before:
                    notes.put(MirrorStates.key(ref), after)
                    if kind := _news(before, after):
                        self._context.events.record(kind, ref, reason)

        if settled:
            self._context.database.eventually(write)


def _made_good(given: Circumstances, verdict: Verdict) -> bool:
    """The store holds all of a local copy, which is always read again after a report."""
    found = verdict.comparison
    if found is None or given.store_error or given.unaccounted_failures or given.guarded:
        return False
    return not (found.missing_in_store or found.disordered)


def _news(before: MirrorState, after: MirrorState) -> EventKind | None:
    if after.removed and not before.removed:
        return "mirror.removed"
    was, now = (note.verdict[1] if note.verdict else "" for note in (before, after))
    if was == now:
        return None
    return _ALARM_EVENTS.get(now) or ("mirror.healed" if was in _ALARM_EVENTS else None)
