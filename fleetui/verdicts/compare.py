"""Comparing the copies of a conversation by the identities of their entries. Pure."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from fleetui.harnesses.reading import Facts, Ledger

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
    overdue_since: float | None = None
    """When the first turn that the store lacks was finished. None if that turn is still open."""
    missing_turns: list[int] = []
    only_temporary: int = 0
    """Entries that nothing but a temporary copy holds."""
    only_rescued: int = 0
    """Entries that neither the store nor a lasting copy holds, but a rescued one does."""
    lasting: int = 0
    """Entries in the local copies that last."""


def union(sequences: Iterable[Sequence[str]]) -> list[str]:
    """Every entry once. What a later sequence adds goes just before its next shared entry."""
    merged: list[str] = []
    for sequence in sequences:
        known, added = set(merged), list[str]()
        before: dict[str, list[str]] = {}
        for entry in dict.fromkeys(sequence):
            if entry in known:
                before[entry], added = added, []
            else:
                added.append(entry)
        merged = [placed for entry in merged for placed in (*before.get(entry, ()), entry)] + added
    return merged


def compare(main: Stream, others: Iterable[Stream] = ()) -> Comparison:
    result = Comparison()
    result.overdue_since, result.missing_turns = _compare_stream(main, result)
    for stream in others:
        finished, _ = _compare_stream(stream, result)
        if finished is not None:
            # A subagent's entries are sent with those of the parent's turn.
            ends = [time for version in main.local for _, time in version.ledger().turn_ends]
            due = [time for time in (*ends, result.overdue_since) if time is not None]
            result.overdue_since = min(
                (time for time in due if time >= finished or time == result.overdue_since),
                default=None,
            )
    return result


def _compare_stream(stream: Stream, result: Comparison) -> tuple[float | None, list[int]]:
    """Add one stream to the result. Returns its `overdue_since` and `missing_turns`."""
    versions = (*stream.local, *stream.stored)
    as_written = [version for version in stream.local if version.kind == "lasting"]
    result.disordered |= _puts_a_child_first(stream.stored) and not _puts_a_child_first(as_written)
    if _all_alike(versions) and not stream.vanished and (stream.stored or not stream.local):
        count = versions[0].facts.entries if versions else 0
        result.local += count if stream.local else 0
        result.stored += count
        result.missing_locally += 0 if stream.local else count
        result.lasting += count if any(version.kind == "lasting" for version in versions) else 0
        result.lost += len(versions[0].facts.gaps or ()) if versions else 0
        return None, []

    local = union(version.ledger().ids for version in stream.local)
    stored = union(version.ledger().ids for version in stream.stored)
    in_local, in_store = set(local), set(stored)
    missing = in_local - in_store
    lasting, rescued = _held(stream, "lasting"), _held(stream, "rescued")
    named = {parent for version in versions for parent in version.facts.gaps or ()}
    shared = [entry for entry in local if entry in in_store]

    result.local += len(local)
    result.stored += len(stored)
    result.lasting += len(lasting)
    result.missing_in_store += len(missing)
    result.missing_locally += len(in_store - in_local)
    result.lost += len(named.union(stream.vanished) - in_local - in_store)
    # A temporary copy was made from the store's, and may have inherited its disorder.
    if len(stream.local) == 1 and not _puts_a_child_first(stream.local):
        as_written = list(stream.local)
    result.disordered |= _in_another_order(
        union(version.ledger().ids for version in as_written), stored
    )
    result.has_hole |= shared != local[: len(shared)]
    result.only_temporary += len(missing - lasting - rescued)
    result.only_rescued += len((missing - lasting) & rescued)
    return _date_the_missing(stream, missing, result) if missing else (None, [])


def _puts_a_child_first(versions: Sequence[StreamCopy]) -> bool:
    return any(version.facts.disordered for version in versions)


def _in_another_order(first: list[str], other: list[str]) -> bool:
    shared = set(first).intersection(other)
    return [*filter(shared.__contains__, first)] != [*filter(shared.__contains__, other)]


def _all_alike(versions: Sequence[StreamCopy]) -> bool:
    return len({(version.facts.entries, version.facts.digest) for version in versions}) <= 1


def _held(stream: Stream, kind: CopyKind) -> set[str]:
    return {
        entry for version in stream.local if version.kind == kind for entry in version.ledger().ids
    }


def _date_the_missing(
    stream: Stream, missing: set[str], result: Comparison
) -> tuple[float | None, list[int]]:
    finished: list[float] = []
    turns: list[int] = []
    for version in sorted(stream.local, key=lambda version: version.facts.entries):
        ledger = version.ledger()
        positions = [at for at, entry in enumerate(ledger.ids) if entry in missing]
        if not positions:
            continue
        result.plain_tail &= positions[0] >= version.facts.sdk_entries
        ends = [count for count, _ in ledger.turn_ends]
        turns = sorted({bisect_right(ends, position) + 1 for position in positions})
        if turns[0] <= len(ends):
            finished.append(ledger.turn_ends[turns[0] - 1][1])
        # Bookkeeping that trails a reply belongs to the reply's turn, not to one that follows.
        if len(turns) > 1 and turns[-1] > len(ends) and version.facts.turn != "open":
            turns.pop()
    return min(finished, default=None), turns
