"""What a compaction's summary leaves out, though it is on the chain before it.

A run summarises the session as it loaded it. A repair may have put turns back since then, beneath
the very entry that the run goes on from.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import inf

from fleetui.harnesses.reading import ChainEvent, Insertion, Ledger

Chain = Callable[[], Iterator[str]]
"""Walks what comes before a compaction, latest first. Most need only its first few entries."""

_LONGEST_LOAD = 30.0
"""Seconds from a run's load to its first entry. Too long only shows the model a turn again."""


class Summaries:
    """Weighs the compactions of one copy against its runs and its joins."""

    def __init__(self, ledger: Ledger, positions: Mapping[str, int]) -> None:
        self._ledger, self._positions = ledger, positions

    @cached_property
    def _run_starts(self) -> dict[int, float]:
        return {event.position: event.time for event in self._ledger.chain if event.kind == "run"}

    @cached_property
    def _joins(self) -> list[tuple[ChainEvent, Insertion]]:
        return [(event, event.insertion) for event in self._ledger.chain if event.insertion]

    @cached_property
    def _answered_at(self) -> dict[str | None, float]:
        return {event.name: event.time for event in self._ledger.chain if event.kind == "answer"}

    @cached_property
    def _boundaries(self) -> set[str]:
        events = (event for event in self._ledger.chain if event.kind == "compaction")
        return {self._ledger.ids[event.position] for event in events}

    def was_loaded(self, compaction: ChainEvent, chain: Sequence[str]) -> bool:
        """Whether the compaction's run loaded the chain's oldest entry, and did not write it."""
        own = self._own_positions(compaction, chain)
        return own[-1] in self._run_starts and len(own) <= len(chain)

    def missed_by(
        self, compaction: ChainEvent, chain: Chain, answers: Mapping[str, ChainEvent]
    ) -> set[str]:
        """The entries of the turns that were put back after its run may have loaded."""
        if not (compaction.by_sdk and self._joins):
            return set()
        missed = set()
        for start, names in self._insertions(compaction, chain, answers):
            is_missed = False
            for entry in islice(chain(), start, None):
                if entry in answers:
                    is_missed = answers[entry].name in names
                # What it kept, it had. An earlier summary is no part of the turn after it.
                is_missed &= entry not in compaction.entries and entry not in self._boundaries
                if is_missed:
                    missed.add(entry)
        return missed

    def _insertions(
        self, compaction: ChainEvent, chain: Chain, answers: Mapping[str, ChainEvent]
    ) -> Iterator[tuple[int, set[str]]]:
        """Answers that its run may have lacked, and how far down the chain they begin."""
        own = self._own_positions(compaction, chain())
        began = min(
            compaction.time - compaction.took, self._run_starts.get(own[-1], compaction.time)
        )
        for join, insertion in self._joins:
            for count, at in enumerate(own[1:], 1):
                if unseen := insertion.unseen_by.get(self._ledger.ids[at]):
                    yield count, set(unseen)
            times = (self._answered_at.get(name, inf) for name in insertion.restored)
            if join.time <= began - _LONGEST_LOAD or min(times, default=inf) > compaction.time:
                continue
            # A run that went on from an answer later than the join had loaded after it.
            loaded = (answers.get(entry) for entry in islice(chain(), len(own) - 1, None))
            if not any(answer and join.time <= answer.time < began for answer in loaded):
                # It had the parent of each of its own entries, unless the join has changed that.
                moved = [insertion.relinked and at < join.position for at in own[1:]]
                yield 1 + [*moved, True].index(True), set(insertion.restored)

    def _own_positions(self, compaction: ChainEvent, chain: Iterable[str]) -> list[int]:
        """From the compaction back to its run's first entry. Only itself, if that is not known."""
        own, earlier = [compaction.position], iter(chain)
        while own[-1] not in self._run_starts:
            if (entry := next(earlier, None)) is None:
                return own[:1]
            own.append(self._positions[entry])
        return own
