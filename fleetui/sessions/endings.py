"""How a session's last process ended, for as long as that bears on the session."""

from math import inf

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


def last_crash(
    context: Context, state: StateCache, ref: SessionRef, facts: Facts, writer: Writer | None
) -> Run | None:
    """The run that ended unasked, unless the session has had a turn or another ending since."""
    latest = state.latest_run.get(ref)
    if latest is None or is_handed_on(state, ref):
        return None
    run = _settled(context, latest)
    if not _has_a_say(run):
        earlier = (run for run in state.runs.values() if run.ref == ref and _has_a_say(run))
        run = max(earlier, key=lambda run: run.started_at, default=run)
    if run.ending not in ("crashed", "interrupted"):
        return None
    return None if (facts.active_at or 0) > _ended_by(run, writer) else run


def _ended_by(run: Run, writer: Writer | None) -> float:
    """An end that its keeper did not see may be recorded long afterwards, or not yet."""
    booted = psutil.boot_time()
    return min(
        run.ended_at or inf,
        booted if run.started_at < booted and run.exit_code is None else inf,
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
