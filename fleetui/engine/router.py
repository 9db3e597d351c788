"""What a live watch tells its listener: this host's changes, the fleet's, and their alerts."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from fleetui.alerts.incidents import Incidents
from fleetui.alerts.pager import AlertInput, Pager
from fleetui.alerts.records import AlertRecords
from fleetui.engine.fleet_rows import FleetRows
from fleetui.fleet.subscriber import Subscriber
from fleetui.model.update import Alert, Health, Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

if TYPE_CHECKING:
    from fleetui.engine.duties.publisher import Publisher


class UpdateRouter:
    """A duty, so that it runs on the engine's thread after each round of changes."""

    def __init__(
        self, context: Context, listener: Callable[[Update], None], *, pages: bool, is_node: bool
    ) -> None:
        settings = context.settings
        self.health: Health | None = None
        self._notices: list[Callable[[], str | None]] = []
        self._listener = listener
        self._book = book = AlertRecords(context)
        self._incidents = Incidents(settings.alert_waiting_after)
        self._follower = self._merging = None
        if settings.fleet:
            self._follower = Subscriber(settings.fleet, for_screen=not is_node)
            self._merging = FleetRows(context, self._follower, book.read_shared)
        self._pager = Pager(context, book, self._follower, is_node=is_node) if pages else None
        self._sounding: set[str] = set()

    def add_publisher(self, publisher: "Publisher") -> None:
        """Count its trouble as the watch's own."""
        assert self._follower
        self._notices.append(publisher.notice)
        self._follower.write_error = publisher.write_error

    def start(self, wake: Callable[[], object]) -> None:
        """`wake` brings on the next `step`."""
        if self._follower:
            self._follower.on_news = wake
            self._follower.start()
        if pager := self._pager:
            self._notices.append(lambda: pager.problem)
            pager.start()

    def hear(self, update: Update) -> None:
        """The engine's own listener. A round that failed has no `step`, only news of its health."""
        if not (update.changed or update.removed or update.events or update.activity):
            health = self._merging.health(update.health) if self._merging else update.health
            self._tell(Update(health=health), self.health.alerts if self.health else ())

    def step(self, table: SessionTable, update: Update) -> None:
        merging, pager = self._merging, self._pager
        update = merging.merge(table, update) if merging else msgspec.structs.replace(update)
        ended = self._incidents.take(update)
        situation = self._incidents.situation()
        if pager and update.health.progress is None and update.health.store_answered:
            for alert in ended:
                pager.ended.put(alert)
            covers_fleet = merging is not None and merging.has_rows
            silences = merging.silences if merging else {}
            pager.alert_input = AlertInput(situation, covers_fleet, silences, time.monotonic())
        if situation.due:
            self._book.read_local()
        alerts = tuple(map(self._book.marked, situation.due.values()))
        sounding = [alert for alert in alerts if not alert.hushed]
        update.raised = [alert for alert in sounding if alert.key not in self._sounding]
        self._sounding = {alert.key for alert in sounding}
        self._tell(update, alerts)

    def close(self) -> None:
        if self._follower:
            self._follower.stop()
        if self._pager:
            self._pager.stop()

    def _tell(self, update: Update, alerts: tuple[Alert, ...]) -> None:
        notices = (*update.health.notices, *filter(None, (notice() for notice in self._notices)))
        update.health = msgspec.structs.replace(update.health, alerts=alerts, notices=notices)
        before, self.health = self.health, update.health
        news = update.changed or update.removed or update.events or update.activity or update.raised
        if news or before != self.health:
            self._listener(update)
