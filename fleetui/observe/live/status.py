"""A session's state, from its turn boundaries and its writer. Terminal output proves nothing."""

from typing import NamedTuple

from fleetui.harnesses.reading import Facts
from fleetui.model.dialogs import START_UP_DIALOG
from fleetui.model.failures import CAUSES, FailureCause
from fleetui.model.session import State
from fleetui.observe.live.writers import Writer
from fleetui.state.looks import UNREAD_FOR
from fleetui.state.runs import Run

_LIMIT = "a rate or usage limit"
_UNSEEN = "its writer cannot be seen from here"
_TIME_TO_START = 8
"""An agent that takes longer to open its session has stopped to ask something."""
_TIME_TO_TAKE_A_PROMPT = 30
_FAILURE_OUTLASTS = 86_400
"""A turn that failed longer than this before its session was resumed is history."""


class SessionStatus(NamedTuple):
    """What a session is doing, and why."""

    state: State
    detail: str | None = None
    review_at: float | None = None
    """When the state will change if nothing else does."""
    failure: FailureCause | None = None


_STOPPED = SessionStatus("stopped")


def status(
    facts: Facts,
    written_at: float | None,
    writer: Writer | None,
    now: float,
    stall_after: float,
    *,
    has_crashed: bool,
) -> SessionStatus:
    """`has_crashed`: the process that took the last turn ended without being asked to."""
    is_cut_off = has_crashed and (facts.was_cut_off or facts.turn in ("open", "waiting"))
    if writer is None:
        return _failed("crash") if is_cut_off else _without_writer(facts, now)
    if writer.doubt:
        return SessionStatus("unknown", writer.doubt)
    if writer.status in ("starting", "unregistered"):
        return _before_its_claim(writer, now)
    if writer.status == "waiting":
        return SessionStatus("waiting", writer.waiting_for)
    # A turn that an earlier process left open is not this one's.
    since = writer.writing_since or writer.started or 0
    turn_is_live = not is_cut_off and (written_at or 0) >= since - 1
    if writer.status is None and turn_is_live and facts.turn == "waiting":
        return SessionStatus("waiting", facts.waiting_for)
    if writer.status == "working" or (not writer.status and turn_is_live and facts.turn == "open"):
        stalls_at = max(written_at or 0, since) + stall_after
        if now >= stalls_at:
            return SessionStatus("stalled", "its turn is open, but nothing is being written")
        return SessionStatus("working", None, stalls_at)
    if cause := "crash" if is_cut_off else _api_failure(facts, writer):
        return _failed(cause)
    return SessionStatus("limited", _LIMIT) if facts.turn == "limited" else SessionStatus("idle")


def before_its_prompt(facts: Facts, run: Run, now: float) -> SessionStatus | None:
    """An agent that was started with a prompt is idle for a moment, before it takes that up."""
    taken_by = run.started_at + _TIME_TO_TAKE_A_PROMPT
    is_untaken = (facts.active_at or 0) < int(run.started_at)  # Grok's times are whole seconds.
    if run.prompted and not run.ending and is_untaken and now < taken_by:
        return SessionStatus("working", "it is starting", taken_by)
    return None


def is_at_rest(writer: Writer, facts: Facts) -> bool:
    """Nobody is in the session and nothing is under way, though a process has yet to close it."""
    return writer.is_left and (writer.status == "idle" or facts.turn not in ("open", "waiting"))


def is_unread(facts: Facts, writer: Writer, looked_at: float, now: float) -> bool:
    """Of an idle agent. A service's answers go to its customers."""
    opened_at = (writer.started or 0) - 1
    is_news = (facts.active_at or 0) > max(looked_at, opened_at, now - UNREAD_FOR)
    return is_news and facts.turn == "closed" and not facts.sdk


def _before_its_claim(writer: Writer, now: float) -> SessionStatus:
    if now < (open_by := (writer.started or 0) + _TIME_TO_START):
        return SessionStatus("working", "it is starting", open_by)
    if writer.status == "starting":
        return SessionStatus("waiting", START_UP_DIALOG)
    return SessionStatus("unknown", f"process {writer.pid} was told to open it, and does not say")


def _api_failure(facts: Facts, writer: Writer) -> FailureCause | None:
    if facts.turn != "closed" or (facts.active_at or 0) < (writer.started or 0) - _FAILURE_OUTLASTS:
        return None
    # A service is handed the error and deals with it, but it cannot log in or pay.
    return None if facts.sdk and facts.failure not in ("login", "credit") else facts.failure


def _failed(cause: FailureCause) -> SessionStatus:
    return SessionStatus("failed", CAUSES[cause], failure=cause)


def status_from_the_store(
    facts: Facts, stored_at: float | None, now: float, stall_after: float
) -> SessionStatus:
    """For a session whose writer this host cannot see. An open turn is recent until it stalls."""
    if facts.turn == "limited":
        return _without_writer(facts, now)
    if facts.turn not in ("open", "waiting"):
        return SessionStatus("stopped", _UNSEEN)
    stalls_at = stored_at and stored_at + stall_after
    if stalls_at and now >= stalls_at:
        return SessionStatus("stopped", f"its last turn was left open, and {_UNSEEN}")
    return SessionStatus("unknown", f"a turn is open, and {_UNSEEN}", stalls_at)


def _without_writer(facts: Facts, now: float) -> SessionStatus:
    if facts.turn == "limited":
        if facts.resets_at and facts.resets_at > now:
            return SessionStatus("limited", f"it exited at {_LIMIT}", facts.resets_at)
        return SessionStatus("stopped", f"its last turn ended at {_LIMIT}")
    if facts.turn in ("open", "waiting"):
        return SessionStatus("stopped", "it ended in mid-turn")
    return _STOPPED
