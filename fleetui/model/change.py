"""What a sync, repair, restore or removal would do to one session, or has done."""

from typing import Literal

from msgspec import Struct

MirrorAction = Literal["sync", "repair", "restore", "rm"]
Keep = Literal["local", "store"]
Settlement = Literal["local", "store", "both"]
"""What a person can keep of a conversation that has diverged."""
ChangeOutcome = Literal["planned", "done", "unchanged", "queued", "refused", "failed"]


class Side(Struct):
    """One branch of a conversation that has diverged."""

    name: Keep
    where: list[str]
    """The homes that hold it, and the store's label if that does."""
    entries: int
    own: list[str]
    """The identities of the main transcript's entries that are on this branch alone."""


class Change(Struct, kw_only=True):
    """The report of one action on one session's copies, as `--json` prints it."""

    action: MirrorAction
    harness: str
    id: str
    title: str | None = None
    outcome: ChangeOutcome = "unchanged"
    """A preview is `planned` if there is anything to do now, and `queued` if all must wait."""
    reason: str | None = None
    """Why it is queued, refused or failed."""
    steps: list[str] = []
    warnings: list[str] = []
    entries: int = 0
    """How many are added, written out or deleted."""
    rejoined: bool = False
    """Turns that a resume would have forgotten are put back on the chain."""
    sides: list[Side] = []
    """The branches to choose from, where a person must."""
    only_copy: bool = False
    """A removal deletes entries that no lasting home holds."""
    path: str | None = None
    """The restored transcript."""
    backup: str | None = None
    forks: list[str] = []
    """The ids of the new sessions that keep the branches that were not chosen."""
