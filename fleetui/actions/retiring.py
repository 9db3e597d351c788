"""Taking a host that is gone for good out of the fleet."""

from collections.abc import Iterable

from fleetui.fleet.retiring import retire as retire
from fleetui.model.session import Session
from fleetui.model.text import count


def what_it_holds(host: str, sessions: Iterable[Session]) -> str | None:
    """What a person should know before retiring it."""
    if not (rows := [row for row in sessions if row.host == host]):
        return None
    unstored = sum(row.mirror not in ("synced", "sole") for row in rows)
    return f"It has {count(len(rows), 'session')}, of which {unstored:,} not wholly in the store."
