"""Whether the session has another writer: there may be only one, in the whole fleet."""

from collections.abc import Iterator

from fleetui.fleet.leases import LeaseHolder, holder
from fleetui.fleet.server import FleetDown
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.resolution.resolving import ResolvedRequest
from fleetui.launch.spec import own_live_run
from fleetui.model.plan import Check
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import find_process
from fleetui.sessions.unseen_writers import unseen_writer
from fleetui.state.locks import is_locked
from fleetui.state.runs import Run, unopened_runs


def is_within(pid: int | None, run: Run) -> bool:
    """Whether this is the run's process, or one that it started."""
    while pid and pid != run.pid:
        process = find_process(pid)
        pid = process.parent if process else None
    return bool(pid)


def check_writer(resolved: ResolvedRequest, found: FoundSession) -> Check:
    session_id, writer, run = found.ref.id, found.writer, own_live_run(resolved.context, found)
    if run and not (writer and writer.pid and not is_within(writer.pid, run)):
        if found is resolved.outgoing:
            return Check("writer", True, "Its only writer is fleetui's own run.")
        fix = f"Use `fleetui attach {session_id}`, `fleetui restart` or `fleetui fork`."
        return Check("writer", False, f"It is already running, as process {run.pid}.", fix)
    if found is resolved.outgoing and found.is_run_by_hand and not resolved.locked:
        return Check("writer", True, "Its only writer is an agent that was started by hand.")
    if writer and found.is_only_lingering:
        if writer.is_exclusive and (resolved.locked or not writer.daemon):
            detail = f"Process {writer.pid} has left it, but has yet to close it."
            return Check("writer", False, detail, "That takes up to a minute.")
    elif writer and writer.pid:
        detail = f"Process {writer.pid} has it open, and two writers would fork its history."
        fix = f"End that with `fleetui stop {session_id}`, or use `fleetui fork`."
        return Check("writer", False, detail, fix)
    elif writer:
        return _may_be_running(resolved, writer.doubt)
    if other := unseen_writer(resolved.context, found.session, found.target.copies):
        if not other.is_certain:
            return _may_be_running(resolved, other.detail)
        fix = f"Wait for that to end, or use `fleetui fork {session_id}`."
        return Check("writer", False, f"It is running: {other.detail}.", fix)
    if found.ref not in resolved.locked and is_locked(resolved.context, found.ref):
        return lock_is_taken(found.ref)
    if found.session.writer_unseen:
        detail = "Its writer cannot be seen from here."
        if found.session.sdk:
            detail += " By default an SDK stores a turn only at its end, so one may be under way."
        return Check("writer", True, detail, warning=True)
    return Check("writer", True, "No process on this host is writing it.")


def _may_be_running(resolved: ResolvedRequest, doubt: str | None) -> Check:
    fix = "If you are sure that nothing is writing it, use --take-over."
    detail, sure = f"It may be running: {doubt}.", resolved.request.take_over
    return Check("writer", sure, detail, None if sure else fix, sure, "take_over")


def lock_is_taken(ref: SessionRef) -> Check:
    detail = "Another launch, a repair or a service holds its lock."
    return Check("writer", False, detail, f"Wait for that to end; see `fleetui show {ref.id}`.")


def check_lease(resolved: ResolvedRequest, ref: SessionRef) -> Iterator[Check]:
    if not resolved.context.settings.fleet:
        return
    try:
        other = holder(resolved.context, ref)
    except FleetDown as error:
        yield fleet_is_down(error, overridden=resolved.request.no_lease)
        return
    if other is None:
        yield Check("lease", True, "No other host has its lease, or a node that sees it running.")
    else:
        yield lease_is_held(other, take_over=resolved.request.take_over)


def fleet_is_down(error: Exception, *, overridden: bool) -> Check:
    detail = f"The fleet cannot say whether another host is writing it: {error}."
    fix = None if overridden else "If you are sure that none is, use --no-lease."
    return Check("lease", overridden, detail, fix, overridden, "no_lease")


def lease_is_held(other: LeaseHolder, *, take_over: bool) -> Check:
    host, silent, detail = other
    if not silent:
        fix = f"Use `fleetui attach` or `fleetui stop` with `--on {host}`, or `fleetui move`."
        return Check("lease", False, f"{detail}.", fix)
    fix = f"If you are sure that it has stopped on {host}, use --take-over."
    return Check(
        "lease", take_over, f"{detail}.", None if take_over else fix, take_over, "take_over"
    )


def check_other_agent(resolved: ResolvedRequest) -> Iterator[Check]:
    """An old session may be resumed beside a ticket's agent. A new one would take its ticket."""
    is_meant = resolved.request.action not in ("new", "switch")
    own = [found.ref for found in (resolved.resumed, resolved.outgoing) if found]
    unopened = unopened_runs(resolved.context) if resolved.ticket_name else []
    if other := resolved.other_agent:
        detail = f"This work is already being done by {other.harness} {other.id}."
        fix = f"Use `fleetui switch` or `fleetui restart` on that, or `fleetui stop {other.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)
    elif run := next(
        (run for run in unopened if run.ticket == resolved.ticket_name and run.ref not in own), None
    ):
        detail = f"A {run.harness} has been started for this work, and has not opened its session."
        fix = f"Use `fleetui attach {run.id}` or `fleetui stop {run.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)
