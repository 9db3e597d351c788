"""Keeping the text that search looks in up to date with the transcripts. It is a cache."""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import msgspec

from fleetui.files import taking_turns
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import Cursor
from fleetui.observe.indexing.parallel import read_all
from fleetui.observe.indexing.source import Source
from fleetui.state.context import Context
from fleetui.state.database import discard_cache
from fleetui.state.folders import search_lock
from fleetui.state.search_text import NewPassage, SearchText, text_path
from fleetui.stores.backend import StoreError
from fleetui.transcripts.passages import Passage, SpokenText, read_file, read_stored

_decode_cursor = msgspec.msgpack.Decoder(Cursor).decode
_decode_said = msgspec.msgpack.Decoder(list[SpokenText]).decode

DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError)


class Searchable(NamedTuple):
    """A transcript to search, and the session in which its hits are shown."""

    session: SessionRef
    source: Source
    subagent: str | None


class SearchIndex:
    """The text of every transcript. It belongs to one thread, and its file to all processes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._path = text_path(context.path("cache"))
        self.unwanted: set[str] = set()
        """Files that are indexed, but in a home that these settings do not name."""
        self._open()

    def _open(self) -> None:
        try:
            self.text = SearchText(self._path)
        except sqlite3.DatabaseError as error:
            self.start_over(error)

    def start_over(self, damage: Exception) -> None:
        discard_cache(self._path, damage)
        self._open()

    def catch_up(
        self,
        wanted: Mapping[str, Searchable],
        progress: Callable[[tuple[int, int]], None] | None,
        only: Collection[SessionRef],
    ) -> str | None:
        """Read what is new in these sources. Returns the store's error, if it left any unread.

        `wanted` has the sources of the sessions in `only`, and no others are looked at.
        """
        with self._alone():
            cursors, gone = {}, []
            unwanted = self.unwanted - wanted.keys()
            for path, harness, session, mark in self.text.marks(only):
                if (searchable := wanted.get(path)) and searchable.session == (harness, session):
                    cursors[path] = _decode_cursor(mark)
                elif os.path.exists(path) and not searchable:
                    unwanted.add(path)
                else:
                    gone.append(path)
            self.unwanted = unwanted
            self.text.drop(gone)
            stale = [
                (source, cursor)
                for path, (_, source, _) in wanted.items()
                if not (cursor := cursors.get(path)) or cursor.version != source.version
            ]
            done = 0
            try:
                for passages in self._read(stale):
                    self._save(passages, wanted)
                    done += sum(not passage.unfinished for passage in passages)
                    if progress:
                        progress((done, len(stale)))
            except StoreError as error:
                return str(error)
        return None

    def _read(self, stale: list[tuple[Source, Cursor | None]]) -> Iterator[list[Passage]]:
        files = [(source, cursor) for source, cursor in stale if source.home]
        sources = {source.path: source for source, _ in files}
        while reading := files:
            files = []
            for passages in read_all(reading, _unread, _read_file, Passage):
                files += (
                    (sources[passage.path], passage.cursor)
                    for passage in passages
                    if passage.unfinished
                )
                yield passages
        was_rewritten = False
        for source, cursor in stale:
            if source.home is None:
                yield [passage := read_stored(self._context.store, source, cursor)]
                was_rewritten |= cursor is not None and not passage.continued
        if was_rewritten:  # It may have been redacted.
            self.text.wipe()

    def _alone(self) -> AbstractContextManager[None]:
        """A second process waits for the first to finish, and then has nothing to read."""
        return taking_turns(search_lock(self._context))

    def _save(self, passages: list[Passage], wanted: Mapping[str, Searchable]) -> None:
        marks = [
            (passage.path, *wanted[passage.path].session, msgspec.msgpack.encode(passage.cursor))
            for passage in passages
        ]
        new = (NewPassage(p.path, p.folded, p.said) for p in passages if p.said)
        with self.text.database.transaction():
            self.text.drop([passage.path for passage in passages if not passage.continued])
            self.text.add(marks, new)

    def said(self, path: str) -> Iterator[SpokenText]:
        """A source's text, as it was written."""
        for original in self.text.originals(path):
            yield from _decode_said(original)

    def close(self) -> None:
        self.text.close()


def _unread(job: tuple[Source, Cursor | None]) -> int:
    source, cursor = job
    return max(0, source.offset - (cursor.offset if cursor else 0))


def _read_file(job: tuple[Source, Cursor | None]) -> Passage:
    return read_file(*job)
