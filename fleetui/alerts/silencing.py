"""Acknowledging and snoozing alerts, for the whole fleet."""

import time
from collections.abc import Sequence
from contextlib import closing

from fleetui import log
from fleetui.alerts.records import AlertRecord, AlertRecords, puts_for
from fleetui.fleet.server import FleetDown
from fleetui.fleet.urls import open_server
from fleetui.model import reasons
from fleetui.model.errors import Refused
from fleetui.model.text import age
from fleetui.model.update import Alert
from fleetui.state.context import Context


def acknowledge(context: Context, alerts: Sequence[Alert]) -> None:
    """They stay quiet until they clear."""
    _silence(context, "ack", alerts, None)


def snooze(context: Context, alerts: Sequence[Alert], seconds: float) -> None:
    """They sound again after this time, if they are still open."""
    _silence(context, f"ack --for {age(seconds)}", alerts, time.time() + seconds)


def marked(context: Context, alerts: Sequence[Alert]) -> list[Alert]:
    """The alerts, each saying whether it is silenced. For a command, which has no live watch."""
    (records := AlertRecords(context)).read_local()
    if alerts and context.settings.fleet:
        with (
            log.tolerating("reading which alerts are silenced", FleetDown),
            closing(open_server(context.settings.fleet)) as server,
        ):
            records.read_shared(server.changes(["alerts"]))
    return [*map(records.marked, alerts)]


def _silence(context: Context, command: str, alerts: Sequence[Alert], until: float | None) -> None:
    refs = {alert.ref for alert in alerts}
    with context.action(command, refs.pop() if len(refs) == 1 else None) as audit:
        if not alerts:
            raise Refused(reasons.NO_ALERT)
        entries = {
            entry.key: entry for entry in (AlertRecord("hushed", alert, until) for alert in alerts)
        }
        audit.result = ", ".join(alert.key for alert in alerts)
        if context.settings.fleet:
            try:
                with closing(open_server(context.settings.fleet)) as server:
                    server.write(puts_for(entries))
                return
            except FleetDown:
                audit.result += " (on this host only, until the fleet's server is back)"
        AlertRecords(context).write_local(entries)
