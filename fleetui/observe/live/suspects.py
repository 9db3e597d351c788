"""Sessions that a live agent may be writing, though no registry or lock says so."""

from collections.abc import Container, Iterable

from fleetui.model.session import Session, SessionRef
from fleetui.observe.live.writers import Suspect, Writer


def doubts(
    suspects: Iterable[Suspect], sessions: dict[SessionRef, Session], claimed: Container[SessionRef]
) -> dict[SessionRef, Writer]:
    """A doubtful writer for each such session, so that it is never `stopped` and free to resume."""
    groups: dict[tuple[str | None, str, str | None], list[Suspect]] = {}
    for suspect in suspects:
        groups.setdefault((suspect.cwd, suspect.harness, suspect.home), []).append(suspect)
    if not groups:
        return {}
    nearby: dict[str | None, list[Session]] = {folder: [] for folder, _, _ in groups}
    for session in sessions.values():
        if session.cwd in nearby:
            nearby[session.cwd].append(session)
    found = {}
    for (folder, harness, home), group in groups.items():
        possible = [
            session
            for session in (sessions.values() if folder is None else nearby[folder])
            if session.harness == harness and session.home and home in (None, session.home)
            if session.ref not in claimed
        ]
        for suspect in group if possible else ():
            doubt = f"process {suspect.pid} may be writing it, and does not say"
            for session in _within_reach(suspect, possible, sessions):
                found[session.ref] = Writer(None, doubt=doubt)
    return found


def _within_reach(
    suspect: Suspect, possible: list[Session], sessions: dict[SessionRef, Session]
) -> list[Session]:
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
