"""Naming a session, giving it a ticket, and putting its row away."""

import time

from fleetui.harnesses.reading import TITLE_LIMIT
from fleetui.model.errors import Refused
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.state.annotations import Annotations
from fleetui.state.context import Context
from fleetui.state.tickets import Tickets, ticket_name


def rename(context: Context, session: Session, title: str) -> None:
    """An empty title gives it back the one that its harness gave it."""
    with context.action("rename", session.ref):
        title = one_line(title, TITLE_LIMIT)
        Annotations(context.database).change(session.ref, title=title or None)


def assign(context: Context, session: Session, ticket: str, holder: Session | None) -> None:
    """It becomes the ticket's current session. `holder` is the one that is now."""
    ticket = ticket_name(ticket)
    with context.action("assign", session.ref):
        if not session.cwd:
            raise Refused("its folder is not known, and a ticket needs one")
        if holder and holder.pid and holder.ref != session.ref:
            raise Refused(f"{ticket} has an agent running, {holder.id}; stop that one first")
        Tickets(context.database).bind(ticket, session.ref, session.cwd)


def archive(context: Context, session: Session, *, undo: bool = False) -> None:
    with context.action("archive --undo" if undo else "archive", session.ref):
        if session.pid and not undo:
            raise Refused("it is running; stop it first")
        Annotations(context.database).change(session.ref, archived_at=None if undo else time.time())
