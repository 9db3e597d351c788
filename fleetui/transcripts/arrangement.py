"""Which entries of a transcript that is a tree a view shows, from which copies, in what order.

It is worked out from the ledgers alone. `pieces.py` then finds the bytes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import accumulate, groupby, pairwise
from math import inf
from typing import NamedTuple

from msgspec import Struct, structs

from fleetui.harnesses.reading import Ledger
from fleetui.observe.indexing.source import Source

_WITHIN_ONE_CHAIN = ("answer", "run", "tools", "resumed")


class Stretch(NamedTuple):
    """Entries that follow each other in one source's ledger."""

    source: Source
    start: int = 0
    stop: int | None = None
    """None for all the rest, however it grows."""


class Arrangement(Struct, kw_only=True):
    """How one view lays out a transcript. By default: all of it, as it was written."""

    stretches: Sequence[Stretch] = ()
    ledgers: dict[str, Ledger] = {}
    """By path, for each source that is not simply read from end to end."""
    hidden: Set[str] = frozenset()
    first_shown: int | None = None
    """In the `resume` view, how many entries at the start of the ledger are all hidden."""
    forgotten: Set[str] = frozenset()
    abandoned: Set[str] = frozenset()


def as_resumed(source: Source, ledger: Ledger, hidden: Set[str]) -> Arrangement:
    """The entries that are not hidden, in the order in which the model is sent them."""
    ids = ledger.ids
    first_shown = next((at for at, entry in enumerate(ids) if entry not in hidden), len(ids))
    stretches: list[Stretch] = []
    if parents := _irregular_parents(ledger, hidden):
        order = _parents_first(ids, first_shown, hidden, parents)
        runs = (list(run) for _, run in groupby(enumerate(order), lambda pair: pair[1] - pair[0]))
        stretches = [
            Stretch(source, 0, first_shown),
            *(Stretch(source, run[0][1], run[-1][1] + 1) for run in runs),
            Stretch(source, len(ids)),
        ]
    return Arrangement(
        stretches=_merged(stretches),
        ledgers={source.path: ledger},
        hidden=hidden,
        first_shown=first_shown,
    )


def carried_on(earlier: Arrangement, source: Source, ledger: Ledger) -> Arrangement | None:
    """`as_resumed` without following the whole chain again, if turns were only added to its end."""
    before = earlier.ledgers.get(source.path)
    if not (before and before.ids) or ledger.ids[: len(before.ids)] != before.ids:
        return None
    last, new_ends = before.ids[-1], ledger.ids[len(before.ids) - 1 :]
    is_plain = all(
        event.name in new_ends if event.kind == "leaf" else event.kind in _WITHIN_ONE_CHAIN
        for event in ledger.chain[len(before.chain) :]
    )
    is_last_sent_last = not earlier.stretches or earlier.stretches[-1].start < len(before.ids)
    if not (is_plain and is_last_sent_last) or last in earlier.hidden:
        return None
    return structs.replace(earlier, ledgers={source.path: ledger})


def _irregular_parents(ledger: Ledger, hidden: Set[str]) -> dict[str, str | None]:
    """What each shown entry follows, where that may not be the entry before it."""
    ids, parents = ledger.ids, dict[str, str | None]()
    for event in ledger.chain:
        if event.kind == "branch":
            parents[ids[event.position]] = event.parent
        elif event.kind == "repeat" and event.name:
            parents[event.name] = event.parent
    for event in ledger.chain:
        if event.entries and event.kind == "compaction" and ids[event.position] not in hidden:
            # What it keeps word for word was written before its summary, and is sent after.
            boundary_and_summary = ids[event.position : event.position + 2]
            sent = pairwise([None, *boundary_and_summary, *event.entries])
            parents |= {entry: before for before, entry in sent if entry}
    return {entry: parent for entry, parent in parents.items() if entry not in hidden}


def _parents_first(
    ids: list[str], start: int, hidden: Set[str], parents: dict[str, str | None]
) -> Iterator[int]:
    """The positions from `start` on, with each entry put off until its parent has come."""
    to_come = set(ids[start:]).difference(hidden)
    waiting: dict[str, list[int]] = {}
    for position in range(start, len(ids)):
        entry = ids[position]
        parent = parents.get(entry, ids[position - 1] if position else None)
        if parent is not None and parent in to_come and entry in to_come:
            waiting.setdefault(parent, []).append(position)
            continue
        ready = [position]
        while ready:
            yield (at := ready.pop())
            to_come.discard(ids[at])
            ready += reversed(waiting.pop(ids[at], ()))
    yield from sorted(at for in_a_cycle in waiting.values() for at in in_a_cycle)


def _merged(stretches: Sequence[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for source, start, stop in stretches:
        if merged and merged[-1].source is source and merged[-1].stop == start:
            start = merged.pop().start
        if start != stop:
            merged.append(Stretch(source, start, stop))
    return merged


def with_turns_of_others(
    main: Source, others: Sequence[Source], ledger_of: Callable[[Source], Ledger], hidden: Set[str]
) -> list[Stretch]:
    """`main`, with each turn that it lacks and another copy holds put in its place in time."""
    ledger = ledger_of(main)
    positions = {entry: at for at, entry in enumerate(ledger.ids)}
    turns = [*ledger.turn_ends]
    if (turns[-1][0] if turns else 0) < len(ledger.ids):
        turns.append((len(ledger.ids), _last_event_time(ledger, 0, len(ledger.ids)) or inf))
    reached_by = list(accumulate((time for _, time in turns), max))
    taken = set(hidden)
    inserts: list[tuple[int, float, Stretch]] = []
    for other in others:
        theirs = ledger_of(other)
        for start, stop in _runs_apart_from(theirs.ids, positions.keys() | taken):
            # Whatever the clocks say, it stays between its neighbours in its own copy.
            earliest = positions.get(theirs.ids[start - 1], -1) + 1 if start else 0
            latest = positions.get(theirs.ids[stop], inf) if stop < len(theirs.ids) else inf
            for stretch, time in _turns(Stretch(other, start, stop), theirs):
                earlier_turns = bisect_right(reached_by, time)
                by_time = turns[earlier_turns - 1][0] if earlier_turns else 0
                earliest = max(earliest, int(min(by_time, latest)))
                inserts.append((earliest, time, stretch))
        taken.update(theirs.ids)
    stretches, reached = list[Stretch](), 0
    for position, _, stretch in sorted(inserts, key=lambda insert: insert[:2]):
        stretches += (Stretch(main, reached, position), stretch)
        reached = position
    return _merged([*stretches, Stretch(main, reached)]) if inserts else []


def in_joined_order(main: Source, ledger: Ledger, stretches: Sequence[Stretch]) -> list[Stretch]:
    """A join by appending moved turns by copying them. Each original goes where its copy is."""
    answers = [event for event in ledger.chain if event.kind == "answer"]
    latest = {event.name: event.position for event in answers}
    ranks = {event.position + 1: latest[event.name] for event in answers}
    ends, ranked, rank = list(ranks), list[tuple[float, Stretch]](), 0.0
    for source, start, stop in stretches or [Stretch(main)]:
        within = ends[bisect_right(ends, start) : bisect_right(ends, inf if stop is None else stop)]
        for end in within if source is main else ():
            rank = ranks[end]
            ranked.append((rank, Stretch(main, start, end)))
            start = end
        ranked.append((inf if stop is None else rank, Stretch(source, start, stop)))
    return _merged([stretch for _, stretch in sorted(ranked, key=lambda pair: pair[0])])


def _runs_apart_from(ids: list[str], known: Set[str]) -> Iterator[tuple[int, int]]:
    start = 0
    for is_known, run in groupby(ids, known.__contains__):
        stop = start + len(list(run))
        if not is_known:
            yield start, stop
        start = stop


def _turns(stretch: Stretch, ledger: Ledger) -> Iterator[tuple[Stretch, float]]:
    """Each turn of a stretch, with when it ended or was last heard of. The times never go back."""
    source, start, stop = stretch
    assert stop is not None
    first = bisect_right(ledger.turn_ends, start, key=lambda end: end[0])
    last = bisect_right(ledger.turn_ends, stop, key=lambda end: end[0])
    time = ledger.turn_ends[first - 1][1] if first else 0
    for end, ended_at in ledger.turn_ends[first:last]:
        time = max(time, ended_at)
        yield Stretch(source, start, end), time
        start = end
    if start < stop:
        yield Stretch(source, start, stop), max(time, _last_event_time(ledger, start, stop))


def _last_event_time(ledger: Ledger, start: int, stop: int) -> float:
    first, last = (
        bisect_left(ledger.chain, at, key=lambda event: event.position) for at in (start, stop)
    )
    times = (event.time for event in ledger.chain[first:last] if event.kind != "join")
    return max(times, default=0)
