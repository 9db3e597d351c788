"""The transcripts of one session, local or stored, and how to open them."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.conversation import HistoryBase
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.reading import TITLE_LIMIT
from fleetui.model.change import Keep
from fleetui.model.errors import FleetuiError
from fleetui.model.message import Message, View
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import chunks, open_file
from fleetui.observe.indexing import scan
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_reader import StoreReader, key_of
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.line_reader import LineReader, stored_lines
from fleetui.transcripts.messages import clipped, messages_in
from fleetui.transcripts.transcript import Piece, Transcript
from fleetui.verdicts.copies import Copies, Copy


class NoTranscript(FleetuiError):
    """The session has nothing to read, or not on the side that was asked for."""


class SessionTranscripts(Struct):
    """Where a session's transcripts are. It is taken from the table, and used on any thread."""

    copies: Copies
    ancestors: list[Copies]
    """The sessions that it was forked from, the nearest first."""
    store_is_down: bool

    @classmethod
    def of(cls, table: SessionTable, ref: SessionRef) -> "SessionTranscripts":
        line: dict[SessionRef, Copies] = {}
        while ref.id and ref not in line:
            line[ref] = copies = table.copies(ref)
            fullest = copies.fullest
            sources = fullest.own_sources if fullest else ()
            parents = (source.facts.forked_from for source in sources)
            ref = SessionRef(ref.harness, next(filter(None, parents), ""))
        own, *ancestors = line.values()
        return cls(own, ancestors, table.store.has_answered and table.store.error is not None)

    def copy(self, side: Keep | None = None, source_path: str | None = None) -> Copy:
        """The copy that has that source, else the fullest on that side or on either."""
        ref, local, stored = self.copies.ref, self.copies.local, self.copies.stored
        for copy in (*local, *stored):
            if any(source.path == source_path for source in copy.sources):
                return copy
        side = side or ("local" if local and self.store_is_down else None)
        chosen = Copies(ref, [] if side == "store" else local, [] if side == "local" else stored)
        if fullest := chosen.fullest:
            return fullest
        where = {"local": " on this host", "store": " in the store", None: " yet"}[side]
        raise NoTranscript(f"this session has no transcript{where}")

    def open(
        self,
        context: Context,
        view: View = "all",
        copy: Copy | None = None,
        subagent: str | None = None,
    ) -> Transcript:
        copy = copy or self.copy()
        source = copy.streams.get(subagent) if subagent else copy.main
        if source is None:
            raise NoTranscript("nothing has been said in this session yet")
        hidden = hidden_entries(context, source, view)
        with ExitStack() as opened:
            pieces, notes = [Piece(opened.enter_context(closing(LineReader(context, source))))], []
            if self.store_is_down and any(
                stored.entries > copy.entries for stored in self.copies.stored
            ):
                notes.append("The store holds more of it, but does not answer.")
            while base := _base(pieces[0].reader):
                earlier = self._holder(base, copy, {piece.reader.source.path for piece in pieces})
                if earlier is None:
                    notes.append(f"Its earlier turns are in {base.id}, which is not here.")
                    break
                # Turns that a revert took back were still said in this session.
                whole = view != "resume" and earlier.owner == source.owner
                reader = opened.enter_context(closing(LineReader(context, earlier)))
                pieces.insert(
                    0, Piece(reader, reverted_at=base.end) if whole else Piece(reader, base.end)
                )
            opened.pop_all()
        return Transcript(pieces, view, partial(subagent_of, copy), notes, hidden)

    def _holder(self, base: HistoryBase, first: Copy, used: Collection[str]) -> Source | None:
        copies = [
            first,
            *filter(None, (copies.fullest for copies in (self.copies, *self.ancestors))),
        ]
        sources = (source for copy in copies for source in copy.streams.values())
        named = (
            source for source in sources if (source.place.part or source.place.id).endswith(base.id)
        )
        return next((source for source in named if source.path not in used), None)

    def messages_of(
        self, context: Context, ids: Collection[str], stream: str = "", limit: int = 200
    ) -> list[Message]:
        """The first `limit` messages in these entries, from whichever copies hold them."""
        return list(islice(self._messages_of(context, set(ids), stream), limit))

    def turns_of(self, context: Context, ids: Collection[str]) -> list[list[Message]]:
        """The prompt and the last reply of each turn in these entries, the earliest turn first."""
        turns: list[list[Message]] = []
        for message in self._messages_of(context, set(ids), ""):
            if message.kind == "prompt":
                turns.append([message])
            elif message.kind == "reply":
                turn = turns.pop() if turns else []
                turns.append([*(said for said in turn if said.kind == "prompt"), message])
        return sorted(turns, key=lambda turn: turn[0].time or 0)

    def _messages_of(self, context: Context, wanted: set[str], stream: str) -> Iterator[Message]:
        conversation = HARNESSES[self.copies.ref.harness].conversation
        for copy in (*self.copies.local, *self.copies.stored):
            source = copy.streams.get(stream)
            for identity, line in _identified(context, source) if source and wanted else ():
                if identity in wanted:
                    wanted.remove(identity)
                    yield from map(clipped, messages_in(conversation, line))
                    if not wanted:
                        return


def hidden_entries(context: Context, source: Source, view: View) -> set[str]:
    """What a resume would not show, or in the whole conversation, what a join has written twice."""
    recall, facts = HARNESSES[source.harness].recall, source.facts
    if recall is None or view == "raw" or (view == "all" and not facts.joins):
        return set()
    with closing(Index(context.path("cache"))) as index:
        if source.home:
            ledger = index.ledger(source) or scan.read_again(source).ledger.as_of(facts)
        else:
            ledger = index.ledger(source) or StoreReader(context.store, index).ledger(source)
    return recall.hidden(ledger) if view == "resume" else recall.copies(ledger)


def subagent_of(copy: Copy, message: Message) -> str | None:
    """The name of the transcript of the subagent that a message started."""
    streams = {name: source for name, source in copy.streams.items() if name.startswith(SUBAGENTS)}
    if message.subagent:
        return next((name for name in streams if message.subagent in name), None)
    task = message.text.strip()[:TITLE_LIMIT]
    started_by = HARNESSES[copy.ref.harness].conversation.started_by
    doubts = {
        name: (
            not source.home or started_by(source.path) != message.call,
            abs((source.facts.created_at or 0) - (message.time or 0)),
        )
        for name, source in streams.items()
        if source.facts.first_prompt == task
    }
    return min(doubts, key=doubts.__getitem__, default=None)


def _base(reader: LineReader) -> HistoryBase | None:
    conversation = HARNESSES[reader.source.harness].conversation
    _, line = next(reader.after(0, reader.end), (0, b""))
    entries = conversation.ENTRIES.entries(line)
    return conversation.base(entries[0]) if entries else None


def _identified(context: Context, source: Source) -> Iterator[tuple[str | None, bytes]]:
    if source.home is None:
        yield from stored_lines(source, context.store.read(key_of(source)).entries)
        return
    position = 0
    with open_file(source.path) as file:
        for _, chunk in chunks(file, source.path, on_long_line=lambda _: None):
            lines, ids = HARNESSES[source.harness].conversation.identities(chunk, position)
            position += len(ids)
            yield from zip(ids, lines, strict=True)
