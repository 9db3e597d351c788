"""The transcripts of one session, local or stored, and how to open them."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.conversation import HistoryBase
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.reading import TITLE_LIMIT, Ledger
from fleetui.harnesses.recall import Recall
from fleetui.model import labels
from fleetui.model.change import Keep
from fleetui.model.errors import FleetuiError
from fleetui.model.message import Message, View
from fleetui.model.session import Session, SessionRef
from fleetui.observe.cursor import chunks, open_file
from fleetui.observe.indexing import scan
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_reader import StoreReader, key_of
from fleetui.sessions.problems import cut_short
from fleetui.sessions.rows import NO_TRANSCRIPT
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.arrangement import (
    Arrangement,
    as_resumed,
    carried_on,
    in_joined_order,
    with_turns_of_others,
)
from fleetui.transcripts.line_reader import LineReader, stored_lines
from fleetui.transcripts.messages import clipped, messages_in
from fleetui.transcripts.pieces import Cutter, Piece
from fleetui.transcripts.transcript import Transcript
from fleetui.verdicts.copies import Copies, Copy

_FIRST_REPLY = 60
"""Seconds within which a subagent is taken to have begun to answer."""
_WARM_UP = "Warmup"
"""The task of the subagents that some versions of Claude Code start only to fill the cache."""


class NoTranscript(FleetuiError):
    """The session has nothing to read, or not on the side that was asked for."""


class SessionTranscripts(Struct):
    """Where a session's transcripts are. It is taken from the table, and used on any thread."""

    copies: Copies
    ancestors: list[Copies]
    """The sessions that it was forked from, the nearest first."""
    store_is_down: bool
    row: Session | None = None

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
        store_is_down = table.store.has_answered and table.store.error is not None
        return cls(own, ancestors, store_is_down, table.sessions.get(own.ref))

    def copy(
        self, side: Keep | None = None, source_path: str | None = None, view: View = "all"
    ) -> Copy:
        """The copy that has that source, else the fullest on that side or on either.

        For the `resume` view, it is the one that a resume would load.
        """
        ref, local, stored = self.copies.ref, self.copies.local, self.copies.stored
        side = side or ("local" if local and self.store_is_down else None)
        if view == "resume" and (side == "store" or (not side and self._resumes_from_store())):
            # A session that has moved to a second key is still resumed from its first folder.
            begun = [(copy.main.facts, copy) for copy in stored if copy.main]
            if begun:
                return min(begun, key=lambda key: (key[0].created_at or 0, -key[0].entries))[1]
        for copy in (*local, *stored):
            if any(source.path == source_path for source in copy.sources):
                return copy
        chosen = Copies(ref, [] if side == "store" else local, [] if side == "local" else stored)
        if fullest := chosen.fullest:
            return fullest
        if self.row and self.row.fallback_entries and side != "local":
            raise NoTranscript(f"it waits in the fallback: {labels.how_to_deliver(self.row)}")
        where = {"local": " on this host", "store": " in the store", None: " yet"}[side]
        raise NoTranscript(f"this session has no transcript{where}")

    def _resumes_from_store(self) -> bool:
        row = self.row
        if row is None or HARNESSES[row.harness].recall is None:
            return False
        return row.authority == "store" or (row.sdk and labels.would_forget(row) > 0)

    def _others(self, copy: Copy) -> list[Copy]:
        """The further copies that can be read, those on this host first."""
        stored = () if self.store_is_down else self.copies.stored
        return [other for other in (*reversed(self.copies.local), *stored) if other is not copy]

    def source(self, copy: Copy, subagent: str | None) -> Source | None:
        """A subagent of a turn that only another copy holds is there too."""
        if subagent is None:
            return copy.main or self._spare(copy)
        holders = (holder.streams.get(subagent) for holder in (copy, *self._others(copy)))
        return next(filter(None, holders), None)

    def _spare(self, copy: Copy) -> Source | None:
        """An agent that has only not been given its first prompt has no need of one."""
        spare = copy.spare if self.row and NO_TRANSCRIPT in self.row.problems else None
        return spare if spare and (not spare.home or os.path.isfile(spare.path)) else None

    def subagents(self, copy: Copy) -> dict[str, Message]:
        """A message that stands for each subagent, the earliest first."""
        streams = sorted(copy.streams.items(), key=lambda pair: pair[1].facts.created_at or 0)
        return {
            name: Message("subagent", task or "", source.facts.created_at, subagent=name)
            for name, source in streams
            if name.startswith(SUBAGENTS) and (task := source.facts.first_prompt) != _WARM_UP
        }

    def find_subagent(self, copy: Copy, message: Message) -> str | None:
        holders = [copy, *self._others(copy)] if message.from_copy else [copy]
        # Those that only the turn's own copy holds come first: two turns may give the same task.
        holders.sort(key=lambda holder: holder is copy)
        return next(filter(None, (subagent_of(holder, message) for holder in holders)), None)

    def open(
        self,
        context: Context,
        view: View = "all",
        copy: Copy | None = None,
        subagent: str | None = None,
        *,
        alone: bool = False,
    ) -> Transcript:
        """`alone` leaves out the turns that only other copies hold."""
        copy = copy or self.copy(view=view)
        source = self.source(copy, subagent)
        if source is None:
            if subagent is None and self.row and not (self.row.empty or self.row.pid):
                raise NoTranscript("its transcript is gone, and only the files beside it are left")
            raise NoTranscript("nothing has been said in this session yet")
        arrangement = self.arrange(context, view, copy, source, alone=alone)
        with ExitStack() as opened:
            first = opened.enter_context(closing(LineReader(context, source)))
            cutter = opened.enter_context(closing(Cutter(context, first)))
            history, notes = list[Piece](), list(self._notes(view, copy))
            while base := _base(first):
                used = {source.path, *(piece.reader.source.path for piece in history)}
                earlier = self._holder(base, copy, used)
                if earlier is None:
                    notes.append(f"Its earlier turns are in {base.id}, which is not here.")
                    break
                # Turns that a revert took back were still said in this session.
                whole = view != "resume" and earlier.owner == source.owner
                first = opened.enter_context(closing(LineReader(context, earlier)))
                history.insert(
                    0, Piece(first, reverted_at=base.end) if whole else Piece(first, base.end)
                )
            find_subagent = partial(self.find_subagent, copy)
            transcript = Transcript(history, cutter, arrangement, view, find_subagent, notes)
            opened.pop_all()
        return transcript

    def _notes(self, view: View, copy: Copy) -> Iterator[str]:
        stored = self.copies.stored
        if copy.spare:
            yield "Its transcript is gone. This is what the model was last sent."
        if self.store_is_down and any(other.entries > copy.entries for other in stored):
            yield "The store holds more of it, but does not answer."
        if self.row and self.row.fallback_entries and self.row.writer_unseen:
            yield f"More of it waits in the fallback: {labels.how_to_deliver(self.row)}."
        if self.row and self.row.state == "stopped" and cut_short(copy):
            yield "Its last line was cut short, and cannot be read."
        if view == "resume" and copy.home is None and len(stored) > 1:
            yield f"It is stored under {len(stored)} keys. This is a resume from {copy.project}."

    def arrange(
        self,
        context: Context,
        view: View,
        copy: Copy,
        source: Source,
        *,
        alone: bool,
        earlier: Arrangement | None = None,
    ) -> Arrangement:
        """How the view lays out one of a copy's transcripts, as the table last knew it."""
        recall = HARNESSES[source.harness].recall
        if recall is None or view == "raw":
            return Arrangement()
        is_main = source is copy.main
        others = [] if alone or not is_main else self._may_add_to(copy, source)
        forgets = is_main and self.row is not None and labels.would_forget(self.row) > 0
        # An SDK writes out what its store gives it, which may be a batch that was stored twice.
        may_repeat = source.home and source.facts.sdk_entries and source.facts.branched
        if view == "all" and not (others or forgets or may_repeat or source.facts.joins):
            return Arrangement()
        with closing(Index(context.path("cache"))) as index:
            ledger_of = partial(_ledger, context, index)
            if view == "all":
                return self._whole(recall, source, others, ledger_of, forgets)
            ledger = ledger_of(source)
        grown = earlier and carried_on(earlier, source, ledger)
        return grown or as_resumed(source, ledger, recall.hidden(ledger))

    def _may_add_to(self, copy: Copy, source: Source) -> list[Source]:
        if copy.home and len(self.copies.local) == 1 and self.row and self.row.missing_locally == 0:
            return []
        mains = filter(None, (other.main for other in self._others(copy)))
        return [main for main in mains if main.facts.digest != source.facts.digest]

    def _whole(
        self,
        recall: Recall,
        source: Source,
        others: list[Source],
        ledger_of: Callable[[Source], Ledger],
        forgets: bool,
    ) -> Arrangement:
        ledgers = {holder.path: ledger_of(holder) for holder in (source, *others)}
        hidden = {entry for ledger in ledgers.values() for entry in recall.copies(ledger)}
        stretches = with_turns_of_others(source, others, ledger_of, hidden) if others else []
        whole = Arrangement(stretches=stretches, ledgers=ledgers, hidden=hidden)
        if hidden:
            whole.stretches = in_joined_order(source, ledgers[source.path], stretches)
        may_be_marked = (forgets or stretches) and not self.store_is_down
        if may_be_marked and (report := self.copies.compare(ledger_of, {}).recall):
            whole.forgotten = set(report.forgotten_entries if forgets else ())
            whole.abandoned = report.abandoned
        return whole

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
            if message.by_subagent:
                continue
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


def _ledger(context: Context, index: Index, source: Source) -> Ledger:
    if (ledger := index.ledger(source)) is not None:
        return ledger
    if source.home:
        return scan.read_again(source).ledger.as_of(source.facts)
    return StoreReader(context.store, index).ledger(source)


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
    # Some old versions left the task out of the subagent's file, so only its time tells.
    doubts = doubts or {
        name: (True, delay)
        for name, source in streams.items()
        if not source.facts.first_prompt
        and 0 <= (delay := (source.facts.created_at or 0) - (message.time or 0)) < _FIRST_REPLY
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
