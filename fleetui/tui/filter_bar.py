"""The line in which filters are typed. Words are also looked for in what was said."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Input, Static

from fleetui import log
from fleetui.actions.operators import Operators
from fleetui.model.errors import FAILURES, FleetuiError, UsageError, explain
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.row_set import RowSet
from fleetui.sessions.saved_rows import SavedRows
from fleetui.transcripts.search import Search
from fleetui.tui.styling import ERROR, KEY, MUTED, styled
from fleetui.tui.widgets import Bar

if TYPE_CHECKING:
    from fleetui.tui.board import Board

_PLACEHOLDER = "words, or state: mirror: harness: host: repo: ticket: age:<2h"
_REFRESH = 2.0
MOST_HITS = 2_000
"""Every key lays the hits out again, and a word such as "the" is in every session."""


class BackgroundSearch:
    """Searches what was said on a thread of its own, so that typing is never held up."""

    def __init__(self, operators: Operators, progress: Callable[[tuple[int, int]], object]) -> None:
        self._operators, self._progress = operators, progress
        self._thread = ThreadPoolExecutor(1, "search")
        self._saved: SavedRows | None = None
        self._revision: int | None = None
        self._is_behind, self._is_closed = True, False

    @cached_property
    def _search(self) -> Search:
        return Search(self._operators.context, self._operators.here.ask)

    def note_changes(self, revision: int) -> bool:
        """Whether any session has changed since the last call."""
        before, self._revision = self._revision, revision
        self._is_behind |= before != revision
        return before != revision

    async def rank(self, wanted: Filter, sessions: RowSet) -> list[SessionRef]:
        rows, path = sessions.overlaid({}), sessions.saved.path if sessions.saved else None

        def run() -> list[SessionRef]:
            if self._is_behind:
                self._is_behind = False
                self._search.catch_up(self._step)
            if path and not (self._saved and self._saved.path == path):
                self._saved = SavedRows(path)  # The screen's connection must never be kept busy.
            rows.saved = self._saved
            ranked = self._search.find(wanted, rows, 2 * MOST_HITS)
            return [row.ref for row in ranked[:MOST_HITS]]

        return await asyncio.wrap_future(self._thread.submit(run))

    async def matches(self, wanted: Filter, sessions: list[Session]) -> dict[SessionRef, Match]:
        """Where in the conversation, for those whose title does not say why they are listed."""

        def has_every_word(title: str) -> bool:
            return all(word in title.casefold() for word in wanted.folded)

        def run() -> dict[SessionRef, Match]:
            unclear = (row for row in sessions if not has_every_word(row.title or ""))
            found = {row.ref: self._search.match(row, wanted.words) for row in unclear}
            return {ref: match for ref, match in found.items() if match.kind != "title"}

        return await asyncio.wrap_future(self._thread.submit(run))

    def _step(self, step: tuple[int, int]) -> None:
        if self._is_closed:
            raise FleetuiError("the search was closed")  # What has been indexed is kept.
        self._progress(step)

    def close(self) -> None:
        self._is_closed = True
        self._thread.submit(self._close_index)
        self._thread.shutdown(wait=False)

    def _close_index(self) -> None:
        with log.tolerating("closing the search index", *FAILURES):
            self._search.close()


class FilterBar(HorizontalGroup):
    """Narrows the list at each key, and adds what the search finds as that arrives."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.input = Input(placeholder=_PLACEHOLDER, compact=True, select_on_focus=False)
        self._board = board
        self._count, self._error = Static(), Bar(id="error")
        self._searcher = BackgroundSearch(
            board.operators, lambda step: self.call_later(self._show_progress, step)
        )
        self._is_searching = self._is_stale = False
        self._said = ""

    def compose(self) -> ComposeResult:
        yield from (Static(styled(("/", KEY))), self.input, self._count, self._error)

    def on_mount(self) -> None:
        self.input.cursor_blink = self._error.display = False
        self.screen.set_focus(self.input)
        self.set_interval(_REFRESH, self._search_if_changed)
        self.watch(self._board.list, "scroll_y", self._search_again, init=False)

    def on_unmount(self) -> None:
        self._searcher.close()

    def on_input_changed(self) -> None:
        try:
            wanted = Filter.parse([self.input.value])
        except UsageError as error:
            self._show_error(error)
            return
        self._error.display = False
        listing = self._board.listing
        # The last search's hits stay until the next one's come, so the list does not blink.
        listing.narrow(wanted, listing.hits if wanted.words else ())
        listing.matches = listing.matches if wanted.words else {}
        self._board.rearranged()
        self.call_after_refresh(self._search_again)  # The key is drawn first.

    def on_input_submitted(self) -> None:
        if self.input.value.strip():
            self.screen.set_focus(self._board.list)
        else:
            self.close()

    def close(self) -> None:
        board = self._board
        board.filter_bar, board.listing.matches = None, {}
        board.listing.narrow(None)
        board.list.sync()
        board.set_focus(board.list)
        board.sync()
        self.remove()

    def _search_if_changed(self) -> None:
        if self._searcher.note_changes(self._board.listing.revision):
            self.show_count()
            self._search_again()

    def _search_again(self) -> None:
        self._is_stale = True
        if not self._is_searching:
            self._is_searching = True
            self.run_worker(self._search())

    async def _search(self) -> None:
        """One search at a time: keys typed meanwhile are answered by the next."""
        listing = self._board.listing
        try:
            while self._is_stale and (wanted := listing.filter) and wanted.words:
                self._is_stale = False
                hits = await self._searcher.rank(wanted, listing.sessions)
                if wanted is listing.filter:
                    await self._show_hits(wanted, hits)
        except FAILURES as error:
            log.failure("searching", error)
            self._show_error(error)
        self._is_searching = False

    async def _show_hits(self, wanted: Filter, hits: list[SessionRef]) -> None:
        board, listing = self._board, self._board.listing
        if hits != list(listing.hits):
            is_on_top = board.list.is_on_top
            listing.narrow(wanted, hits)
            board.list.sync(to_top=is_on_top and self.input.has_focus)
        self.show_count()
        in_view = [session for session in board.list.in_view if session.ref in listing.hits]
        matches = await self._searcher.matches(wanted, in_view)
        if wanted is listing.filter:
            listing.matches = matches
            board.list.repaint()
            board.panes.show_match()

    def show_count(self) -> None:
        listing = self._board.listing
        shown, total = listing.shown_count, listing.totals.sessions
        is_cut_short = len(listing.hits) == MOST_HITS and shown < total
        text = f"{'the best ' if is_cut_short else ''}{shown:,} of {total:,}"
        if text != self._said:
            self._said = text
            self._count.update(styled((text, MUTED)))

    def _show_progress(self, step: tuple[int, int]) -> None:
        self._said = ""
        self._count.update(styled((f"reading conversations: {step[0]:,} of {step[1]:,}", MUTED)))

    def _show_error(self, error: Exception) -> None:
        self._error.display = True
        self._error.show([styled((explain(error), ERROR))])
