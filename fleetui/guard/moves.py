"""Following a session to another project key, as when its agent enters a worktree.

The SDK writes the rest under the new key only. `guard` writes it under every key that the session
has had, and a `fleetui.move.v1` entry under each names the others, for whichever pod is next.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from fleetui.guard.history import Batch
from fleetui.guard.recent import Recent
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry

MOVE = "fleetui.move.v1"


class MoveRecord(Struct):
    """The keys of one session. Whoever delivers it first copies what only `source` has."""

    session: str
    """A fork may inherit the entry, and has not moved."""
    projects: list[str]
    source: str


def moves_in(key: Key, entries: Iterable[SdkEntry]) -> list[MoveRecord]:
    found = []
    for entry in entries:
        if entry.get("type") == MOVE:
            try:
                found.append(msgspec.convert(entry.get("move"), MoveRecord))
            except msgspec.ValidationError:
                continue  # It is not one that fleetui wrote.
    return [move for move in found if move.session == key.session]


def sources_in(key: Key, batches: Iterable[Batch]) -> list[Key]:
    """The streams that this one must catch up with before it takes these batches."""
    sources = (move.source for batch in batches for move in moves_in(key, batch))
    return [key._replace(project=name) for name in dict.fromkeys(sources) if name != key.project]


class Moves:
    """What one process knows of the keys of the sessions that it serves."""

    def __init__(self) -> None:
        self._latest_project = Recent[str, str]()
        self._projects = Recent[tuple[str, str], list[str]]()

    def other_keys(self, key: Key) -> list[Key]:
        projects = self._projects.get(key[:2], ())
        return [key._replace(project=name) for name in projects if name != key.project]

    def loaded(self, key: Key, entries: Sequence[SdkEntry]) -> None:
        if entries:
            self._latest_project[key.session] = key.project
        for move in moves_in(key, entries):
            self._link(key, move.projects)

    def records(self, key: Key, batch: Sequence[SdkEntry], loaded: Sequence[SdkEntry]) -> Batch:
        """The entry that goes with a batch if the session has moved, or its keys may differ."""
        source = self._latest_project.get(key.session, key.project)
        self._latest_project[key.session] = key.project
        if source != key.project and any(entry.get("type") == "relocated" for entry in batch):
            self._link(key, [source, *self._projects.get((source, key.session), ())])
        # A join by appending gives entries ids that the other keys lack.
        elif self.other_keys(key) and any("fleetuiCopyOf" in entry for entry in loaded):
            source = key.project
        else:
            return []
        move = MoveRecord(key.session, self._projects[key[:2]], source)
        return [{"type": MOVE, "move": msgspec.to_builtins(move)}]

    def forget(self, key: Key) -> None:
        self._projects.pop(key[:2], None)
        self._latest_project.pop(key.session, None)

    def _link(self, key: Key, projects: Iterable[str]) -> None:
        linked = sorted({key.project, *projects, *self._projects.get(key[:2], ())})
        for project in linked:
            self._projects[project, key.session] = linked
