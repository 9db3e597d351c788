"""`show`: one session, with the evidence for its verdict."""

from argparse import ArgumentParser, Namespace

from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.engine.view import snapshot
from fleetui.model.details import session_fields
from fleetui.model.text import one_line
from fleetui.sessions.names import find_session, may_be_named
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
    for name, value in session_fields(session).items():
        if value:
            say(f"{name:<12}{one_line(value, 4_096)}")
    say()
    for line in (*session.evidence, *session.problems):
        say(one_line(line, 4_096))
    if session.next_step:
        say(f"Next: {session.next_step}")
    return 0
