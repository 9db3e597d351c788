"""Every session on this host with its state and verdict, redone only where something changed.

A command makes a `SessionTable`, has `sessions/refresh.py` bring it up to date, and reads
`sessions`. The live engine keeps one, and feeds it each change as it hears of it. It belongs to
one thread.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice
from math import inf

import msgspec

from fleetui import __version__, log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Facts, Ledger
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.cursor import version_of
from fleetui.observe.homes import Home
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import Index, Ranks
from fleetui.observe.indexing.inventory import Inventory, Progress
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.observe.indexing.store_rounds import DAY, StoreRounds
from fleetui.observe.live.status import status, status_from_the_store
from fleetui.observe.live.suspects import doubts
from fleetui.observe.live.writers import Writer, Writers
from fleetui.sessions.basis import Bases
from fleetui.sessions.problems import problems_of
from fleetui.sessions.row_keeper import RowKeeper
from fleetui.sessions.rows import RowBuilder, title_of
from fleetui.sessions.saved_rows import FinishedRow, Position, SavedRows, rows_path
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.database import remove_database
from fleetui.state.erasure import URGENT
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import NOTHING_KNOWN, MirrorState
from fleetui.stores.backend import StoreError
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.deleted_copies import of_a_deleted_conversation
from fleetui.verdicts.in_fallback import entries_waiting, facts_with_fallback, last_write
from fleetui.verdicts.judging import EXPIRY_WARNING, Judge
from fleetui.verdicts.store_status import StoreStatus
from fleetui.verdicts.vanishing import VanishedFiles

STORE_ONLY = "store_only"
"""Starts the condition under which a saved row that is not this host's own is counted."""
BATCH = 250
"""How many rows are made and saved at a time."""
_FLOOD = 2_000
"""So many changes at once are listed in the file of rows, and not kept in memory."""
_JUDGED_AGAIN_AFTER = 60
_NO_FACTS = Facts()
_NEVER = inf
_NO_BEARING_ON_ROWS = {"theme": "", "keys": {}, "read_only": False, "metrics": None, "alerts": ()}


class SessionTable:
    """One row for each session that this host can see, in `sessions`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.hidden: dict[SessionRef, Session] = {}
        """The rows of deleted sessions of which only fleetui's own copies are left."""
        self.reviews: dict[SessionRef, float] = {}
        """When a session's state or verdict will change by the mere passing of time."""
        self.questions: dict[SessionRef, None] = {}
        """The sessions to ask the store about, for the caller to take and clear."""
        self.log_notices: list[str] = []
        """What kept the last `refresh` from reading a failure log."""
        self.fallback_notices: list[str] = []
        self.index = Index(context.path("cache"))
        self.catalog = Catalog(self.index, context.store.identity)
        self.state = StateCache(context.database)
        self.inventory = Inventory(context, self.index, self.catalog, self._on_vanished)
        self.rounds = StoreRounds(context, self.index)
        self.store = StoreStatus(context, self.rounds.coverage.listed_at)
        self.writers = Writers(context.settings.path_map)
        self.writers.process_table = self.inventory.processes
        self.row_builder = RowBuilder(context, self.index)
        self.keeper = RowKeeper()
        self.sessions = self.keeper.rows
        self._bases = Bases(context, self.index, self.state, self.row_builder)
        self._judge = Judge(context, self.store, self.ledger, self._bases.mirrored_since)
        self._vanished = VanishedFiles(self.state.mirror_records, self._last_ledger)
        self._incidents = StoreIncidents(context)
        self._doubts: dict[SessionRef, Writer] = {}
        self._has_new_writers = self._needs_review = False
        self._touched: dict[SessionRef, None] = {}
        self._waiting: dict[SessionRef, None] = {}
        """Those whose rows wait for a file to be read, or for the store to be asked."""
        self._revision = 0
        """Of the index's log, as far as it has been heard."""
        self._backlog_as_of = 0.0

    def refresh(
        self,
        only: Collection[SessionRef] | None = None,
        progress: Callable[[Progress], None] | None = None,
        choose: Callable[["SessionTable"], Collection[SessionRef]] | None = None,
    ) -> "SessionTable":
        """Bring every session up to date now, or just some and those related to them.

        These are `only` and what `choose` picks. If `only` is empty, the store is not asked.
        """
        from fleetui.sessions.refresh import Refresh

        refresh = Refresh(self, progress, asks_store=only is None or bool(only))
        if only is None and choose is None:
            refresh.all()
        else:
            refresh.some(only or (), choose)
        return self

    def start_over(self) -> None:
        """Throw away a damaged index, and the rows that were made from it."""
        saved = self.sessions.saved
        for path in filter(None, (self.index.database.path, saved.path if saved else None)):
            remove_database(path)
        self.close()
        SessionTable.__init__(self, self.context)

    # What is known of one session

    def copies(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self.sources(ref))

    def sources(self, ref: SessionRef) -> list[Source]:
        """All of a session's, but for the rescued copies of one that has been deleted."""
        family = self._of_this_conversation(ref)
        if not self.is_removed(ref):
            return family
        return [source for source in family if source.home and source.home.kind != "rescued"]

    def all_copies(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self._of_this_conversation(ref))

    def _of_this_conversation(self, ref: SessionRef) -> list[Source]:
        family = self.catalog.family(ref)
        deleted = of_a_deleted_conversation(family, self.state.mirror_state(ref))
        return [source for source in family if source not in deleted] if deleted else family

    def is_removed(self, ref: SessionRef) -> bool:
        """Whether it has been deleted from the store, as far as anyone can tell on purpose."""
        state = self.state.mirror_state(ref)
        if not state.was_in(self.context.store.identity) or state.lost_by_store:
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

    def ledger(self, source: Source) -> Ledger:
        return (self.inventory if source.home else self.rounds.looks.reader).ledger(source)

    def writer(self, ref: SessionRef) -> Writer | None:
        """The process that has this session open, or may have."""
        writer = self.writers.by_session.get(ref) or self._doubts.get(ref)
        if writer is None and not (harness := HARNESSES[ref.harness]).can_see_writers:
            return Writer(None, doubt=f"fleetui cannot see {harness.title}'s processes")
        return writer

    # Hearing of changes

    def open_saved_rows(self) -> None:
        """From now on the table is of all sessions. What has changed since is in its backlog."""
        self.keeper.start_backlog_again()
        self._backlog_as_of = time.time()
        marked = self.state.refresh()
        if self.sessions.saved is None:
            marked |= {*self.state.latest_run, *self.state.ticket_of, *self.state.switched_from}
            marked.update(self.state.switched_to)
            self._take_up(SavedRows(self._rows_path()))
        self._hear_sources(put_off=True)
        self._hear_states(put_off=True)
        self.review()
        self._touch_outdated(marked - self._bases.vouched_for, self._backlog_as_of)

    def _take_up(self, saved: SavedRows) -> None:
        states, position = self.state.mirror_records, saved.position()
        if position and position.states > states.revision():  # An earlier state was put back.
            saved.database.close()
            remove_database(saved.database.path)
            saved, position = SavedRows(self._rows_path()), None
        self.sessions.saved = saved
        start = self.keeper.saved_to = position or Position(0, states.revision())
        self._revision, self.state.mirror_revision = start
        if position is None:  # These have a row though no source may be left of them.
            missed = chain(states.each("with_losses"), states.each("owed"))
            self._take_news({ref: URGENT for ref, _ in missed}, put_off=True)

    def _rows_path(self) -> str:
        """Processes share their rows only if all this is the same for them."""
        context = self.context
        settings = msgspec.structs.replace(context.settings, **_NO_BEARING_ON_ROWS)
        homes = [harness.home(context.env) for harness in HARNESSES.values()]
        code = __version__, Session.__struct_fields__, self.row_builder.prices.edition
        data = self.index.epoch, os.stat(context.database.path).st_ino, context.store.identity
        return rows_path(context.path("cache"), repr((settings, homes, code, data)).encode())

    def review(self) -> None:
        """Catch what no file announces: worktrees that have gone, transcripts near clean-up."""
        moved, self._needs_review = self.row_builder.review(), False
        self._bases.look_afresh()
        self.touch(self.sessions.held)
        if saved := self.sessions.saved:
            self.touch(saved.unfounded(self._bases.holds, time.time()))
            # Another process may have saved them already, which this one's listeners have missed.
            self.touch(row.ref for row in (self.sessions.own(moved) if moved else ()))

    def take_homes(self, differing: Collection[Home]) -> None:
        """These homes have come or gone. The index may have their files already."""
        if saved := self.sessions.saved:
            if saved.exchange_homes(self.inventory.lasting_homes, self.catalog.in_homes):
                self.keeper.start_backlog_again()
            self.touch(self.catalog.in_homes(h.path for h in differing if h.kind == "temporary"))

    def touch(self, refs: Iterable[SessionRef]) -> None:
        """Have the next `update` look at these sessions again."""
        self._touched |= dict.fromkeys(refs)

    def _touch_outdated(self, refs: Iterable[SessionRef], since: float) -> None:
        self.touch(known := [ref for ref in refs if ref.harness in HARNESSES])
        self.questions |= dict.fromkeys(self.store.mark_outdated(known, since))

    def reload_state(self, own: Collection[SessionRef] = ()) -> None:
        """Take in what any process has written. What this one wrote for `own` is no news to it."""
        marked = self.state.refresh()
        self._touch_outdated(filter(self._has_a_place, marked), time.time())
        self._hear_states(own)

    def _has_a_place(self, ref: SessionRef) -> bool:
        """A table of a few sessions takes no notice of the others."""
        return bool(self.sessions.saved) or ref in self.sessions.held or ref in self._touched

    def _hear_states(self, own: Collection[SessionRef] = (), *, put_off: bool = False) -> None:
        is_opening, now = put_off, time.time()
        while states := self.state.mirror_changes(_FLOOD):
            put_off |= len(states) == _FLOOD
            news = [
                ref
                for ref, state in states.items()
                if self._has_a_place(ref) and not self._only_repeats_its_row(ref, state)
            ]
            foreign = [ref for ref in news if ref not in own]
            if not self._take_news(dict.fromkeys(news, URGENT), put_off=put_off):
                self._touch_outdated(foreign, now)
            elif foreign and not is_opening:
                self._backlog_as_of = now
            if put_off:
                self.state.forget_some()

    def _only_repeats_its_row(self, ref: SessionRef, state: MirrorState) -> bool:
        """Most states say no more than that the store has the session, and that all is well."""
        if state != MirrorState(store=self.context.store.identity, verdict=state.verdict):
            return False
        row = self.sessions.get(ref)
        if row is None or row.mirror not in ("synced", "sole"):
            return False
        return state.verdict in (None, (row.authority, row.mirror))

    def _hear_sources(self, *, put_off: bool = False) -> None:
        self.touch(list(filter(self._has_a_place, self.index.take_unlogged())))
        while self.sessions.saved:
            ranks, self._revision = self.index.logged(self._revision, _FLOOD)
            put_off |= len(ranks) >= _FLOOD
            self._take_news(ranks, put_off=put_off)
            if len(ranks) < _FLOOD:
                return

    def _take_news(self, ranks: Ranks, *, put_off: bool) -> bool:
        """Returns whether they have gone to the backlog. If not, they have been touched."""
        ranks = {ref: rank for ref, rank in ranks.items() if ref.harness in HARNESSES}
        self.keeper.owe(ranks)
        if put_off and ranks and self.save_rows(even_if_none=True):
            self.keeper.start_backlog_again()
            return True
        self.touch(ranks)
        return False

    def announce(self, refs: list[SessionRef]) -> None:
        """Have the next `update` return these rows, though they have not changed."""
        self.keeper.changed |= {row.ref: row for row in self.sessions.among(refs)}

    def take_backlog(self, least_rank: float, most: int = BATCH) -> int:
        """Touch the next of the sessions whose rows are still to be made, and say how many."""
        self._hear_sources()
        ranks = self.keeper.take_backlog(least_rank, most)
        self.touch(ranks)
        urgent = (ref for ref, rank in ranks.items() if rank >= URGENT)
        self._touch_outdated(urgent, self._backlog_as_of)
        return len(ranks)

    def take_writers(self) -> None:
        self._has_new_writers = True
        changed = self.writers.refresh(self.inventory.homes, self.state.runs.values())
        self.touch(list(filter(self._has_a_place, changed)))

    def take_answer(self, answer: StoreAnswer) -> None:
        if answer.concerned:
            self.reload_state(answer.concerned)
        if self.store.take(answer):
            rows = self.sessions
            self.touch(rows.that_matter(time.time() - DAY) if self.store.error else rows.held)
        self.touch(self.store.take_refreshed())
        if answer.error or answer.sessions is None:
            self.stop_waiting()
        self.touch(ref for ref in answer.sessions or () if ref in self._waiting)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def stop_waiting(self) -> None:
        """Try again the rows that were put off."""
        self._touched, self._waiting = self._waiting | self._touched, {}

    def _on_vanished(self, source: Source, ledger: Ledger) -> None:
        parent = SessionRef(source.harness, source.facts.parent or source.place.id)
        ref = self.catalog.root(parent if self.catalog.family(parent) else source.owner)
        if self._vanished.record(source, ledger, self.all_copies(ref)):
            self._touch_outdated([ref], time.time())  # Its last batch may have just been stored.
        self.reload_state({ref})

    def _last_ledger(self, source: Source) -> Ledger:
        return self.ledger(source) if source.home else self.index.ledger(source) or Ledger()

    # Making rows

    def update(self) -> tuple[list[Session], list[SessionRef]]:
        """Redo the rows of the sessions that were touched. Returns those changed and those gone.

        If it raises, the next call finishes the work and returns the changes of both.
        """
        changed = self.keeper.changed
        self._hear_sources()
        self._redo_touched()
        if self._needs_review:
            self.review()
        # A changed row matters to the doubts only if no known writer accounts for it.
        writers = self.writers.by_session
        unaccounted = (row for ref, row in changed.items() if ref not in writers)
        if (
            self._has_new_writers
            or self._doubts
            or any(row is None or row.home for row in unaccounted)
        ):
            self._review_doubts()
        self._redo_touched()
        if changed and self._incidents.is_open("store.lost"):
            self._incidents.end_loss_if_made_good()
        self.keeper.changed = {}
        gone = [ref for ref, row in changed.items() if row is None]
        return [row for row in changed.values() if row], gone

    def save_rows(self, *, even_if_none: bool = False) -> bool:
        """Not while this process knows more than the files that the position refers to."""
        if self.index.is_behind or self.context.database.trouble:
            return False
        position = Position(self._revision, self.state.mirror_revision)
        return self.keeper.save(position, even_if_none=even_if_none)

    def _review_doubts(self) -> None:
        before, suspects, self._has_new_writers = self._doubts, self.writers.suspects, False
        nearby: dict[SessionRef, Session] = {}
        if suspects:
            folders = {suspect.cwd for suspect in suspects}
            since = min(0 if suspect.takes_latest else suspect.started - 1 for suspect in suspects)
            known = None if None in folders else set(filter(None, folders))
            nearby = {row.ref: row for row in self.sessions.own(known, since)}
        self._doubts = doubts(suspects, nearby, self.writers.by_session)
        self.touch(
            ref for ref in {*before, *self._doubts} if before.get(ref) != self._doubts.get(ref)
        )

    def _redo_touched(self) -> None:
        while batch := list(islice(self._touched, BATCH)):
            self.catalog.forget()
            self.state.forget_some()
            roots = dict.fromkeys(map(self.catalog.root, batch))
            # After a switch, a session has the title of the one before.
            roots |= dict.fromkeys(chain(*map(self._successors, roots)))
            self._reread(roots)
            # A state is written before the index follows it, so states are read after sources.
            for ref in roots:
                self.catalog.family(ref)
                self.state.mirror_state(ref)
            self.touch(roots)
            self._hear_states()
            now = time.time()
            for ref in roots:
                self._redo(ref, now)
            for ref in {*batch, *chain(*map(self.catalog.children, roots))} - roots.keys():
                self.keeper.dismiss(ref)
            self._judge.save()
            for ref in (*batch, *roots):
                self._touched.pop(ref, None)
            self.save_rows()

    def _reread(self, refs: Iterable[SessionRef]) -> None:
        """Read on in the files that may have grown unannounced.

        Neither the store nor a report of a failure may be ahead of what is known of a file, and a
        rescued hard link grows with its original.
        """
        paths, erased = list[str](), []
        for ref in refs:
            family, state = self.catalog.family(ref), self.state.mirror_state(ref)
            if state.failures or any(not s.home or s.home.kind == "rescued" for s in family):
                paths += (source.path for source in family if source.home and _differs(source))
            if state.is_gone and not state.lost_by_store:
                erased.append(ref.id)
        if paths:
            self.inventory.notice(paths)
        if erased:
            self.inventory.notice_sessions(erased)

    def _redo(self, ref: SessionRef, now: float) -> None:
        copies = self.copies(ref)
        if self._must_wait(ref, copies):
            self._waiting[ref] = None
            return
        self._waiting.pop(ref, None)
        self.hidden.pop(ref, None)
        row = self._row(copies, now)
        if row is None and (hidden := self._row(self.all_copies(ref), now)):
            self.hidden[ref] = hidden
        if not self.catalog.family(ref):  # Its subagents now stand alone.
            self.touch(self.catalog.children(ref))
        self._needs_review |= self._bases.mirrored_since.is_moved_by(copies)
        if self._is_finished(ref, row, copies):
            self.keeper.finish(ref, self._finished(row, copies) if row else None)
        else:
            self.keeper.hold(ref, row)

    def _must_wait(self, ref: SessionRef, copies: Copies) -> bool:
        """A verdict on some of a session's copies would be a guess.

        During a first read, any file may turn out to be a subagent's of a session with a mirror.
        """
        is_known = self.state.mirror_state(ref) is not NOTHING_KNOWN
        unread = self.inventory.unread
        if unread is not None and (ref in unread or copies.stored or is_known):
            return True
        is_unasked = not (self.store.error or self.store.as_of(ref))
        if is_unasked and (copies.local or (is_known and not copies.stored)):
            self.questions[ref] = None
            return True
        return False

    def _is_finished(self, ref: SessionRef, row: Session | None, copies: Copies) -> bool:
        """Whether any process would make this row, and nobody has to be told of it."""
        if not self.sessions.saved or self.store.error or self.store.is_outdated(ref):
            return False
        is_live = ref in self.writers.by_session or ref in self._doubts
        if is_live or ref in self.hidden or ref in self.reviews:
            return False
        is_fleeting = any(copy.home and copy.home.kind == "temporary" for copy in copies.local)
        return not (is_fleeting or (row and (row.needs_person or row.crashed)))

    def _finished(self, row: Session, copies: Copies) -> FinishedRow:
        lead, run = copies.fullest, self.state.latest_run.get(row.ref)
        facts, state = lead.facts if lead else _NO_FACTS, self.state.mirror_state(row.ref)
        cwds = [run.cwd if run else None, facts.cwd, facts.later_cwd, state.cwd]
        warn_at = row.expires_at and row.expires_at - EXPIRY_WARNING
        is_own = self.has_own_knowledge(row)
        conditions = [] if is_own else [f"{STORE_ONLY}/{row.harness}/{row.state}/{row.mirror}"]
        if state.store == self.context.store.identity and copies.local and not copies.stored:
            conditions.append("removed")
        return FinishedRow(
            row,
            self._bases.of(row, copies, list(dict.fromkeys(cwds))),
            is_own,
            conditions,
            review_at=warn_at if warn_at and warn_at > time.time() else None,
        )

    def has_own_knowledge(self, row: Session) -> bool:
        """Whether this host knows more of a session than every host can read in the store."""
        if row.home or row.pid or row.run or row.ticket or row.acknowledged:
            return True
        return self.state.mirror_state(row.ref).knows_of_a_loss

    def _row(self, copies: Copies, now: float) -> Session | None:
        ref, state = copies.ref, self.state
        writer, mirror_state, run = (
            self.writer(ref),
            state.mirror_state(ref),
            state.latest_run.get(ref),
        )
        lead = copies.fullest
        self.reviews.pop(ref, None)
        exists = bool(lead or copies.stored or (writer and writer.pid))
        is_missed = mirror_state.knows_of_a_loss
        if mirror_state.lost_by_store and mirror_state.was_in(self.context.store.identity):
            is_missed = mirror_state.awaits_the_store
        if not (exists or is_missed):
            return None
        continued = facts_with_fallback(mirror_state, lead)
        facts = continued or (lead.facts if lead else _NO_FACTS)
        title = self._title_before_switch(ref) or self.catalog.title(ref)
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
        row.fallback_entries = entries_waiting(mirror_state)
        row.writer_unseen = writer is None and bool(continued or copies.were_written_elsewhere)
        if row.writer_unseen:
            row.updated_at = last_write(mirror_state, row.updated_at)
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
        except FAILURES:
            raise
        except Exception as bug:  # It must not end the watch of all the other sessions.
            log.failure(f"judging {ref.harness} {ref.id}", bug)
            said = f"A fault in fleetui keeps it from being judged: {log.cause(bug)}"
            row.authority, row.mirror, row.evidence = "unknown", "unreachable", (said,)
            overdue_at = now + _JUDGED_AGAIN_AFTER
        if review_at or overdue_at:
            self.reviews[ref] = min(review_at or _NEVER, overdue_at or _NEVER)
        return row if exists or row.mirror != "off" else None  # What was deleted is no loss.

    def _successors(self, ref: SessionRef) -> list[SessionRef]:
        line = [ref]
        while (target := self.state.switched_to.get(line[-1])) and target not in line:
            line.append(target)
        return line[1:]

    def _title_before_switch(self, ref: SessionRef) -> str | None:
        """After a switch the first prompt is a handoff, so the title is the earlier session's."""
        chain = [ref]
        while (source := self.state.switched_from.get(chain[-1])) and source not in chain:
            chain.append(source)
        for source in chain[:0:-1]:
            if lead := self.copies(source).fullest:
                return title_of(lead.facts, self.catalog.title(source))
        return None

    def close(self) -> None:
        self.index.close()
        if self.sessions.saved:
            self.sessions.saved.database.close()


def _differs(source: Source) -> bool:
    try:
        return version_of(os.stat(source.path)) != source.version
    except OSError:
        return True
