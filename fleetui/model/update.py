"""What the views are told: the health of the watch itself, and each change."""

from typing import Literal

from msgspec import Struct

from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import age


class Host(Struct, frozen=True, kw_only=True):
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
    problem: str | None = None
    """Why its rows may be incomplete: some are malformed, or come from a newer release."""


class Alert(Struct, frozen=True, kw_only=True):
    """An incident that needs a person. It holds no title and no conversation text."""

    key: str
    """The same on every host, for as long as the incident lasts."""
    kind: str
    host: str | None = None
    ref: SessionRef | None = None
    summary: str
    """One printable line."""
    hushed: Literal["acknowledged", "snoozed"] | None = None


class Health(Struct, frozen=True, kw_only=True):
    store: str
    """The kind of store: `redis`."""
    store_error: str | None = None
    store_answered: bool = True
    """False until the first attempt to reach the store has ended."""
    looked_in: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    """Blind spots and trouble with the watch itself, each a sentence."""
    progress: tuple[int, int] | None = None
    """Files read and files to read, during a long first read."""
    fleet: str | None = None
    """The kind of server that hosts share, if there is one."""
    fleet_error: str | None = None
    fleet_down_for: float | None = None
    """How old the other hosts' rows are meanwhile, in seconds, if there are any."""
    hosts: tuple[Host, ...] = ()
    """By name, this one included. Empty without a fleet."""
    alerts: tuple[Alert, ...] = ()
    """The incidents that are open. Only a live watch has them."""

    @property
    def alarms(self) -> list[str]:
        """What is wrong with the fleet as a whole."""
        alarms = []
        if self.store_error:
            alarms.append(f"the {self.store} store does not answer: {self.store_error}")
        if self.fleet_error:
            old = self.fleet_down_for
            kept = "" if old is None else f", so other hosts' rows are {age(old)} old"
            alarms.append(f"the fleet's {self.fleet} does not answer{kept}: {self.fleet_error}")
        for host in self.hosts:
            if host.status == "silent":
                alarms.append(f"{host.name} has been silent for {age(host.seen_ago or 0)}")
            elif host.status == "up" and host.store_error and not self.store_error:
                alarms.append(f"the store does not answer {host.name}: {host.store_error}")
        return alarms


class Activity(Struct, frozen=True):
    """How much a live agent has put out in each of the last few seconds. It is no proof of work."""

    kind: Literal["pty", "appends"]
    samples: tuple[int, ...]
    """Oldest first."""


class Update(Struct, kw_only=True):
    health: Health
    changed: list[Session] = []
    """New and changed rows. A row is never modified after it has been sent."""
    removed: list[SessionRef] = []
    events: list[Event] = []
    activity: dict[SessionRef, Activity | None] = {}
    """The sessions whose activity differs from before."""
    raised: list[Alert] = []
    """Alerts that have just opened, or whose snooze has ended: ring the bell."""
