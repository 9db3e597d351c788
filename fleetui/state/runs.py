"""The runs that fleetui has started, live or ended."""

from msgspec import Struct

from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.records import Records


class Run(Struct, kw_only=True, omit_defaults=True):
    id: str
    harness: str
    session: str | None = None
    """None until the harness has chosen an id. It follows a process that changes session."""
    cwd: str
    home: str
    started_at: float
    pid: int | None = None
    pid_started: float | None = None
    """With `pid`, this identifies the harness's process: pids are reused."""
    opened: bool = False
    """The harness has opened the session."""
    attention: str | None = None
    """What the agent's terminal says it is waiting for."""
    ended_at: float | None = None
    exit_code: int | None = None

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.session) if self.session else None


class Runs(Records[Run]):
    """By run id."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "runs", Run)
