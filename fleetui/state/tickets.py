"""Tickets: a name for a piece of work, whichever session is doing it."""

from msgspec import Struct

from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.records import Records


class Ticket(Struct, kw_only=True, omit_defaults=True):
    name: str
    cwd: str
    history: list[SessionRef] = []
    """Its sessions, oldest first."""

    @property
    def current(self) -> SessionRef | None:
        return self.history[-1] if self.history else None


class Switch(Struct, frozen=True):
    """Work that moved from one session to a new one in another harness."""

    source: SessionRef
    target: SessionRef


class Tickets(Records[Ticket]):
    """By name."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "tickets", Ticket)


class Switches(Records[Switch]):
    """By the id of the run that started the target."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "switches", Switch)
