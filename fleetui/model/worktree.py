"""How a worktree stands, and what closing its work out would do."""

from typing import NamedTuple

from msgspec import Struct

from fleetui.model.session import SessionRef
from fleetui.model.text import count


class ChangedFile(NamedTuple):
    """A path in a worktree, with git's letters for what has happened to it."""

    how: str
    path: str


class WorktreeChanges(Struct):
    """A worktree beside its repository's default branch."""

    uncommitted: list[ChangedFile]
    """Untracked files included."""
    ahead: int
    base: str
    committed: list[ChangedFile] = []

    @property
    def mark(self) -> str:
        return ("±" if self.uncommitted else "") + (f"↑{self.ahead}" if self.ahead else "")

    @property
    def summary(self) -> str:
        dirty = f"{count(len(self.uncommitted), 'file')} not committed" if self.uncommitted else ""
        ahead = f"{count(self.ahead, 'commit')} ahead of {self.base}" if self.ahead else ""
        return ", ".join(filter(None, (dirty or "clean", ahead)))


class FinishPlan(Struct, kw_only=True):
    """What `finish` will do, or has done."""

    worktree: str
    branch: str | None
    """It is kept."""
    sessions: list[SessionRef]
    """Those that are archived."""
    stops: list[SessionRef]
    ignored: list[str]
    """Files and folders that go with the worktree, and that git could not give back."""

    @property
    def steps(self) -> list[str]:
        kept = f"; the branch {self.branch} is kept" if self.branch else ""
        return [
            *(f"Stop {ref.harness} {ref.id}." for ref in self.stops),
            f"Remove the worktree {self.worktree}{kept}.",
            f"Archive {count(len(self.sessions), 'session')}, keeping the conversation.",
        ]
