"""A session's sources sorted into copies, and what those say together."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SNAPSHOTS, SUBAGENTS, Place
from fleetui.harnesses.reading import Facts, Ledger
from fleetui.harnesses.recall import RecallReport
from fleetui.model.difference import Difference
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.observe.indexing.source import Source
from fleetui.verdicts.compare import Comparison, CopyKind, Stream, StreamCopy, compare

Fullness = tuple[int, tuple[int, ...], int, float]
_SAFEST_LAST: tuple[CopyKind, ...] = ("store", "rescued", "temporary", "lasting")
_CLOCK_SLACK = 2
_LATEST_WINS = (
    *("cwd", "branch", "model", "generated_title", "permissions", "resets_at"),
    *("context_tokens", "context_window", "forked_from", "sandbox", "provider", "active_at"),
    "quota_used",
)


def stream_name(source: Source, ref: SessionRef) -> str:
    """A transcript's name within its session. The main one's is empty."""
    place = source.place
    return place.part if place.id == ref.id else f"{SUBAGENTS}{place.id}/{place.part}"


class Copy(Struct, gc=False):
    """One session as one project of one home holds it, or of the store when `home` is None."""

    ref: SessionRef
    home: Home | None
    project: str
    sources: list[Source]
    _streams: dict[str, Source] | None = None

    @property
    def streams(self) -> dict[str, Source]:
        """Its transcripts by name. A plain file wins over its compressed twin."""
        if self._streams is None:
            transcripts = [source for source in self.sources if source.is_transcript]
            transcripts.sort(key=lambda source: (source.facts.entries, -len(source.path)))
            self._streams = {stream_name(source, self.ref): source for source in transcripts}
        return self._streams

    @property
    def main(self) -> Source | None:
        """The transcript that the next turn would be appended to."""
        if len(self.sources) == 1:
            return self.sources[0] if self.sources[0].is_transcript else None
        own = {
            name: source for name, source in self.streams.items() if not name.startswith(SUBAGENTS)
        }
        return own[max(own)] if own else None

    @property
    def spare(self) -> Source | None:
        """Without a transcript, the file to read in its place. It may not be there either."""
        name = HARNESSES[self.ref.harness].layout.SPARE_TRANSCRIPT
        if not name or self.main or not self.own_sources:
            return None
        beside = self.own_sources[0]
        folder = beside.path.removesuffix(beside.place.part.removeprefix(SNAPSHOTS))
        place = Place(self.project, self.ref.id, SNAPSHOTS + name, kind=name)
        return msgspec.structs.replace(beside, path=folder + name, place=place, facts=Facts())

    @property
    def entries(self) -> int:
        return sum(source.facts.entries for source in self.streams.values())

    @property
    def modified(self) -> float:
        return max(source.modified or 0 for source in self.sources)

    @property
    def own_sources(self) -> list[Source]:
        """All but its subagents' sources: transcripts in order, then the files beside them."""
        own = [
            source
            for source in self.sources
            if not stream_name(source, self.ref).startswith(SUBAGENTS)
        ]
        return sorted(own, key=lambda source: (not source.is_transcript, source.place.part))

    @property
    def facts(self) -> Facts:
        """What its files say of the session as a whole."""
        if len(self.sources) == 1:
            return self.sources[0].facts
        first, *rest = self.own_sources
        merged = msgspec.structs.replace(first.facts)
        for source in rest:
            facts = source.facts
            is_ahead = (facts.active_at or 0) > (merged.active_at or 0)
            for name in _LATEST_WINS:
                setattr(merged, name, getattr(facts, name) or getattr(merged, name))
            merged.created_at = merged.created_at or facts.created_at
            if facts.turn and (source.is_transcript or merged.turn == "open" or is_ahead):
                merged.turn, merged.waiting_for = facts.turn, facts.waiting_for
                merged.failure, merged.failed_turns = facts.failure, facts.failed_turns
        return merged

    def adds_to(self, other: "Copy", ledger: Callable[[Source], Ledger]) -> bool:
        """Whether it has an entry that the other lacks."""
        for name, ours in self.streams.items():
            if (theirs := other.streams.get(name)) is None:
                return True
            is_alike = ours.facts.digest == theirs.facts.digest
            if not is_alike and Difference(ledger(ours).ids, ledger(theirs).ids).only_ours:
                return True
        return False


class Copies(Struct, gc=False):
    """Every copy of one session that this host can see."""

    ref: SessionRef
    local: list[Copy]
    """The least recently written first."""
    stored: list[Copy]

    @classmethod
    def of(cls, ref: SessionRef, sources: Sequence[Source]) -> "Copies":
        if len(sources) == 1 and (only := sources[0]).home and not only.place.part:
            return cls(ref, [Copy(ref, only.home, only.place.project, [only])], [])
        groups: dict[tuple[Home | None, str], list[Source]] = {}
        for source in sources:
            groups.setdefault((source.home, source.place.project), []).append(source)
        copies = cls(ref, [], [])
        for (home, project), group in groups.items():
            # Subagents' files with nothing of the session itself are leftovers, not a session.
            if home is None or any(not stream_name(s, ref).startswith(SUBAGENTS) for s in group):
                (copies.local if home else copies.stored).append(Copy(ref, home, project, group))
        if len(copies.local) > 1:
            copies.local.sort(key=lambda copy: copy.modified)
        return copies

    @property
    def fullest(self) -> Copy | None:
        if len(self.local) == 1 and not self.stored:
            return self.local[0]
        return fullest([copy for copy in (*self.local, *self.stored) if copy.own_sources])

    @property
    def last_write(self) -> float:
        return max((copy.modified for copy in (*self.local, *self.stored)), default=0)

    @property
    def fullest_local(self) -> Copy | None:
        return fullest(self.local)

    @property
    def were_written_elsewhere(self) -> bool:
        """Whether the store's latest entries come from a writer that has left no copy here."""
        if not (stored := fullest(self.stored)):
            return False
        if not (local := self.fullest_local) or stored.entries > local.entries:
            return True
        # Taking a copy in mid-turn does not make this host the writer of that turn.
        return self.local_is_from_the_store and local.facts.turn in ("open", "waiting")

    @property
    def local_is_from_the_store(self) -> bool:
        """A writer's file is written before the store is. One that was restored, afterwards."""
        local, stored = self.fullest_local, fullest(self.stored)
        if not (local and local.main and stored and stored.modified):
            return False
        is_later = (local.main.modified or 0) > stored.modified + _CLOCK_SLACK
        return is_later and local.entries == stored.entries and kind_of(local.home) == "lasting"

    def streams(
        self, ledger: Callable[[Source], Ledger], vanished: Mapping[str, Sequence[str]]
    ) -> dict[str, Stream]:
        """Each transcript in all its copies, by name."""
        local, stored = _stream_copies(self.local, ledger), _stream_copies(self.stored, ledger)
        return {
            name: Stream(local.get(name, ()), stored.get(name, ()), vanished.get(name, ()))
            for name in sorted({*local, *stored, *vanished})
        }

    def compare(
        self, ledger: Callable[[Source], Ledger], vanished: Mapping[str, Sequence[str]]
    ) -> Comparison:
        streams = self.streams(ledger, vanished)
        main = max((name for name in streams if not name.startswith(SUBAGENTS)), default="")
        stream = streams.pop(main, Stream())
        return compare(stream, streams.values(), self._recall(stream))

    def _recall(self, main: Stream) -> RecallReport | None:
        facts = [copy.facts for copy in (*main.local, *main.stored)]
        is_alike = len({(copy.entries, copy.digest) for copy in facts}) < 2
        is_one_chain = is_alike and not any(copy.branched for copy in facts)
        if is_one_chain or not main.stored or not (facet := HARNESSES[self.ref.harness].recall):
            return None
        stored, local = ([copy.ledger() for copy in side] for side in (main.stored, main.local))
        return facet.assess(stored, local)


def kind_of(home: Home | None) -> CopyKind:
    if home is None:
        return "store"
    return "lasting" if home.lasts else "rescued" if home.kind == "rescued" else "temporary"


def fullness(
    entries: int, kind: CopyKind, written: float, preference: tuple[int, ...] = ()
) -> Fullness:
    """The one rule for which copy is the fullest, as a sort key.

    The most entries win. Among equals: the caller's preference, the safest place, the latest write.
    """
    return entries, preference, _SAFEST_LAST.index(kind), written


def fullest(copies: Sequence[Copy], preferred_home: str | None = None) -> Copy | None:
    if len(copies) < 2:
        return copies[0] if copies else None

    def rank(copy: Copy) -> Fullness:
        is_preferred = copy.home is not None and copy.home.path == preferred_home
        return fullness(copy.entries, kind_of(copy.home), copy.modified, (is_preferred,))

    return max(copies, key=rank)


def _stream_copies(
    copies: list[Copy], ledger: Callable[[Source], Ledger]
) -> dict[str, list[StreamCopy]]:
    by_name: dict[str, list[StreamCopy]] = {}
    for copy in copies:
        for name, source in copy.streams.items():
            stream = StreamCopy(kind_of(copy.home), source.facts, partial(ledger, source))
            by_name.setdefault(name, []).append(stream)
    return by_name
