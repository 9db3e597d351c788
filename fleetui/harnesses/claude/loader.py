"""How Claude Code picks the one chain that a resume follows. docs/recall.md has the rules."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from msgspec.structs import replace

from fleetui.harnesses.claude.summaries import Summaries
from fleetui.harnesses.reading import ChainEvent, Ledger

Repeats = Literal["last wins", "first wins"]
"""What an adapter does with an entry that is stored twice: keep both, as the SDK's examples do, or
keep only the first, as fleetui's own does."""

_STEPS_OVER_A_GAP_OF = 5.0
"""Seconds. An entry whose parent is missing is put after one that is no older than this."""


def loaders(ledger: Ledger) -> list["Loader"]:
    """One for each kind of adapter, unless they would all load the same."""
    if any(event.kind == "repeat" for event in ledger.chain):
        return [Loader(ledger, "last wins"), Loader(ledger, "first wins")]
    return [Loader(ledger, "last wins")]


class Loader:
    """Takes in one copy's entries in the order they were written, and says what it would load."""

    def __init__(self, ledger: Ledger, repeats: Repeats) -> None:
        self.ledger = ledger
        self.positions = {entry: at for at, entry in enumerate(ledger.ids)}
        self.side = {ledger.ids[event.position] for event in ledger.chain if event.kind == "side"}
        main = (
            [entry for entry in ledger.ids if entry not in self.side] if self.side else ledger.ids
        )
        self.parents: dict[str, str | None] = dict(zip(main, (None, *main), strict=False))
        """A compaction's parent is the last entry that it summarises."""
        self.answers: dict[str, ChainEvent] = {}
        self.compactions: dict[str, ChainEvent] = {}
        self._repeats = repeats
        self._of_turns: set[str] = set()
        """Entries that are known to be part of a turn, and no mere attachment."""
        self._branched_at: dict[str, float] = {}
        self._covered_by: dict[str, tuple[list[str], str | None]] = {}
        """Latest first, and the compaction before them. Left out if its writer had more."""
        self._summaries = Summaries(ledger, self.positions)
        self._count = 0
        self._last_repeat: str | None = None
        self._named_leaf: str | None = None
        self._events = self._replay()

    def replay(self) -> Iterator[ChainEvent]:
        """Each event, while the loader still stands just before it."""
        return self._events

    def finish(self) -> "Loader":
        for _ in self._events:
            pass
        return self

    def _replay(self) -> Iterator[ChainEvent]:
        for event in self.ledger.chain:
            self._advance_to(event.position)
            yield event
            self._apply(event)
        self._advance_to(len(self.ledger.ids))
        for name, compaction in self.compactions.items():
            if name not in self._covered_by:  # What it was waiting for may have come since.
                self._leave_out_what_it_missed(name, compaction)

    def _advance_to(self, count: int) -> None:
        if count > self._count:
            self._count, self._last_repeat = count, None

    def _apply(self, event: ChainEvent) -> None:
        if event.kind in ("answer", "run", "tools"):
            self._of_turns.add(self.ledger.ids[event.position])
        if event.kind == "leaf":
            self._named_leaf = event.name
        elif event.kind == "repeat" and event.name and self._repeats == "last wins":
            self.parents[event.name], self._last_repeat = event.parent, event.name
            if event.is_compaction and event.name not in self.compactions:
                self._restore_compaction(event.name, event)
            if event.name in self.compactions:
                self._named_leaf = None
        elif event.kind == "answer":
            self.answers[self.ledger.ids[event.position]] = event
        elif event.kind in ("branch", "compaction"):
            entry = self.ledger.ids[event.position]
            self.parents[entry], self._branched_at[entry] = event.parent, event.time
            if event.kind == "compaction":
                self._record_coverage(entry, event)
                self.compactions[entry], self._named_leaf = event, None

    def _restore_compaction(self, entry: str, repeat: ChainEvent) -> None:
        """It takes effect at the place of its first copy."""
        compaction = replace(
            repeat,
            kind="compaction",
            position=self.positions[entry],
            time=self._branched_at.get(entry, 0),
        )
        self._record_coverage(entry, compaction)
        self.compactions[entry] = compaction
        self.compactions = dict(sorted(self.compactions.items(), key=lambda pair: pair[1].position))

    def _record_coverage(self, name: str, compaction: ChainEvent) -> None:
        """What a summary covers is settled when it is written, whatever lands afterwards."""
        parent, covered = self.parents[name], []
        for entry in self.chain(parent, over_gaps=False):
            covered.append(entry)
            if entry in self.compactions:
                break
        if covered and covered[-1] in self.compactions:
            self._covered_by[name] = covered[:-1], covered[-1]
        elif covered and self.parents[covered[-1]] is None:
            self._covered_by[name] = covered, None
        elif self._summaries.was_loaded(compaction, covered):  # And so loaded with this gap.
            self._covered_by[name] = [*self.chain(parent)], None
        if name in self._covered_by:
            self._leave_out_what_it_missed(name, compaction)

    def _leave_out_what_it_missed(self, name: str, compaction: ChainEvent) -> None:
        chain = partial(self.chain, self.parents[name])
        if missed := self._summaries.missed_by(compaction, chain, self.answers):
            self._covered_by[name] = [entry for entry in chain() if entry not in missed], None

    def tip(self) -> str | None:
        """The last entry written, if it goes on from the leaf that `last-prompt` last named."""
        last = self._last_repeat if self._is_loaded(self._last_repeat) else self._last_new()
        if last is None:
            return None
        leaf = self._named_leaf if self._is_loaded(self._named_leaf) else None
        if self.cleared_before:
            return self._tip_past_a_clearing(leaf, last)
        if leaf:
            return last if leaf in self.chain(last, over_gaps=False) else leaf
        return [*self._below(last)][-1] if last == self._last_repeat else last

    def _tip_past_a_clearing(self, leaf: str | None, last: str) -> str:
        """Only a branch's last answer counts as a leaf here, and an only branch needs none."""
        summary, compaction = next(reversed(self.compactions.items()))
        ends, kept = self._ends_of_branches(), compaction.entries
        # A kept entry that came late is moved below the summary, away from the rest of its turn.
        if len(ends) == 1 and not any(map(self._is_loaded, kept)):
            return [*self._below(ends[0])][-1]
        if leaf and leaf in ends and leaf in self.answers and leaf not in kept:
            return [*self._below(leaf)][-1]
        if (self._last_repeat or last) in kept:
            return summary
        if self._last_repeat and self._last_repeat != last:
            # The last entry written is cleared away, so the branch that ended last is taken.
            answered = [end for end in ends if end in self.answers]
            if summary in ends or not answered:
                return summary
            return max(answered, key=lambda end: self.answers[end].time)
        return last

    def _last_new(self) -> str | None:
        written = (self.ledger.ids[at] for at in range(self._count - 1, -1, -1))
        return next((entry for entry in written if entry not in self.side), None)

    def _below(self, top: str) -> dict[str, None]:
        """An entry and its descendants, as they were written."""
        below = {top: None}
        for entry in self.ledger.ids[self.positions[top] : self._count]:
            if self.parents.get(entry) in below:
                below[entry] = None
        return below

    def _ends_of_branches(self) -> list[str]:
        """The loaded entries of turns that no other turn goes on from."""
        loaded, followed = [*filter(self._is_loaded, self._of_turns)], set[str]()
        for entry in loaded:
            parent = self.parents.get(entry)
            while parent and parent not in followed and self._is_loaded(parent):
                followed.add(parent)
                parent = self.parents.get(parent)
        return [entry for entry in loaded if entry not in followed]

    def _is_written(self, entry: str | None) -> bool:
        return self.positions.get(entry or "", self._count) < self._count

    def _is_loaded(self, entry: str | None) -> bool:
        """Whether it has been written, and is not among what the last compaction clears away."""
        position = self.positions.get(entry or "", self._count)
        return self.cleared_before <= position < self._count

    @property
    def cleared_before(self) -> int:
        """Once any compaction has kept entries, the loader drops all before the last one."""
        if not any(event.entries for event in self.compactions.values()):
            return 0
        return next(reversed(self.compactions.values())).position

    def chain(self, entry: str | None, *, over_gaps: bool = True) -> Iterator[str]:
        """An entry and all that comes before it for the model, also by way of a summary."""
        seen: set[str] = set()
        compactions = list(self.compactions.items())
        keeping = (event.position for _, event in compactions if event.entries)
        first_keeping = min(keeping, default=self._count)
        entry = entry if self._is_written(entry) else None
        while entry is not None and entry not in seen:
            yield entry
            seen.add(entry)
            if entry in self._covered_by:
                covered, entry = self._covered_by[entry]
                yield from covered
                continue
            position, parent = self.positions[entry], self.parents.get(entry)
            if parent is not None and not self._is_written(parent):
                parent = self._stand_in_for_parent(entry) if over_gaps else None
            while compactions and compactions[-1][1].position >= position:
                compactions.pop()
            if compactions and parent is not None and entry not in self.compactions:
                name, last = compactions[-1]
                # Its parent has been cleared away. It is hung below any entries that were kept.
                if first_keeping <= last.position > self.positions[parent]:
                    parent = name if last.entries else None
            entry = parent

    def _stand_in_for_parent(self, orphan: str) -> str | None:
        began = self._branched_at.get(orphan, 0)
        # A summary covers what its writer had loaded, however much of that the store has.
        reach = float("inf") if orphan in self.compactions else _STEPS_OVER_A_GAP_OF
        near = {
            entry: answer.time
            for entry, answer in self.answers.items()
            if 0 <= began - answer.time <= reach
            # Within one tick of the clock, its own answer would seem to come before it.
            and (answer.time < began or answer.position < self.positions[orphan])
        }
        return max(near, key=near.__getitem__, default=None)

    def shown_answers(self) -> set[str | None]:
        """The names of the answers that the model is shown, or that a summary covers."""
        return self.answers_up_to(self.tip())

    def answers_up_to(self, last: str | None) -> set[str | None]:
        return {self.answers[entry].name for entry in self.chain(last) if entry in self.answers}

    def shown_entries(self) -> set[str]:
        """What the model is shown word for word."""
        shown = set()
        for entry in self.chain(self.tip()):
            shown.add(entry)
            if compaction := self.compactions.get(entry):
                summary = self.ledger.ids[compaction.position + 1 : compaction.position + 2]
                return shown.union(summary, compaction.entries)
        return shown
