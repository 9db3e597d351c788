"""The short words for a session's columns, the same in the dashboard and in `ls`."""

import os
import time

from fleetui.model.session import Session
from fleetui.model.text import age, count


def state_label(session: Session) -> str:
    if session.state == "limited" and session.resets_at:
        return f"limited {clock(session.resets_at)}"
    if session.failure:
        return f"failed ({session.failure})"
    if session.runaway:
        return f"{session.state} ({session.runaway})"
    if session.unread:
        return "idle (unread)"
    if session.state == "stopped" and session.crashed and session.exit_code:
        return f"stopped ({session.exit_code})"
    return "stopped?" if session.state == "stopped" and session.writer_unseen else session.state


def short_state_label(session: Session) -> str:
    if session.runaway and session.state not in ("waiting", "failed"):
        return session.runaway
    return "unread" if session.unread else state_label(session).split()[0]


def host_label(session: Session) -> str:
    """Where it was last written. A host that merely reads it in the store is not that."""
    return session.writer_host or ("?" if session.writer_unseen else session.host)


def whereabouts(session: Session) -> str:
    """As `host_label`, for a sentence."""
    if session.writer_unseen and not session.writer_host:
        return f"a host that {session.host} cannot see"
    return host_label(session)


def how_to_deliver(session: Session) -> str:
    """For a session that waits in the fallback."""
    return f"`fleetui mirror repair {session.id}` delivers it to the store"


def true_copy(session: Session) -> str:
    """Its `authority`, or `neither` where only a repair can make a copy that is recalled whole."""
    if session.authority == "local" and session.mirror == "dropped" and session.entries == 0:
        return "neither"  # All that is here is a batch in `guard`'s spool.
    if session.authority == "unknown" or not would_forget(session):
        return session.authority
    is_local_whole = session.authority == "local" and not (
        session.missing_locally or session.losses
    )
    return "local" if is_local_whole else "neither"


def would_forget(session: Session) -> int:
    """The turns that a repair would bring back to the model.

    Not those that are on their way to the store, nor one side of a divergence: nothing is amiss
    with the first, and only a person knows whether the second is wanted.
    """
    is_amiss = session.mirror in ("dropped", "lost") and session.authority != "diverged"
    return session.forgets or 0 if is_amiss else 0


def authority_label(session: Session) -> str:
    label = true_copy(session)
    return "local (temp)" if session.temporary and label == "local" else label


def mirror_label(session: Session) -> str:
    if session.repair_queued:
        return "repair queued"
    if session.mirror in ("dropped", "behind") and session.forgets:
        return f"{session.mirror} {count(session.forgets, 'turn')}"
    if session.at_risk and session.mirror == "off":
        return "at risk"
    if session.mirror == "unreachable" and session.failed_writes:
        return "write failed"
    return f"{session.mirror} (ack)" if session.acknowledged else session.mirror


def place_label(session: Session) -> str:
    """`repository/worktree`, or the folder's name outside git."""
    folder = os.path.basename(session.worktree or session.cwd or "")
    if session.repo and session.repo != session.worktree:
        return f"{os.path.basename(session.repo)}/{folder}"
    return folder


def age_label(session: Session, now: float) -> str:
    return age(now - session.updated_at) if session.updated_at else ""


def mark(session: Session) -> str:
    """One character that says a row needs attention, for screens without colour."""
    if session.needs_person:
        return "!" if session.alarm else "?"
    return "~" if session.problems else "*" if session.unread else " "


def clock(when: float, pattern: str | None = None) -> str:
    """Local time. By default the time of day, or the date unless it is within a day of now."""
    pattern = pattern or ("%H:%M" if abs(when - time.time()) < 86_400 else "%b %d")
    try:
        return time.strftime(pattern, time.localtime(when))
    except (OverflowError, OSError, ValueError):
        return "?"


def dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def cost_label(session: Session) -> str:
    """`$1.20` from the harness, `~$1.20` for an estimate."""
    if session.cost_usd is None:
        return "unknown"
    figure = dollars(session.cost_usd)
    return f"~{figure}" if session.cost_estimated else figure


def context_label(session: Session) -> str:
    used, window = session.context_tokens, session.context_window
    if used is None:
        return ""
    return f"{used:,} of {window:,} tokens ({used / window:.0%})" if window else f"{used:,} tokens"
