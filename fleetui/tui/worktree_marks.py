"""Whether the worktrees of the rows in view are dirty or ahead. git is asked in the background."""

import asyncio
import time
from collections.abc import Callable, Iterable

from fleetui import log
from fleetui.actions.operators import Operators
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session

_REST = 2.0
_TRUSTED_FOR = 20.0
"""A person may commit by hand, which no session shows. So it is asked again when they look."""


class WorktreeMarks:
    """Asks again when a row's state changes, or after a key. An idle screen runs no git."""

    def __init__(self, operators: Operators, on_change: Callable[[], object]) -> None:
        self.marks: dict[str, str] = {}
        """By the path of a worktree on this host."""
        self._operators, self._on_change = operators, on_change
        self._asked: dict[str, tuple[object, float]] = {}
        self._due: dict[str, Session] = {}
        self._task: asyncio.Task[None] | None = None

    def look_at(self, sessions: Iterable[Session], *, by_a_person: bool = False) -> None:
        now, latest = time.monotonic(), dict[str, Session]()
        for row in sorted(filter(self._has_mark, sessions), key=lambda row: row.updated_at or 0):
            latest[row.worktree or ""] = row
        for path, row in latest.items():
            version = row.state, row.state != "working" and row.updated_at
            asked_of, asked_at = self._asked.get(path, (None, 0.0))
            if version != asked_of or (by_a_person and now > asked_at + _TRUSTED_FOR):
                self._asked[path], self._due[path] = (version, now), row
        if self._due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._ask())

    def of(self, row: Session) -> str:
        return self.marks.get(row.worktree or "", "") if self._has_mark(row) else ""

    def _has_mark(self, row: Session) -> bool:
        is_in_hand = (row.pid or row.ticket_current) and not row.archived
        return bool(is_in_hand and row.repo and self._operators.is_here(row.host))

    async def _ask(self) -> None:
        while due := self._due:
            self._due = {}
            for path, row in due.items():
                mark = await asyncio.to_thread(self._read, row)
                if self.marks.get(path, "") != mark:
                    self.marks[path] = mark
                    self._on_change()
            await asyncio.sleep(_REST)

    def _read(self, row: Session) -> str:
        with log.tolerating("asking git about a worktree", *FAILURES):
            return self._operators.here.worktree_changes(row, with_commits=False).mark
        return ""

    def close(self) -> None:
        if self._task:
            self._task.cancel()
