"""`show`: one session, with the evidence for its verdict."""

from argparse import ArgumentParser, Namespace

from fleetui.cli.output import print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.engine.view import snapshot
from fleetui.model import labels
from fleetui.model.details import session_fields
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.sessions.names import find_session, may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

_QUOTED = 200


def show(parser: ArgumentParser) -> None:
    add_session(parser)
    add_json(parser)
    add_examples(parser, "show 3f2a", "show TICKET-101 --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    seen = snapshot(context, show_progress, may_be_named(arguments.session))
    session = find_session(arguments.session, seen.sessions, arguments.harness)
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
    if labels.would_forget(session):
        _say_forgotten(context, seen.table, session)
    return 0


def _say_forgotten(context: Context, table: SessionTable, session: Session) -> None:
    from fleetui.actions.copy_map import MESSAGES_READ
    from fleetui.actions.operators import Operators

    try:
        found = Operators(context, table).of_copies(session).copy_map(session, True)
    except FAILURES as error:  # The verdict stands, whether or not its host can be asked.
        warn(f"note: the turns cannot be quoted: {explain(error)}")
        return
    # Where a transcript is no tree, or none of it is stored, that is all that the store lacks.
    messages = found.forgotten or found.only["local"]
    if said := [message for message in messages if message.kind in ("prompt", "reply")]:
        say()
        say("A resume would forget:")
    for message in said:
        clock = labels.clock(message.time) if message.time else ""
        say(f"  {clock:<7}{message.kind:<7}{one_line(message.text, _QUOTED)}")
    if len(messages) == MESSAGES_READ:
        say("  `fleetui log` has the rest.")
