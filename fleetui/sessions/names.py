"""From what a person types to one session: an id, a unique prefix of one, or a ticket."""

from collections.abc import Iterable

from fleetui.harnesses import HARNESSES
from fleetui.model.errors import Refused, UsageError
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import is_encodable, one_line
from fleetui.sessions.table import SessionTable

_CANDIDATES_LISTED = 10
_MOST_CANDIDATES = 100
"""Of the sessions that a short prefix fits, only so many are looked at."""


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
    number = f"{len(matches)}{' or more' if len(matches) >= _MOST_CANDIDATES else ''}"
    head = f"{one_line(name)!r} matches {number} sessions; give more of the id, or --harness:"
    raise Ambiguous("\n".join([head, *lines, *more]))


class Named:
    """A `choose` for `SessionTable.refresh`, which then also searches the disk and the store.

    `folder` adds the sessions that may be in it, and `with_limited` those at a limit, which a
    launch warns of.
    """

    def __init__(self, *names: str, folder: str | None = None, with_limited: bool = False) -> None:
        self.names, self.folder, self.with_limited = names, folder, with_limited

    def __call__(self, table: SessionTable) -> list[SessionRef]:
        named = [ref for name in self.names for ref in refs_named(table, name)]
        return [*named, *(refs_in_folder(table, self.folder) if self.folder else ())]


def may_be_named(name: str) -> Named:
    """Only the sessions that the name may mean need rows."""
    return Named(name.strip())


def refs_named(table: SessionTable, name: str) -> list[SessionRef]:
    """The known sessions that a name may mean. It asks neither the disk nor the store."""
    ticket, prefix = table.state.tickets.get(name := name.strip()), name.lower()
    refs = list(ticket.history) if ticket else []
    if prefix and is_encodable(prefix):
        refs += table.catalog.starting_with(prefix, _MOST_CANDIDATES)
        refs += (ref for ref in table.writers.by_session if ref.id.lower().startswith(prefix))
        for harness in HARNESSES:
            refs += table.state.mirror_records.starting_with(harness, prefix, _MOST_CANDIDATES)
    return list(dict.fromkeys(refs))


def refs_in_folder(table: SessionTable, folder: str) -> set[SessionRef]:
    """The known sessions whose rows may have this cwd. It asks neither the disk nor the store."""

    def leads_here(cwd: str | None) -> bool:
        return bool(cwd and table.row_builder.folder(cwd).path == folder)

    refs = table.index.sessions_in(leads_here, table.context.store.identity)
    refs.update(ref for ref, run in table.state.latest_run.items() if leads_here(run.cwd))
    refs.update(ref for ref, writer in table.writers.by_session.items() if leads_here(writer.cwd))
    return {ref for ref in refs if ref.harness in HARNESSES}


def rows_named(table: SessionTable, name: str) -> list[Session]:
    """For `find_session`, in place of all the table's rows."""
    return table.sessions.among(refs_named(table, name))


def _current(of_ticket: list[Session]) -> list[Session]:
    return [session for session in of_ticket if session.ticket_current] or of_ticket
