"""A source is one file, or one stream in the store, with what has been read from it."""

from collections.abc import Iterable
from zlib import crc32

import msgspec
from msgspec import Struct

from fleetui.harnesses.layout import TRANSCRIPT, Place
from fleetui.harnesses.reading import ChainEvent, Facts, Ledger, Tariff
from fleetui.model.session import SessionRef, Tokens
from fleetui.model.shift import Doing
from fleetui.observe.cursor import Cursor, FileVersion
from fleetui.observe.homes import Home
from fleetui.observe.indexing.repeats import CallCounts


class SlotUse(Struct, array_like=True):
    """What one transcript used in one slot, and how its turn stood at the end."""

    start: int
    doing: Doing | None = None
    usage: dict[Tariff, Tokens] = {}
    cost: float | None = None
    """The harness's own figure, if it gives one for each turn."""


class Pace(Struct, array_like=True):
    """What the next reading of a transcript goes on from."""

    slot: SlotUse
    calls: CallCounts | None = None
    turn_ended_at: float = 0.0


class Source(Struct, gc=False, array_like=True):
    """One file or stored stream, as far as it has been read."""

    path: str
    """The file; or for a stream, a name made from the store's identity and the key."""
    harness: str
    home: Home | None
    """None for a stream in the store."""
    place: Place
    facts: Facts
    version: FileVersion | str
    """With `offset` and `anchor`, its `Cursor`: laid flat, since thousands are loaded at once."""
    modified: float | None
    offset: int = 0
    anchor: int = 0
    """Of a stream, these two are how many entries were read and a checksum of their text."""
    position: str = ""
    """Of a stream, where the store's next read starts."""
    is_in_reach: bool = True
    """False for a file that can no longer be looked at, and is kept in case it turns out gone."""
    pace: Pace | None = None
    """Of a transcript that had entries of the last day when it was read."""

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.version, self.offset, self.anchor)

    @property
    def owner(self) -> SessionRef:
        """The session, or the subagent with an id of its own, that it belongs to."""
        return SessionRef(self.harness, self.place.id)

    @property
    def is_transcript(self) -> bool:
        return self.place.kind == TRANSCRIPT


class SourceRead(Struct, array_like=True):
    """The result of reading a source: from its start, or onward from an earlier read."""

    source: Source
    continued: bool
    ids: bytes
    """The new identities, packed."""
    turn_ends: list[tuple[int, float]]
    chain: bytes
    """The new chain events, packed."""
    chain_start: int
    slots: list[SlotUse] = []

    @classmethod
    def of(
        cls, source: Source, added: Ledger, continued: bool, slots: Iterable[SlotUse] = ()
    ) -> "SourceRead":
        """Finish a reading, which brings the source's digests up to date."""
        ids = pack_ids(added.ids)
        source.facts.digest = crc32(ids, source.facts.digest)
        chain, chain_start = pack_chain(added.chain), source.facts.chain_events
        source.facts.chain_events += len(added.chain)
        source.facts.chain_digest = crc32(chain, source.facts.chain_digest)
        return cls(source, continued, ids, added.turn_ends, chain, chain_start, list(slots))

    @property
    def ledger(self) -> Ledger:
        return Ledger(unpack_ids(self.ids), self.turn_ends, unpack_chain(self.chain))


# Each identity is followed by a character that JSON text cannot hold unescaped.
def pack_ids(ids: list[str]) -> bytes:
    return ("\x1e".join(ids) + "\x1e").encode() if ids else b""


def unpack_ids(packed: bytes) -> list[str]:
    return packed.decode().split("\x1e")[:-1]


# One event a line, so that the packed parts of a chain add up to the packed whole.
pack_chain = msgspec.json.Encoder().encode_lines
unpack_chain = msgspec.json.Decoder(ChainEvent).decode_lines
