"""What the command line and the dashboard see of the fleet: once, or as it changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetui.engine.health import health
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef, urgency
from fleetui.model.update import Health, Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

if TYPE_CHECKING:
    from fleetui.engine.loop import Engine


class Snapshot(Struct):
    table: SessionTable
    """This host's part."""
    sessions: list[Session]
    """Of every host, one row each, most urgent first."""
    health: Health


def snapshot(
    context: Context,
    progress: Callable[[tuple[int, int]], None] | None = None,
    choose: Callable[[SessionTable], Collection[SessionRef]] | None = None,
) -> Snapshot:
    """`choose` is as for `SessionTable.refresh`. It does not narrow other hosts' rows."""
    table = SessionTable(context).refresh(progress=progress, choose=choose)
    sessions: Collection[Session] = table.sessions.values()
    its_health = health(table)
    if context.settings.fleet:
        from fleetui.engine.one_shot import fleet_sessions

        sessions, its_health = fleet_sessions(table, its_health)
    return Snapshot(table, sorted(sessions, key=urgency), its_health)


def past_events(context: Context) -> list[Event]:
    """Every event that is kept, oldest first. Only this host's, if the fleet's server is down."""
    events = context.events.after()
    if not context.settings.fleet:
        return events
    from fleetui.engine.one_shot import fleet_events
    from fleetui.fleet.server import FleetDown

    try:
        return sorted((*events, *fleet_events(context)), key=lambda event: event.time)
    except FleetDown:
        return events


def watch(
    context: Context,
    listener: Callable[[Update], None],
    *,
    on_duty: bool = True,
    is_node: bool = False,
) -> Engine:
    """Start a live engine. One that is `on_duty` also rescues, repairs, publishes and alerts.

    A node has no screen, so its listener is told of other hosts only while it alerts for them.
    """
    from fleetui.engine.duties.backlog import Backlog
    from fleetui.engine.duties.upkeep import Upkeep
    from fleetui.engine.duty import Duty
    from fleetui.engine.loop import Engine
    from fleetui.engine.router import UpdateRouter

    settings = context.settings
    # A read-only dashboard may have no right to write to the fleet's server.
    speaks = is_node or (on_duty and not settings.read_only)
    router = UpdateRouter(context, listener, pages=speaks, is_node=is_node)
    duties: list[Duty] = [router]
    if is_node and settings.metrics:
        from fleetui.alerts.metrics import Metrics

        duties.append(Metrics(settings.metrics, lambda: router.health))
    if speaks and settings.fleet:
        from fleetui.engine.duties.publisher import Publisher

        duties.append(publisher := Publisher(context, is_node=is_node))
        router.add_publisher(publisher)
    if on_duty:
        duties += (Upkeep(context), Backlog(context))
    engine = Engine(context, router.hear, duties)
    router.start(lambda: engine.ask(lambda _: None))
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
