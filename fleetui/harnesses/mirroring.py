"""The `mirroring` facet: which of a session's files travel to a store, and how they come back."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from fleetui.files import is_own_draft
from fleetui.harnesses.layout import Place
from fleetui.model.difference import Difference


class Entry(Struct, gc=False, eq=False):
    """One entry as a store holds it. Bookkeeping and snapshots of files have no identity.

    Its text may be on disk, so never gather the texts of a whole stream.
    """

    in_memory: bytes
    id: str | None = None
    parent: str | None = None

    @property
    def text(self) -> bytes:
        return self.in_memory

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.text == other.text

    def __ne__(self, other: object) -> bool:
        return not self == other


Content = Callable[[], Iterable[bytes]]
"""Gives a file's bytes in pieces, as often as it is called. No piece ends within a line."""
_RUN_BYTES = 1 << 20


class File(Struct, frozen=True):
    """One of a session's files, and the stream in a store that mirrors it."""

    path: str
    """Within its home."""
    place: Place
    replaced: bool = False
    """It is rewritten rather than appended to, so it travels whole."""


class Fork(Struct):
    """What is needed to give a copy of a session a new id."""

    old_id: str
    new_id: str
    title: str
    shared: set[str]
    """The entries that the old session keeps too, and has paid for."""


Transcripts = Mapping[str, Sequence[Entry]]
"""One copy's transcripts of one id, by part."""


class Mirroring(Protocol):
    """The facet's module."""

    SHARED_FILES: frozenset[str]
    """Files that describe many sessions: what is unpacked for one is added at their end."""

    def transcripts(self, home: str, session_id: str) -> list[str]:
        """Find a session's own transcripts, and those of subagents with ids of their own."""

    def files(self, home: str, transcript: str) -> list[File]:
        """One such transcript and all that goes with it. Never a login, nor a link to one.

        If the transcript is gone, another file that the layout places in its session is given.
        """

    def pack(self, file: File, content: bytes, position: int) -> list[Entry]:
        """The entries for a replaced file, or for whole lines that follow `position` others."""

    def parse(self, text: bytes) -> Entry | None:
        """An entry from a store; None if it is damaged."""

    def folder(self, project: str, main: Sequence[Entry]) -> str:
        """The folder, named after its cwd, in which a home keeps the session with these entries."""

    def unpack(self, place: Place, entries: Sequence[Entry], folder: str) -> dict[str, Content]:
        """A stream's files by their paths in a home. Nothing, if they are not that session's."""

    def one_chain(self, first: Transcripts, other: Transcripts) -> bool:
        """Whether two copies are parts of one conversation, rather than two branches of it."""

    def fork(self, files: Mapping[str, Content], fork: Fork) -> dict[str, Content]:
        """A session's files as those of a new session."""


def regular_files(
    home: str, folder: str, follows: Callable[[str], bool] = lambda link: False
) -> Iterator[str]:
    """The files anywhere in a folder of a home, by their paths in that folder.

    A link to a file is among them only if `follows` says so of its whole path.
    """
    top = os.path.join(home, folder)
    if os.path.islink(top):
        return
    for parent, _, names in os.walk(top):
        for name in sorted(names):
            path = os.path.join(parent, name)
            within = path[len(top) + 1 :]
            is_file = within.isprintable() and not is_own_draft(name) and os.path.isfile(path)
            if is_file and (not os.path.islink(path) or follows(path)):
                yield within


def in_one_piece(content: bytes) -> Content:
    return lambda: [content]


def texts_in_runs(entries: Iterable[Entry]) -> Iterator[list[bytes]]:
    """About a megabyte at a time."""
    run, size = [], 0
    for entry in entries:
        run.append(text := entry.text)
        if (size := size + len(text)) >= _RUN_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def difference_of(ours: Iterable[Entry], theirs: Iterable[Entry]) -> Difference:
    return Difference(
        (entry.id for entry in ours if entry.id), (entry.id for entry in theirs if entry.id)
    )
