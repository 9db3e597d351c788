"""The line in which filters are typed. Words are also looked for in what was said."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Input, Static

from fleetui.model.errors import FAILURES, UsageError, explain
from fleetui.model.filters import Filter
from fleetui.model.session import SessionRef
from fleetui.tui.bars import Bar
from fleetui.tui.finder import MOST_HITS, Finder
from fleetui.tui.ink import ERROR, KEY, MUTED, ink

if TYPE_CHECKING:
    from fleetui.tui.board import Board

_PLACEHOLDER = "words, or state: mirror: harness: host: repo: ticket: age:<2h"
_REFRESH = 2.0


class FilterBar(HorizontalGroup):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self.input = Input(placeholder=_PLACEHOLDER, compact=True, select_on_focus=False)
        self._board = board
        self._count, self._complaint = Static(), Bar(id="complaint")
        self._finder = Finder(
            board.operators, lambda step: self.call_later(self._show_progress, step)
        )
        self._is_searching = self._is_stale = False
        self._applied = ""

    def compose(self) -> ComposeResult:
        yield from (Static(ink(("/", KEY))), self.input, self._count, self._complaint)

    def on_mount(self) -> None:
        self.input.cursor_blink = self._complaint.display = False
        self.screen.set_focus(self.input)
        self.set_interval(_REFRESH, self._refresh)
        self.watch(self._board.list, "scroll_y", self._search_again, init=False)

    def on_unmount(self) -> None:
        self._finder.close()

    def on_input_changed(self) -> None:
        try:
            wanted = Filter.parse([typed := self.input.value])
        except UsageError as error:
            self._complain(error)
            return
        self._complaint.display = False
        roster = self._board.roster
        # The last search's hits stay until the next one's come, so the list does not blink.
        before, self._applied = self._applied, typed
        adds_to_words = typed.startswith(before) and ":" not in typed[before.rfind(" ") + 1 :]
        roster.narrow(wanted, roster.hits if wanted.words else (), further=adds_to_words)
        roster.matches = roster.matches if wanted.words else {}
        self._board.rearranged()
        self._show_count()
        self._search_again()

    def on_input_submitted(self) -> None:
        if self.input.value.strip():
            self.screen.set_focus(self._board.list)
        else:
            self.close()

    def close(self) -> None:
        board = self._board
        board.filter_bar, board.roster.matches = None, {}
        board.roster.narrow(None)
        board.list.sync()
        board.set_focus(board.list)
        board.sync()
        self.remove()

    def _refresh(self) -> None:
        if self._finder.note_changes(self._board.roster.revision):
            self._show_count()
            self._search_again()

    def _search_again(self) -> None:
        self._is_stale = True
        if not self._is_searching:
            self._is_searching = True
            self.run_worker(self._search())

    async def _search(self) -> None:
        """One search at a time: keys typed meanwhile are answered by the next."""
        roster = self._board.roster
        try:
            while self._is_stale and (wanted := roster.filter) and wanted.words:
                self._is_stale = False
                hits = await self._finder.rank(wanted, list(roster.sessions.values()))
                if wanted is roster.filter:
                    await self._show_hits(wanted, hits)
        except FAILURES as error:
            self._complain(error)
        self._is_searching = False

    async def _show_hits(self, wanted: Filter, hits: list[SessionRef]) -> None:
        board, roster = self._board, self._board.roster
        if hits != list(roster.hits):
            is_on_top = board.list.cursor == next(
                (line.ref for line in roster.lines if line.ref), None
            )
            roster.narrow(wanted, hits, further=True)
            board.list.sync(to_top=is_on_top and self.input.has_focus)
            board.sync()
        self._show_count()
        in_view = [session for session in board.list.in_view if session.ref in roster.hits]
        matches = await self._finder.matches(wanted, in_view)
        if wanted is roster.filter:
            roster.matches = matches
            board.list.repaint()
            board.deck.show_match()

    def _show_count(self) -> None:
        roster = self._board.roster
        shown, total = roster.shown_count, len(roster.sessions)
        is_cut_short = len(roster.hits) == MOST_HITS and shown < total
        self._count.update(ink((f"{'the best ' * is_cut_short}{shown:,} of {total:,}", MUTED)))

    def _show_progress(self, step: tuple[int, int]) -> None:
        self._count.update(ink((f"reading conversations: {step[0]:,} of {step[1]:,}", MUTED)))

    def _complain(self, error: Exception) -> None:
        self._complaint.display = True
        self._complaint.show([ink((explain(error), ERROR))])
