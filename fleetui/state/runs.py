"""The runs that fleetui has started, live or ended."""

import os
import time
from typing import Literal

from msgspec import Struct

from fleetui import log
from fleetui.model.session import SessionRef
from fleetui.state.context import Context
from fleetui.state.database import Database, NewerFormat
from fleetui.state.locks import LockKey, is_locked, sweep_locks
from fleetui.state.records import PatchableRecords, Records

Ending = Literal["exited", "crashed", "stopped", "interrupted"]
KEPT_FOR = 30 * 86_400
KEPT_AT_MOST = 1_000
HANDOFF, LAST_SCREEN = "handoff.md", "screen.json"
"""The files in a run's folder that hold conversation text. Keepers of any release use them."""
KEEPER_FORMAT = 1
"""The version of a keeper's socket messages and run folder. Raise it when it gains an ability."""


class LaunchRecord(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """How a session was launched. It holds no login, and never leaves this host."""

    profile: str | None = None
    program: str | None = None
    """Its full path, unless the profile has a command."""
    extra: tuple[str, ...] = ()
    """The arguments that were passed through, less the profile's. Never a prompt."""
    endpoint: dict[str, str] | None = None
    """The variables that chose its endpoint. None if they are not known."""
    isolated_home: str | None = None
    by_service: bool | None = None
    is_profile_restrained: bool = False
    """The profile's arguments that bypass permissions were left out."""
    may_have_been_confined: bool = False
    """A person started it, perhaps in a sandbox, which no later launch would have."""


class Run(Struct, kw_only=True, omit_defaults=True):
    """One start of a harness, in a keeper."""

    id: str
    harness: str
    session: str | None = None
    """None until the harness has chosen an id. It follows a process that changes session."""
    cwd: str
    home: str
    extra: tuple[str, ...] = ()
    """Only a run of fleetui 0.1.0 has these, in place of `launch`."""
    launch: LaunchRecord | None = None
    ticket: str | None = None
    switched_from: SessionRef | None = None
    started_at: float
    keeper_format: int = 0
    """Its keeper's `KEEPER_FORMAT`. 0 is fleetui 0.1.0's."""
    pid: int | None = None
    pid_started: float | None = None
    """With `pid`, this identifies the harness's process: pids are reused."""
    prompted: bool = False
    """It was started with a prompt for the model, in the session that it still has."""
    opened: bool = False
    """The harness has opened the session."""
    attention: str | None = None
    """What the agent's terminal says it is waiting for."""
    stopping: bool = False
    """A person has asked for its end."""
    ended_at: float | None = None
    exit_code: int | None = None
    """Negative for death by a signal. None if the keeper did not live to see it."""
    ending: Ending | None = None
    """`stopped` is by a person's wish; `interrupted` is by a shutdown or the keeper's death."""

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.session) if self.session else None

    @property
    def row_ref(self) -> SessionRef | None:
        """A run that asks something before it has a session is listed under its own id."""
        return self.ref or (SessionRef(self.harness, self.id) if self.attention else None)

    @property
    def has_stopped_mirroring(self) -> bool:
        """A keeper of 0.1.0 cannot start its sidecar once fleetui has been upgraded."""
        return self.keeper_format == 0 and self.opened

    @property
    def lock_key(self) -> LockKey:
        """Its keeper holds this lock for as long as it lives."""
        return "run", self.id


class Runs(PatchableRecords[Run]):
    """By run id."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "runs", Run)


class LaunchRecords(Records[LaunchRecord]):
    """Each session's latest. It outlasts the run's record, which is pruned and follows `/clear`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "launches", LaunchRecord)

    def of(self, ref: SessionRef) -> LaunchRecord | None:
        return self.get("/".join(ref))

    def keep(self, run: Run) -> None:
        if run.ref and run.launch:
            self.put("/".join(run.ref), run.launch)

    def forget(self, ref: SessionRef) -> None:
        if self.of(ref):
            self.put("/".join(ref), None)


def new_run_id() -> str:
    return os.urandom(6).hex()


def run_folder(context: Context, run_id: str) -> str:
    """Holds its keeper's socket while it runs, and its last screen afterwards."""
    return context.path("runs", run_id)


def is_live(context: Context, run: Run) -> bool:
    return run.ended_at is None and is_locked(context, run.lock_key)


def live_run(context: Context, ref: SessionRef) -> Run | None:
    runs = Runs(context.database).all().values()
    return next((run for run in runs if run.ref == ref and is_live(context, run)), None)


def unopened_runs(context: Context) -> list[Run]:
    """Live runs that are starting, or in a dialog. They may have neither an id nor a row yet."""
    runs = Runs(context.database).all().values()
    return [run for run in runs if not run.opened and is_live(context, run)]


def end_run(context: Context, run_id: str, ending: Ending, exit_code: int | None = None) -> None:
    """Record a run's end and its `run.exited` event, unless that has been done."""
    runs = Runs(context.database)
    with context.database.transaction():
        stored = runs.documents.get(run_id)
        if stored is None or stored.get("ended_at") is not None:
            return
        ending = "stopped" if stored.get("stopping") else ending
        runs.patch(run_id, ended_at=time.time(), exit_code=exit_code, attention=None, ending=ending)
        ref = SessionRef(stored["harness"], stored["session"]) if stored.get("session") else None
        with log.tolerating(f"the event for the end of run {run_id}", NewerFormat):
            context.events.record("run.exited", ref, f"{ending}: {describe_exit(exit_code)}")


def describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "its keeper was killed, or the machine went down"
    return f"killed by signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"


def settle_runs(context: Context) -> list[Run]:
    """End the runs whose keeper is gone. Returns every run, the first started first."""
    runs = Runs(context.database)
    for run in runs.all().values():
        if run.ended_at is None and not is_live(context, run):
            end_run(context, run.id, "interrupted")
    return sorted(runs.all().values(), key=lambda run: run.started_at)


def prune_runs(context: Context) -> None:
    """Forget old ended runs, with their last screens."""
    from shutil import rmtree

    ended = sorted((run.ended_at, run.id) for run in settle_runs(context) if run.ended_at)
    for age_rank, (ended_at, run_id) in enumerate(reversed(ended)):
        if age_rank >= KEPT_AT_MOST or ended_at < time.time() - KEPT_FOR:
            rmtree(run_folder(context, run_id), ignore_errors=True)
            Runs(context.database).put(run_id, None)
    sweep_locks(context)
