"""What the guards of services that run elsewhere add to a session's row. Pure."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetui.fleet.guards import GuardClaim, GuardedSession
from fleetui.harnesses.reading import Ledger
from fleetui.model.labels import clock
from fleetui.model.session import Session
from fleetui.model.text import count, entries, one_line


def outstanding(claims: Sequence[GuardClaim], stored: Ledger | None) -> list[GuardClaim]:
    """The claims, less what the store has made good. `stored` is None if it has no such session."""
    is_retried = any(claim.session.in_turn and not claim.silent_since for claim in claims)
    held = set(stored.ids) if stored and any(claim.session.answers for claim in claims) else ()
    left = []
    for claim in claims:
        session = claim.session
        answers = tuple(answer for answer in session.answers if answer not in held)
        if answers != session.answers:
            session = replace(session, answers=answers, backlog=session.backlog if answers else 0)
        if not (claim.silent_since and _is_settled(session, stored, is_retried)):
            left.append(claim._replace(session=session))
    return left


def _is_settled(session: GuardedSession, stored: Ledger | None, is_retried: bool) -> bool:
    if session.answers:
        return stored is None and session.was_stored  # It has been deleted.
    # A first request that left nothing in the store is retried under a new id.
    if stored is None or is_retried or not (session.in_turn or session.backlog):
        return True
    if session.after is None:
        return bool(stored.turn_ends)
    if session.after not in stored.ids:
        return False
    began = stored.ids.index(session.after) + 1
    return any(position > began for position, _ in stored.turn_ends)


def with_claims(row: Session, claims: Sequence[GuardClaim]) -> Session:
    """The row with these outstanding claims."""
    row = replace(row)
    live = [claim for claim in claims if claim.session.is_open and not claim.silent_since]
    dead = [claim for claim in claims if claim.silent_since]
    behind = [claim for claim in claims if claim.session.backlog]
    row.abandoned = any(claim.session.answers or not row.pid for claim in dead)
    if live and not row.pid:
        writer = max(live, key=lambda claim: claim.session.in_turn)
        row.state = "working" if writer.session.in_turn else "idle"
        row.state_detail, row.writer_host = describe(writer), writer.host
    elif dead and not row.pid:
        writer = max(dead, key=lambda claim: claim.silent_since or 0)
        has_seen_it_end = writer.host == row.host and row.home and not row.writer_unseen
        row.state = row.state if has_seen_it_end else "unknown"
        row.state_detail, row.writer_host = describe(writer), writer.host
        if not row.alarm:
            row.next_step = "Have the request tried again, or give it up with `fleetui ack`."
    if row.state != "failed":
        row.failure = None
    if behind:
        _add_backlog(row, behind)
    return row


def describe(claim: GuardClaim) -> str:
    session = claim.session
    held = f"{count(len(session.answers), 'answered turn')} that the store lacks"
    if claim.silent_since:
        how = f"with {held}" if session.answers else "in mid-turn"
        ended = "exited" if claim.has_exited else "fell silent"
        return f"a service on {claim.host} {ended} at {clock(claim.silent_since)}, {how}"
    if not session.is_open:
        return f"a service on {claim.host} holds {held}"
    return f"a service on {claim.host} has {'a turn' if session.in_turn else 'it'} open"


def _add_backlog(row: Session, behind: Sequence[GuardClaim]) -> None:
    """Processes that share a spool each publish all of it."""
    worst = max(behind, key=lambda claim: (len(claim.session.answers), claim.session.backlog))
    turns = len({answer for claim in behind for answer in claim.session.answers})
    row.backlog, row.writer_host = worst.session.backlog, row.writer_host or worst.host
    said = f"`guard` on {worst.host} holds {entries(row.backlog)} that the store has not taken"
    said += f": {one_line(worst.session.error, 200)}" if worst.session.error else "."
    if worst.silent_since and turns:
        said = f"A{describe(worst)[1:]}."
    if row.mirror == "unreachable" or (row.alarm and not row.losses):
        row.failed_writes, row.evidence = True, (*row.evidence, said)
    elif turns:
        row.authority, row.mirror, row.failed_writes = "unknown", "dropped", True
        row.forgets, row.acknowledged, row.evidence = turns, False, (said,)
        row.next_step = (
            "Run `fleetui mirror repair`, which delivers a fallback, or start the service on that "
            "disk. If it is gone: `fleetui ack`."
            if worst.silent_since
            else "The service will deliver it when the store takes it."
        )
    else:
        row.evidence = (*row.evidence, said)
