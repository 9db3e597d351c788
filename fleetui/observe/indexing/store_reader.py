"""What the store holds, read like local files and only where it has changed."""

from collections.abc import Callable, Collection, Iterable
from zlib import crc32

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.layout import TRANSCRIPT, Place
from fleetui.harnesses.reading import Facts, Ledger, Reading
from fleetui.harnesses.wire import SNAPSHOT, Wrapped
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.index import Index, stream_path
from fleetui.observe.indexing.pace import Pacer
from fleetui.observe.indexing.scan import copy_facts
from fleetui.observe.indexing.source import Source, SourceRead
from fleetui.stores.backend import ABSENT, Backend, Key, StoreError, StreamUnreadable
from fleetui.stores.keys import set_apart

_WRAPPED = LineDecoder(Wrapped)
UNREAD = "unread"
"""A version that no stream has, so that one which could not be read is tried again."""


def harness_of(project: str) -> str:
    """The harness whose sessions are stored under a project key."""
    by_project = {harness.layout.STORE_PROJECT: name for name, harness in HARNESSES.items()}
    return by_project.get(project) or by_project[None]


def key_of(source: Source) -> Key:
    return Key(source.place.project, source.place.id, source.place.part)


def ref_of(key: Key) -> SessionRef:
    return SessionRef(harness_of(key.project), key.session)


def keys_for(family: Collection[Source], *, with_parts: bool) -> set[Key]:
    """Where the store may hold a session with these sources: its main keys, or all of them."""
    is_stored, keys = any(source.home is None for source in family), set()
    for source in family:
        place = source.place
        keys.add(key := Key(place.project, place.id, place.part if with_parts else ""))
        if not (is_stored or HARNESSES[source.harness].layout.STORE_PROJECT):
            keys.add(key._replace(project=set_apart(place.project)))
    return keys


def read_sdk_transcript(store: Backend, key: Key) -> Reading:
    """A stream that is stored as an SDK stores it, as it is now and without the index."""
    reading = Reading("", key.session, Facts())
    for page in store.read_pages(key):
        if not page.continued:
            reading = Reading("", key.session, Facts())
        lines = b"\n".join(page.entries)
        HARNESSES[harness_of(key.project)].reader.fold(reading, TRANSCRIPT, lines)
    return reading


class StoreReader:
    """Reads one stream at a time, a page at a time. It blocks for as long as the store takes."""

    def __init__(self, backend: Backend, index: Index) -> None:
        self.error: str | None = None
        """While this is set, `ledger` does not try the store."""
        self._backend = backend
        self._index = index

    def read(
        self,
        key: Key,
        modified: float | None,
        before: Source | None,
        *,
        whole: bool = False,
        on_edit: Callable[[SessionRef], object] | None = None,
    ) -> SourceRead | None:
        """Go on from `before` if the stream has only grown. None for one of no use to a reader.

        `on_edit` is called if text that `before` had read is no longer there.
        """
        harness = HARNESSES[harness_of(key.project)]
        if (kind := harness.layout.stored_kind(key.subpath)) is None:
            return None
        path = stream_path(self._backend.identity, *key)
        place = Place(key.project, key.session, key.subpath, kind)
        blank = Source(path, harness.name, None, place, Facts(), ABSENT, modified)
        try:
            return self._read_pages(replace(blank, facts=Facts()), before, whole, on_edit)
        except StreamUnreadable as error:
            # What was known of it stands, so that nothing is taken for lost.
            known = before or blank
            facts = replace(copy_facts(known.facts), error=str(error))
            source = replace(known, facts=facts, version=UNREAD)
            return SourceRead.of(source, Ledger(), continued=before is not None)

    def _read_pages(
        self,
        source: Source,
        before: Source | None,
        whole: bool,
        on_edit: Callable[[SessionRef], object] | None,
    ) -> SourceRead:
        earlier = self._index.ledger(before) if before and not whole else None
        known, added, continued, old_text = list[str](), Ledger(), False, 0
        if before and earlier:
            source.facts, source.position = copy_facts(before.facts), before.position
            source.offset, source.anchor = before.offset, before.anchor
            known, continued, source.facts.error = list(earlier.ids), True, None
            source.pace = before.pace
        pacer = Pacer(source)
        for page in self._backend.read_pages(key_of(source), source.position):
            if not page.continued:
                source.facts, source.offset, source.anchor = Facts(), 0, 0
                known, added, continued, old_text = [], Ledger(), False, 0
                source.pace = None
                pacer = Pacer(source)
            if before and not continued:
                old_text = _checksum(
                    page.entries[: max(before.offset - source.offset, 0)], old_text
                )
            new = _fold(source, pacer, page.entries, known)
            known += new.ids
            added.ids += new.ids
            added.turn_ends += new.turn_ends
            added.chain += new.chain
            source.version, source.position = page.version, page.position
        is_reread = before and before.is_transcript and not continued
        if on_edit and before and is_reread and old_text != before.anchor:
            on_edit(before.owner)
        return SourceRead.of(source, added, continued, pacer.finish())

    def ledger(self, source: Source) -> Ledger:
        """A stream's entries. Raises `StoreError` if the index lacks them and the store is down."""
        if (ledger := self._index.ledger(source)) is not None:
            return ledger
        if self.error:  # Waiting for a hung store once for each session would freeze the watch.
            raise StoreError(self.error)
        try:
            again = self.read(key_of(source), source.modified, None)
        except StoreError as error:
            self.error = str(error)
            raise
        assert again is not None
        # Anything else is news, for whoever looks at the store next.
        if replace(again.source, pace=source.pace) == source:
            self._index.save_ledger(again)
        return again.ledger


def _fold(source: Source, pacer: Pacer, entries: list[bytes], known: Iterable[str]) -> Ledger:
    """Take a page into a source, and return what it adds to the ledger."""
    harness, kind = HARNESSES[source.harness], source.place.kind
    reading = Reading(source.path, source.place.id, source.facts, lambda: known)
    if harness.layout.STORE_PROJECT is None:
        pacer.fold(reading, b"\n".join((*entries, b"")))
    else:
        reading = _fold_wrapped(harness.name, kind, pacer, reading, entries)
    source.facts = reading.facts
    source.offset, source.anchor = source.offset + len(entries), _checksum(entries, source.anchor)
    return reading.added


def _checksum(entries: list[bytes], start: int = 0) -> int:
    for entry in entries:
        start = crc32(entry, start)
    return start


def _fold_wrapped(
    harness: str, kind: str, pacer: Pacer, reading: Reading, entries: list[bytes]
) -> Reading:
    """Fold lines by the identities that they were stored with, or else the last snapshot."""
    reader = HARNESSES[harness].reader
    wrapped = _WRAPPED.entries(b"\n".join(entries), reading.note_damage)
    if snapshots := [entry for entry in wrapped if entry.type == SNAPSHOT]:
        reading = Reading(snapshots[-1].path or reading.path, reading.session_id, Facts())
        reader.fold(reading, kind, snapshots[-1].content)
        return reading
    lines = {line.uuid: line for line in wrapped if line.uuid and not reading.knows(line.uuid)}
    count = reading.facts.entries + len(lines)
    pacer.fold(reading, b"\n".join((*(line.content for line in lines.values()), b"")))
    reading.added.ids, reading.facts.entries = list(lines), count
    return reading
