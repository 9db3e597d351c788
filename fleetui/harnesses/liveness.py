"""The `liveness` facet: which process is writing which session."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

Role = Literal["interactive", "headless", "helper"]
"""A helper, such as a daemon or a viewer, writes no session unless it claims one."""


class Process(Protocol):
    """A live process. What cannot be read of it, as of another user's, is None or empty."""

    @property
    def pid(self) -> int: ...
    @property
    def started(self) -> float: ...
    @property
    def start_ticks(self) -> int:
        """Clock ticks from boot to its start: the same in every pid namespace."""

    @property
    def argv(self) -> Sequence[str]: ...
    @property
    def open_files(self) -> Sequence[str]: ...
    @property
    def tty(self) -> str | None: ...
    @property
    def program(self) -> str | None: ...
    @property
    def listening_ports(self) -> Container[int]: ...
    @property
    def variables(self) -> Mapping[str, str] | None:
        """Those that say where its home is."""


class Processes(Protocol):
    """The host's processes, as a harness's `liveness` may ask about them."""

    @property
    def agents(self) -> Sequence[Process]:
        """This harness's processes that use this home, or whose home cannot be told."""

    def get(self, pid: int) -> Process | None: ...

    def lock_holder(self, path: str) -> Process | None:
        """Who holds a lock on this file, found without touching the lock."""

    def in_namespace(self, namespace: str) -> bool:
        """Whether fleetui runs in the pid namespace of this name: `pid:[4026531836]`."""


class DaemonHold(Struct, frozen=True):
    """A session is its harness's daemon's to end: signals to a process would not do it."""

    home: str
    name: str
    """What the daemon calls the session."""
    pid: int
    """The process that writes it."""
    viewer: tuple[str, ...] = ()
    """A command that shows the session in a terminal, and whose end leaves it running."""
    lingers_after_failure: bool = False
    """After a turn that failed or met a limit, the daemon cannot be made to let go at once."""


class WriterClaim(Struct, frozen=True):
    """Evidence that a process has a session open."""

    session_id: str
    process: Process | None
    """None when a registry names a process that cannot be seen from here."""
    status: Literal["working", "waiting", "idle"] | None = None
    """What the harness itself reports, if it does."""
    waiting_for: str | None = None
    since: float | None = None
    """When the harness last confirmed the claim. None for a lock, which cannot be stale."""
    tmux_pane: str | None = None
    loading: bool = False
    """The process is starting. It may yet fail to read this session, or settle on another id."""
    daemon: DaemonHold | None = None
    terminal: Process | None = None
    """Under a daemon, the process that shows the session to a person."""
    is_left: bool = False
    """It is still open, but its terminal has closed or has gone on to another, as by `/clear`."""
    doubt: str | None = None
    """Why it cannot be told whether its terminal shows this session or another."""
    is_exclusive: bool = False
    """While this lasts, the harness lets no other process open the session."""
    arguments: tuple[str, ...] | None = None
    """What it was launched with, where its process's command line does not say."""


class Liveness(Protocol):
    """The facet's module."""

    CONTINUE_FLAGS: frozenset[str]
    """Arguments with which a process takes the latest session of its folder."""
    FORK_FLAGS: frozenset[str]
    """Arguments with which a process only reads the session that it names."""
    ASKING_TITLE: str | None
    """A pattern for how its terminal's title starts while it waits for a person."""
    MAY_GO_UNREGISTERED: bool
    """A process can have a session open with no claim on it, as when a file is cleaned away."""

    def is_agent(self, argv: Sequence[str]) -> bool:
        """Whether this command line is the harness, in a mode that can write a session."""

    def claims(self, home: str, processes: Processes) -> Iterable[WriterClaim]:
        """The sessions of this home that a process has open."""

    def role(self, argv: Sequence[str]) -> Role:
        """Of a command line that `is_agent`."""

    def in_detail(
        self, home: str, claims: Sequence[WriterClaim], processes: Processes
    ) -> Iterable[WriterClaim]:
        """The same claims, with what costs more to learn: daemons, terminals, what was left."""

    def release(self, hold: DaemonHold, writer: Process) -> float:
        """Have the daemon end the session, and only that. Raises `FleetuiError`.

        Returns 0, or for how many seconds it will keep a session that it cannot be made to let go.
        """

    def left_a_trace(self, home: str, session_id: str, pid: int) -> bool:
        """Whether a process that has gone left its claim behind, as it does when it is killed."""

    def foreground(self, home: str, process: Process, among: Sequence[str]) -> str | None:
        """Of the sessions that a process claims, the one that its user is in, if that can be told.

        The others are subagents', and those that it left with `/new`.
        """


class NoLiveness:
    """For a harness without this facet. It finds no writer, which is no evidence that there is
    none: see `Harness.can_see_writers`."""

    CONTINUE_FLAGS = FORK_FLAGS = frozenset[str]()
    ASKING_TITLE: str | None = None
    MAY_GO_UNREGISTERED = False

    def is_agent(self, argv: Sequence[str]) -> bool:
        return False

    def claims(self, home: str, processes: Processes) -> Iterable[WriterClaim]:
        return ()

    def role(self, argv: Sequence[str]) -> Role:
        return "headless"

    def in_detail(
        self, home: str, claims: Sequence[WriterClaim], processes: Processes
    ) -> Iterable[WriterClaim]:
        return claims

    def release(self, hold: DaemonHold, writer: Process) -> float:
        """It has no daemon."""
        return 0

    def left_a_trace(self, home: str, session_id: str, pid: int) -> bool:
        return False

    def foreground(self, home: str, process: Process, among: Sequence[str]) -> None:
        return None


def arguments_of(program: str, argv: Sequence[str]) -> Sequence[str] | None:
    """What follows the program's name, if it is the command or the script that is being run."""
    for index, word in enumerate(argv[:2]):
        name = word.rpartition("/")[2]
        if name.removesuffix(".js").removesuffix(".exe") == program:
            return argv[index + 1 :]
        if not name.lower().startswith(("node", "bun", "python")):
            break
    return None
