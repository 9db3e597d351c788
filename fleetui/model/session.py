"""A session, as the dashboard, the command line and other hosts see it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from fleetui.model.failures import FailureCause

State = Literal["working", "waiting", "idle", "stalled", "limited", "failed", "stopped", "unknown"]
Authority = Literal["local", "store", "both", "diverged", "unknown"]
Mirror = Literal["synced", "pending", "behind", "dropped", "lost", "sole", "off", "unreachable"]

RunawayKind = Literal["loop", "budget", "quota"]

ALARMS: tuple[Mirror, ...] = ("lost", "dropped", "unreachable")
_STATES_BY_URGENCY: tuple[State | Literal["unread"], ...] = (
    "waiting",
    "failed",
    "stalled",
    "limited",
    "unread",
    "working",
    "idle",
    "unknown",
    "stopped",
)
HIDDEN_RANK = len(_STATES_BY_URGENCY)
"""Hidden sessions come after those in any state."""


class SessionRef(NamedTuple):
    """A session's identity. An id alone means nothing: ids never cross harnesses."""

    harness: str
    id: str


class Tokens(Struct, frozen=True, gc=False):
    """Token counts. `input` leaves out cached tokens."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )

    def __sub__(self, other: "Tokens") -> "Tokens":
        return self + Tokens(-other.input, -other.output, -other.cache_read, -other.cache_write)

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class Session(Struct, kw_only=True, gc=False):
    """One row of the fleet, and the object that `--json` prints. None means "not known".

    Times are Unix seconds. Text fields hold what the session holds: pass them through
    `model.text` before they reach a terminal.
    """

    harness: str
    id: str
    host: str
    cwd: str | None = None
    title: str | None = None
    ticket: str | None = None
    ticket_current: bool = False
    """This is the session that its ticket stands for now."""

    state: State = "unknown"
    state_detail: str | None = None
    failure: FailureCause | None = None
    """Why it is `failed`."""
    failed_turns: int = 0
    """How many of its latest turns the API has failed, in a row."""
    unread: bool = False
    """It is idle, and nobody has looked at it through fleetui since it finished its turn."""
    runaways: dict[str, str] = {}
    """For each `RunawayKind` that holds, the evidence. That has no text of the conversation."""
    writer_unseen: bool = False
    """Its latest entries came from a writer that `host` cannot see, which may be at work."""
    writer_host: str | None = None
    """Where that writer is, if its `guard` has told the fleet."""
    abandoned: bool = False
    """That writer ended or fell silent in mid-turn or with a backlog, and that still stands."""
    backlog: int = 0
    """Entries that a `guard` elsewhere says that the store has not taken."""
    fallback_entries: int = 0
    """Entries of its main transcript that wait in the fallback."""
    pid: int | None = None
    tty: str | None = None
    tmux_pane: str | None = None
    in_background: bool = False
    """A daemon runs it, through which it can be typed to without a terminal of its own."""
    run: str | None = None
    """The latest run that fleetui started for this session, live or ended."""
    exit_code: int | None = None
    crashed: bool = False
    """That run ended without being asked to, and nothing has taken its place."""
    cut_off: bool = False
    """A shutdown or its keeper's death ended that run, and `recover` would restart it."""
    exited_cleanly: bool = False
    """The transcript ends with the record that its harness writes on the way out."""
    resets_at: float | None = None
    """When the rate or usage limit that ended the last turn lifts."""

    authority: Authority = "unknown"
    mirror: Mirror = "off"
    forgets: int | None = None
    """Answered turns that the next resume would not show the model."""
    missing_in_store: int | None = None
    missing_locally: int | None = None
    at_risk: bool = False
    failed_writes: bool = False
    """A writer has said that the store did not take a batch, which it is not known to have yet."""
    losses: int = 0
    """Entries and failed batches that are in no copy that can be seen."""
    acknowledged: bool = False
    """A person has accepted this session's loss, so it is no longer an alarm."""
    lost_by_store: bool = False
    """It went in the open `store.lost`, which is the one alarm for all that did."""
    in_cold_storage: bool = False
    """The store answers, but has archived some of it. That alone is no alarm."""
    repair_queued: bool = False
    evidence: tuple[str, ...] = ()
    next_step: str | None = None
    last_verdict: tuple[Authority, Mirror] | None = None
    """While the store is unreachable, the verdict from before, and its time."""
    last_verdict_at: float | None = None
    true_host: str | None = None
    """With copies on several hosts, the one that holds the true copy."""
    judged_on: str | None = None
    """The host whose copy the verdict is about, where that is not `host`."""
    other_hosts: tuple[str, ...] = ()
    """The further hosts that have a copy."""

    entries: int | None = None
    store_entries: int | None = None
    digest: int | None = None
    """A checksum of the local entries' identities, for comparing copies across hosts."""
    path: str | None = None
    home: str | None = None
    temporary: bool = False
    rescued: bool = False
    expires_at: float | None = None
    archived: bool = False
    """A person has put it away, and it has had no turn since."""
    empty: bool = False
    """Its files were read whole, and hold no conversation."""
    problems: tuple[str, ...] = ()
    """Damage, a broken chain, a missing worktree: what is wrong besides the verdict."""

    repo: str | None = None
    """The main checkout that the worktree belongs to."""
    worktree: str | None = None
    branch: str | None = None
    pull_request: str | None = None
    model: str | None = None
    sdk: bool = False
    """An SDK service wrote the latest turn."""
    subagents: int = 0
    switched_from: SessionRef | None = None
    switched_to: SessionRef | None = None
    created_at: float | None = None
    updated_at: float | None = None

    tokens: Tokens | None = None
    context_tokens: int | None = None
    context_window: int | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False

    @property
    def ref(self) -> SessionRef:
        return SessionRef(self.harness, self.id)

    @property
    def goes_on_by(self) -> Literal["send", "restart"]:
        """How it is told to go on. A live agent is never ended for that, even if out of reach."""
        return "send" if self.pid else "restart"

    @property
    def alarm(self) -> str | None:
        """The name of this session's worst alarm."""
        was_alarm = self.last_verdict is not None and self.last_verdict[1] in ALARMS
        is_at_rest = self.in_cold_storage and not (was_alarm or self.failed_writes or self.pid)
        if self.mirror in ALARMS and not (self.acknowledged or self.lost_by_store or is_at_rest):
            return self.mirror
        return "at_risk" if self.at_risk else None

    @property
    def needs_person(self) -> bool:
        is_held_up = self.abandoned or self.state in ("waiting", "failed", "stalled", "limited")
        return is_held_up or self.runaway is not None or self.alarm is not None

    @property
    def runaway(self) -> str | None:
        """How it is running away by its own doing. A quota is the whole account's."""
        return next((kind for kind in self.runaways if kind != "quota"), None)

    @property
    def is_hidden(self) -> bool:
        """The dashboard lists it only when asked. It is never one that is live or needs a look."""
        is_over = self.state == "stopped" and not (self.crashed or self.backlog)
        return (self.empty or self.archived) and is_over and not self.needs_person

    @property
    def is_in_danger(self) -> bool:
        """One outage makes every stored session unreachable, which alone endangers none."""
        if self.alarm == "unreachable":
            return self.at_risk or self.failed_writes
        return self.alarm is not None


def urgency(session: Session) -> tuple[int, int, float]:
    """Sort key: data in danger first, then agents that need a person, then the latest write."""
    standing: State | Literal["unread"]
    standing = "unread" if session.unread else session.state
    if session.abandoned or (session.runaway and standing not in ("waiting", "failed")):
        standing = "stalled"
    return (
        0 if session.is_in_danger else 1,
        HIDDEN_RANK if session.is_hidden else _STATES_BY_URGENCY.index(standing),
        -(session.updated_at or 0),
    )
