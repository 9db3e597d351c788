"""Bringing a session table up to date once, for a command: all of it, or a few sessions."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

import msgspec

from fleetui import log
from fleetui.model.session import SessionRef
from fleetui.model.text import is_encodable
from fleetui.observe.indexing.index import LOCAL
from fleetui.observe.indexing.inventory import Progress
from fleetui.observe.indexing.known_files import ALL_FILES, OF_NO_SESSION, Part
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.sessions.names import Named, refs_in_folder, refs_named
from fleetui.sessions.table import SessionTable
from fleetui.state.erasure import URGENT

Choose = Callable[[SessionTable], Collection[SessionRef]]
_PROCESSES_HOLD_FOR = 0.1
_LATEST = 20
"""So many of the latest sessions are looked at for a limit that has just been hit."""


class Scope(NamedTuple):
    """What a large store is asked about, besides the known alarms and what has changed here."""

    since: float | None = None
    """The sessions written since this time. None is for all."""
    own: bool = False
    """Also each that this host has a copy of."""
    audits: bool = False
    """It is listed again, however lately that was done."""


EVERYTHING = Scope()
OWN = Scope(since=inf, own=True)
ALARMS = Scope(since=inf)


def is_damage(table: SessionTable, error: Exception) -> bool:
    """Whether it is a cache that cannot be read, which is then made again."""
    is_unreadable = type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)
    if is_damaged := is_unreadable and table.context.database.path not in str(error):
        log.failure("the index is damaged, and is being made again", type(error).__name__)
    return is_damaged


class Refresh:
    """Every file, process and stored session that could alter the answer is looked at."""

    def __init__(
        self,
        table: SessionTable,
        progress: Callable[[Progress], None] | None = None,
        *,
        asks_store: bool = True,
    ) -> None:
        self._table = table
        self._progress = progress or (lambda _: None)
        self._asks_store = asks_store
        self._began = time.time()
        self._has_asked = False
        self._processes_seen_at = 0.0

    def all(self, scope: Scope = EVERYTHING) -> None:
        """Every row is then right, but for those of a large store that are out of the scope."""
        since, own, audits = scope

        def work() -> None:
            table = self._table
            table.open_saved_rows()
            self._look_at_files(ALL_FILES)
            self._ask(table.rounds.for_command(since, audits=audits))
            is_listed = table.store.listed_at >= self._began
            if (own or since is None) and not (is_listed or table.store.error):
                self._ask(table.rounds.own())
            self._look_in_fallback()
            self._look_at_writers()
            self._make_rows(-inf if since is None or is_listed else min(since, URGENT))

        self._surviving_damage(work)

    def some(self, refs: Collection[SessionRef], choose: Choose | None) -> None:
        """These, those that `choose` picks, and those that their rows or actions depend on."""

        def work() -> None:
            table, done = self._table, set[SessionRef]()
            table.reload_state()
            folder = choose.folder if isinstance(choose, Named) else None
            # Any file that has grown may say that its session has moved to the folder.
            self._look_at_files(ALL_FILES if folder else OF_NO_SESSION)
            self._look_at_writers()
            if folder:
                self._ask(table.rounds.for_folder(folder, refs_in_folder(table, folder)))
                table.catalog.forget()
            limited = self._search_for(choose) if isinstance(choose, Named) else []
            wanted = {*refs, *limited, *(choose(table) if choose else ())}
            wanted.update(() if table.sessions.saved else table.sessions.held)
            table.review()
            self._look_at(wanted)
            self._look_in_fallback()
            if isinstance(choose, Named) and table.context.settings.fallback:
                # A session that is only in the fallback has just become known.
                self._look_at(found := set(choose(table)) - wanted)
                wanted |= found
            while wanted - done:
                done |= wanted
                self._make_rows(inf)
                self._look_at((wanted := self._with_relatives(done)) - done)
            folders = {None, *(row.cwd for row in table.sessions.in_memory())}
            # Which session is a folder's latest can only be told from all the rows.
            if done and any(s.takes_latest and s.cwd in folders for s in table.writers.suspects):
                table.open_saved_rows()
                self._look_at_files(ALL_FILES)
                table.take_writers()
                self._make_rows(URGENT)

        self._surviving_damage(work)

    def also(self, refs: Iterable[SessionRef]) -> None:
        """After `all`: some further sessions, which its scope may have left out."""
        table = self._table
        if table.sessions.saved and not table.store.error:
            table.news.questions |= {ref: None for ref in refs if not table.store.as_of(ref)}
            self._make_rows(URGENT)

    def look_for_edits(self, refs: Collection[SessionRef]) -> bool:
        """Read these again where the store gives no sign of an edit. Says whether any changed."""
        table, looks = self._table, self._table.rounds.looks
        if table.store.error or not (refs and looks.memory.facts.hides_edits):
            return False
        if has_news := self._ask(looks.at(refs, whole=True) for _ in range(1)):
            self._make_rows(URGENT)
        return has_news

    def _surviving_damage(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if not is_damage(self._table, error):
                raise
            self._table.start_over()
            self._began, self._has_asked = time.time(), False
            work()

    def _look_at_files(self, part: Part) -> None:
        table = self._table
        if table.context.settings.logs:
            from fleetui.observe.failure_logs.log_files import LogFiles

            (logs := LogFiles(table.context)).follow()
            table.log_notices = logs.notices
            table.reload_state()
        self._look_at_processes()
        table.inventory.find_homes()
        for step in table.inventory.sweep(part):
            self._progress(step)
            if step[0] < step[1] and part is ALL_FILES:
                table.row_builder.prices.prepare()
        table.take_homes(table.inventory.homes)

    def _look_in_fallback(self) -> None:
        if (table := self._table).context.settings.fallback:
            from fleetui.guard.fallback_watch import FallbackWatch

            (watch := FallbackWatch(table.context)).look(store_answers=table.store.error is None)
            table.fallback_notices = watch.notices
            table.reload_state()

    def _look_at_writers(self) -> None:
        if time.monotonic() > self._processes_seen_at + _PROCESSES_HOLD_FOR:
            self._look_at_processes()
        self._table.take_writers()

    def _look_at_processes(self) -> None:
        self._table.inventory.processes.refresh()
        self._processes_seen_at = time.monotonic()

    def _ask(self, steps: Iterable[StoreAnswer]) -> bool:
        """Returns whether the store had any news."""
        table, has_news, shown = self._table, False, None
        if not self._asks_store or (self._has_asked and table.store.error):
            return False
        self._has_asked = True
        for answer in table.rounds.answers(steps):
            table.take_answer(answer)
            has_news |= answer.has_news
            if answer.has_news and (shown := table.rounds.coverage.progress or shown):
                self._progress(shown)
        if shown:
            self._progress((shown[1], shown[1]))
        return has_news

    def _search_for(self, named: Named) -> list[SessionRef]:
        """Returns the sessions at a limit, if those are wanted."""
        table = self._table
        for name in filter(is_encodable, filter(None, named.names)):
            table.inventory.notice_sessions([name])
            self._look_at(refs := refs_named(table, name), None if refs else name.lower())
        if not named.with_limited:
            return []
        latest = (source.owner for source in islice(table.index.latest(LOCAL), _LATEST))
        table.inventory.notice_sessions(ref.id for ref in (*table.writers.by_session, *latest))
        return [ref for ref in table.catalog.at_a_limit() if self._may_be_limited(ref)]

    def _may_be_limited(self, ref: SessionRef) -> bool:
        resets = (source.facts.resets_at or 0 for source in self._table.catalog.family(ref))
        return ref in self._table.writers.by_session or max(resets, default=0) > self._began

    def _look_at(self, refs: Collection[SessionRef], prefix: str | None = None) -> None:
        """At their files, and then in the store. A file may name a subagent with further files."""
        table, seen, began = self._table, set[str](), time.monotonic()

        def unseen_ids() -> set[str]:
            owners = (source.place.id for ref in refs for source in table.catalog.family(ref))
            children = (child.id for ref in refs for child in table.catalog.children(ref))
            return {*(ref.id for ref in refs), *owners, *children} - seen - {""}

        while ids := unseen_ids():
            table.inventory.notice_sessions(ids)
            seen |= ids
        unasked = [ref for ref in refs if table.store.as_of(ref) < self._began]
        if unasked or not self._has_asked or (prefix and table.store.listed_at < self._began):
            self._ask(table.rounds.for_names(unasked, prefix))
            table.catalog.forget()
        table.touch(refs)
        if time.monotonic() > began + _PROCESSES_HOLD_FOR:
            self._look_at_writers()

    def _with_relatives(self, refs: set[SessionRef]) -> set[SessionRef]:
        return {*refs, *(relative for ref in refs for relative in self._relatives(ref) if relative)}

    def _relatives(self, ref: SessionRef) -> Iterator[SessionRef | None]:
        table, state = self._table, self._table.state
        yield from (
            table.catalog.root(ref),
            state.switched_from.get(ref),
            state.switched_to.get(ref),
        )
        if ticket := state.tickets.get(state.ticket_of.get(ref, "")):
            yield from ticket.history
        for source in table.catalog.family(ref):
            if source.facts.forked_from and source.owner == ref:
                yield SessionRef(ref.harness, source.facts.forked_from)
        if (row := table.sessions.get(ref)) and not row.pid:  # A neighbour may be writing it.
            yield from (s.claimed for s in table.writers.suspects if s.cwd in (None, row.cwd))

    def _make_rows(self, least_rank: float) -> None:
        """Those that have been touched, and the backlog down to a rank."""
        table = self._table
        while True:
            table.take_backlog(least_rank)
            for _ in range(2):  # A row that has to wait for the store says so only when it is made.
                self._answer_questions()
                table.update()
                if not table.is_waiting:
                    break
            if not table.keeper.has_backlog(least_rank):
                break
        table.save_rows(even_if_none=True)

    def _answer_questions(self) -> None:
        table = self._table
        asked = table.news.take_questions()
        if refs := [r for r in asked if table.store.is_outdated(r) or not table.store.as_of(r)]:
            self._ask(table.rounds.sessions(refs))
