"""`ack`: accept a loss, or quieten an alert."""

from argparse import ArgumentParser, Namespace

from fleetui.alerts.incidents import fleet_alerts, session_alerts
from fleetui.alerts.silencing import acknowledge, snooze
from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import Snapshot, snapshot
from fleetui.harnesses import HARNESSES
from fleetui.mirror.acknowledge import acknowledge_loss
from fleetui.model.filters import duration
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.sessions.names import find_session
from fleetui.state.context import ASKED_BY, Context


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
    seen = snapshot(context, show_progress)
    of_sessions = (alert for row in seen.sessions for alert in session_alerts(row))
    open_alerts = [*fleet_alerts(seen.health), *of_sessions]
    alerts, losses = [alert for alert in open_alerts if alert.key == arguments.session], 0
    if not alerts:
        session = find_session(arguments.session, seen.sessions, arguments.harness)
        alerts = [alert for alert in open_alerts if alert.ref == session.ref]
        if seconds is None and session.alarm == "lost":
            _accept_loss(context, seen, session)
            losses, alerts = session.losses, [alert for alert in alerts if alert.kind != "lost"]
    if seconds is not None:
        snooze(context, alerts, seconds)
    elif alerts or not losses:
        acknowledge(context, alerts)
    if arguments.json:
        print_json({"ok": True, "losses": losses, "alerts": [alert.key for alert in alerts]})
        return 0
    if losses:
        say(f"accepted {count(losses, 'loss', 'losses')}")
    for alert in alerts:
        say(f"{'acknowledged' if seconds is None else 'snoozed'}: {alert.summary}")
    return 0


def _accept_loss(context: Context, seen: Snapshot, session: Session) -> None:
    """On the host that knows of it. That is this one when asked with `--on`."""
    host = session.judged_on or session.host
    if host == context.settings.host or ASKED_BY in context.env:
        acknowledge_loss(seen.table, session.ref)
    else:
        from fleetui.actions.remote import RemoteOperator

        RemoteOperator(context, host).accept_loss(session)
