"""Telling a turn that somebody meant to leave behind from one that was left by accident.

A run that branches off abandons the turns that it could see. It cannot have meant to abandon one
that was dropped, stored later, or answered while it ran. docs/recall.md lists the evidence.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from fleetui.harnesses.claude.loader import Loader, loaders
from fleetui.harnesses.reading import ChainEvent, Ledger

_FASTEST_START = 0.25
"""Seconds that it takes at least to store an answer, load it again and begin a turn."""
_SLOWEST_START = 10.0
"""A turn that begins this soon after a join may have loaded the session before it."""


class Intent:
    """The conversation as its people meant it, from all the copies of one transcript."""

    def __init__(self, stored: Sequence[Ledger], local: Sequence[Ledger]) -> None:
        self.stored = [loaders(ledger) for ledger in stored]
        self.local = [loaders(ledger) for ledger in local]
        self._events = [event for ledger in (*stored, *local) for event in ledger.chain]
        self._joins = [event for event in self._events if event.kind == "join"]
        skips = {copy[0]: self._branches_that_skip(copy) for copy in (*self.stored, *self.local)}
        self.parents: dict[str, str | None] = {}
        self.answers: dict[str, ChainEvent] = {}
        for copy in (*self.local, *self.stored):  # The store's parents win: it may be joined.
            self.parents |= copy[-1].parents
            self.answers |= copy[-1].answers
        left = {name for join in self._joins for name in join.entries}
        if any(event.by_sdk for event in self._events):
            for branch in self._rewinds(skips):
                left.update(self._answers_below(branch))
        else:
            left.update(self._left_by_plain_writers())
        self.needed = self.ancestors(
            entry for entry, answer in self.answers.items() if answer.name not in left
        )
        """The entries of the turns that are meant to be recalled, and all that those rest on."""
        self.wanted = {self.answers[entry].name for entry in self.needed & self.answers.keys()}
        """The names of those turns' answers."""
        self.left = sorted({answer.name or "" for answer in self.answers.values()} - self.wanted)

    def ancestors(self, entries: Iterable[str | None]) -> set[str]:
        found: set[str] = set()
        for entry in entries:
            while entry is not None and entry in self.parents and entry not in found:
                found.add(entry)
                entry = self.parents[entry]
        return found

    def _left_by_plain_writers(self) -> Iterator[str]:
        """With no store between a writer and its file, whatever it branched from, it could see."""
        for copy in (*self.stored, *self.local):
            held = {answer.name for answer in copy[0].answers.values()}
            yield from filter(None, held - copy[0].shown_answers())

    def _rewinds(self, skips: dict[Loader, dict[str, ChainEvent]]) -> Iterator[ChainEvent]:
        rewinds = {
            entry: branch
            for found in skips.values()
            for entry, branch in found.items()
            if entry in skips[self._witness(entry)]
        }
        for event in self._events:  # What `guard` saw for itself outranks what is inferred.
            if event.name and event.kind == "resumed":
                rewinds.pop(event.name, None)
            elif event.name and event.kind == "rewound":
                rewinds[event.name] = event
        # A rewind that got no answer, and that a resume would not follow, has changed nothing.
        tips = (view.tip() for copy in (*self.stored, *self.local) for view in copy)
        effective = self.ancestors((*self.answers, *tips)) if rewinds else set()
        for entry, branch in rewinds.items():
            if entry in effective and not self._is_settled(entry):
                yield branch

    def _witness(self, entry: str) -> Loader:
        """The copy that best shows what this entry's writer had loaded: its own, if it is here."""
        for copies in (self.local, self.stored):
            if holders := [copy[0] for copy in copies if entry in copy[0].positions]:
                return min(holders, key=lambda copy: len(copy.positions) - copy.positions[entry])
        raise LookupError(entry)

    def _is_settled(self, entry: str) -> bool:
        """A join has decided on all that came before it, and names what it left out."""
        return any(
            copy[0].positions.get(entry, event.position) < event.position
            for copy in (*self.stored, *self.local)
            for event in copy[0].ledger.chain
            if event.kind == "join"
        )

    def _branches_that_skip(self, views: list[Loader]) -> dict[str, ChainEvent]:
        """The entries that branch off above an answer which, by this copy, they could see."""
        skipping: dict[str, ChainEvent] = {}
        ordinary: set[str] = set()
        for loader in views:
            ids = loader.ledger.ids
            run_starts = {
                ids[event.position] for event in loader.ledger.chain if event.kind == "run"
            }
            tips: set[str | None] = set()
            """Every tip since the last answer: a late or repeated batch can move it to and fro."""
            for event in loader.replay():
                if event.kind == "answer":
                    tips.clear()
                elif event.kind == "repeat" or (event.kind == "leaf" and tips):
                    tips.add(loader.tip())
                elif event.kind == "branch":
                    entry = ids[event.position]
                    tips.add(tip := loader.tip())
                    if event.parent in tips or self._may_predate_a_join(event):
                        ordinary.add(entry)
                    elif _skips_what_it_saw(loader, tip, event, run_starts):
                        skipping[entry] = event
        return {entry: event for entry, event in skipping.items() if entry not in ordinary}

    def _may_predate_a_join(self, branch: ChainEvent) -> bool:
        return any(
            branch.parent in join.earlier_tips and branch.time < join.time + _SLOWEST_START
            for join in self._joins
        )

    def _answers_below(self, branch: ChainEvent) -> Iterator[str]:
        """The answers that a rewind leaves behind. One that came as it began is not among them."""
        is_below: dict[str | None, bool] = {None: False, branch.parent: True}
        for entry, answer in self.answers.items():
            if entry == branch.parent or answer.time + _FASTEST_START >= branch.time:
                continue
            path: dict[str | None, None] = {}
            at: str | None = entry
            while at not in is_below and at not in path:
                path[at] = None
                at = self.parents.get(at or "")
            is_below |= dict.fromkeys(path, is_below.get(at, False))
            if is_below[entry] and answer.name:
                yield answer.name


def _skips_what_it_saw(
    loader: Loader, tip: str | None, branch: ChainEvent, run_starts: set[str]
) -> bool:
    chain = list(loader.chain(tip))
    if branch.parent is not None and branch.parent not in chain:
        return False  # A rewind can only go back along the chain that was loaded.
    skipped = list(takewhile(lambda entry: entry != branch.parent, chain))
    # A client that stays open loads nothing between its turns, so it never saw another's run.
    stayed_open = branch.by_sdk and loader.ledger.ids[branch.position] not in run_starts
    if stayed_open and not run_starts.isdisjoint(skipped):
        return False
    answers = (loader.answers[entry] for entry in skipped if entry in loader.answers)
    return any(answer.time + _FASTEST_START < branch.time for answer in answers)
