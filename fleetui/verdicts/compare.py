"""Adding up the differences between a session's local and stored transcripts. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from fleetui.harnesses.reading import Facts, Ledger
from fleetui.harnesses.recall import RecallReport
from fleetui.model.difference import Difference, union
from fleetui.model.event import Turn

CopyKind = Literal["lasting", "temporary", "rescued", "store"]


class StreamCopy(Struct):
    """One copy of one transcript. Its ledger is loaded only if its digest does not settle it."""

    kind: CopyKind
    facts: Facts
    ledger: Callable[[], Ledger]


class Stream(Struct):
    """One transcript of a session, main or subagent, in all its copies."""

    local: Sequence[StreamCopy] = ()
    """The least recently written first."""
    stored: Sequence[StreamCopy] = ()
    vanished: Sequence[str] = ()
    """Entries that were seen in a local copy that is now gone."""


class Comparison(Struct, kw_only=True):
    """How all of a session's local copies, taken together, differ from the store's."""

    local: int = 0
    stored: int = 0
    missing_in_store: int = 0
    missing_locally: int = 0
    lost: int = 0
    """Entries that are known to have existed and are in no copy: at least this many."""
    disordered: bool = False
    has_hole: bool = False
    """The store lacks an entry that comes before one that it holds."""
    plain_tail: bool = True
    """All that the store lacks was written by a plain CLI."""
    only_sdk_entries_missing: bool = True
    overdue_since: float | None = None
    """When the first turn that the store lacks was finished. None if that turn is still open."""
    missing_turns: list[int] = []
    only_temporary: int = 0
    """Entries that nothing but a temporary copy holds."""
    only_rescued: int = 0
    """Entries that neither the store nor a lasting copy holds, but a rescued one does."""
    in_rescued: int = 0
    """Entries that the store lacks and a rescued copy holds, whatever else does."""
    lasting: int = 0
    """Entries in the local copies that last."""
    recall: RecallReport | None = None
    """For a harness whose transcript is a tree, unless the copies are plainly one chain."""
    store_is_rejoined: bool = False
    """The store's copy has been through a join that no local one has."""
    finished_turns_missing: list[Turn] = []

    @property
    def forgotten(self) -> list[Turn]:
        if self.recall is None:
            return self.finished_turns_missing
        return [Turn(turn.answered_at, turn.number) for turn in self.recall.forgotten]

    @property
    def forgets(self) -> int:
        return len(self.recall.forgotten if self.recall else self.finished_turns_missing)

    @property
    def is_off_the_chain(self) -> bool:
        """The store has the answer to a turn that a resume from it would forget all the same."""
        return self.recall is not None and any(turn.is_stored for turn in self.recall.forgotten)


def compare(
    main: Stream, others: Iterable[Stream] = (), recall: RecallReport | None = None
) -> Comparison:
    result = Comparison(recall=recall)
    joins = (
        max((copy.facts.joins for copy in side), default=0) for side in (main.stored, main.local)
    )
    result.store_is_rejoined = next(joins) > next(joins)
    abandoned = recall.abandoned if recall else set()
    result.overdue_since, result.missing_turns = _compare_stream(main, result, abandoned)
    if result.overdue_since is not None:
        ends = max((copy.ledger().turn_ends for copy in main.local), key=len)
        result.finished_turns_missing = [
            Turn(ends[number - 1][1], number)
            for number in result.missing_turns
            if number <= len(ends)
        ]
    lacks_only_abandoned = bool(abandoned) and not result.missing_in_store
    for stream in others:
        if lacks_only_abandoned and not stream.stored:
            continue  # The subagent of a request that was abandoned.
        finished, _ = _compare_stream(stream, result)
        if finished is not None:
            # A subagent's entries are sent with those of the parent's turn.
            times = [time for copy in main.local for _, time in copy.ledger().turn_ends]
            due = [time for time in (*times, result.overdue_since) if time is not None]
            result.overdue_since = min(
                (time for time in due if time >= finished or time == result.overdue_since),
                default=None,
            )
    return result


def _compare_stream(
    stream: Stream, result: Comparison, abandoned: Collection[str] = ()
) -> tuple[float | None, list[int]]:
    """Add one stream to the result. Returns its `overdue_since` and `missing_turns`."""
    copies = (*stream.local, *stream.stored)
    as_written = [copy for copy in stream.local if copy.kind == "lasting"]
    result.disordered |= _puts_a_child_first(stream.stored) and not _puts_a_child_first(as_written)
    if _all_alike(copies) and not stream.vanished and (stream.stored or not stream.local):
        count = copies[0].facts.entries if copies else 0
        result.local += count if stream.local else 0
        result.stored += count
        result.missing_locally += 0 if stream.local else count
        result.lasting += count if any(copy.kind == "lasting" for copy in copies) else 0
        result.lost += len(copies[0].facts.gaps or ()) if copies else 0
        return None, []

    local = union(copy.ledger().ids for copy in stream.local)
    if abandoned:
        local = [entry for entry in local if entry not in abandoned]
    stored = union(copy.ledger().ids for copy in stream.stored)
    difference = Difference(local, stored)
    missing = set(difference.only_ours)
    lasting, rescued = _held(stream, "lasting"), _held(stream, "rescued")
    named = {parent for copy in copies for parent in copy.facts.gaps or ()}

    result.local += len(local)
    result.stored += len(stored)
    result.lasting += len(lasting.difference(abandoned))
    result.missing_in_store += len(missing)
    result.missing_locally += len(difference.only_theirs)
    result.lost += len(named.union(stream.vanished).difference(local, stored, abandoned))
    # A temporary copy was made from the store's, and may have inherited its disorder.
    if len(stream.local) == 1 and not _puts_a_child_first(stream.local):
        as_written = list(stream.local)
    written_order = union(copy.ledger().ids for copy in as_written)
    if not any(copy.facts.joins for copy in copies):  # A join puts turns in another order.
        result.disordered |= Difference(written_order, stored).is_reordered
    result.has_hole |= difference.has_hole
    result.only_temporary += len(missing - lasting - rescued)
    result.in_rescued += len(missing & rescued)
    result.only_rescued += len((missing - lasting) & rescued)
    return _date_the_missing(stream, missing, result) if missing else (None, [])


def _puts_a_child_first(copies: Sequence[StreamCopy]) -> bool:
    return any(copy.facts.disordered for copy in copies)


def _all_alike(copies: Sequence[StreamCopy]) -> bool:
    return len({(copy.facts.entries, copy.facts.digest) for copy in copies}) <= 1


def _held(stream: Stream, kind: CopyKind) -> set[str]:
    return {entry for copy in stream.local if copy.kind == kind for entry in copy.ledger().ids}


def _date_the_missing(
    stream: Stream, missing: set[str], result: Comparison
) -> tuple[float | None, list[int]]:
    finished: list[float] = []
    turns: list[int] = []
    for copy in sorted(stream.local, key=lambda copy: copy.facts.entries):
        ledger = copy.ledger()
        positions = [at for at, entry in enumerate(ledger.ids) if entry in missing]
        if not positions:
            continue
        result.plain_tail &= positions[0] >= copy.facts.sdk_entries
        result.only_sdk_entries_missing &= positions[-1] < copy.facts.sdk_entries
        ends = [count for count, _ in ledger.turn_ends]
        turns = sorted({bisect_right(ends, position) + 1 for position in positions})
        if turns[0] <= len(ends):
            finished.append(ledger.turn_ends[turns[0] - 1][1])
        # Bookkeeping that trails a reply belongs to the reply's turn, not to one that follows.
        if len(turns) > 1 and turns[-1] > len(ends) and copy.facts.turn != "open":
            turns.pop()
    return min(finished, default=None), turns
