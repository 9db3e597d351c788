"""`ack`: accept a loss, or quieten an alert."""

from argparse import ArgumentParser, Namespace
from functools import partial

from fleetui.actions.acknowledge import (
    Acknowledged,
    acknowledge,
    acknowledge_session,
    open_alerts,
    snooze,
)
from fleetui.actions.obstacles import require, why_not
from fleetui.actions.operators import Operators
from fleetui.alerts.incidents import HOURLY_BUDGET
from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import Snapshot, snapshot
from fleetui.harnesses import HARNESSES
from fleetui.model.errors import Refused
from fleetui.model.filters import Filter, duration
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.model.update import Alert
from fleetui.sessions.names import Named, find_session
from fleetui.sessions.refresh import ALARMS
from fleetui.state.context import Context


def ack(parser: ArgumentParser) -> None:
    summary = "sessions, keys from alerts' square brackets, or the terms of a filter"
    parser.add_argument("names", nargs="+", metavar="S|KEY|FILTER", help=summary)
    parser.add_argument("--harness", choices=[*HARNESSES], help="the harness that S belongs to")
    parser.add_argument("--for", dest="snooze", metavar="TIME", help="only snooze it: 30m, 2h")
    add_json(parser)
    add_examples(
        parser,
        "ack 3f2a                 accept its loss, and quieten its alerts",
        "ack 3f2a 9c01 --for 2h",
        "ack mirror:lost repo:shop",
        "ack host.silent:build-7",
    )
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    seconds = None if arguments.snooze is None else duration(arguments.snooze)
    seen, keyed, sessions = _chosen(context, arguments.names, arguments.harness)
    operators = Operators(context, seen.table)
    for session in sessions:  # So that one mistake among several does nothing at all.
        require(context, "ack" if seconds is None else "snooze", session, audited_as="ack")
    if seconds is not None:
        steps = [partial(snooze, operators, [*keyed, *open_alerts(sessions)], seconds)]
    else:
        steps = [partial(acknowledge, operators, keyed)] if keyed else []
        steps += (partial(acknowledge_session, operators, session) for session in sessions)
    done = []
    for step in steps:
        done.append(step())
        if not arguments.json:
            _say_done(done[-1], "acknowledged" if seconds is None else "snoozed")
    if arguments.json:
        keys = [alert.key for step in done for alert in step.alerts]
        print_json({"ok": True, "losses": sum(step.losses for step in done), "alerts": keys})
    return 0


def _chosen(
    context: Context, names: list[str], harness: str | None
) -> tuple[Snapshot, list[Alert], list[Session]]:
    """The alerts that are named by their keys, and the sessions that are named or that match."""
    wanted = Filter.parse(names)
    if wanted.terms or wanted.ages:
        seen = snapshot(context, show_progress, scope=ALARMS)
        rows = (row for row in seen.rows.in_memory() if harness in (None, row.harness))
        sessions = [row for row in rows if wanted.matches(row) and not why_not("ack", row)]
        if not sessions:
            raise Refused("no session that matches has a loss or an alert")
        return seen, [], sessions
    # The key of an alert about a session ends with its id.
    ids = (part.strip() for name in names for part in (name, name.rpartition(":")[2]))
    is_shared = any(name.startswith(("failed:", "quota:", HOURLY_BUDGET)) for name in names)
    seen = snapshot(context, show_progress, None if is_shared else Named(*ids), scope=ALARMS)
    alerting = seen.rows.in_memory() if is_shared else seen.sessions
    alerts = {alert.key: alert for alert in open_alerts(alerting, seen.health)}.values()
    keyed = [alert for alert in alerts if not {alert.key, alert.part_of}.isdisjoint(names)]
    keys = {key for alert in keyed for key in (alert.key, alert.part_of)}
    named = (find_session(name, seen.sessions, harness) for name in names if name not in keys)
    return seen, keyed, list({session.ref: session for session in named}.values())


def _say_done(done: Acknowledged, verb: str) -> None:
    if done.losses:
        say(f"accepted {count(done.losses, 'loss', 'losses')}")
    if done.dismissed:
        say(f"gave up on what the service on {done.dismissed} left unfinished")
    for alert in done.alerts:
        say(f"{verb}: {alert.summary}")
