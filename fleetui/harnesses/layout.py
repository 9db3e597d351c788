"""The `layout` facet: which files in a harness's home belong to which session."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

TRANSCRIPT = "transcript"
SUBAGENTS = "subagents/"
"""Starts the `part` of a subagent that has no id of its own."""
SNAPSHOTS = "files/"
"""Starts the `part` of every file that is not a transcript."""
UUID = r"[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"


class Place(Struct, frozen=True, gc=False, array_like=True):
    """What a file is. In a store, its key is (`project`, `id`, `part`)."""

    project: str
    id: str
    """Empty for a file that describes many sessions, or a transcript whose name does not tell."""
    part: str = ""
    """Empty for the main transcript."""
    kind: str = TRANSCRIPT
    """Tells the harness's reader what is in the file."""


class Layout(Protocol):
    """The facet's module."""

    HOME_VARIABLE: str
    HOME_FOLDER: str
    """The home's name under $HOME when the variable is not set."""
    TEMPORARY_HOMES: tuple[str, ...]
    """Globs, under the temporary directory, of homes that are deleted when their run ends."""
    FOLDERS: tuple[str, ...]
    """The folders of a home that hold sessions."""
    REGISTRIES: tuple[str, ...]
    """The files and folders of a home that change when a process takes or leaves a session."""
    STORE_PROJECT: str | None
    """The one project key for all its sessions, such as `fleetui.codex`. None is for Claude Code
    alone, whose SDK has a key for each cwd."""
    SPARE_TRANSCRIPT: str | None
    """A file beside a session's others, which is read in place of a transcript that has gone."""

    def is_home(self, folder: str) -> bool:
        """Whether this folder is a home of this harness rather than of another."""

    def descends(self, names: Sequence[str]) -> bool:
        """Whether the folder at this path within a home can hold session files."""

    def place(self, names: Sequence[str]) -> Place | None:
        """What the file at this path within a home is, if it is part of a session."""

    def owner(self, path: str) -> str | None:
        """The session of a transcript whose `place` has no id. Asked only of such a one."""

    def stored_kind(self, part: str) -> str | None:
        """The kind of file that this subpath of a store mirrors, if the reader has use for it."""

    def retention(self, home: str) -> float | None:
        """Seconds after its last write at which the harness deletes a transcript."""
