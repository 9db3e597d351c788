"""What the views are told: the health of the watch itself, and each change."""

from typing import Literal

from msgspec import Struct

from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef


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

    @property
    def alarms(self) -> list[str]:
        """What is wrong with the fleet as a whole."""
        down = f"the {self.store} store does not answer: {self.store_error}"
        return [down] if self.store_error else []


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
