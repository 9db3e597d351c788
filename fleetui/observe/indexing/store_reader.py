"""What the store holds, read like local files and only where it has changed."""

import time
from collections.abc import Collection
from threading import Lock
from zlib import crc32

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.layout import Place
from fleetui.harnesses.reading import Facts, Ledger, Reading
from fleetui.harnesses.wire import SNAPSHOT, Wrapped
from fleetui.observe.cursor import Cursor
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.scan import copy_facts
from fleetui.observe.indexing.source import Source, SourceRead, pack_ids
from fleetui.observe.indexing.store_memory import GoneStream, StoreMemory
from fleetui.stores.backend import ABSENT, Backend, Key, Stamp, StoreError

_WRAPPED = LineDecoder(Wrapped)
_STREAMS_PER_SAVE = 100


class StoreAnswer(Struct):
    """The outcome of asking the store."""

    asked_at: float
    sessions: Collection[Key] | None
    """The sessions that were asked about; None for all."""
    changed: list[Source] = []
    removed: list[Source] = []
    error: str | None = None
    has_lost_entries: bool = False
    """The mirror states may have news of what the store no longer holds."""


def harness_of(project: str) -> str:
    """The harness whose sessions are stored under a project key."""
    by_project = {harness.layout.STORE_PROJECT: name for name, harness in HARNESSES.items()}
    return by_project.get(project) or by_project[None]


def key_of(source: Source) -> Key:
    return Key(source.place.project, source.place.id, source.place.part)


class StoreReader:
    """Keeps a `Source` for each stored stream. `ask` blocks for as long as the store takes."""

    def __init__(self, backend: Backend, index: Index, memory: StoreMemory | None = None) -> None:
        """Only with a `memory` is anything made of what the store no longer holds."""
        self.backend = backend
        self._memory = memory
        self._index = index
        self._lock = Lock()
        self._error: str | None = None
        self._sources = {
            key_of(source): source for source in index.sources(backend.identity).values()
        }
        self._is_new = not self._sources

    @property
    def is_empty(self) -> bool:
        return not self._sources

    @property
    def hides_edits(self) -> bool:
        return self._memory is not None and self._memory.facts.hides_edits

    def last_known(self) -> list[Source]:
        return list(self._sources.values())

    def ask(
        self,
        sessions: Collection[Key] | None,
        local: Collection[Key] = (),
        read_again: Collection[Key] = (),
    ) -> StoreAnswer:
        """Catch up with some sessions or all. A store that cannot list is asked about `local`.

        The streams in `read_again` are read whole whatever their version, in case of an edit.
        """
        answer = StoreAnswer(time.time(), sessions)
        with self._lock:
            try:
                stamps = self._stamps(sessions, local)
                # Only all the sessions together tell a deletion from a flush.
                if sessions is not None and self._is_any_gone(sessions, stamps):
                    answer.sessions, stamps = None, self._stamps(None, {*local, *sessions})
                self._catch_up(answer, stamps, read_again)
            except StoreError as error:
                answer.error = str(error)
            except Exception as error:  # A user's adapter may answer anything.
                answer.error = f"its answer was not understood ({type(error).__name__}: {error})"
            self._error = answer.error
            if self._memory:
                self._memory.erase_edited_text(self._index)
        return answer

    def _is_any_gone(self, sessions: Collection[Key], stamps: dict[Key, Stamp]) -> bool:
        asked = {key[:2] for key in sessions}
        return any(key[:2] in asked for key in self._sources.keys() - stamps.keys())

    def _stamps(self, sessions: Collection[Key] | None, local: Collection[Key]) -> dict[Key, Stamp]:
        if sessions is not None:
            return self.backend.stamps(sessions)
        if self.backend.enumerable:
            return self.backend.list_all()
        known = {*local, *self._sources}
        fixed = filter(None, (harness.layout.STORE_PROJECT for harness in HARNESSES.values()))
        stamps = self.backend.list_all({*fixed, *(key.project for key in known)})
        return stamps | self.backend.stamps(known - stamps.keys())

    def _catch_up(
        self, answer: StoreAnswer, stamps: dict[Key, Stamp], read_again: Collection[Key]
    ) -> None:
        reads: list[SourceRead] = []
        absent = list(self._sources.keys() - stamps.keys()) if answer.sessions is None else []
        kept = [self._sources[key] for key in stamps if key in self._sources]
        memory = self._memory
        if memory:
            memory.begin_listing()
        if memory and self._is_new and answer.sessions is None and self.backend.enumerable:
            memory.first_listing(stamps)
            self._is_new, answer.has_lost_entries = False, True
        try:
            for key, stamp in stamps.items():
                before = self._sources.get(key)
                if before and before.version == stamp.version and key not in read_again:
                    continue
                read = self._read(key, stamp.modified, before, whole=key in read_again)
                if read and read.source.version == ABSENT:
                    continue  # It has gone since it was listed, which the next listing will show.
                if read and read.source != before:
                    if before and not read.continued:
                        self._compare_with_before(answer, before, read)
                    self._sources[key] = read.source
                    answer.changed.append(read.source)
                    reads.append(read)
                if len(reads) >= _STREAMS_PER_SAVE:
                    self._index.save(self.backend.identity, reads)
                    reads = []
            if memory:
                memory.end_listing({key: self._gone(key) for key in absent}, kept)
            answer.removed = [self._sources.pop(key) for key in absent]
            answer.has_lost_entries |= bool(absent)
        finally:
            self._index.save(
                self.backend.identity, reads, [source.path for source in answer.removed]
            )

    def _compare_with_before(self, answer: StoreAnswer, before: Source, read: SourceRead) -> None:
        if not before.is_transcript or before.facts.digest == read.source.facts.digest:
            return
        # Without the earlier ledger, another process has read it first, and remembered.
        earlier = self._index.ledger(before)
        if earlier is None or not read.ids.startswith(pack_ids(earlier.ids)):
            answer.has_lost_entries = True
            if self._memory and earlier:
                self._memory.stream_was_replaced(before, earlier.ids, read)

    def _gone(self, key: Key) -> GoneStream:
        source = self._sources[key]
        ledger = self._index.ledger(source) if source.is_transcript else None
        return GoneStream(source, ledger.ids if ledger else [])

    def _read(
        self, key: Key, modified: float | None, before: Source | None, *, whole: bool = False
    ) -> SourceRead | None:
        harness = HARNESSES[harness_of(key.project)]
        kind = harness.layout.stored_kind(key.subpath)
        if kind is None:
            return None
        earlier = self._index.ledger(before) if before and not whole else None
        page = self.backend.read(key, str(before.version) if before and earlier else ABSENT)
        facts = copy_facts(before.facts) if before and page.continued else Facts()
        path = "/".join((f"store:{self.backend.identity}", *key))
        known = earlier.ids if earlier and page.continued else []
        reading = Reading(path, key.session, facts, lambda: known)
        if harness.layout.STORE_PROJECT is None:
            harness.reader.fold(reading, kind, b"\n".join(page.entries))
        else:
            reading = _fold_wrapped(harness.name, kind, reading, page.entries)
        place = Place(key.project, key.session, key.subpath, kind)
        source = Source(path, harness.name, None, place, reading.facts, page.version, modified)
        start = before.cursor if before and page.continued else Cursor()
        source.offset = start.offset + len(page.entries)
        source.anchor = _checksum(page.entries, start.anchor)
        reread = before if before and before.is_transcript and not page.continued else None
        if self._memory and reread and _checksum(page.entries[: reread.offset]) != reread.anchor:
            self._memory.text_was_edited(reread.owner)
        return SourceRead.of(source, reading.added, page.continued)

    def ledger(self, source: Source) -> Ledger:
        """A stream's entries. Raises `StoreError` if the index lacks them and the store is down."""
        if (ledger := self._index.ledger(source)) is not None:
            return ledger
        if self._error:  # Waiting for a hung store once for each session would freeze the watch.
            raise StoreError(self._error)
        try:
            again = self._read(key_of(source), source.modified, None)
        except StoreError as error:
            self._error = str(error)
            raise
        assert again is not None
        self._index.save(self.backend.identity, [again])
        return again.ledger


def _checksum(entries: list[bytes], start: int = 0) -> int:
    for entry in entries:
        start = crc32(entry, start)
    return start


def _fold_wrapped(harness: str, kind: str, reading: Reading, entries: list[bytes]) -> Reading:
    """Fold lines by the identities that they were stored with, or else the last snapshot."""
    reader = HARNESSES[harness].reader
    wrapped = _WRAPPED.entries(b"\n".join(entries), reading.note_damage)
    if snapshots := [entry for entry in wrapped if entry.type == SNAPSHOT]:
        reading = Reading(snapshots[-1].path or reading.path, reading.session_id, Facts())
        reader.fold(reading, kind, snapshots[-1].content)
        return reading
    lines = {line.uuid: line for line in wrapped if line.uuid and not reading.knows(line.uuid)}
    count = reading.facts.entries + len(lines)
    reader.fold(reading, kind, b"\n".join(line.content for line in lines.values()))
    reading.added.ids, reading.facts.entries = list(lines), count
    return reading
