"""What the views are told: the health of the watch itself, and each change."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec import Struct

from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import age

AlertKind = Literal[
    "lost", "diverged", "dropped", "at_risk",
    "waiting", "failed", "stalled", "limited", "crashed", "loop", "budget", "quota",
    "store.down", "fleet.down", "host.silent", "store.lost", "store.read_only", "repair.flood",
]  # fmt: skip
StoreIncidentKind = Literal["store.lost", "store.read_only", "repair.flood"]

if TYPE_CHECKING:
    _ReceivedAlertKind = AlertKind
    _ReceivedIncidentKind = StoreIncidentKind
else:
    # A newer release may raise kinds that this one does not know.
    _ReceivedAlertKind = _ReceivedIncidentKind = str

T = TypeVar("T")


class StoreIncident(Struct, frozen=True):
    """Trouble with the store as a whole, though it answers."""

    kind: _ReceivedIncidentKind
    summary: str


class Host(Struct, frozen=True, kw_only=True):
    """One machine of the fleet, as `fleetui hosts` lists it."""

    name: str
    status: Literal["up", "silent", "away", "unknown"]
    """`away` had only a dashboard, now closed. `unknown` is while the fleet's server is down."""
    is_local: bool = False
    seen_ago: float | None = None
    """Seconds since its last heartbeat, on the server's clock."""
    version: str | None = None
    harnesses: dict[str, str] = {}
    """The version of each CLI that it has."""
    sessions: int = 0
    live: int = 0
    alarms: int = 0
    store_error: str | None = None
    incidents: tuple[StoreIncident, ...] = ()
    problem: str | None = None
    """Why its rows may be incomplete: some are malformed, or come from a newer release."""


class Alert(Struct, frozen=True, kw_only=True):
    """An incident that needs a person. It holds no title and no conversation text."""

    key: str
    """The same on every host, for as long as the incident lasts."""
    kind: _ReceivedAlertKind
    host: str | None = None
    """The host that knows of it."""
    ref: SessionRef | None = None
    session_host: str | None = None
    """Where the session is written, if that is known."""
    store: str | None = None
    """The kind of store, for trouble with the store as a whole."""
    summary: str
    """One printable line."""
    next_command: str | None = None
    part_of: str | None = None
    """The key of the one incident that sounds for this and its like, while they are not hushed."""
    hushed: Literal["acknowledged", "snoozed"] | None = None


class Overspend(Struct, frozen=True):
    """The fleet has spent more in the last hour than `budget` allows."""

    summary: str
    biggest_spender: SessionRef


class Health(Struct, frozen=True, kw_only=True):
    """How well the watch can see: the store, the fleet's server, the hosts, and its blind spots."""

    store: str
    """The kind of store: `redis`."""
    store_error: str | None = None
    store_answered: bool = True
    """False until the first attempt to reach the store has ended."""
    incidents: tuple[StoreIncident, ...] = ()
    """Those that this host knows of."""
    looked_in: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    """Blind spots and trouble with the watch itself, each a sentence."""
    progress: tuple[int, int] | None = None
    """Files read and files to read, during a long first read."""
    history: tuple[int, int] | None = None
    """Sessions read and about how many there are, until all of the store has been read once."""
    fleet: str | None = None
    """The kind of server that hosts share, if there is one."""
    fleet_error: str | None = None
    fleet_down_for: float | None = None
    """How old the other hosts' rows are meanwhile, in seconds, if there are any."""
    hosts: tuple[Host, ...] = ()
    """By name, this one included. Empty without a fleet."""
    overspend: Overspend | None = None
    alerts: tuple[Alert, ...] = ()
    """The incidents that are open. Only a live watch has them."""

    @property
    def all_incidents(self) -> list[StoreIncident]:
        """One of each kind, whichever hosts know of it."""
        elsewhere = (
            found for host in self.hosts if host.status == "up" for found in host.incidents
        )
        return list({found.kind: found for found in (*elsewhere, *self.incidents)}.values())

    @property
    def alarms(self) -> list[str]:
        """What is wrong with the fleet as a whole."""
        alarms = [incident.summary for incident in self.all_incidents]
        if self.store_error:
            alarms.append(f"the {self.store} store cannot be read: {self.store_error}")
        if self.fleet_error:
            old = self.fleet_down_for
            kept = "" if old is None else f", so other hosts' rows are {age(old)} old"
            alarms.append(f"the fleet's {self.fleet} does not answer{kept}: {self.fleet_error}")
        for host in self.hosts:
            if host.status == "silent":
                alarms.append(f"{host.name} has been silent for {age(host.seen_ago or 0)}")
            elif host.status == "up" and host.store_error and not self.store_error:
                alarms.append(f"{host.name} cannot read the store: {host.store_error}")
        return alarms


class Activity(Struct, frozen=True):
    """How much a live agent has put out in each of the last few seconds. It is no proof of work."""

    kind: Literal["pty", "appends"]
    samples: tuple[int, ...]
    """Oldest first."""


class Update(Struct, kw_only=True):
    """What has changed since the last one."""

    health: Health
    changed: list[Session] = []
    """New and changed rows. A row is never modified after it has been sent.

    A watch begins by sending this host's own, every alarm, and the store's last day or, if it is
    small, all of it. The others are only in `rows_file`.
    """
    rows_file: str | None = None
    saved: set[SessionRef] = set()
    """Those of the changed and removed that the file has just so, and nobody need keep."""
    removed: list[SessionRef] = []
    events: list[Event] = []
    activity: dict[SessionRef, Activity | None] = {}
    """The sessions whose activity differs from before."""
    raised: list[Alert] = []
    """Alerts that have just opened, or whose snooze has ended: ring the bell."""

    @property
    def has_news(self) -> bool:
        """Whether it holds anything besides the health."""
        return bool(self.changed or self.removed or self.events or self.activity or self.raised)


class PendingUpdate:
    """Changes not passed on yet, folded into one: only a row's latest state is kept."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.activity: dict[SessionRef, Activity | None] = {}
        self.raised: list[Alert] = []
        self._rows: dict[SessionRef, Session | None] = {}
        self._saved: set[SessionRef] = set()
        self.rows_file: str | None = None

    def __bool__(self) -> bool:
        return bool(self._rows or self.events or self.activity or self.raised)

    def add_rows(
        self, changed: Iterable[Session], removed: Iterable[SessionRef], saved: set[SessionRef]
    ) -> None:
        rows = dict.fromkeys(removed) | {row.ref: row for row in changed}
        self._rows |= rows
        self._saved.difference_update(rows)
        self._saved |= saved

    def add(self, update: Update) -> None:
        self.add_rows(update.changed, update.removed, update.saved)
        self.rows_file = update.rows_file or self.rows_file
        self.events += update.events
        self.activity |= update.activity
        self.raised += update.raised

    def take(self, health: Health) -> Update:
        """All that is pending, which leaves nothing."""
        update = Update(
            health=health,
            changed=[row for row in self._rows.values() if row],
            removed=[ref for ref, row in self._rows.items() if not row],
            rows_file=self.rows_file,
            saved=self._saved,
            events=self.events,
            activity=self.activity,
            raised=self.raised,
        )
        self._rows, self.events, self.activity, self.raised = {}, [], {}, []
        self._saved = set()
        return update

    def deliver(self, update: Update, recipient: Callable[[Update], T]) -> T:
        """Pass on what is pending, with this update. If the recipient raises, all stays pending."""
        if self:
            self.add(update)
            update = self.take(update.health)
        try:
            return recipient(update)
        except BaseException:
            self.add(update)
            raise
