"""The one route for the engine's updates: to the listener, to alerts, and to each duty."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from fleetui.model.update import Health, PendingUpdate, Update
from fleetui.sessions.table import SessionTable

if TYPE_CHECKING:
    from fleetui.alerts.monitor import AlertMonitor
    from fleetui.engine.fleet_rows import FleetRows
    from fleetui.engine.shift_log import ShiftLog


class Duty(Protocol):
    """Work that a dashboard or node does besides watching, such as repairing or publishing."""

    def step(self, table: SessionTable, update: Update) -> None:
        """Called on the engine's thread with this host's changes, and at least once a second.

        If it raises, it is given the same changes again. It must not wait for a network: slow work
        goes to a worker of the duty's own.
        """

    def close(self) -> None: ...


class UpdateRouter:
    """Each recipient gets every change, in order, even if it or another fails in some round.

    Duties get this host's changes. The listener gets those joined with the other hosts', and with
    the alerts that they raise.
    """

    def __init__(
        self,
        listener: Callable[[Update], None],
        duties: Sequence[Duty] = (),
        *,
        fleet_rows: FleetRows | None = None,
        alerts: AlertMonitor | None = None,
        shift_log: ShiftLog | None = None,
        notices: Sequence[Callable[[], str | None]] = (),
    ) -> None:
        self.health: Health | None = None
        """What the listener was last told."""
        self._listener, self._duties = listener, duties
        self._fleet_rows, self._alerts, self._notices = fleet_rows, alerts, notices
        self._shift_log = shift_log
        self._unjoined, self._unshown = PendingUpdate(), PendingUpdate()
        self._owed = [(duty, PendingUpdate()) for duty in duties]

    def route(self, table: SessionTable, update: Update) -> None:
        """Raises if a recipient failed, but only after the others have had their turn."""
        with ExitStack() as turns:
            for duty, owed in reversed(self._owed):
                turns.callback(owed.deliver, update, partial(duty.step, table))
            self._tell(self._unjoined.deliver(update, partial(self._join, table)))

    def report(self, health: Health) -> None:
        """Tell the listener of a failed round. Duties are not told, so heartbeats stop."""
        if self._fleet_rows:
            health = self._fleet_rows.health(health)
        self._tell(Update(health=replace(health, alerts=self.health.alerts if self.health else ())))

    def close(self) -> None:
        with ExitStack() as closing:
            for part in filter(None, (self._fleet_rows, self._alerts, *self._duties)):
                closing.callback(part.close)

    def _join(self, table: SessionTable, update: Update) -> Update:
        fleet_rows = self._fleet_rows
        if fleet_rows:
            update = fleet_rows.merge(table, update)
        if self._shift_log:
            self._shift_log.take(table.index.slots, update)
        if self._alerts and fleet_rows:
            update = self._alerts.take(update, fleet_rows.has_rows, fleet_rows.silences)
        elif self._alerts:
            update = self._alerts.take(update, covers_fleet=False, silences={})
        return update

    def _tell(self, update: Update) -> None:
        if notices := [*filter(None, (notice() for notice in self._notices))]:
            health = replace(update.health, notices=(*update.health.notices, *notices))
            update = replace(update, health=health)
        if update.has_news or update.health != self.health or self._unshown:
            self._unshown.deliver(update, self._listener)
            self.health = update.health
