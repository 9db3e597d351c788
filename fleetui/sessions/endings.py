"""How a session's last process ended, for as long as that bears on the session."""

from math import inf
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from fleetui.harnesses.reading import Facts
from fleetui.model.session import SessionRef
from fleetui.observe.live.writers import Writer
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.runs import Run, Runs, is_live
from fleetui.verdicts.copies import Copy

_START_TIME_ERROR = 1


class Crash(NamedTuple):
    """An agent's end that nobody asked for."""

    started_at: float
    ended_at: float | None
    exit_code: int | None
    is_cut_off: bool
    """What it ran in went too, as in a reboot."""
    is_certain: bool = True
    """If not, a person may have ended it beforehand."""


def last_crash(
    context: Context, state: StateCache, ref: SessionRef, facts: Facts, writer: Writer | None
) -> Crash | None:
    """None if the session has had a turn or another ending since."""
    run, sighting = _last_ended_run(context, state, ref), state.sightings.get(ref)
    if sighting and sighting.ending and sighting.agent.started > (run.started_at if run else 0):
        is_in_mid_turn = facts.was_cut_off or facts.turn in ("open", "waiting")
        if sighting.ending == "killed_or_closed" and not is_in_mid_turn:
            return None
        is_certain = sighting.ending != "vanished" or is_in_mid_turn
        is_cut_off = sighting.ending in ("interrupted", "vanished")
        crash = Crash(sighting.agent.started, sighting.ended_at, None, is_cut_off, is_certain)
    elif run and run.ending in ("crashed", "interrupted"):
        crash = Crash(run.started_at, run.ended_at, run.exit_code, run.ending == "interrupted")
    else:
        return None
    has_gone_on = (facts.active_at or 0) > _ended_by(crash, writer)
    return None if has_gone_on or is_handed_on(state, ref) else crash


def _last_ended_run(context: Context, state: StateCache, ref: SessionRef) -> Run | None:
    if (latest := state.latest_run.get(ref)) is None:
        return None
    if _has_a_say(latest := _settled(context, latest)):
        return latest
    earlier = (run for run in state.runs.values() if run.ref == ref and _has_a_say(run))
    return max(earlier, key=lambda run: run.started_at, default=latest if latest.ending else None)


def _ended_by(crash: Crash, writer: Writer | None) -> float:
    """An end that no keeper saw may be recorded long afterwards, or not yet."""
    booted = psutil.boot_time()
    return min(
        crash.ended_at or inf,
        booted if crash.started_at < booted and crash.exit_code is None else inf,
        writer.started + _START_TIME_ERROR if writer and writer.started else inf,
    )


def _has_a_say(run: Run) -> bool:
    """A start that came to nothing does not undo the crash before it."""
    return run.ending == "interrupted" or (run.ending is not None and run.opened)


def _settled(context: Context, run: Run) -> Run:
    """After a reboot, nobody has recorded the end yet."""
    if run.ending or is_live(context, run):
        return run
    run = Runs(context.database).get(run.id) or run  # Its keeper may have only just done so.
    return run if run.ending else replace(run, ending="interrupted")


def has_work(fullest: Copy | None) -> bool:
    """A damaged transcript counts, so that its restart is refused aloud and not passed over."""
    if fullest is None:
        return False
    is_damaged = any(source.facts.damaged or source.facts.error for source in fullest.sources)
    return fullest.facts.has_conversation or is_damaged


def is_handed_on(state: StateCache, ref: SessionRef) -> bool:
    """Its work was switched to another harness, and has not come back."""
    target = state.switched_to.get(ref)
    successor, own = state.latest_run.get(target) if target else None, state.latest_run.get(ref)
    return bool(successor and not (own and own.started_at > successor.started_at))
