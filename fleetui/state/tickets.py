"""Tickets: a name for a piece of work, whichever session is doing it."""

from msgspec import Struct

from fleetui.model.errors import UsageError
from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.records import PatchableRecords, Records
from fleetui.state.runs import Run

_NAME_LIMIT = 200


def ticket_name(typed: str) -> str:
    if not (typed.isprintable() and 0 < len(typed.strip()) <= _NAME_LIMIT):
        raise UsageError(f"a ticket's name is one line of at most {_NAME_LIMIT} characters")
    return typed.strip()


class Ticket(Struct, kw_only=True, omit_defaults=True):
    """A piece of work: its folder, and the sessions that have done it."""

    name: str
    cwd: str
    history: list[SessionRef] = []
    """Its sessions, oldest first. One that it went back to is there twice."""

    @property
    def current(self) -> SessionRef | None:
        return self.history[-1] if self.history else None


class Switch(Struct, frozen=True):
    """Work that moved from one session to one in another harness."""

    source: SessionRef
    target: SessionRef


class Tickets(PatchableRecords[Ticket]):
    """By name."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "tickets", Ticket)

    def bind(self, name: str, ref: SessionRef, cwd: str) -> None:
        """Make this the ticket's current session, and no other ticket's."""
        with self.database.transaction():
            for other in self.all().values():
                if other.name != name and ref in other.history:
                    self.patch(other.name, history=[kept for kept in other.history if kept != ref])
            if (ticket := self.get(name)) is None:
                self.put(name, Ticket(name=name, cwd=cwd, history=[ref]))
            else:
                history = ticket.history if ticket.current == ref else [*ticket.history, ref]
                self.patch(name, cwd=cwd, history=history)


class Switches(Records[Switch]):
    """By the id of the run that opened the target."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "switches", Switch)


def follow_run(database: Database, run: Run) -> None:
    """Record what it means that a run has opened a session, at its start or on a `/clear`."""
    if run.ref is None:
        return
    if run.ticket:
        Tickets(database).bind(run.ticket, run.ref, run.cwd)
    if run.switched_from:
        switches = Switches(database)
        with database.transaction():
            if switches.get(run.id) is None:
                switches.put(run.id, Switch(run.switched_from, run.ref))
