"""Ending an agent: asked first, then killed."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from fleetui.harnesses import HARNESSES
from fleetui.model import reasons
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session
from fleetui.observe.discovery import HomeFinder
from fleetui.observe.live.processes import ProcessTable, SystemProcess, find_process
from fleetui.observe.live.writers import Writers
from fleetui.state.context import Context
from fleetui.state.locks import is_locked
from fleetui.state.runs import Run, Runs, end_run, is_live
from fleetui.terminal.connection import Target, ref_of, run_of

GRACE = 5.0
_DYING, _TIDYING = 5.0, 15.0


def stop(context: Context, target: Target, grace: float = GRACE) -> bool:
    """Returns once the session is free to be resumed: False if nothing was running."""
    run = run_of(context, target)
    with context.action("stop", ref_of(target, run)) as audit:
        if run and run.ended_at is None and run.pid:
            stopped = _stop_run(context, run, grace)
        elif isinstance(target, Session) and (process := _writer_of(context, target)):
            _end(process, grace)
            stopped = True
        else:
            stopped = False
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


def _writer_of(context: Context, session: Session) -> SystemProcess | None:
    """Looked for anew: a row may be minutes old, and its pid another program's by now."""
    (processes := ProcessTable()).refresh()
    writers = Writers(context.settings.path_map, processes)
    writers.refresh(HomeFinder(context, processes, remembers=False).find(), ())
    writer = writers.by_session.get(session.ref)
    if writer is None:
        if session.state == "unknown":
            raise Refused(reasons.NO_CERTAIN_WRITER)
        return None
    if writer.doubt:
        raise Refused(f"it cannot be stopped from here: {writer.doubt}")
    process = find_process(writer.pid, writer.started)
    if process and sum(other.pid == process.pid for other in writers.by_session.values()) > 1:
        _require_in_front(process, session)
    return process


def _require_in_front(process: SystemProcess, session: Session) -> None:
    """A process with several sessions open is stopped by naming the one that its user is in."""
    if not process.tty:
        raise Refused(f"pid {process.pid} serves other sessions too; end this one in its terminal")
    liveness = HARNESSES[session.harness].liveness
    front = liveness.foreground(process.home or session.home or "", process)
    if front not in (None, session.id):
        raise Refused(f"pid {process.pid} has moved on to session {front}; stop that one")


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


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met
