"""What the command line and the dashboard see of the fleet: once, or as it changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from fleetui import log
from fleetui.engine.health import health
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Update
from fleetui.observe.store_writes import review_writes
from fleetui.sessions.refresh import EVERYTHING, Refresh, Scope
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.backend import StoreError

if TYPE_CHECKING:
    from fleetui.engine.loop import Engine


class Snapshot:
    """The fleet at one moment, for a command that looks once."""

    def __init__(self, table: SessionTable) -> None:
        self.table = table
        """This host's part."""
        self.rows = table.sessions
        """Of every host, one row each."""
        self.health = health(table)
        if table.context.settings.fleet:
            from fleetui.engine.one_shot import fleet_sessions

            self.rows, self.health = fleet_sessions(table, self.health)

    @cached_property
    def sessions(self) -> list[Session]:
        """All the rows, most urgent first."""
        return list(self.rows.matching())


def snapshot(
    context: Context,
    progress: Callable[[tuple[int, int]], None] | None = None,
    choose: Callable[[SessionTable], Collection[SessionRef]] | None = None,
    *,
    scope: Scope = EVERYTHING,
    probes_writes: bool = False,
) -> Snapshot:
    """`choose` is as for `SessionTable.refresh`. It does not narrow other hosts' rows.

    Without `probes_writes`, the store is asked whether it takes writes only if it seems not to.
    """
    refresh = Refresh(table := SessionTable(context), progress)
    if choose:
        refresh.some((), choose)
    else:
        refresh.all(scope)
    _review_writes(table, probes_writes)
    return Snapshot(table)


def _review_writes(table: SessionTable, always: bool) -> None:
    has_drops = any(row.mirror in ("dropped", "lost") for row in table.sessions.in_memory())
    is_due = always or has_drops or StoreIncidents(table.context).is_open("store.read_only")
    if is_due and not table.store.error:
        with log.tolerating("asking whether the store takes writes", StoreError):
            review_writes(table.context, must_be_primary=has_drops)


def past_events(context: Context, own_since: float = 0) -> list[Event]:
    """The events that are kept, oldest first. Only this host's, if the fleet's server is down."""
    events = context.events.since(own_since)
    if not context.settings.fleet:
        return events
    from fleetui.engine.one_shot import fleet_events
    from fleetui.fleet.server import FleetDown

    try:
        return sorted((*events, *fleet_events(context)), key=lambda event: event.time)
    except FleetDown as error:
        log.failure("reading other hosts' events", error)
        return events


def watch(
    context: Context,
    listener: Callable[[Update], None],
    *,
    on_duty: bool = True,
    is_node: bool = False,
    rows_first: bool = False,
) -> Engine:
    """Start a live engine. One that is `on_duty` also rescues, repairs, publishes and alerts.

    A node has no screen, so its listener is told of other hosts only while it alerts for them.
    """
    from fleetui.alerts.monitor import AlertMonitor
    from fleetui.engine.duties.backlog import Backlog
    from fleetui.engine.duties.eraser import Eraser
    from fleetui.engine.duties.repairer import Repairer
    from fleetui.engine.fleet_rows import FleetRows
    from fleetui.engine.loop import Engine
    from fleetui.engine.router import Duty, UpdateRouter
    from fleetui.engine.shift_log import ShiftLog
    from fleetui.fleet.subscriber import Subscriber

    settings = context.settings
    # A read-only dashboard may have no right to write to the fleet's server.
    speaks = is_node or (on_duty and not settings.read_only)
    subscriber = Subscriber(settings.fleet, for_screen=not is_node) if settings.fleet else None
    alerts = AlertMonitor(context, subscriber, pages=speaks, is_node=is_node)
    fleet_rows = FleetRows(context, subscriber, alerts.records.read_shared) if subscriber else None
    duties: list[Duty] = []
    notices = [alerts.notice]
    if is_node and settings.metrics:
        from fleetui.alerts.metrics import Metrics

        duties.append(Metrics(settings.metrics, lambda: router.health))
    if speaks and subscriber:
        from fleetui.engine.duties.publisher import Publisher

        duties.append(publisher := Publisher(context, is_node=is_node))
        notices.insert(0, publisher.notice)
        subscriber.write_error = publisher.write_error
    if on_duty:
        duties += (
            repairer := Repairer(context, is_node=is_node),
            Eraser(context),
        )
        notices.append(repairer.notice)
    duties.append(backlog := Backlog(context, on_duty=on_duty))
    notices.append(backlog.notice)
    router = UpdateRouter(
        listener,
        duties,
        fleet_rows=fleet_rows,
        alerts=alerts,
        shift_log=ShiftLog(settings.host) if on_duty else None,
        notices=notices,
    )
    # In a fleet, one node follows the whole store for all: the one that alerts.
    engine = Engine(
        context, router, lambda: subscriber is None or subscriber.wants_rows, rows_first=rows_first
    )
    if fleet_rows:
        fleet_rows.start(engine.wake)
    alerts.start()
    if on_duty:
        _end_with_any_thread(engine)
    return engine.start()


def _end_with_any_thread(engine: Engine) -> None:
    """A watch whose rescuer or pager had died of a bug would go on looking healthy."""
    report = threading.excepthook

    def on_death(death: threading.ExceptHookArgs) -> None:
        report(death)
        engine.fail(death.exc_value or death.exc_type())

    threading.excepthook = on_death
