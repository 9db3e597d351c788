"""What the command line and the dashboard see of the fleet: once, or as it changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetui.fleet.health import health
from fleetui.mirror.survey import Survey
from fleetui.model.event import Event
from fleetui.model.session import Session, urgency
from fleetui.model.update import Health, Update
from fleetui.state.context import Context

if TYPE_CHECKING:
    from fleetui.fleet.engine import Engine


class Snapshot(Struct):
    survey: Survey
    """This host's part."""
    sessions: list[Session]
    """Most urgent first."""
    health: Health


def snapshot(
    context: Context, progress: Callable[[tuple[int, int]], None] | None = None
) -> Snapshot:
    survey = Survey(context).refresh(progress=progress)
    return Snapshot(survey, sorted(survey.sessions.values(), key=urgency), health(survey))


def past_events(context: Context) -> list[Event]:
    """Every event that is kept, oldest first."""
    return context.events.after()


def watch(context: Context, listener: Callable[[Update], None], *, on_duty: bool = True) -> Engine:
    """Start a live engine. One that is `on_duty` also rescues, repairs, publishes and alerts."""
    from fleetui.fleet.engine import Engine

    return Engine(context, listener).start()
