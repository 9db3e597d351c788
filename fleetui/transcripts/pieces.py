"""The byte ranges that make up a conversation, and finding them for an arrangement."""

from collections.abc import Mapping
from typing import NamedTuple

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Ledger
from fleetui.model.message import OtherCopy
from fleetui.observe.cursor import Unreadable
from fleetui.observe.indexing.source import Source
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from fleetui.transcripts.arrangement import Arrangement, Stretch
from fleetui.transcripts.line_reader import LineReader
from fleetui.verdicts.copies import kind_of

_OTHER_COPY_UNREAD = "Another copy holds more of it, but cannot be read."
_CHANGED = "It changed while it was being read, so turns may be missing or out of order."


class Piece(NamedTuple):
    """One range of one file. A fork, a revert or a dropped turn spreads a conversation out."""

    reader: LineReader
    end: int | None = None
    """Where it ends in the file. None for the file's end, however it grows."""
    reverted_at: int | None = None
    """Where the turns begin that a revert took back."""
    start: int = 0
    from_copy: OtherCopy | None = None
    first_offsets: Mapping[str, int] = {}
    """For each entry that the file has more than once, the one place at which it is shown."""


class _EntryMoved(Exception):
    """A source no longer has an entry where its ledger says."""


class _EntryFinder:
    """Finds entries in one source by their bytes, which is far quicker than decoding its lines."""

    def __init__(self, reader: LineReader) -> None:
        self.reader = reader
        self._identities = HARNESSES[reader.source.harness].conversation.identities
        self._lines: dict[str, tuple[int, int]] = {}

    def catch_up(self) -> bool:
        if not (continued := self.reader.catch_up()):
            self._lines.clear()
        return continued

    def find(self, ledger: Ledger, counts: set[int]) -> tuple[dict[int, int], dict[str, int]]:
        """The offset after each count of entries, and where each repeated entry first is."""
        ids, repeated = ledger.ids, set[str | None]()
        if self.reader.source.home:  # A stored stream's repeats are blanked as it is fetched.
            repeated = {event.name for event in ledger.chain if event.kind == "repeat"}
        firsts = {at for at, entry in enumerate(ids) if entry in repeated} if repeated else set()
        reached = 0
        for at in sorted({count - 1 for count in counts if count} | firsts):
            if ids[at] not in self._lines:
                self._lines[ids[at]] = self._line_of(ids[at], reached)
            reached = self._lines[ids[at]][1]
        offsets = {count: self._lines[ids[count - 1]][1] if count else 0 for count in counts}
        return offsets, {ids[at]: self._lines[ids[at]][0] for at in firsts}

    def _line_of(self, entry: str, after: int) -> tuple[int, int]:
        for start, end, line in self.reader.containing(entry.encode(), after):
            if entry in self._identities(line, 0)[1]:
                return start, end
        raise _EntryMoved


class Cutting(NamedTuple):
    """An arrangement, in bytes."""

    pieces: list[Piece]
    first_shown: int = 0
    """The offset before which the view shows nothing."""
    note: str | None = None


class Cutter:
    """Owns the reader of a transcript, and those of the other copies that add to it."""

    def __init__(self, context: Context, reader: LineReader) -> None:
        self.reader = reader
        self._context = context
        self._finders = {reader.source.path: _EntryFinder(reader)}

    def catch_up(self) -> bool:
        """Take in what was appended. False if what was read before no longer holds."""
        return all([finder.catch_up() for finder in self._finders.values()])  # noqa: C419

    def cut(self, arrangement: Arrangement) -> Cutting:
        main = self.reader.source
        wanted = arrangement.stretches or [Stretch(main)]
        sources = {stretch.source.path: stretch.source for stretch in wanted}
        for path in self._finders.keys() - sources.keys():
            self._finders.pop(path).reader.close()
        readable = {path for path, source in sources.items() if self._open(source)}
        stretches = [stretch for stretch in wanted if stretch.source.path in readable]
        counts: dict[str, set[int]] = {path: set() for path in readable}
        counts[main.path].add(arrangement.first_shown or 0)
        for source, start, stop in stretches:
            counts[source.path] |= {start, stop or 0}
        try:
            found = {
                path: self._finders[path].find(arrangement.ledgers.get(path, Ledger()), needed)
                for path, needed in counts.items()
            }
        except _EntryMoved:
            return Cutting([Piece(self.reader)], note=_CHANGED)
        pieces = []
        for source, start, stop in stretches:
            offsets, first_offsets = found[source.path]
            reader, end = self._finders[source.path].reader, offsets[stop] if stop else None
            copy = _other_copy(source, main)
            pieces.append(Piece(reader, end, None, offsets[start], copy, first_offsets))
        note = _OTHER_COPY_UNREAD if len(readable) < len(sources) else None
        return Cutting(pieces, found[main.path][0][arrangement.first_shown or 0], note)

    def _open(self, source: Source) -> bool:
        if source.path not in self._finders:
            with log.tolerating("reading another copy", OSError, StoreError, Unreadable):
                self._finders[source.path] = _EntryFinder(LineReader(self._context, source))
        return source.path in self._finders

    def close(self) -> None:
        for finder in self._finders.values():
            finder.reader.close()


def _other_copy(source: Source, main: Source) -> OtherCopy | None:
    if source.path == main.path:
        return None
    kind = kind_of(source.home)
    if kind == "store" and main.home is None:
        return "other_key"
    return "local" if kind == "lasting" else kind
