"""What a compaction's summary leaves out, though it is on the chain before it.

A run summarises the session as it loaded it. A repair may have put turns back since then, beneath
the very entry that the run goes on from.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from fleetui.harnesses.reading import ChainEvent, Ledger

_LONGEST_LOAD = 30.0
"""Seconds from a run's load to its first entry. Too long only shows the model a turn again."""


class Summaries:
    """Weighs the compactions of one copy against its runs and its joins.

    Each `chain` is what comes before the compaction, latest first.
    """

    def __init__(self, ledger: Ledger, positions: Mapping[str, int]) -> None:
        self._ledger, self._positions = ledger, positions

    @cached_property
    def _run_starts(self) -> dict[int, float]:
        return {event.position: event.time for event in self._ledger.chain if event.kind == "run"}

    @cached_property
    def _joins(self) -> list[ChainEvent]:
        return [event for event in self._ledger.chain if event.insertion]

    @cached_property
    def _boundaries(self) -> set[str]:
        events = (event for event in self._ledger.chain if event.kind == "compaction")
        return {self._ledger.ids[event.position] for event in events}

    def was_loaded(self, compaction: ChainEvent, chain: Sequence[str]) -> bool:
        """Whether the chain's oldest entry came from the store, and not from this run's own pen."""
        own = self._own_positions(compaction, chain)
        return own[-1] in self._run_starts and len(own) <= len(chain)

    def missed_by(
        self, compaction: ChainEvent, chain: Iterable[str], answers: Mapping[str, ChainEvent]
    ) -> set[str]:
        """The entries of the turns that were put back after its run may have loaded."""
        if not (compaction.by_sdk and self._joins):
            return set()
        chain = list(chain)
        missed = set()
        for start, names in self._insertions(compaction, chain, answers):
            is_missed = False
            for entry in chain[start:]:
                if entry in answers:
                    is_missed = answers[entry].name in names
                # What it kept, it had. An earlier summary is no part of the turn after it.
                is_missed &= entry not in compaction.entries and entry not in self._boundaries
                if is_missed:
                    missed.add(entry)
        return missed

    def _insertions(
        self, compaction: ChainEvent, chain: list[str], answers: Mapping[str, ChainEvent]
    ) -> Iterator[tuple[int, list[str]]]:
        """Answers that its run may have lacked, and how far down the chain they begin."""
        own = self._own_positions(compaction, chain)
        began = min(
            compaction.time - compaction.took, self._run_starts.get(own[-1], compaction.time)
        )
        loaded = (answers[entry].time for entry in chain[len(own) - 1 :] if entry in answers)
        # It loaded after the last answer that it went on from, and not long before it began.
        loaded_after = max([began - _LONGEST_LOAD, *(time for time in loaded if time < began)])
        for join in self._joins:
            assert join.insertion
            if join.time > loaded_after:
                # It had the parent of each of its own entries, unless the join has changed that.
                moved = [join.insertion.relinked and at < join.position for at in own[1:]]
                yield 1 + [*moved, True].index(True), join.insertion.restored
            for count, entry in enumerate(chain[: len(own) - 1], 1):
                if entry in join.insertion.unseen_by:
                    yield count, join.insertion.unseen_by[entry]

    def _own_positions(self, compaction: ChainEvent, chain: Sequence[str]) -> list[int]:
        """From the compaction back to its run's first entry. Only itself, if that is not known."""
        own = [compaction.position, *map(self._positions.__getitem__, chain)]
        starts = (count for count, at in enumerate(own, 1) if at in self._run_starts)
        return own[: next(starts, 1)]
