"""Sessions that a live agent may be writing, though no registry or lock says so."""

from collections.abc import Iterable

from fleetui.model.session import Session, SessionRef
from fleetui.observe.writers import Suspect, Writer


def doubts(
    suspects: Iterable[Suspect], sessions: dict[SessionRef, Session], claimed: Iterable[SessionRef]
) -> dict[SessionRef, Writer]:
    """A doubtful writer for each such session, so that it is never `stopped` and free to resume."""
    by_folder: dict[str | None, list[Suspect]] = {}
    for suspect in suspects:
        by_folder.setdefault(suspect.cwd, []).append(suspect)
    if not by_folder:
        return {}
    taken = set(claimed)
    nearby: dict[str | None, list[Session]] = {folder: [] for folder in by_folder}
    for ref, session in sessions.items():
        for folder in (session.cwd, None):
            if folder in nearby and session.home and ref not in taken:
                nearby[folder].append(session)
    found = {}
    for folder, here in by_folder.items():
        for suspect in here:
            doubt = f"process {suspect.pid} may be writing it, and does not say"
            for session in _within_reach(suspect, nearby[folder], sessions):
                found[session.ref] = Writer(None, doubt=doubt)
    return found


def _within_reach(
    suspect: Suspect, nearby: list[Session], sessions: dict[SessionRef, Session]
) -> list[Session]:
    possible = [
        session
        for session in nearby
        if session.harness == suspect.harness and suspect.home in (None, session.home)
    ]
    if suspect.claimed:
        # Its registry may name an old session: one that began after the last sign of that.
        named = sessions.get(suspect.claimed)
        last_sign = max(suspect.claimed_at, suspect.started, (named and named.updated_at) or 0)
        return [
            session
            for session in possible
            if (session.created_at or 0) > last_sign and not session.exited_cleanly
        ]
    written = [session for session in possible if (session.updated_at or 0) >= suspect.started - 1]
    if suspect.takes_latest and possible and not written:
        return [max(possible, key=lambda session: session.updated_at or 0)]
    return written
