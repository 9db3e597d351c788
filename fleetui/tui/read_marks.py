"""Telling when a person has read what an agent finished with."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING

from fleetui import log
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session

if TYPE_CHECKING:
    from fleetui.tui.board import Board

READ_AFTER = 1.5
_SHOW_ITS_WORDS = ("Terminal", "Transcript")


class ReadMarks:
    """A session is read when its pane is opened in full, or the cursor leaves it after a while.

    A cursor that only rests on it proves nothing, since nobody may be at the screen.
    """

    def __init__(self, board: Board) -> None:
        self._board = board
        self._shown: Session | None = None
        self._since = 0.0
        self._was_open = False

    def sync(self) -> None:
        board, before = self._board, self._shown
        session, is_open = board.list.session, board.has_class("zoomed")
        has_moved = not (before and session and before.ref == session.ref)
        if before and board.panes.current in _SHOW_ITS_WORDS:
            has_left = has_moved and time.monotonic() >= self._since + READ_AFTER
            if has_left or is_open != self._was_open:
                board.run_worker(partial(self._mark, before), thread=True)
        self._shown, self._was_open = session if session and session.unread else None, is_open
        if has_moved:
            self._since = time.monotonic()

    def _mark(self, session: Session) -> None:
        with log.tolerating(f"marking {session.id} as read", *FAILURES):
            self._board.operators.of_agent(session).mark_read(session)
