"""Finding the alerts in a stream of updates, for the screen and for the pager."""

import time
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from fleetui import log
from fleetui.alerts.incidents import RUNAWAY_KINDS, Incidents
from fleetui.alerts.pager import AlertInput, Pager
from fleetui.alerts.records import AlertRecords
from fleetui.fleet.subscriber import Subscriber
from fleetui.model.errors import FAILURES
from fleetui.model.event import Event, EventKind
from fleetui.model.update import Alert, AlertKind, Update
from fleetui.state.context import Context
from fleetui.state.incidents import ENDED_BY_ACK, StoreIncidents

_EVENTS: dict[AlertKind, EventKind] = {
    **dict.fromkeys(("failed", "crashed"), "agent.failed"),
    **dict.fromkeys(RUNAWAY_KINDS, "agent.runaway"),
}
_RECORDED_EVERY = 600


class AlertMonitor:
    """Belongs to the engine's thread. One that `pages` also sends the alerts, from a worker."""

    def __init__(
        self, context: Context, subscriber: Subscriber | None, *, pages: bool, is_node: bool
    ) -> None:
        self.records = AlertRecords(context)
        self._context = context
        self._incidents = Incidents(context.settings.alert_waiting_after)
        self._pager = Pager(context, self.records, subscriber, is_node=is_node) if pages else None
        self._store_incidents = StoreIncidents(context)
        self._sounding: set[str] = set()

    def start(self) -> None:
        if self._pager:
            self._pager.start()

    def notice(self) -> str | None:
        return self._pager.problem if self._pager else None

    def take(self, update: Update, covers_fleet: bool, silences: Mapping[str, Event]) -> Update:
        """The update, with the alerts that are open and those that it has raised."""
        ended = self._incidents.take(update)
        if self._incidents.has_any:
            with log.tolerating("reading which alerts are silenced", *FAILURES):
                self.records.read_local()
        situation = self._incidents.situation(lambda one: bool(self.records.marked(one).hushed))
        if self._pager and update.health.progress is None and update.health.store_answered:
            self._pager.take(AlertInput(situation, covers_fleet, silences, time.monotonic()), ended)
        alerts = tuple(map(self.records.marked, situation.due.values()))
        for kind in ENDED_BY_ACK:
            if any(alert.kind == kind and alert.hushed == "acknowledged" for alert in alerts):
                self._store_incidents.close(kind)
        sounding = [alert for alert in alerts if not alert.hushed]
        raised = [alert for alert in sounding if alert.key not in self._sounding]
        self._sounding = {alert.key for alert in sounding}
        for alert in raised if self._pager else ():
            self._record(alert)
        return replace(update, health=replace(update.health, alerts=alerts), raised=raised)

    def _record(self, alert: Alert) -> None:
        """Trouble with copies and servers has events of its own. This is for agents."""
        context, kind = self._context, _EVENTS.get(alert.kind)
        if kind and alert.host in (None, context.settings.host):
            # A dashboard beside a node raises the same, and so does one that has just been opened.
            once = f"{alert.key} {alert.ref or alert.summary} {time.time() // _RECORDED_EVERY}"
            record = partial(context.events.record, kind, alert.ref, alert.summary, once=once)
            context.database.eventually(record)

    def close(self) -> None:
        if self._pager:
            self._pager.stop()
