"""Agents that a person started by hand: what a run's record says of fleetui's own."""

from typing import Literal, NamedTuple

from msgspec import Struct

from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.records import Records

SightingEnd = Literal["crashed", "interrupted", "vanished", "killed_or_closed"]
"""`vanished` went, unwatched, no later than its tmux: by a shutdown, or by a person before it.

`killed_or_closed` went with its pane and did not tidy up, which a person closing that also causes.
"""


class ProcessId(NamedTuple):
    """Pids are reused, so a process is known by its start as well."""

    pid: int
    started: float


class Sighting(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """An agent that was seen with a session open. One that ends as it was asked to is forgotten."""

    ref: SessionRef
    agent: ProcessId
    home: str
    tmux: ProcessId | None = None
    pane: ProcessId | None = None
    """The first process of its pane, which may be the agent."""
    ends_its_pane: bool = False
    """No shell waits behind it, as after `tmux new claude`."""
    is_in_background: bool = False
    stopping: bool = False
    """A person has asked for its end."""
    ending: SightingEnd | None = None
    ended_at: float | None = None


class Sightings(Records[Sighting]):
    """Each session's latest."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "sightings", Sighting)

    def of(self, ref: SessionRef) -> Sighting | None:
        return self.get("/".join(ref))

    def keep(self, ref: SessionRef, sighting: Sighting | None) -> None:
        self.put("/".join(ref), sighting)
