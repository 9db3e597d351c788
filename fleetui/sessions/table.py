"""Every session on this host with its state and verdict, redone only where something changed.

A command makes a `SessionTable`, calls `refresh` and reads `sessions`. The live engine keeps one,
and feeds it each change as it hears of it. It belongs to one thread.
"""

import time
from collections.abc import Callable, Collection, Container, Iterable
from heapq import nlargest
from operator import attrgetter

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Facts, Ledger
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.inventory import Inventory, Progress
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_memory import StoreMemory
from fleetui.observe.indexing.store_reader import StoreAnswer, StoreReader, key_of
from fleetui.observe.live.status import status, status_from_the_store
from fleetui.observe.live.suspects import doubts
from fleetui.observe.live.writers import Writer, Writers
from fleetui.sessions.problems import problems_of
from fleetui.sessions.rows import RowBuilder, title_of
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.keys import set_apart
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.judging import EXPIRY_WARNING, Judge
from fleetui.verdicts.store_status import StoreStatus
from fleetui.verdicts.vanishing import VanishedFiles

_NO_FACTS = Facts()
_NEVER = float("inf")


class SessionTable:
    """One row for each session that this host can see, in `sessions`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.sessions: dict[SessionRef, Session] = {}
        self.hidden: dict[SessionRef, Session] = {}
        """The rows of deleted sessions of which only fleetui's own copies are left."""
        self.reviews: dict[SessionRef, float] = {}
        """When a session's state or verdict will change by the mere passing of time."""
        self.log_notices: list[str] = []
        """What kept the last `refresh` from reading a failure log."""
        self.fallback_notices: list[str] = []
        self.index = Index(context.path("cache"))
        self.catalog = Catalog()
        self.state = StateCache(context.database)
        self.inventory = Inventory(context, self.index, self.catalog, self._on_vanished)
        self.store_reader = StoreReader(context.store, self.index, StoreMemory(context))
        self.store = StoreStatus(context, self.index)
        self.writers = Writers(context.settings.path_map)
        self.row_builder = RowBuilder(context, self.index)
        self._judge = Judge(context, self.store, self.ledger, self.catalog.mirrored_since)
        self._vanished = VanishedFiles(self.state.mirror_records, self._last_ledger)
        self._incidents = StoreIncidents(context)
        self._doubts: dict[SessionRef, Writer] = {}
        self._has_new_writers = False
        self._changed: dict[SessionRef, Session | None] = {}
        """The rows that `update` has yet to return. None is one that has gone."""
        for source in self.store_reader.last_known():
            self.catalog.add(source)

    def refresh(
        self,
        only: Collection[SessionRef] | None = None,
        progress: Callable[[Progress], None] | None = None,
        choose: Callable[["SessionTable"], Collection[SessionRef]] | None = None,
    ) -> "SessionTable":
        """Bring every session up to date now. With `only`, ask the store about just those.

        `choose` picks from the catalog the sessions that need rows; a few more may get one.
        """
        if self.context.settings.logs:
            from fleetui.observe.failure_logs.log_files import LogFiles

            (logs := LogFiles(self.context)).follow()
            self.log_notices = logs.notices
        self.reload_state()
        for step in self.inventory.read_all_homes():
            if progress:
                progress(step)
            if step[0] < step[1] and not choose:
                self.row_builder.prices.prepare()
        keys = None if only is None else self.store_keys(only)
        if only and not all(self.catalog.family(ref) for ref in only):
            keys = None  # Without a copy to tell its project, a session has to be searched for.
        unlisted = () if self.context.store.enumerable else self.store_keys(self.catalog.owners())
        if keys is None or keys:  # Asking about nothing would make a dead store look well.
            self.take_answer(self.store_reader.ask(keys, unlisted))
        if self.context.settings.fallback:
            self._look_in_fallback()
        self.writers.process_table.refresh()
        self.take_writers()
        self.row_builder.review()
        self.touch(self.sessions)
        # Which session is a folder's latest can only be told from all the rows.
        if choose and not any(suspect.takes_latest for suspect in self.writers.suspects):
            self.catalog.touched = {*choose(self), *self.writers.by_session}
        elif choose:
            choose(self)
        self.update()
        return self

    def _look_in_fallback(self) -> None:
        from fleetui.guard.fallback_watch import FallbackWatch

        (watch := FallbackWatch(self.context)).look(store_answers=self.store.error is None)
        self.fallback_notices = watch.notices
        self.reload_state()

    def copies(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self.sources(ref))

    def sources(self, ref: SessionRef) -> list[Source]:
        """All of a session's, but for the rescued copies of one that has been deleted."""
        family = self.catalog.family(ref)
        if not self.is_removed(ref):
            return family
        return [source for source in family if source.home and source.home.kind != "rescued"]

    def all_copies(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self.catalog.family(ref))

    def is_removed(self, ref: SessionRef) -> bool:
        """Whether it has been deleted from the store, as far as anyone can tell on purpose."""
        state = self.state.mirror_states.get(ref)
        if state is None or not state.was_in(self.context.store.identity) or state.lost_by_store:
            return False
        is_known = state.is_gone or not (self.store.error or self.store.is_outdated(ref))
        return is_known and all(source.home for source in self.catalog.family(ref))

    def once_held_more(self, ref: SessionRef) -> bool:
        """Whether a repair would put back something that the store had before."""
        state = self.state.mirror_state(ref)
        if state.is_gone or state.began_again:
            return True
        return any(
            not set(ids).isdisjoint(self.ledger(source).ids)
            for name, ids in state.once_held.items()
            for copy in self.copies(ref).local
            if (source := copy.streams.get(name))
        )

    def look_for_edits(self, refs: Iterable[SessionRef]) -> bool:
        """Read these again where the store gives no sign of an edit. Says whether any changed."""
        if self.store.error or not self.store_reader.hides_edits:
            return False
        family = (source for ref in refs for source in self.catalog.family(ref))
        keys = {key_of(source) for source in family if not source.home and source.is_transcript}
        if not keys:
            return False
        answer = self.store_reader.ask({Key(*key[:2]) for key in keys}, read_again=keys)
        self.take_answer(answer)
        return bool(answer.changed or answer.removed)

    def ledger(self, source: Source) -> Ledger:
        return (self.inventory if source.home else self.store_reader).ledger(source)

    def writer(self, ref: SessionRef) -> Writer | None:
        """The process that has this session open, or may have."""
        writer = self.writers.by_session.get(ref) or self._doubts.get(ref)
        if writer is None and not (harness := HARNESSES[ref.harness]).can_see_writers:
            return Writer(None, doubt=f"fleetui cannot see {harness.title}'s processes")
        return writer

    def store_keys(self, refs: Iterable[SessionRef]) -> set[Key]:
        """Where the store may hold these sessions: their main keys, or all if it cannot list."""
        lists, keys = self.context.store.enumerable, set()
        for ref in refs:
            sources = self.catalog.family(ref)
            is_stored = any(source.home is None for source in sources)
            may_be_apart = not (is_stored or HARNESSES[ref.harness].layout.STORE_PROJECT)
            for place in (source.place for source in sources):
                keys.add(key := Key(place.project, place.id, "" if lists else place.part))
                if may_be_apart:
                    keys.add(key._replace(project=set_apart(place.project)))
        return keys

    def touch(self, refs: Iterable[SessionRef]) -> None:
        """Have the next `update` look at these sessions again."""
        self.catalog.touched.update(refs)

    def put_off_all_but(self, count: int) -> set[SessionRef]:
        """Leave the live, the alarming and the latest for the next `update`. Returns the rest."""
        latest = nlargest(count, self.inventory.sources.values(), key=attrgetter("modified"))
        first = {*(source.owner for source in latest), *self.writers.by_session}
        first.update(ref for ref, state in self.state.mirror_states.items() if state.is_alarming)
        later = self.catalog.touched - first
        self.catalog.touched &= first
        return later

    def review_folders(self) -> None:
        """Catch worktrees that have gone and transcripts near clean-up, which no file announces."""
        moved, soon = self.row_builder.review(), time.time() + EXPIRY_WARNING
        self.touch(
            ref
            for ref, row in self.sessions.items()
            if row.cwd in moved or (not row.at_risk and (row.expires_at or _NEVER) < soon)
        )

    def reload_state(self) -> set[SessionRef]:
        touched = {ref for ref in self.state.refresh() if ref.harness in HARNESSES}
        self.touch(touched)
        self.store.mark_outdated(touched)
        self._reread(ref for ref in touched if self.state.mirror_state(ref).failures)
        return touched

    def take_writers(self) -> None:
        self._has_new_writers = True
        self.touch(self.writers.refresh(self.inventory.homes, self.state.runs.values()))

    def take_answer(self, answer: StoreAnswer) -> None:
        for source in answer.changed:
            self.catalog.add(source)
        for source in answer.removed:
            self.catalog.remove(source)
        if answer.has_lost_entries:
            self._take_own_changes({s.owner for s in (*answer.changed, *answer.removed)})
        if self.store.take(answer):
            self.touch((*self.sessions, *self.hidden))
        self.touch(self.store.take_refreshed())
        # The store must not look ahead of a file that has merely grown since it was read.
        self._reread({self.catalog.root(source.owner) for source in answer.changed})

    def _take_own_changes(self, own: set[SessionRef]) -> None:
        """Reload the state. What this table has just put there for `own` is no news to it."""
        touched = {ref for ref in self.state.refresh() if ref.harness in HARNESSES}
        self.touch(touched)
        self.store.mark_outdated(touched - own)

    def _touch_newly_mirrored(self) -> None:
        if self.catalog.mirrors_more:
            self.catalog.mirrors_more = False
            self.touch(ref for ref, row in self.sessions.items() if row.sdk and row.mirror == "off")

    def _reread(self, refs: Iterable[SessionRef]) -> None:
        sources = (source for ref in refs for source in self.catalog.family(ref))
        self.inventory.notice([source.path for source in sources if source.home])

    def _reread_rescued(self) -> None:
        """A rescued hard link grows with its original, and no watch on its own folder says so."""
        if any(home.kind == "rescued" for home in self.inventory.homes):
            sources = (
                source for ref in self.catalog.touched for source in self.catalog.family(ref)
            )
            self.inventory.notice([s.path for s in sources if s.home and s.home.kind == "rescued"])

    def _on_vanished(self, source: Source, ledger: Ledger) -> None:
        ref = self.catalog.root(source.owner)
        self._vanished.record(source, ledger, self.all_copies(ref))
        self._take_own_changes({ref})

    def _last_ledger(self, source: Source) -> Ledger:
        return self.ledger(source) if source.home else self.index.ledger(source) or Ledger()

    def update(self) -> tuple[list[Session], list[SessionRef]]:
        """Redo the rows of the sessions that were touched. Returns those changed and those gone.

        If it raises, the next call finishes the work and returns the changes of both.
        """
        self._touch_newly_mirrored()
        self._reread_rescued()
        self._redo_touched()
        # A changed row matters to the doubts only if no known writer accounts for it.
        unaccounted = self._changed.keys() - self.writers.by_session.keys()
        if self._has_new_writers or self._doubts or unaccounted:
            before, self._has_new_writers = self._doubts, False
            self._doubts = doubts(self.writers.suspects, self.sessions, self.writers.by_session)
            self.touch(
                ref for ref in {*before, *self._doubts} if before.get(ref) != self._doubts.get(ref)
            )
            self._redo_touched()
        self._judge.save()
        if self._changed and self._incidents.is_open("store.lost"):
            states = self.state.mirror_states.items()
            if not any(state.store_owes and ref not in self._changed for ref, state in states):
                self._incidents.end_loss_if_made_good()
        changed, self._changed = self._changed, {}
        gone = [ref for ref, row in changed.items() if row is None]
        return [row for row in changed.values() if row], gone

    def _redo_touched(self) -> None:
        touched, self.catalog.touched = self.catalog.touched, set()
        now, unread = time.time(), self.inventory.unread
        roots = set(map(self.catalog.root, touched))
        try:
            for ref in touched | roots:
                if unread is not None and self._must_wait(ref, unread):
                    self.catalog.touched.add(ref)
                else:
                    self.hidden.pop(ref, None)
                    self._set_row(ref, self._shown_row(ref, now) if ref in roots else None)
        except BaseException:
            self.touch(touched)
            raise

    def _set_row(self, ref: SessionRef, row: Session | None) -> None:
        if row != self.sessions.get(ref):
            self._changed[ref] = row
            if row:
                self.sessions[ref] = row
            else:
                del self.sessions[ref]

    def _must_wait(self, ref: SessionRef, unread: Container[SessionRef]) -> bool:
        """During the first read, put off a session whose verdict an unread file could change.

        Any file may turn out to be one of its subagents', so that is every session with a mirror.
        """
        stored = any(source.home is None for source in self.catalog.family(ref))
        return ref in unread or stored or ref in self.state.mirror_states

    def _shown_row(self, ref: SessionRef, now: float) -> Session | None:
        row = self._row(self.copies(ref), now)
        if row is None and (hidden := self._row(self.all_copies(ref), now)):
            self.hidden[ref] = hidden
        return row

    def _row(self, copies: Copies, now: float) -> Session | None:
        ref, state = copies.ref, self.state
        writer, mirror_state, run = (
            self.writer(ref),
            state.mirror_state(ref),
            state.latest_run.get(ref),
        )
        lead = copies.fullest
        self.reviews.pop(ref, None)
        if not (lead or copies.stored or mirror_state.knows_of_a_loss or (writer and writer.pid)):
            return None
        facts = lead.facts if lead else _NO_FACTS
        title = self._title_before_switch(ref) or self.catalog.titles.get(ref)
        cwd = run.cwd if run and run.opened else None
        if not (cwd or facts.cwd):
            cwd = (writer and writer.cwd) or mirror_state.cwd
        row = self.row_builder.describe(copies, lead, facts, title, cwd)
        if ticket := state.ticket_of.get(ref):
            row.ticket, row.ticket_current = ticket, state.tickets[ticket].current == ref
        row.switched_from, row.switched_to = (
            state.switched_from.get(ref),
            state.switched_to.get(ref),
        )
        if run:
            row.run, row.exit_code = run.id, run.exit_code
            row.crashed = writer is None and run.ending in ("crashed", "interrupted")
        if writer:
            row.pid, row.tty, row.tmux_pane = writer.pid, writer.tty, writer.tmux_pane
            row.updated_at = row.updated_at or writer.started
        row.problems += problems_of(facts, copies.fullest_local, has_writer=writer is not None)
        stall_after = self.context.settings.stall_after
        row.writer_unseen = writer is None and copies.were_written_elsewhere
        row.state, row.state_detail, review_at = (
            status_from_the_store(facts, row.updated_at, now, stall_after)
            if row.writer_unseen
            else status(facts, row.updated_at, writer, now, stall_after)
        )
        if row.switched_to and writer is None:
            row.state, row.state_detail = "stopped", f"{row.switched_to.harness} has taken over"
        try:
            overdue_at = self._judge.verdict(row, copies, mirror_state, run).review_at
        except StoreError as error:
            row.authority, row.mirror, row.evidence = "unknown", "unreachable", (str(error),)
            overdue_at = now + 1
        if review_at or overdue_at:
            self.reviews[ref] = min(review_at or _NEVER, overdue_at or _NEVER)
        return row

    def _title_before_switch(self, ref: SessionRef) -> str | None:
        """After a switch the first prompt is a handoff, so the title is the earlier session's."""
        chain = [ref]
        while (source := self.state.switched_from.get(chain[-1])) and source not in chain:
            chain.append(source)
        for source in chain[:0:-1]:
            if lead := self.copies(source).fullest:
                return title_of(lead.facts, self.catalog.titles.get(source))
        return None

    def close(self) -> None:
        self.index.close()
