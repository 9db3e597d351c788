"""Judging a long session from where it was last found whole, so that a turn costs only itself."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fleetui.harnesses.reading import ChainEvent, Ledger
from fleetui.harnesses.recall import RecallReport

SHORTEST = 1_000
"""Fewer entries than this are judged whole in a few milliseconds."""
_SESSIONS_REMEMBERED = 1_000
_GOES_STRAIGHT_ON = ("answer", "run", "tools", "side", "leaf", "resumed")


class _Mark(NamedTuple):
    """Identifies a ledger as it was at some length."""

    entries: int
    events: int
    digest: int

    @classmethod
    def of(cls, ledger: Ledger) -> "_Mark":
        return cls(len(ledger.ids), len(ledger.chain), hash(tuple(ledger.ids)))

    def begins(self, ledger: Ledger) -> bool:
        return hash(tuple(ledger.ids[: self.entries])) == self.digest


class Checkpoint(NamedTuple):
    """A stored copy that forgot nothing and whose chain ended at its last entry."""

    stored: _Mark
    last_event: list[ChainEvent]
    local: set[_Mark]
    """The copies that were weighed with it."""
    last_answer: int
    """Its position. The turn that it ends is judged again with the later ones."""
    earlier_turns: int
    report: RecallReport

    def since(
        self, stored: Ledger, local: Sequence[Ledger]
    ) -> tuple[list[Ledger], list[Ledger]] | None:
        """What each copy has added. None if that could change the verdict on what came before."""
        mark = self.stored
        if stored.chain[mark.events - 1 : mark.events] != self.last_event:
            return None
        grown = [stored, *(copy for copy in local if _Mark.of(copy) not in self.local)]
        tails = [self._tail(copy) for copy in grown if mark.begins(copy)]
        whole = [tail for tail in tails if tail is not None]
        return (whole[:1], whole[1:]) if len(whole) == len(grown) else None

    def _tail(self, ledger: Ledger) -> Ledger | None:
        start = self.last_answer
        ids, events = ledger.ids[start:], []
        for event in reversed(ledger.chain):
            if event.position < start or (event.position == start and event.kind != "answer"):
                break
            if event.kind not in _GOES_STRAIGHT_ON or (
                event.kind == "leaf" and event.name not in ids
            ):
                return None
            events.append(replace(event, position=event.position - start))
        return Ledger(ids, [], events[::-1])


_by_first_entry: dict[str, Checkpoint] = {}


def latest(stored: Ledger) -> Checkpoint | None:
    return _by_first_entry.get(stored.ids[0]) if stored.ids else None


def keep(stored: Ledger, local: Sequence[Ledger], turns: int, report: RecallReport) -> None:
    answers = (event.position for event in reversed(stored.chain) if event.kind == "answer")
    if (last_answer := next(answers, None)) is not None:
        if len(_by_first_entry) >= _SESSIONS_REMEMBERED:
            _by_first_entry.clear()
        _by_first_entry[stored.ids[0]] = Checkpoint(
            _Mark.of(stored),
            stored.chain[-1:],
            {*map(_Mark.of, local)},
            last_answer,
            turns - 1,
            report,
        )
