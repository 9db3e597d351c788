"""Telling a turn that somebody meant to leave behind from one that was left by accident.

A run that branches off abandons the turns that it could see. It cannot have meant to abandon one
that was dropped, stored later, or answered while it ran. docs/recall.md lists the evidence.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile
from math import inf
from typing import NamedTuple

from fleetui.harnesses.claude.loader import Loader, loaders
from fleetui.harnesses.reading import ChainEvent, Ledger

_FASTEST_START = 0.25
"""Seconds that it takes at least to store an answer, load it again and begin a turn."""
_SLOWEST_START = 5.0
"""A turn that begins this soon after a join may have loaded the session before it."""


_MAY_MOVE_THE_TIP = ("branch", "compaction", "answer", "run", "repeat", "leaf")
_TIMED = ("branch", "compaction", "answer", "run")


class _Moment(NamedTuple):
    """A copy as it stood just before one of its chain's events."""

    number: int
    latest: float
    """The time of the latest entry so far. Nobody can have loaded this before then."""
    answered_at: float | None
    """Set if the event is an answer."""


class _Rewind(NamedTuple):
    """A run that went back on purpose."""

    branch: ChainEvent
    skipped: set[str | None]
    """The names of the answers that it had loaded, and surely did not go on from."""
    kept: set[str | None]
    """Those that it did go on from, if a join may have moved them since."""


class Intent:
    """The conversation as its people meant it, from all the copies of one transcript."""

    def __init__(self, stored: Sequence[Ledger], local: Sequence[Ledger]) -> None:
        self.stored = [loaders(ledger) for ledger in stored]
        self.local = [loaders(ledger) for ledger in local]
        self._events = [event for ledger in (*stored, *local) for event in ledger.chain]
        self._joins = [event for event in self._events if event.kind == "join"]
        self._last_joins = {
            copy[0]: max(
                (event.position for event in copy[0].ledger.chain if event.kind == "join"),
                default=0,
            )
            for copy in (*self.stored, *self.local)
        }
        skips = {copy[0]: self._branches_that_skip(copy) for copy in (*self.stored, *self.local)}
        self.parents: dict[str, str | None] = {}
        self.answers: dict[str, ChainEvent] = {}
        for copy in (*self.local, *self.stored):  # The store's parents win: it may be joined.
            self.parents |= copy[-1].parents
            self.answers |= copy[-1].answers
        left_at: dict[str | None, float]
        left_at = {name: join.time for join in self._joins for name in join.entries}
        if any(event.by_sdk for event in self._events):
            shown = {name for copy in self.stored for name in copy[0].shown_answers()}
            for branch, skipped, kept in self._rewinds(skips):
                # It would have left the turns that it missed too, but none that is recalled now.
                left_at |= dict.fromkeys(
                    skipped | (self._answers_below(branch) - shown - kept), branch.time
                )
        else:
            left_at |= dict.fromkeys(self._left_by_plain_writers(), 0)
        self.needed: set[str] = set()
        """The entries of the turns that are meant to be recalled, and all that those rest on."""
        self.wanted: set[str | None] = set()
        """The names of those turns' answers."""
        self._keep_all_but(left_at)
        self.left = sorted({answer.name or "" for answer in self.answers.values()} - self.wanted)

    def _keep_all_but(self, left_at: dict[str | None, float]) -> None:
        """A turn that was left is wanted again if a later one has been built on it."""
        for last, answer in sorted(self.answers.items(), key=lambda pair: -pair[1].time):
            entry = None if answer.name in left_at else last
            while entry is not None and entry in self.parents and entry not in self.needed:
                self.needed.add(entry)
                earlier = self.answers.get(entry)
                if earlier and left_at.get(earlier.name, -inf) < answer.time:
                    self.wanted.add(earlier.name)
                entry = self.parents[entry]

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

    def _rewinds(self, skips: dict[Loader, dict[str, _Rewind]]) -> Iterator[_Rewind]:
        rewinds = {
            entry: rewind
            for copy, found in skips.items()
            for entry, rewind in found.items()
            if copy is self._witness(entry)
        }
        for event in self._events:  # What `guard` saw for itself outranks what is inferred.
            if event.name and event.kind == "resumed":
                rewinds.pop(event.name, None)
            elif event.name and event.kind == "rewound":
                rewinds.setdefault(event.name, _Rewind(event, set(), set()))
        # A rewind that got no answer, and that a resume would not follow, has changed nothing.
        tips = (view.tip() for copy in (*self.stored, *self.local) for view in copy)
        effective = self.ancestors((*self.answers, *tips)) if rewinds else set()
        for entry, rewind in rewinds.items():
            if entry in effective and not self._is_settled(entry):
                yield rewind

    def _witness(self, entry: str) -> Loader:
        """The copy that best shows what this entry's writer had loaded: its own, if it is here."""
        for copies in (self.local, self.stored):
            if holders := [copy[0] for copy in copies if entry in copy[0].positions]:
                return min(holders, key=lambda copy: len(copy.positions) - copy.positions[entry])
        raise LookupError(entry)

    def _is_settled(self, entry: str) -> bool:
        """A join has decided on all that came before it, and names what it left out."""
        return any(copy.positions.get(entry, end) < end for copy, end in self._last_joins.items())

    def _branches_that_skip(self, views: list[Loader]) -> dict[str, _Rewind]:
        """The entries that branch off above an answer which, by this copy, they could see."""
        found = [dict(self._branches_of(view, views in self.local)) for view in views]
        repeats = (event.position for event in views[0].ledger.chain if event.kind == "repeat")
        rewinds, last_repeat = {}, max(repeats, default=-1)
        for entry, (branch, _) in found[0].items():
            if self._is_settled(entry):
                continue
            options = [skipped for view in found for skipped in view[entry][1]]
            if None not in options and (skips := [*filter(None, options)]):
                # The store alone may mistake a late batch for a rewind. Unless a repeat has brought
                # the skipped turns back, they are not taken from a resume that shows them.
                is_sure = views in self.local or last_repeat > branch.position
                skipped = set.intersection(*skips) if is_sure else set()
                rewinds[entry] = _Rewind(branch, skipped, self._kept_by(branch, views[0]))
        return rewinds

    def _kept_by(self, branch: ChainEvent, loader: Loader) -> set[str | None]:
        if not any(branch.time < join.time + _SLOWEST_START for join in self._joins):
            return set()
        return loader.answers_up_to(branch.parent)

    def _branches_of(
        self, loader: Loader, is_local: bool
    ) -> Iterator[tuple[str, tuple[ChainEvent, list[set[str | None] | None]]]]:
        """Each branch, with what it skipped of each state that its run may have loaded.

        None stands for a state that it simply went on from.
        """
        ids, chain = loader.ledger.ids, loader.ledger.chain
        run_starts = {ids[event.position] for event in chain if event.kind == "run"}
        last_run = max(map(loader.positions.__getitem__, run_starts), default=0)
        loadable_at = _loadable_moments(chain)
        wanted = {moment.number for moments in loadable_at.values() for moment in moments}
        tip_at: dict[int, str | None] = {}
        for number, event in enumerate(loader.replay()):
            if number in wanted:
                tip_at[number] = loader.tip()
            if event.kind == "branch":
                # A run's own copy shows for certain what it had loaded.
                is_certain = is_local and last_run <= event.position
                loadable = loadable_at[number][:1] if is_certain else loadable_at[number]
                options: list[set[str | None] | None] = [None]
                if is_certain or not self._may_predate_a_join(event):
                    skips = partial(_skips, loader, event, tip_at, run_starts)
                    # A late batch that this run skipped is taken to have landed before it began.
                    sure = event.time - _FASTEST_START
                    options = skips(_since_an_answer_before(sure, loadable))
                    options = options if any(options) else skips(loadable)
                yield ids[event.position], (event, options)

    def _may_predate_a_join(self, branch: ChainEvent) -> bool:
        return any(
            branch.parent in join.earlier_tips and branch.time < join.time + _SLOWEST_START
            for join in self._joins
        )

    def _answers_below(self, branch: ChainEvent) -> set[str | None]:
        """The answers below where a rewind went back to, but for any that came as it began."""
        names: set[str | None] = set()
        seen, unvisited = {branch.parent}, [branch.parent] if branch.parent else []
        while unvisited:
            for entry in self._children.get(unvisited.pop(), ()):
                answer = self.answers.get(entry)
                if entry in seen or (answer and answer.time + _FASTEST_START >= branch.time):
                    continue
                seen.add(entry)
                unvisited.append(entry)
                if answer:
                    names.add(answer.name)
        return names

    @cached_property
    def _children(self) -> dict[str | None, list[str]]:
        children: dict[str | None, list[str]] = {}
        for entry, parent in self.parents.items():
            children.setdefault(parent, []).append(entry)
        return children


def _loadable_moments(chain: list[ChainEvent]) -> dict[int, list[_Moment]]:
    """For each branch, the states that its run may have loaded, the latest first.

    That is any since the last answer that it surely had. A batch is taken to land at once, unless
    its place shows that it came late.
    """
    loadable: dict[int, list[_Moment]] = {}
    moments: list[_Moment] = []
    latest = 0.0
    branches = (number for number, event in enumerate(chain) if event.kind == "branch")
    for number, event in enumerate(chain[: max(branches, default=-1) + 1]):
        if event.kind in _MAY_MOVE_THE_TIP:
            moments.append(_Moment(number, latest, event.time if event.kind == "answer" else None))
        if event.kind in _TIMED:
            latest = max(latest, event.time)
        if event.kind == "join":
            moments.clear()
        elif event.kind == "branch":
            sure = event.time - _FASTEST_START
            loadable[number] = _since_an_answer_before(sure, reversed(moments), or_late=False)
    return loadable


def _since_an_answer_before(
    sure: float, moments: Iterable[_Moment], *, or_late: bool = True
) -> list[_Moment]:
    def is_since(moment: _Moment) -> bool:
        answered = moment.answered_at
        return answered is None or answered >= sure or (answered < moment.latest and not or_late)

    return list(takewhile(is_since, moments))


def _skips(
    loader: Loader,
    branch: ChainEvent,
    tip_at: dict[int, str | None],
    run_starts: set[str],
    loadable: list[_Moment],
) -> list[set[str | None] | None]:
    followed = _last_turn_of(loader, branch.parent)
    if any(tip_at[moment.number] in followed for moment in loadable):
        return [None]
    tips = {tip_at[moment.number] for moment in loadable if moment.latest < branch.time}
    return [set(_skipped(loader, tip, branch, run_starts)) for tip in tips]


def _last_turn_of(loader: Loader, end: str | None) -> set[str | None]:
    """The tips from which a run goes on at `end`: the loader adds a tool call's results."""
    entries = {end}
    for entry in loader.chain(end):
        entries.add(entry)
        if entry in loader.answers or entry in loader.compactions:
            break
    return entries


def _skipped(
    loader: Loader, tip: str | None, branch: ChainEvent, run_starts: set[str]
) -> list[str | None]:
    """The answers that a branch's writer saw and passed over, if it had loaded up to this tip."""
    skipped = []
    for entry in loader.chain(tip):
        if entry == branch.parent:
            break
        skipped.append(entry)
    else:
        if branch.parent is not None:
            return []  # A rewind can only go back along the chain that was loaded.
    # A client that stays open loads nothing between its turns, so it never saw another's run.
    stayed_open = branch.by_sdk and loader.ledger.ids[branch.position] not in run_starts
    if stayed_open and not run_starts.isdisjoint(skipped):
        return []
    answers = (loader.answers[entry] for entry in skipped if entry in loader.answers)
    return [answer.name for answer in answers if answer.time + _FASTEST_START < branch.time]
