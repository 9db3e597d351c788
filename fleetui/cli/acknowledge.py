"""`ack`: accept a loss, or quieten an alert."""

from argparse import ArgumentParser, Namespace

from fleetui.actions.acknowledge import acknowledge, acknowledge_session, open_alerts, snooze
from fleetui.actions.operators import Operators
from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import snapshot
from fleetui.harnesses import HARNESSES
from fleetui.model.filters import duration
from fleetui.model.text import count
from fleetui.sessions.names import Named, find_session
from fleetui.state.context import Context


def ack(parser: ArgumentParser) -> None:
    parser.add_argument(
        "session", metavar="S|KEY", help="a session, or the key in an alert's square brackets"
    )
    parser.add_argument("--harness", choices=HARNESSES, help="the harness that S belongs to")
    parser.add_argument("--for", dest="snooze", metavar="TIME", help="only snooze it: 30m, 2h")
    add_json(parser)
    add_examples(
        parser,
        "ack 3f2a                 accept its loss, and quieten its alerts",
        "ack 3f2a --for 2h",
        "ack host.silent:build-7",
    )
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    seconds = None if arguments.snooze is None else duration(arguments.snooze)
    name = arguments.session
    # The key of an alert about a session ends with its id.
    named = Named(name.strip(), name.rpartition(":")[2].strip())
    seen = snapshot(context, show_progress, None if name.startswith("failed:") else named)
    operators = Operators(context, seen.table)
    keyed = [alert for alert in open_alerts(seen.sessions, seen.health) if alert.key == name][:1]
    session = None if keyed else find_session(name, seen.sessions, arguments.harness)
    if seconds is not None:
        done = snooze(operators, open_alerts([session]) if session else keyed, seconds)
    elif session:
        done = acknowledge_session(operators, session)
    else:
        done = acknowledge(operators, keyed)
    alerts, losses, dismissed = done
    if arguments.json:
        print_json({"ok": True, "losses": losses, "alerts": [alert.key for alert in alerts]})
        return 0
    if losses:
        say(f"accepted {count(losses, 'loss', 'losses')}")
    if dismissed:
        say(f"gave up on what the service on {dismissed} left unfinished")
    for alert in alerts:
        say(f"{'acknowledged' if seconds is None else 'snoozed'}: {alert.summary}")
    return 0
