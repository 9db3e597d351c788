"""A launch: what was asked for, and what would be done about it."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import SessionRef

LaunchAction = Literal["new", "resume", "continue", "fork", "restart", "switch"]
Option = Literal["cwd", "home", "trust", "side", "take_over", "no_lease", "profile"]
CheckName = Literal[
    # Of a launch.
    "allowed", "archive", "arguments", "authority", "cwd", "endpoint", "handoff", "harness",
    "history", "home", "id", "installed", "lease", "limit", "login", "move", "parent",
    "permissions", "profile", "prompt", "provider", "request", "service", "session", "settings",
    "setup", "summary", "ticket", "transcript", "trust", "version", "worktree", "writer",
    # Only of `preflight`.
    "continue", "fallback", "flush", "key", "methods", "options", "resume", "store",
    # Only of `doctor`.
    "blind spot", "entries", "fleet", "homes", "locks", "log", "logs", "probe", "program", "pty",
    "state", "watch",
]  # fmt: skip

if TYPE_CHECKING:
    _ReceivedName = CheckName
else:
    _ReceivedName = str  # A host with a newer release may answer with checks of its own.


class Request(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A launch as a person or a script asks for it."""

    action: LaunchAction
    session: str | None = None
    """An id, a unique prefix of one, or a ticket."""
    harness: str | None = None
    """For `new`, the harness to start. Otherwise the one that the session belongs to."""
    to: str | None = None
    """For `switch`, the harness that takes over."""
    cwd: str | None = None
    """For `new` and `continue`, the folder. Otherwise where to run in place of the session's."""
    prompt: str | None = None
    extra: tuple[str, ...] = ()
    """Further arguments for the harness. They amend those that the session keeps."""
    reset_args: bool = False
    """Leave out the arguments that the session keeps."""
    profile: str | None = None
    """One of the `profiles` setting, or `none`, in place of the one that the session keeps."""
    ticket: str | None = None
    id: str | None = None
    """The id that a new session is to have."""
    side: Literal["local", "store"] | None = None
    """Which copy to go on from, where the verdict cannot say."""
    home: str | None = None
    """The harness home to run in, where it is not the one that fleetui would choose."""
    worktree: bool = False
    """Make a git worktree for the ticket. `base` and `branch` imply it."""
    base: str | None = None
    """What the worktree's branch starts from, in place of the repository's default branch."""
    branch: str | None = None
    """The worktree's branch, in place of the ticket's name. A remote's branch is tracked."""
    isolate: bool = False
    """Give the run a harness home of its own."""
    trust: bool = False
    """Record that the folder is trusted, if the harness would ask."""
    back: bool = False
    """For `switch`, resume the session that the work had in that harness before."""
    no_service: bool = False
    """Use the harness's own CLI, though a service is configured for the folder."""
    take_over: bool = False
    """Take the session's lease from a host that has gone silent."""
    no_lease: bool = False
    """Start although the fleet cannot be asked whether another host is writing the session."""


class Check(Struct, frozen=True):
    """Whether one precondition holds and, if it does not, what to do about it."""

    name: _ReceivedName
    ok: bool
    detail: str
    fix: str | None = None
    warning: bool = False
    """It passed, but with something that a person should know first."""
    option: Option | None = None
    """The field of the request with which a person can settle it."""
    offers_fork: bool = False
    """A fork of the session, in place of this launch, would avoid it."""


class Plan(Struct, kw_only=True):
    """What `--json` prints for a launch. `argv` holds the prompt, so it stays out of events."""

    ok: bool
    action: LaunchAction
    harness: str | None = None
    id: str | None = None
    """None while a new session's id is the harness's to choose."""
    cwd: str | None = None
    argv: list[str] = []
    checks: list[Check] = []
    steps: list[str] = []
    """What is done before the harness starts, in order."""
    host: str | None = None
    home: str | None = None
    ticket: str | None = None
    profile: str | None = None
    profiles: list[str] = []
    """Those that this host has for the harness."""
    branch: str | None = None
    """That of a worktree which is to be made."""
    base: str | None = None
    """What that branch starts from, if it is new."""
    source: SessionRef | None = None
    """The session that is forked, or switched from."""
    run: str | None = None
    pid: int | None = None
    error: str | None = None
    """Why a launch that passed its checks failed."""
    screen: str | None = None
    """What the harness's terminal showed then."""

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.id) if self.harness and self.id else None

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.ok]

    @property
    def reason_to_fork(self) -> Check | None:
        return next((check for check in self.checks if check.offers_fork), None)

    def as_fork(self, request: Request) -> Request:
        """The request that this is the plan of, turned into a fork of the same session."""
        return replace(request, action="fork", session=self.id, harness=self.harness)


class LaunchRefused(Refused):
    """A check failed, and no harness was started."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(" ".join(f"{check.detail} {check.fix}" for check in plan.failures))
        self.plan = plan

    @property
    def recorded(self) -> str:
        """A fix may name a program or an address."""
        return " ".join(check.detail for check in self.plan.failures)


class LaunchFailed(FleetuiError):
    """The checks passed, but the harness did not open the session."""

    def __init__(self, plan: Plan, program: str | None = None) -> None:
        super().__init__(plan.error)
        self.plan, self._program = plan, program

    @property
    def recorded(self) -> str:
        return str(self).replace(self._program, "its program") if self._program else str(self)
