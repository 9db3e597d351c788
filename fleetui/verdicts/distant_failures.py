"""Telling, from the store alone, that a batch which failed on another host has arrived. Pure.

A report names no entries, and a later turn leaves no sign of one that was dropped before it. So
only something older than the report, which the store did not have at first, ends it.
"""

from msgspec.structs import replace

from fleetui.harnesses.reading import Ledger
from fleetui.state.mirror_state import Baseline, Failure

_HALF_A_MILLISECOND = 0.0005


def with_baseline(failure: Failure, stored: Ledger, *, has_hole: bool, is_stale: bool) -> Failure:
    """The failure, with what the store held when it was heard of and any hole seen since."""
    baseline = failure.baseline
    if baseline is None or baseline.is_stale:
        had_hole = baseline is not None and baseline.had_hole
        baseline = Baseline(_turns_before(failure, stored), is_stale, had_hole)
    return replace(failure, baseline=replace(baseline, had_hole=baseline.had_hole or has_hole))


def has_arrived(failure: Failure, stored: Ledger, written_at: float, *, has_hole: bool) -> bool:
    """`written_at` is when the store last took anything for the failed stream."""
    if has_hole or (baseline := failure.baseline) is None:
        return False
    if baseline.had_hole:
        return True
    earlier_turns = _turns_before(failure, stored)
    if earlier_turns <= baseline.turns or not baseline.is_stale:
        return earlier_turns > baseline.turns
    # The new turns may have been stored in good time, unless they were written after the report.
    # A late write is dated at its last entry, to the millisecond, which no other write is.
    if earlier_turns == len(stored.turn_ends):
        is_dated = abs(written_at - stored.turn_ends[-1][1]) < _HALF_A_MILLISECOND
        if is_dated or written_at > failure.time:
            return True
    return any(event.kind == "join" and event.time > failure.time for event in stored.chain)


def _turns_before(failure: Failure, stored: Ledger) -> int:
    """By their times, since a join by appending writes a turn again."""
    return len({ended_at for _, ended_at in stored.turn_ends if ended_at <= failure.time})
