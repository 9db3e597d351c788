"""A session's fields and a host's cells, the same in the dashboard and on the command line."""

from fleetui.model import labels
from fleetui.model.session import Session, Tokens
from fleetui.model.text import age, count
from fleetui.model.update import Host

HOST_COLUMNS = ("HOST", "STATUS", "SEEN", "SESSIONS", "LIVE", "ALARMS", "VERSIONS")


def host_cells(host: Host) -> list[str]:
    seen = "here" if host.is_local else "" if host.seen_ago is None else f"{age(host.seen_ago)} ago"
    versions = {"fleetui": host.version or "?", **host.harnesses}
    return [
        *(host.name, host.status, seen),
        *(f"{number:,}" for number in (host.sessions, host.live, host.alarms)),
        ", ".join(map(" ".join, versions.items())),
    ]


def session_fields(session: Session) -> dict[str, str | None]:
    tokens, pid = session.tokens, f"pid {session.pid}" if session.pid else None
    forgets = labels.would_forget(session)
    return {
        "title": session.title,
        "session": f"{session.harness} {session.id} on {labels.whereabouts(session)}",
        "state": ", ".join(filter(None, (labels.state_label(session), session.state_detail, pid))),
        **session.runaways,
        "true copy": labels.authority_label(session),
        "mirror": labels.mirror_label(session),
        "forgets": count(forgets, "turn") if forgets else None,
        "folder": session.cwd,
        "repository": session.repo,
        "branch": session.branch,
        "ticket": session.ticket,
        "review": session.pull_request,
        "archived": "yes" if session.archived else None,
        "took over": " ".join(session.switched_from or ()),
        "handed to": " ".join(session.switched_to or ()),
        "model": session.model,
        "tokens": _tokens(tokens) if tokens else None,
        "context": labels.context_label(session),
        "cost": labels.cost_label(session) if tokens else None,
        "transcript": session.path,
        "written": _date(session.updated_at),
        "expires": _date(session.expires_at),
    }


def _tokens(tokens: Tokens) -> str:
    cached = f"{tokens.cache_read:,} cache read, {tokens.cache_write:,} cache write"
    return f"{tokens.input:,} in, {tokens.output:,} out, {cached}"


def _date(when: float | None) -> str | None:
    return labels.clock(when, "%Y-%m-%d %H:%M") if when else None
