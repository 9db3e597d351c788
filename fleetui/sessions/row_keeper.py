"""Where each row goes once it is made, and which rows are still to be made."""

from math import inf

from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.index import Ranks
from fleetui.sessions.row_set import RowSet
from fleetui.sessions.saved_rows import FinishedRow, Position
from fleetui.state.erasure import URGENT

UNFINISHED = 2 * URGENT
"""The rank of a row that was made and could not be saved: it may well be live, or in alarm."""
_TOP = inf, "", ""


class RowKeeper:
    """Holds unfinished rows, saves finished ones, and collects what has changed."""

    def __init__(self) -> None:
        self.rows = RowSet()
        self.changed: dict[SessionRef, Session | None] = {}
        """For the caller to take and clear. None is a row that has gone."""
        self.saved_to = Position(0, 0)
        self._finished: dict[SessionRef, FinishedRow | None] = {}
        self._owed: Ranks = {}
        """The sessions that the file has to list as unfinished, before it moves on."""
        self._next: tuple[float, str, str] | None = _TOP

    def owe(self, ranks: Ranks) -> None:
        if self.rows.saved:
            self._owed |= ranks

    def hold(self, ref: SessionRef, row: Session | None) -> None:
        held = self.rows.held
        if ref not in held or ref in self._finished:
            self._finished.pop(ref, None)
            self.owe({ref: UNFINISHED})
        if ref not in held or held[ref] != row:
            held[ref] = self.changed[ref] = row

    def finish(self, ref: SessionRef, finished: FinishedRow | None) -> None:
        """It is told of even if the file has it, which may be by another process's doing."""
        self.rows.held[ref] = self.changed[ref] = finished.row if finished else None
        self._finished[ref] = finished
        self._owed.pop(ref, None)

    def dismiss(self, ref: SessionRef) -> None:
        """It is a subagent, which has no row of its own."""
        if ref in self.rows or ref in self.rows.held:
            self.finish(ref, None)
        elif self.rows.saved:
            self._finished[ref] = None
            self._owed.pop(ref, None)

    def save(self, now: Position, *, even_if_none: bool = False) -> bool:
        """What cannot be saved stays in memory, and is tried again with the next."""
        saved, finished = self.rows.saved, self._finished
        if not (saved and (finished or (even_if_none and (self._owed or now != self.saved_to)))):
            return bool(saved)
        if not saved.save(finished, self._owed, self.saved_to, now):
            return False
        for ref in finished:
            self.rows.held.pop(ref, None)
        self.saved_to, self._finished, self._owed = now, {}, {}
        return True

    def start_backlog_again(self) -> None:
        self._next = _TOP

    def has_backlog(self, least_rank: float) -> bool:
        return bool(self.rows.saved and self._next and self._next[0] >= least_rank)

    def take_backlog(self, least_rank: float, most: int) -> Ranks:
        """The next of the sessions that the file lists as unfinished."""
        if not (self.rows.saved and self._next and self.has_backlog(least_rank)):
            return {}
        found = self.rows.saved.unfinished(self._next, most)
        due = [mark for mark in found if mark[0] >= least_rank]
        if len(due) == most:
            self._next = due[-1]
        elif len(due) < len(found):  # Just above the first that is not due.
            self._next = found[len(due)][0], "\U0010ffff", ""
        else:
            self._next = None
        return {SessionRef(harness, id): rank for rank, id, harness in due}
