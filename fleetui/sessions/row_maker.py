"""Making one session's whole row: its description, its run, its state and its verdict."""

import time

from fleetui import log
from fleetui.harnesses.reading import Facts
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.live.status import (
    before_its_prompt,
    is_at_rest,
    is_unread,
    status,
    status_from_the_store,
)
from fleetui.sessions.basis import Bases
from fleetui.sessions.endings import has_work, last_crash
from fleetui.sessions.problems import problems_of
from fleetui.sessions.rows import (
    FOLDER_IS_GONE,
    NO_CONVERSATION,
    NO_TRANSCRIPT,
    RowBuilder,
    title_of,
)
from fleetui.sessions.runaways import flag_runaways
from fleetui.sessions.saved_rows import FinishedRow
from fleetui.sessions.session_copies import SessionCopies
from fleetui.sessions.session_writers import SessionWriters
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.runs import Run
from fleetui.stores.backend import StoreError
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.in_fallback import entries_waiting, facts_with_fallback, last_write
from fleetui.verdicts.judging import EXPIRY_WARNING, Judge

STORE_ONLY = "store_only"
"""Starts the condition under which a saved row that is not this host's own is counted."""
_JUDGED_AGAIN_AFTER = 60
_NO_FACTS = Facts()


class RowMaker:
    """Makes rows, and notes when the clock will outdate each."""

    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        state: StateCache,
        copies: SessionCopies,
        writers: SessionWriters,
        builder: RowBuilder,
        judge: Judge,
        bases: Bases,
    ) -> None:
        self.reviews: dict[SessionRef, float] = {}
        """When a session's state or verdict will change by the mere passing of time."""
        self._context, self._catalog, self._state = context, catalog, state
        self._copies, self._writers = copies, writers
        self._builder, self._judge, self._bases = builder, judge, bases

    def row(self, copies: Copies, now: float) -> Session | None:
        ref, state = copies.ref, self._state
        writer, mirror_state, run = (
            self._writers.of(ref),
            state.mirror_state(ref),
            state.latest_run.get(ref),
        )
        lead = copies.fullest
        self.reviews.pop(ref, None)
        if writer and is_at_rest(writer, lead.facts if lead else _NO_FACTS):
            writer = None
        exists = bool(lead or copies.stored or (writer and writer.pid))
        is_missed = mirror_state.knows_of_a_loss
        if mirror_state.lost_by_store and mirror_state.was_in(self._context.store.identity):
            is_missed = mirror_state.awaits_the_store
        if not (exists or is_missed):
            return None
        continued = facts_with_fallback(mirror_state, lead)
        facts = continued or (lead.facts if lead else _NO_FACTS)
        title = self._title_before_switch(ref) or self._catalog.title(ref)
        cwd = run.cwd if run and run.opened else None
        if not (cwd or facts.cwd):
            cwd = (writer and writer.cwd) or mirror_state.cwd
        row = self._builder.describe(copies, lead, facts, title, cwd)
        if writer and writer.pid:  # It has only not been given its first prompt yet.
            too_soon = (NO_CONVERSATION, NO_TRANSCRIPT)
            row.problems = tuple(problem for problem in row.problems if problem not in too_soon)
        if ticket := state.ticket_of.get(ref):
            row.ticket, row.ticket_current = ticket, state.tickets[ticket].current == ref
        elif run and writer and not run.opened:  # It takes the ticket over once it has opened.
            row.ticket = run.ticket
        if annotation := state.annotations.get(ref):
            row.title = annotation.title or row.title
            # Work that is taken up again is no longer put away.
            row.archived = not writer and (annotation.archived_at or 0) > (facts.active_at or 0)
        if row.archived:
            row.problems = tuple(problem for problem in row.problems if problem != FOLDER_IS_GONE)
        row.switched_from, row.switched_to = (
            state.switched_from.get(ref),
            state.switched_to.get(ref),
        )
        if run:
            row.run, row.exit_code = run.id, run.exit_code
        crash = last_crash(self._context, state, ref, facts, writer)
        if crash and writer is None:
            row.crashed, row.exit_code = crash.is_certain, crash.exit_code
            row.cut_off = crash.is_cut_off and has_work(lead)
        if writer:
            row.pid, row.tty, row.tmux_pane = writer.pid, writer.tty, writer.tmux_pane
            row.in_background = bool(writer.daemon and writer.daemon.viewer)
            row.updated_at = row.updated_at or writer.started
        trouble = problems_of(facts, copies.fullest_local, has_writer=writer is not None)
        row.problems += trouble
        stall_after = self._context.settings.stall_after
        row.fallback_entries = entries_waiting(mirror_state)
        row.empty &= not (trouble or row.fallback_entries)
        row.writer_unseen = writer is None and bool(continued or _is_anothers(copies, run))
        if row.writer_unseen:
            row.updated_at = last_write(mirror_state, row.updated_at)
        row.state, row.state_detail, review_at, row.failure = (
            status_from_the_store(facts, row.updated_at, now, stall_after)
            if row.writer_unseen
            else status(facts, row.updated_at, writer, now, stall_after, has_crashed=bool(crash))
        )
        if run and row.state == "idle" and (starting := before_its_prompt(facts, run, now)):
            row.state, row.state_detail, review_at, _ = starting
        if writer and row.state == "idle":
            row.unread = is_unread(facts, writer, state.looked_at.get(ref, 0), now)
        if row.switched_to and writer is None:
            row.state, row.state_detail = "stopped", f"{row.switched_to.harness} has taken over"
            row.failure = None
        calm_at = flag_runaways(row, lead, self._context.settings.budget, now) if lead else None
        try:
            overdue_at = self._judge.verdict(row, copies, mirror_state, run).review_at
        except StoreError as error:
            row.authority, row.mirror, row.evidence = "unknown", "unreachable", (str(error),)
            overdue_at = now + 1
        except FAILURES:
            raise
        except Exception as bug:  # It must not end the watch of all the other sessions.
            log.failure(f"judging {ref.harness} {ref.id}", bug)
            said = f"A fault in fleetui keeps it from being judged: {log.cause(bug)}"
            row.authority, row.mirror, row.evidence = "unknown", "unreachable", (said,)
            overdue_at = now + _JUDGED_AGAIN_AFTER
        priced_at = self._builder.prices.put_off_until if row.cost_usd is None else 0
        priced_at = priced_at if row.tokens and priced_at > now else 0
        if times := [*filter(None, (review_at, overdue_at, calm_at, priced_at))]:
            self.reviews[ref] = min(times)
        return row if exists or row.mirror != "off" else None  # What was deleted is no loss.

    def finished(self, row: Session, copies: Copies) -> FinishedRow:
        lead, run = copies.fullest, self._state.latest_run.get(row.ref)
        facts, state = lead.facts if lead else _NO_FACTS, self._state.mirror_state(row.ref)
        cwds = [run.cwd if run else None, facts.cwd, facts.later_cwd, state.cwd]
        warn_at = row.expires_at and row.expires_at - EXPIRY_WARNING
        is_own = self._copies.has_own_knowledge(row)
        conditions = [] if is_own else [f"{STORE_ONLY}/{row.harness}/{row.state}/{row.mirror}"]
        if state.store == self._context.store.identity and copies.local and not copies.stored:
            conditions.append("removed")
        return FinishedRow(
            row,
            self._bases.of(row, copies, list(dict.fromkeys(cwds))),
            is_own,
            conditions,
            review_at=warn_at if warn_at and warn_at > time.time() else None,
        )

    def successors(self, ref: SessionRef) -> list[SessionRef]:
        line = [ref]
        while (target := self._state.switched_to.get(line[-1])) and target not in line:
            line.append(target)
        return line[1:]

    def _title_before_switch(self, ref: SessionRef) -> str | None:
        """After a switch the first prompt is a handoff, so the title is the earlier session's."""
        chain = [ref]
        while (source := self._state.switched_from.get(chain[-1])) and source not in chain:
            chain.append(source)
        for source in chain[:0:-1]:
            if lead := self._copies.of(source).fullest:
                return title_of(lead.facts, self._catalog.title(source))
        return None


def _is_anothers(copies: Copies, run: Run | None) -> bool:
    """A turn that was open when a run of this host's had all of it is no unseen writer's."""
    if not copies.were_written_elsewhere:
        return False
    local = copies.fullest_local
    if not (local and run and run.opened and run.ended_at):
        return True
    has_all = all(stored.entries <= local.entries for stored in copies.stored)
    return not has_all or (local.facts.active_at or 0) > run.ended_at
