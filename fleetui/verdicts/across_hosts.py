"""One row, and one verdict, for a session that several hosts know. Pure.

Each host has compared its own copy with the store. Two copies that both go beyond the store are
compared by a trail: the running digest of the fuller one after each of its entries.
"""

from collections.abc import Callable, Sequence
from typing import Literal
from zlib import crc32

import msgspec

from fleetui.model.session import Session
from fleetui.model.text import entries
from fleetui.observe.indexing.source import pack_ids
from fleetui.verdicts.compare import CopyKind
from fleetui.verdicts.copies import Fullness, fullness

TRAIL_LENGTH = 8_192
"""Hosts share checksums of this many last entries. A copy that ends before those cannot be
compared."""
_MARK = 4
_VERDICT = (
    *("forgets", "failed_writes", "in_cold_storage"),
    *("authority", "mirror", "missing_in_store", "missing_locally", "losses", "acknowledged"),
    *("evidence", "next_step", "last_verdict", "last_verdict_at", "store_entries", "repair_queued"),
)
_Relation = Literal["same", "stored", "earlier", "apart", "unknown"]
_EVIDENCE: dict[_Relation, str] = {
    "same": "{host} has the same copy.",
    "stored": "{host} has a copy with nothing that the store lacks.",
    "earlier": "{host} has an earlier copy, with {entries}.",
    "apart": "{host} has a copy with {entries}, and {best}'s copy does not continue it.",
    "unknown": "{host} has a copy with {entries}, which cannot yet be compared with {best}'s.",
}


def trail(ids: Sequence[str]) -> bytes:
    """The digest that a copy has after each of the last of these entries."""
    digest, marks = crc32(pack_ids(list(ids[:-TRAIL_LENGTH]))), []
    for entry in ids[-TRAIL_LENGTH:]:
        digest = crc32(pack_ids([entry]), digest)
        marks.append(_mark(digest))
    return b"".join(marks)


def last_mark(marks: bytes) -> bytes:
    return marks[-_MARK:]


def is_current(its_trail: bytes, row: Session) -> bool:
    return its_trail.endswith(_mark(row.digest))


def passes_through(marks: bytes, row: Session) -> bool:
    """Whether the copy with this trail once was what that row's copy is."""
    return _mark(row.digest) in (marks[at : at + _MARK] for at in range(0, len(marks), _MARK))


def goes_beyond_store(row: Session) -> bool:
    """Whether its host holds entries that the store is not known to."""
    uncompared = row.mirror in ("off", "unreachable")
    return bool(row.home and (row.entries if uncompared else row.missing_in_store))


def merge(rows: Sequence[Session], trail_of: Callable[[Session], bytes]) -> Session:
    """The row is that of the host where the session runs, or else of the one that holds most."""
    if len(rows) == 1:
        return rows[0]
    holders = [row for row in rows if row.home]
    ahead = [row for row in holders if goes_beyond_store(row)]
    # A copy that was never compared with the store is no fuller for that.
    rivals = ahead if any(row.missing_in_store for row in ahead) else holders
    best = max(rivals or rows, key=_fullness)
    live = [row for row in rows if row.pid]
    latest = max(rows, key=lambda row: (row.updated_at or 0, _fullness(row)))
    # What one host cannot see is no doubt if another holds the copy that was being written.
    is_accounted_for = latest.writer_unseen and has_the_writers_copy(best, latest)
    in_doubt = latest.state == "unknown" and not is_accounted_for
    base = max(live, key=_fullness) if live else latest if in_doubt else best

    merged = msgspec.structs.replace(base, at_risk=any(row.at_risk for row in rows))
    judged = _judged_by(best, rows)
    for name in _VERDICT:
        setattr(merged, name, getattr(judged, name))
    if merged.mirror == "unreachable":
        merged.failed_writes = any(row.failed_writes for row in rows)
    merged.judged_on = judged.host if judged is not base else None
    if ticketed := next((row for row in (base, *rows) if row.ticket), None):
        merged.ticket, merged.ticket_current = ticketed.ticket, ticketed.ticket_current
    merged.other_hosts = tuple(sorted(row.host for row in holders if row is not base))
    if merged.other_hosts:
        _compare_hosts(merged, best, [row for row in holders if row is not best], trail_of)
    if len(live) > 1:
        hosts = " and ".join(sorted(row.host for row in live))
        merged.problems += (f"It is running on {hosts} at once: stop all but one.",)
    return merged


def has_the_writers_copy(row: Session, other: Session) -> bool:
    """Whether its host wrote all that the other host has read in the store and the fallback."""
    is_its_own = bool(row.home) and not row.writer_unseen
    return is_its_own and (row.entries or 0) >= (other.store_entries or 0) + other.fallback_entries


def only_saw_the_fallback(row: Session) -> bool:
    """Whether its host has nothing of the session that any reader of the fallback lacks."""
    has_more = row.home or row.pid or row.run or row.ticket or row.losses or row.acknowledged
    return row.fallback_entries > 0 and not has_more


def _fullness(row: Session) -> tuple[Fullness, str]:
    """Among equals, the host that runs it is preferred, then one that knows most of a loss.

    The host's name comes last, so that every viewer chooses alike.
    """
    kind: CopyKind = "temporary" if row.temporary else "lasting" if row.home else "store"
    preference = (bool(row.pid), row.acknowledged, row.losses)
    return fullness(row.entries or 0, kind, row.updated_at or 0, preference), row.host


def _judged_by(best: Session, rows: Sequence[Session]) -> Session:
    """A loss that one host knows of stands, unless another may hold what was lost."""
    if best.mirror in ("dropped", "unreachable"):
        return best
    losses = [
        row
        for row in rows
        if (row.mirror == "lost" or (row.losses and not has_the_writers_copy(best, row)))
        and (best.pid or (row.store_entries or 0) >= (best.store_entries or 0))
    ]
    return max(losses, key=lambda row: (row.losses, row.acknowledged), default=best)


def _compare_hosts(
    merged: Session, best: Session, others: list[Session], trail_of: Callable[[Session], bytes]
) -> None:
    relations = [(_relation(other, best, trail_of), other) for other in others]
    found = {relation for relation, _ in relations}
    if "apart" in found:
        merged.authority = "diverged"
        merged.mirror = merged.mirror if merged.mirror in ("off", "unreachable") else "dropped"
        merged.next_step = (
            f"Run `fleetui mirror sync {best.id} --on HOST` for the copy to go on from, then "
            f"`fleetui mirror repair {best.id} --keep store --on HOST` for each other one."
        )
    elif "unknown" in found:
        merged.authority = "unknown"
    elif merged.authority in ("local", "both"):
        merged.true_host = best.host
    head = (f"{best.host} holds the true copy.",) if merged.true_host else ()
    said = (
        _EVIDENCE[relation].format(
            host=other.host, best=best.host, entries=entries(other.entries or 0)
        )
        for relation, other in sorted(relations, key=lambda pair: pair[1].host)
    )
    merged.evidence = (*merged.evidence, *head, *said)


def _relation(other: Session, best: Session, trail_of: Callable[[Session], bytes]) -> _Relation:
    if other.digest == best.digest:
        return "same" if other.entries == best.entries else "earlier"
    if not other.entries:
        return "earlier"
    if not goes_beyond_store(other) and best.mirror != "off":
        return "stored"
    marks = trail_of(best)
    if passes_through(marks, other):
        return "earlier"
    length = len(marks) // _MARK
    covers = length < TRAIL_LENGTH and (is_current(marks, best) or length >= other.entries)
    return "apart" if covers else "unknown"


def _mark(digest: int | None) -> bytes:
    return ((digest or 0) % 2**32).to_bytes(_MARK)
