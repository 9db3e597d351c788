"""`show`: one session, with the evidence for its verdict."""

import time
from argparse import ArgumentParser, Namespace

from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.fleet.view import snapshot
from fleetui.mirror.names import find_session, may_be_named
from fleetui.model import labels
from fleetui.model.session import Session, Tokens
from fleetui.model.text import one_line
from fleetui.state.context import Context


def show(parser: ArgumentParser) -> None:
    add_session(parser)
    add_json(parser)
    add_examples(parser, "show 3f2a", "show TICKET-101 --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    sessions = snapshot(context, show_progress, may_be_named(arguments.session)).sessions
    session = find_session(arguments.session, sessions, arguments.harness)
    if arguments.json:
        print_json(session)
        return 0
    for name, value in _fields(session).items():
        if value:
            say(f"{name:<12}{one_line(value, 4_096)}")
    say()
    for line in (*session.evidence, *session.problems):
        say(one_line(line, 4_096))
    if session.next_step:
        say(f"Next: {session.next_step}")
    return 0


def _fields(session: Session) -> dict[str, str | None]:
    tokens, pid = session.tokens, f"pid {session.pid}" if session.pid else None
    return {
        "title": session.title,
        "session": f"{session.harness} {session.id} on {session.host}",
        "state": ", ".join(filter(None, (labels.state_label(session), session.state_detail, pid))),
        "true copy": labels.authority_label(session),
        "mirror": labels.mirror_label(session),
        "folder": session.cwd,
        "repository": session.repo,
        "branch": session.branch,
        "ticket": session.ticket,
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
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(when)) if when else None
