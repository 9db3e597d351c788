"""Every session on this host with its state and verdict, redone only where something changed.

A command makes a `SessionTable`, has `sessions/refresh.py` bring it up to date, and reads
`sessions`. The live engine keeps one, and feeds it each change as it hears of it. It belongs to
one thread.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice

from fleetui import log
from fleetui.harnesses.reading import Ledger
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.cursor import version_of
from fleetui.observe.homes import Home
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.inventory import Inventory, Progress
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.observe.indexing.store_rounds import DAY, StoreRounds
from fleetui.observe.live.by_hand import HandStarted
from fleetui.observe.live.writers import Writers
from fleetui.sessions.basis import Bases
from fleetui.sessions.moments import HourlyBudget
from fleetui.sessions.news import BATCH, News
from fleetui.sessions.row_keeper import RowKeeper
from fleetui.sessions.row_maker import RowMaker
from fleetui.sessions.rows import RowBuilder
from fleetui.sessions.session_copies import SessionCopies
from fleetui.sessions.session_writers import SessionWriters
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.database import remove_database
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import NOTHING_KNOWN
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.judging import Judge
from fleetui.verdicts.store_status import StoreStatus
from fleetui.verdicts.vanishing import VanishedFiles


class SessionTable:
    """One row for each session that this host can see, in `sessions`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.hidden: dict[SessionRef, Session] = {}
        """The rows of deleted sessions of which only fleetui's own copies are left."""
        self.log_notices: list[str] = []
        """What kept the last `refresh` from reading a failure log."""
        self.fallback_notices: list[str] = []
        self.index = Index(context.path("cache"))
        self.catalog = Catalog(self.index, context.store.identity)
        self.state = StateCache(context.database)
        self.inventory = Inventory(context, self.index, self.catalog, self._on_vanished)
        self.rounds = StoreRounds(context, self.index)
        self.store = StoreStatus(context, self.rounds.coverage.listed_at)
        self._by_hand = HandStarted(context.database)
        self.writers = Writers(context.settings.path_map)
        self.writers.process_table = self.inventory.processes
        self.row_builder = RowBuilder(context, self.index)
        self.hourly_budget = HourlyBudget(context, self.index, self.row_builder.prices)
        self.keeper = RowKeeper()
        self.sessions = self.keeper.rows
        self._bases = Bases(context, self.index, self.state, self.row_builder)
        self._judge = Judge(context, self.store, self.ledger, self._bases.mirrored_since)
        self._vanished = VanishedFiles(self.state.mirror_records, self._last_ledger)
        self._incidents = StoreIncidents(context)
        self._needs_review = False
        self._waiting: dict[SessionRef, None] = {}
        """Those whose rows wait for a file to be read, or for the store to be asked."""

        self.news = news = News(context, self.index, self.state, self.store, self.keeper)
        self.touch, self.reload_state = news.touch, news.reload_state
        self.take_backlog, self.save_rows = news.take_backlog, news.save_rows
        copies = SessionCopies(context, self.catalog, self.state, self.store)
        self.copies, self.all_copies, self.sources = copies.of, copies.with_hidden, copies.sources
        self.is_removed, self.has_own_knowledge = copies.is_removed, copies.has_own_knowledge
        self._session_writers = writers = SessionWriters(self.writers, self.sessions)
        self.writer = writers.of
        self._maker = RowMaker(
            context,
            self.catalog,
            self.state,
            copies,
            writers,
            self.row_builder,
            self._judge,
            self._bases,
        )
        self.reviews = self._maker.reviews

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

    # Hearing of changes

    def open_saved_rows(self) -> None:
        """From now on the table is of all sessions. What has changed since is in its backlog."""
        marked = self.news.open_saved_rows(self.row_builder.prices.edition)
        self.review()
        self.news.touch_unless_asked_since_opening(marked - self._bases.vouched_for)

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

    def announce(self, refs: list[SessionRef]) -> None:
        """Have the next `update` return these rows, though they have not changed."""
        self.keeper.changed |= {row.ref: row for row in self.sessions.among(refs)}

    def take_writers(self) -> None:
        self._session_writers.has_news = True
        changed = self.writers.refresh(self.inventory.homes, self.state.runs.values())
        self.touch(list(filter(self.news.has_a_place, changed)))
        with log.tolerating("recording the agents that were started by hand", *FAILURES):
            if self._by_hand.take(self.writers.by_session, self.state.sightings):
                self.reload_state()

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
        self.news.touched, self._waiting = self._waiting | self.news.touched, {}

    def _on_vanished(self, source: Source, ledger: Ledger) -> None:
        parent = SessionRef(source.harness, source.facts.parent or source.place.id)
        ref = self.catalog.root(parent if self.catalog.family(parent) else source.owner)
        if self._vanished.record(source, ledger, self.all_copies(ref)):
            # Its last batch may have just been stored.
            self.news.touch_outdated([ref], time.time())
        self.reload_state({ref})

    def _last_ledger(self, source: Source) -> Ledger:
        return self.ledger(source) if source.home else self.index.ledger(source) or Ledger()

    # Making rows

    def update(self) -> tuple[list[Session], list[SessionRef]]:
        """Redo the rows of the sessions that were touched. Returns those changed and those gone.

        If it raises, the next call finishes the work and returns the changes of both.
        """
        changed = self.keeper.changed
        self.news.hear_sources()
        self._redo_touched()
        if self._needs_review:
            self.review()
        self.touch(self._session_writers.review(changed))
        self._redo_touched()
        if changed and self._incidents.is_open("store.lost"):
            self._incidents.end_loss_if_made_good()
        self.keeper.changed = {}
        gone = [ref for ref, row in changed.items() if row is None]
        return [row for row in changed.values() if row], gone

    def _redo_touched(self) -> None:
        while batch := list(islice(self.news.touched, BATCH)):
            self.catalog.forget()
            self.state.forget_some()
            roots = dict.fromkeys(map(self.catalog.root, batch))
            # After a switch, a session has the title of the one before.
            roots |= dict.fromkeys(chain(*map(self._maker.successors, roots)))
            self._reread(roots)
            # A state is written before the index follows it, so states are read after sources.
            for ref in roots:
                self.catalog.family(ref)
                self.state.mirror_state(ref)
            self.touch(roots)
            self.news.hear_states()
            now = time.time()
            for ref in roots:
                self._redo(ref, now)
            for ref in {*batch, *chain(*map(self.catalog.children, roots))} - roots.keys():
                self.keeper.dismiss(ref)
            self._judge.save()
            for ref in (*batch, *roots):
                self.news.touched.pop(ref, None)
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
        row = self._maker.row(copies, now)
        if row is None and (hidden := self._maker.row(self.all_copies(ref), now)):
            self.hidden[ref] = hidden
        if not self.catalog.family(ref):  # Its subagents now stand alone.
            self.touch(self.catalog.children(ref))
        self._needs_review |= self._bases.mirrored_since.is_moved_by(copies)
        if self._is_finished(ref, row, copies):
            self.keeper.finish(ref, self._maker.finished(row, copies) if row else None)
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
            self.news.questions[ref] = None
            return True
        return False

    def _is_finished(self, ref: SessionRef, row: Session | None, copies: Copies) -> bool:
        """Whether any process would make this row, and nobody has to be told of it."""
        if not self.sessions.saved or self.store.error or self.store.is_outdated(ref):
            return False
        if self._session_writers.may_be_live(ref) or ref in self.hidden or ref in self.reviews:
            return False
        is_fleeting = any(copy.home and copy.home.kind == "temporary" for copy in copies.local)
        return not (is_fleeting or (row and (row.needs_person or row.crashed or row.cut_off)))

    def close(self) -> None:
        self.index.close()
        if self.sessions.saved:
            self.sessions.saved.database.close()


def _differs(source: Source) -> bool:
    try:
        return version_of(os.stat(source.path)) != source.version
    except OSError:
        return True
