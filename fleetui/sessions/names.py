"""From what a person types to one session: an id, a unique prefix of one, or a ticket."""

from collections.abc import Callable, Iterable

from fleetui.model.errors import Refused, UsageError
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import one_line
from fleetui.sessions.table import SessionTable

_CANDIDATES_LISTED = 10


class NoSuchSession(Refused):
    """The name matches no session or ticket."""


class Ambiguous(UsageError):
    """The name matches several sessions."""


def find_session(name: str, sessions: Iterable[Session], harness: str | None = None) -> Session:
    """A ticket means its current session. A whole id beats a ticket, and a ticket a prefix."""
    name, wanted = name.strip(), name.strip().lower()
    pool = [session for session in sessions if harness in (None, session.harness)]
    matches = (
        [session for session in pool if session.id.lower() == wanted]
        or _current([session for session in pool if session.ticket == name])
        or [session for session in pool if wanted and session.id.lower().startswith(wanted)]
    )
    if len(matches) == 1:
        return matches[0]
    if not matches:
        among = f"{harness} session" if harness else "session"
        raise NoSuchSession(f"no {among} or ticket matches {one_line(name)!r}; see `fleetui ls`")
    lines = [f"  {row.harness}  {row.id}  {row.cwd or ''}" for row in matches[:_CANDIDATES_LISTED]]
    more = [f"  and {len(matches) - len(lines)} more"] if len(matches) > len(lines) else []
    head = f"{one_line(name)!r} matches {len(matches)} sessions; give more of the id, or --harness:"
    raise Ambiguous("\n".join([head, *lines, *more]))


def may_be_named(name: str) -> Callable[[SessionTable], list[SessionRef]]:
    """A `choose` for `SessionTable.refresh`: only the sessions that the name may mean need rows."""
    name = name.strip()

    def choose(table: SessionTable) -> list[SessionRef]:
        ticket, prefix = table.state.tickets.get(name), name.lower()
        known = (*table.catalog.owners(), *table.state.mirror_states)
        by_id = [ref for ref in known if ref.id.lower().startswith(prefix)]
        return by_id + (ticket.history if ticket else [])

    return choose


def _current(of_ticket: list[Session]) -> list[Session]:
    return [session for session in of_ticket if session.ticket_current] or of_ticket
