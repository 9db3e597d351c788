"""One writer for each session: among this host's processes, and in the whole fleet."""

from collections.abc import Iterator

from fleetui.fleet.leases import LeaseHolder, holder
from fleetui.fleet.server import FleetDown
from fleetui.launch.resolution.found import Found
from fleetui.launch.resolution.resolving import Look
from fleetui.model.plan import Check
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import find_process
from fleetui.state.locks import is_locked
from fleetui.state.runs import Run, is_live, unopened_runs


def own_run(look: Look, found: Found) -> Run | None:
    return found.run if found.run and is_live(look.context, found.run) else None


def is_within(pid: int | None, run: Run) -> bool:
    """Whether this is the run's process, or one that it started."""
    while pid and pid != run.pid:
        process = find_process(pid)
        pid = process.parent if process else None
    return bool(pid)


def check_writer(look: Look, found: Found) -> Check:
    session_id, writer, run = found.ref.id, found.writer, own_run(look, found)
    if run and not (writer and writer.pid and not is_within(writer.pid, run)):
        if found is look.outgoing:
            return Check("writer", True, "Its only writer is fleetui's own run.")
        fix = f"Use `fleetui attach {session_id}`, `fleetui restart` or `fleetui fork`."
        return Check("writer", False, f"It is already running, as process {run.pid}.", fix)
    if writer and writer.pid:
        detail = f"Process {writer.pid} has it open, and two writers would fork its history."
        fix = f"End that with `fleetui stop {session_id}`, or use `fleetui fork`."
        return Check("writer", False, detail, fix)
    if writer:
        fix = "If you are sure that nothing is writing it, use --take-over."
        detail, sure = f"It may be running: {writer.doubt}.", look.request.take_over
        return Check("writer", sure, detail, None if sure else fix, sure, "take_over")
    if found.ref not in look.locked and is_locked(look.context, found.ref):
        return taken(found.ref)
    return Check("writer", True, "No process on this host is writing it.")


def taken(ref: SessionRef) -> Check:
    detail = "Another launch, a repair or a service holds its lock."
    return Check("writer", False, detail, f"Wait for that to end; see `fleetui show {ref.id}`.")


def check_lease(look: Look, ref: SessionRef) -> Iterator[Check]:
    if not look.context.settings.fleet:
        return
    try:
        other = holder(look.context, ref)
    except FleetDown as error:
        yield fleet_is_down(error, overridden=look.request.no_lease)
        return
    if other is None:
        yield Check("lease", True, "No other host is writing it.")
    else:
        yield held_by(other, take_over=look.request.take_over)


def fleet_is_down(error: Exception, *, overridden: bool) -> Check:
    detail = f"The fleet cannot say whether another host is writing it: {error}."
    fix = None if overridden else "If you are sure that none is, use --no-lease."
    return Check("lease", overridden, detail, fix, overridden, "no_lease")


def held_by(other: LeaseHolder, *, take_over: bool) -> Check:
    host, silent, detail = other
    if not silent:
        fix = f"Use `fleetui attach` or `fleetui stop` with `--on {host}`, or `fleetui move`."
        return Check("lease", False, f"{detail}.", fix)
    fix = f"If you are sure that it has stopped on {host}, use --take-over."
    return Check(
        "lease", take_over, f"{detail}.", None if take_over else fix, take_over, "take_over"
    )


def check_colleague(look: Look) -> Iterator[Check]:
    """A second agent on a ticket may be meant, if it is an old session. A new one replaces."""
    is_meant = look.request.action not in ("new", "switch")
    own = [found.ref for found in (look.resumed, look.outgoing) if found]
    unopened = unopened_runs(look.context) if look.ticket_name else []
    if other := look.colleague:
        detail = f"This work is already being done by {other.harness} {other.id}."
        fix = f"Use `fleetui switch` or `fleetui restart` on that, or `fleetui stop {other.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)
    elif run := next(
        (r for r in unopened if r.ticket == look.ticket_name and r.ref not in own), None
    ):
        detail = f"A {run.harness} has been started for this work, and has not opened its session."
        fix = f"Use `fleetui attach {run.id}` or `fleetui stop {run.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)
