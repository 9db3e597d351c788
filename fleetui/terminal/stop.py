"""Ending an agent: asked first, then killed."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.model import reasons
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session, SessionRef
from fleetui.observe.live.processes import SystemProcess, find_process
from fleetui.observe.live.writers import Writer
from fleetui.state.context import Context
from fleetui.state.locks import is_locked
from fleetui.state.runs import Run, Runs, end_run, is_live, settle_runs
from fleetui.state.sightings import Sightings
from fleetui.terminal.connection import Target, ref_of, run_of
from fleetui.terminal.writers import certain_writer, front_of, moved_on, writers_now

GRACE = 5.0
_DYING, _TIDYING = 5.0, 15.0
_ATTEMPTS = 5


def stop(context: Context, target: Target, grace: float = GRACE) -> bool:
    """Returns once the session is free to be resumed: False if nothing was running."""
    run = run_of(context, target)
    with context.action("stop", ref_of(target, run)) as audit:
        if run and run.ended_at is None and run.pid:
            stopped = _stop_run(context, run, grace)
        else:
            stopped = isinstance(target, Session) and _stop_by_hand(context, target, grace)
        if isinstance(target, Session):
            _dismiss_crashes(context, target.ref)
        audit.result = "done" if stopped else "it was not running"
        return stopped


def _stop_run(context: Context, run: Run, grace: float) -> bool:
    Runs(context.database).patch(run.id, stopping=True)
    process = find_process(run.pid, run.pid_started) if run.pid_started else None
    if process:
        _end(process, grace)
    elif is_live(context, run) and not _wait(lambda: not is_live(context, run), _DYING):
        raise FleetuiError("its process cannot be seen from here; stop it where it was started")
    _wait(lambda: not is_locked(context, run.lock_key), _TIDYING)
    end_run(context, run.id, "stopped")
    return process is not None


def _stop_by_hand(context: Context, session: Session, grace: float) -> bool:
    writers = writers_now(context)
    if (writer := certain_writer(writers, session.ref)) is None:
        if session.state == "unknown":
            raise Refused(reasons.NO_CERTAIN_WRITER)
        return False
    if (process := find_process(writer.pid, writer.started)) is None:
        return False
    if writer.daemon:
        _expect_its_end(context, session.ref)
        _stop_under_daemon(context, session, writer, grace)
        return True
    others = [ref for ref, it in writers.items() if it.pid == writer.pid and ref != session.ref]
    if others and not process.tty:
        raise Refused(f"pid {process.pid} serves other sessions too; end this one in its terminal")
    if writer.is_left:
        raise moved_on(process.pid, front_of(writers, process.pid))
    _expect_its_end(context, session.ref)
    _end(process, grace)
    return True


def _expect_its_end(context: Context, ref: SessionRef) -> None:
    if sighting := (sightings := Sightings(context.database)).of(ref):
        sightings.keep(ref, replace(sighting, stopping=True))


def _dismiss_crashes(context: Context, ref: SessionRef) -> None:
    """A session that a person has stopped needs nobody, however its agents ended before."""
    for run in settle_runs(context):
        if run.ref == ref and run.ending in ("crashed", "interrupted"):
            Runs(context.database).patch(run.id, ending="stopped")
    if (sightings := Sightings(context.database)).of(ref):
        sightings.keep(ref, None)


def _stop_under_daemon(context: Context, session: Session, writer: Writer, grace: float) -> None:
    """The daemon and its other sessions go on. The terminal goes first, as it holds it open."""
    assert writer.daemon
    if writer.pid != writer.daemon.pid and (terminal := find_process(writer.pid, writer.started)):
        _end(terminal, grace)
        if not session.path:  # It has had no prompt, so there is nothing to end or to resume.
            return

    def is_free() -> bool:
        return session.ref not in writers_now(context)

    # A daemon ignores the request until it has seen the terminal go and the turn end.
    for attempt in range(_ATTEMPTS):
        lingers = 0.0
        try:
            if holder := find_process(writer.daemon.pid, writer.writing_since):
                lingers = HARNESSES[session.harness].liveness.release(writer.daemon, holder)
        except FleetuiError:
            if not (attempt or is_free()):  # Otherwise it is letting go already.
                raise
        if _wait(is_free, lingers + _TIDYING if lingers else _TIDYING / _ATTEMPTS, every=0.1):
            return
        if lingers:
            break
    raise FleetuiError("its daemon still has it open, as for another terminal; close that")


def _end(process: SystemProcess, grace: float) -> None:
    """A wrapper may not pass a signal on, so the children in its group are signalled as well."""
    family = [process, *_children_in_group(process.pid)]
    for send, patience in (
        (psutil.Process.terminate, grace),
        (psutil.Process.kill, _DYING),
    ):
        for member in filter(SystemProcess.is_alive, family):
            try:
                send(psutil.Process(member.pid))
            except psutil.AccessDenied as error:
                raise Refused(f"pid {member.pid} belongs to another user") from error
            except psutil.NoSuchProcess:
                continue
        if _wait(lambda: not any(map(SystemProcess.is_alive, family)), patience):
            return
    raise FleetuiError(f"pid {process.pid} was killed, but the kernel has not let it go yet")


def _children_in_group(pid: int) -> list[SystemProcess]:
    """This command is left out: an agent may be running it."""
    found = []
    with suppress(psutil.Error, OSError):  # Any of them may end at any moment.
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                if child.pid != os.getpid() and os.getpgid(child.pid) == os.getpgid(pid):
                    found.append(SystemProcess(child.pid))
    return found


def _wait(condition: Callable[[], bool], seconds: float, every: float = 0.01) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(every)
    return met
