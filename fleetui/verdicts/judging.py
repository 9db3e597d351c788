"""Gathering a session's circumstances for the verdict, and remembering what that decides."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial

from fleetui.harnesses.reading import Ledger
from fleetui.model import labels
from fleetui.model.event import EventKind, Turn
from fleetui.model.session import ALARMS, Session, SessionRef
from fleetui.model.text import age
from fleetui.observe.homes import is_temporary
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_memory import PARTLY_DELETED
from fleetui.observe.paths import matches
from fleetui.state.context import Context
from fleetui.state.mirror_state import NOTHING_KNOWN, Failure, MirrorState, MirrorStates
from fleetui.state.runs import Run
from fleetui.verdicts.compare import Comparison
from fleetui.verdicts.copies import Copies, fullest
from fleetui.verdicts.cut_heads import EntriesByStream, HeadlessCopies, cut_entries, without
from fleetui.verdicts.deleted_copies import stored_since
from fleetui.verdicts.distant_failures import has_arrived, with_baseline
from fleetui.verdicts.store_status import StoreStatus
from fleetui.verdicts.verdict import Circumstances, Verdict, judge

EXPIRY_WARNING = 3 * 86_400
_CLOCKS_DIFFER_BY = 10
_QUEUED = "A dashboard or node will repair it once its writer has exited and the store answers."
_NOT_OVERDUE = "Nothing that was sent to the store is overdue now."
_ABANDONED = "a request was given up without an answer, after it had called tools"
_ALARM_EVENTS: dict[str, EventKind] = {"dropped": "mirror.dropped", "lost": "mirror.lost"}


class Judge:
    """Gives each row its verdict, and keeps the sessions' mirror states in step with those."""

    def __init__(
        self,
        context: Context,
        store: StoreStatus,
        ledger: Callable[[Source], Ledger],
        mirrored_since: Mapping[tuple[str, str], float],
    ) -> None:
        self._mirrored_since = mirrored_since
        self._context = context
        self._store = store
        self._ledger = ledger
        self._identity = context.store.identity
        self._abandoned: list[tuple[SessionRef, str]] = []
        self._reported: set[tuple[SessionRef, str]] = set()
        self._unsaved: list[tuple[SessionRef, MirrorState, MirrorState, str]] = []
        self._forgotten: dict[SessionRef, list[Turn]] = {}

    def verdict(self, row: Session, copies: Copies, state: MirrorState, run: Run | None) -> Verdict:
        """Judge a session, and write the verdict into its row."""
        saved = state
        if any(failure.last for failure in state.failures):
            state = state.measured(self._not_yet_stored(copies, state.failures))
        is_elsewhere = _is_written_elsewhere(row, copies, state)
        if is_elsewhere and state.failures:
            state = state.measured(self._still_missing(copies, state.failures))
        given = self._circumstances(row, copies, state)
        given.written_elsewhere = is_elsewhere
        if run and run.ended_at is None:
            given.mirroring_since = run.started_at
        cut = cut_entries(copies, state, self._ledger) if copies.stored else state.cut
        given.head_was_cut = bool(cut and copies.stored)
        compared = partial(self._compare, copies, state, cut)
        verdict = judge(given, compared)
        if state.failures and _made_good(given, verdict):
            given.failure = None
            verdict = judge(given, compared)
        row.in_cold_storage = given.in_cold_storage
        self._write_into(row, verdict, state)
        row.lost_by_store = given.removed and state.awaits_the_store
        if state.partly_deleted and len(copies.stored) == 1:
            row.problems += (PARTLY_DELETED,)
        row.failed_writes = given.failure is not None and verdict.mirror in ALARMS
        if verdict.mirror == "off" and (lead := copies.fullest_local) and lead.main:
            row.forgets = None if lead.main.facts.gaps else 0
        if verdict.comparison and verdict.comparison.recall and copies.local:
            self._abandoned += (
                (row.ref, call) for call in verdict.comparison.recall.abandoned_tools
            )
        is_current = given.store_error is None and not self._store.is_outdated(copies.ref)
        if is_current and (given.expected or state is not NOTHING_KNOWN):
            state = self._after(verdict, copies, state, given, cut)
        if is_current and row.forgets and verdict.mirror in _ALARM_EVENTS and verdict.comparison:
            self._forgotten[row.ref] = self._overdue(verdict.comparison.forgotten, copies, state)
        if state != saved:
            self._unsaved.append((row.ref, saved, state, verdict.evidence[0]))
        return verdict

    def _overdue(self, turns: list[Turn], copies: Copies, state: MirrorState) -> list[Turn]:
        """Without those that are merely on their way to the store."""
        due_by = max(
            self._store.as_of(copies.ref) - self._context.settings.grace,
            *(failure.time for failure in state.failures),
            *(copy.modified for copy in copies.stored),
            0,
        )
        return [turn for turn in turns if turn.answered_at <= due_by]

    def _not_yet_stored(self, copies: Copies, failures: list[Failure]) -> list[Failure]:
        """Without those that name an entry which the store now has."""
        sources = (source for copy in copies.stored for source in copy.streams.values())
        held = {entry for source in sources for entry in self._ledger(source).ids}
        return [failure for failure in failures if failure.last not in held]

    def _still_missing(self, copies: Copies, failures: list[Failure]) -> list[Failure]:
        """Those of another host's failures that the store has not been seen to make good."""
        streams = stored.streams if (stored := fullest(copies.stored)) else {}
        missing = []
        for failure in failures:
            source = streams.get(failure.part)
            ledger = self._ledger(source) if source else Ledger()
            has_hole, written_at = bool(source and source.facts.gaps), source and source.modified
            if failure.last or not has_arrived(failure, ledger, written_at or 0, has_hole=has_hole):
                is_stale = not self._store.has_been_up
                missing.append(with_baseline(failure, ledger, has_hole=has_hole, is_stale=is_stale))
        return missing

    def _compare(self, copies: Copies, state: MirrorState, cut: EntriesByStream) -> Comparison:
        known = state.vanished
        if state.once_held:
            names = {*known, *state.once_held}
            known = {name: known.get(name, []) + state.once_held.get(name, []) for name in names}
        if not (cut and copies.stored):
            return copies.compare(self._ledger, known)
        headless = HeadlessCopies(copies, cut, self._ledger)
        return headless.copies.compare(headless.ledger, without(known, cut))

    def _is_like_the_stored(self, row: Session, copies: Copies) -> bool:
        """An SDK began it in a folder whose sessions were by then being mirrored."""
        if not (self._context.settings.store and row.sdk and row.created_at and copies.local):
            return False
        return row.created_at > self._mirrored_since[row.harness, copies.local[-1].project]

    def _circumstances(self, row: Session, copies: Copies, state: MirrorState) -> Circumstances:
        settings, as_of = self._context.settings, self._store.as_of(copies.ref)
        was_stored = state.was_in(self._identity)
        mirrored = state.mirrored_to == self._identity
        expected = bool(copies.stored or was_stored or mirrored or state.failures)
        if settings.expect and row.cwd and not expected:
            expected = any(matches(row.cwd, pattern) for pattern in settings.expect)
        is_inferred = not expected and self._is_like_the_stored(row, copies)
        written_at = copies.local[-1].modified if copies.local else 0
        is_live = row.pid is not None or (row.state == "unknown" and not row.writer_unseen)
        if not is_live and written_at > time.time() + max(settings.grace, _CLOCKS_DIFFER_BY):
            written_at = 0  # Its writer's clock was wrong, and nothing more is on its way.
        errors = (source.facts.error for copy in copies.stored for source in copy.sources)
        unreadable = next(filter(None, errors), None)
        return Circumstances(
            now=as_of,
            grace=settings.grace,
            store_error=self._store.error or unreadable,
            in_cold_storage=bool(unreadable and not self._store.error),
            seen_absent=as_of > 0 and not (row.sdk and written_at > as_of),
            expected=expected or is_inferred,
            is_inferred=is_inferred,
            lost_by_store=state.lost_by_store,
            rolled_back=bool(state.once_held),
            removed=was_stored and not copies.stored,
            ticketed=row.ticket is not None,
            failure=state.failures[-1].error if state.failures else None,
            unaccounted_failures=sum(
                not self._has_its_copy(failure, copies) for failure in state.failures
            ),
            guarded=state.in_fallback
            or any(failure.spool and os.path.isdir(failure.spool) for failure in state.failures),
            in_fallback=state.in_fallback,
            live=is_live,
            written_at=written_at,
            mirrored_by_fleetui=mirrored and state.mirroring,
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

    def _write_into(self, row: Session, verdict: Verdict, state: MirrorState) -> None:
        row.authority, row.mirror, row.at_risk = verdict.authority, verdict.mirror, verdict.at_risk
        row.evidence, row.next_step = verdict.evidence, verdict.next_step
        if state.repair_queued and verdict.mirror != "synced":
            row.repair_queued, row.next_step = True, _QUEUED
        if row.in_cold_storage:
            row.last_verdict = None if state.acknowledged else state.verdict
        elif verdict.mirror == "unreachable":
            row.evidence += (self._last_known(row, state),)
        elif (found := verdict.comparison) and verdict.mirror != "off":
            is_unsure = verdict.mirror == "lost" or verdict.authority == "unknown"
            # How many turns were among entries that no copy has cannot be known.
            row.forgets = found.forgets or (None if is_unsure else 0)
            row.missing_in_store = found.missing_in_store if found.local else None
            row.missing_locally, row.store_entries = found.missing_locally, found.stored
            row.entries, row.losses = found.local, verdict.losses
            if row.losses and state.acknowledged >= row.losses:
                row.acknowledged, row.next_step = True, None
                row.evidence += ("This loss has been acknowledged.",)

    def _last_known(self, row: Session, state: MirrorState) -> str:
        as_of = self._store.as_of(row.ref)
        if not (as_of and state.verdict):
            return "It has never been compared with this store."
        row.last_verdict, row.last_verdict_at = state.verdict, as_of
        clock = labels.clock(as_of, "%H:%M")
        return f"Last known, {age(time.time() - as_of)} ago at {clock}: {', '.join(state.verdict)}."

    def _after(
        self,
        verdict: Verdict,
        copies: Copies,
        state: MirrorState,
        given: Circumstances,
        cut: EntriesByStream,
    ) -> MirrorState:
        # Every host of a fleet sees the same hole in the store, and another may hold the copy.
        is_ours = copies.local or state.knows_of_a_loss or not self._context.settings.fleet
        was_alarm = state.verdict is not None and state.verdict[1] in _ALARM_EVENTS
        is_worth_keeping = is_ours and (verdict.mirror != "pending" or was_alarm)
        if given.removed and given.lost_by_store:  # What was wrong before has not been put right.
            is_worth_keeping = False
        if copies.stored:
            sources = [source for copy in copies.stored for source in copy.sources]
            state = state.back_in_the_store(stored_since(sources))
        return state.judged(
            (verdict.authority, verdict.mirror) if is_worth_keeping else None,
            held_by=self._identity if copies.stored else None,
            removed=given.removed,
            failures_are_over=given.failure is None or given.removed,
            loss_is_over=not (verdict.losses or given.guarded),
            is_whole=verdict.mirror in ("synced", "sole"),
            cut=cut,
        )

    def save(self) -> None:
        """Write the mirror states that verdicts have changed, with an event for each alarm."""
        unsaved, self._unsaved = self._unsaved, []
        abandoned, self._abandoned = set(self._abandoned) - self._reported, []
        self._reported |= abandoned
        forgotten, self._forgotten = self._forgotten, {}
        if not (unsaved or abandoned or forgotten):
            return
        events = self._context.events
        # Most alarms are judged again with nothing new to say, which must cost no write.
        growing = [ref for ref, turns in forgotten.items() if events.lacks_turns(ref, turns)]

        def write() -> None:
            states = MirrorStates(self._context.database)
            for ref, before, after, reason in unsaved:
                # If another process wrote first, that change has the session judged again.
                if states.save_judged(ref, before, after) and (kind := _event_for(before, after)):
                    # The newest entries may be on their way, which is not what has healed.
                    is_whole = after.verdict and after.verdict[1] in ("synced", "sole")
                    said = _NOT_OVERDUE if kind == "mirror.healed" and not is_whole else reason
                    earlier = events.open_alarm(ref)
                    events.record(kind, ref, said, turns=earlier.turns if earlier else ())
            for ref, turns in forgotten.items():
                events.add_turns(ref, turns)
            for ref, call in abandoned:
                once = f"abandoned:{ref.id}:{call}"
                events.record("turn.abandoned", ref, _ABANDONED, once=once)

        if unsaved or abandoned or growing:
            self._context.database.eventually(write)


def _is_written_elsewhere(row: Session, copies: Copies, state: MirrorState) -> bool:
    """Whether what the store lacks may be on a disk that this host cannot see."""
    if state.vanished or state.once_held or state.lost_by_store:
        return False  # This host saw those entries go.
    has_temporary_home = not all(copy.home and copy.home.lasts for copy in copies.local)
    if has_temporary_home or any(failure.spool for failure in state.failures):
        return False  # The service runs here.
    if row.writer_unseen or not copies.local:
        return True
    is_reported = any(is_temporary(row.harness, failure.path or "") for failure in state.failures)
    return is_reported and (not row.sdk or copies.local_is_from_the_store)


def _made_good(given: Circumstances, verdict: Verdict) -> bool:
    """The store holds all of a local copy, which is always read again after a report."""
    found = verdict.comparison
    if found is None or given.store_error or given.unaccounted_failures or given.guarded:
        return False
    return not (found.missing_in_store or found.disordered or found.forgets)


def _event_for(before: MirrorState, after: MirrorState) -> EventKind | None:
    if after.removed and not before.removed:
        return None if after.lost_by_store else "mirror.removed"  # `store.lost` speaks for those.
    was, now = (state.verdict[1] if state.verdict else "" for state in (before, after))
    if before.failures and not (after.failures or after.removed or now in _ALARM_EVENTS):
        return "mirror.healed"  # Also where the batch had landed before anybody looked.
    if was == now:
        return None
    return _ALARM_EVENTS.get(now) or ("mirror.healed" if was in _ALARM_EVENTS else None)
