"""What a transcript of the last day says beyond its facts: when it worked, and at what cost.

It is folded five minutes at a time, and what each stretch adds to the facts is that slot's.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Facts, Reading, Tariff
from fleetui.model.session import Tokens
from fleetui.model.shift import KEPT_FOR, SLOT, Doing, slot_of
from fleetui.observe.indexing.repeats import CallCounts
from fleetui.observe.indexing.source import Pace, SlotUse, Source

_TAIL = 512 << 10
"""Bytes. Of a long reading, only so much is looked at for repeated calls."""
_UNTIMED_LINES = 50
_NOTHING = Tokens()


_decode_pace: Callable[[bytes], Pace | None] = msgspec.msgpack.Decoder(Pace | None).decode


class Pacer:
    """Folds one reading of a source. An old transcript, or any other file, costs no more."""

    def __init__(self, source: Source) -> None:
        self.slots: dict[int, SlotUse] = {}
        self._source, self._harness, now = source, HARNESSES[source.harness], time.time()
        self._oldest, self._newest = slot_of(now - KEPT_FOR) - SLOT, slot_of(now)
        self._is_recent = source.is_transcript and (source.modified or now) > self._oldest
        self._pace = _decode_pace(msgspec.msgpack.encode(source.pace)) if self._is_recent else None
        self._tail, self._tail_is_whole = b"", True

    def fold(self, reading: Reading, chunk: bytes) -> None:
        reader, kind, offset = self._harness.reader, self._source.place.kind, reading.offset
        if not self._is_recent:
            reader.fold(reading, kind, chunk)
            return
        facts, ended = reading.facts, reading.added.turn_ends
        for slot, stretch in self._stretches(chunk):
            usage, cost, was = dict(facts.usage or {}), facts.cost, _doing(facts)
            reader.fold(reading, kind, stretch)
            reading.offset += len(stretch)
            self._note(slot, facts, usage, cost, was)
        reading.offset = offset
        if self._pace and ended:
            self._pace.turn_ended_at = float(ended[-1][1])
        self._tail += chunk[-_TAIL - 1 :]
        if len(self._tail) > _TAIL:
            self._tail, self._tail_is_whole = self._tail[-_TAIL:].partition(b"\n")[2], False

    def finish(self) -> list[SlotUse]:
        """Gives the source its pace, and returns the slots that this reading has added to."""
        if (pace := self._pace) and _doing(self._source.facts) == "working":
            self._count_calls(pace)
        elif pace:
            pace.calls = None
        self._source.pace = pace
        return list(self.slots.values())

    def _stretches(self, chunk: bytes) -> Iterator[tuple[int, bytes]]:
        """Times mostly rise, so few lines need be decoded to find where a slot ends."""
        conversation, bounds = self._harness.conversation, [0]
        while bounds[-1] < len(chunk):
            bounds.append(chunk.find(b"\n", bounds[-1]) + 1 or len(chunk))

        @cache
        def slot_at(line: int) -> int:
            """A line that has no time, or is very long, goes with the one before."""
            for at in range(line, max(line - _UNTIMED_LINES, -1), -1):
                begin, end = bounds[at], bounds[at + 1]
                entry = (
                    conversation.ENTRIES.decode(chunk[begin:end]) if end - begin < _TAIL else None
                )
                if entry is not None and (when := conversation.time_of(entry)):
                    return slot_of(min(max(when, self._oldest), self._newest))
            return self._oldest

        start, slot = 0, self._pace.slot.start if self._pace else self._oldest
        while start < (end := len(bounds) - 1):
            slot = max(slot, slot_at(start))
            if slot < self._newest and slot < slot_at(end - 1):
                end = bisect_right(range(end), slot, start + 1, key=slot_at)
            yield slot, chunk[bounds[start] : bounds[end]]
            start = end

    def _note(
        self,
        start: int,
        facts: Facts,
        usage: dict[Tariff, Tokens],
        cost: float | None,
        was: Doing | None,
    ) -> None:
        """`usage`, `cost` and `was` are from before the stretch."""
        if start <= self._oldest:
            return
        pace = self._pace = self._pace or Pace(SlotUse(start))
        slot = pace.slot = pace.slot if pace.slot.start == start else SlotUse(start)
        for tariff in {*usage, *(now := facts.usage or {})}:
            if (used := now.get(tariff, _NOTHING) - usage.get(tariff, _NOTHING)) != _NOTHING:
                slot.usage[tariff] = slot.usage.get(tariff, _NOTHING) + used
        if facts.counts_subagents and facts.cost is not None:
            slot.cost = (slot.cost or 0) + facts.cost - (cost or 0)
        slot.doing = _doing(facts)
        if slot.usage or "working" in (was, slot.doing) or was != slot.doing:
            self.slots[start] = slot

    def _count_calls(self, pace: Pace) -> None:
        conversation = self._harness.conversation
        calls = pace.calls if pace.calls and self._tail_is_whole else CallCounts()
        for entry in conversation.ENTRIES.entries(self._tail):
            said = conversation.speech(entry)
            is_earlier = (conversation.time_of(entry) or pace.turn_ended_at) < pace.turn_ended_at
            if is_earlier or (said and said.kind == "prompt" and not said.by_subagent):
                calls = CallCounts()
                continue
            for message in conversation.activity(entry):
                calls.take(message)
        pace.calls = calls


def _doing(facts: Facts) -> Doing | None:
    if facts.turn in ("open", "waiting"):
        return "working"
    return "failed" if facts.failure else None
