"""A session's state, from its turn boundaries and its writer. Terminal output proves nothing."""

from typing import NamedTuple

from fleetui.harnesses.reading import Facts
from fleetui.model.session import State
from fleetui.observe.live.writers import Writer

_LIMIT = "a rate or usage limit"


class Status(NamedTuple):
    state: State
    detail: str | None = None
    review_at: float | None = None
    """When the state will change if nothing else does."""


_STOPPED = Status("stopped")


def status(
    facts: Facts, written_at: float | None, writer: Writer | None, now: float, stall_after: float
) -> Status:
    if writer is None:
        return _without_writer(facts, now)
    if writer.doubt:
        return Status("unknown", writer.doubt)
    if writer.status == "waiting":
        return Status("waiting", writer.waiting_for)
    # A turn that an earlier process left open is not this one's.
    turn_is_live = (written_at or 0) >= (writer.started or 0) - 1
    if writer.status is None and turn_is_live and facts.turn == "waiting":
        return Status("waiting", facts.waiting_for)
    if writer.status == "working" or (not writer.status and turn_is_live and facts.turn == "open"):
        stalls_at = max(written_at or 0, writer.started or 0) + stall_after
        if now >= stalls_at:
            return Status("stalled", "its turn is open, but nothing is being written")
        return Status("working", None, stalls_at)
    return Status("limited", _LIMIT) if facts.turn == "limited" else Status("idle")


def _without_writer(facts: Facts, now: float) -> Status:
    if facts.turn == "limited":
        if facts.resets_at and facts.resets_at > now:
            return Status("limited", f"it exited at {_LIMIT}", facts.resets_at)
        return Status("stopped", f"its last turn ended at {_LIMIT}")
    if facts.turn in ("open", "waiting"):
        return Status("stopped", "it ended in mid-turn")
    return _STOPPED
