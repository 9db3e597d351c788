"""What a node does when its host is about to go: deliver what it holds, and leave the fleet."""

from collections.abc import Callable
from contextlib import closing

from msgspec import Struct

from fleetui import log
from fleetui.actions.retiring import withdraw
from fleetui.engine.duties.publication import Publication
from fleetui.fleet.urls import open_server
from fleetui.mirror.handover import Handover
from fleetui.model.errors import FAILURES, first_line
from fleetui.model.text import count
from fleetui.state.context import Context
from fleetui.worker import Worker

_DELIVER_FOR = 10.0
_LAST_TRY = 4.0
"""A store that hangs is waited for this much longer."""
_LEAVE_WITHIN = 3.0


class Departure(Struct):
    """How it went, in sentences. With a problem, the host stays in the fleet and falls silent."""

    problems: list[str] = []
    notes: list[str] = []


def leave(context: Context) -> Departure:
    """Call it once the watch has stopped. It returns in a bounded time, whatever hangs."""
    departure, handover = Departure(), Handover(context)
    cause = _within(_DELIVER_FOR + _LAST_TRY, "delivering", lambda: handover.run(_DELIVER_FOR))
    if (left := handover.left) is None:
        departure.problems.append(f"what this host holds could not be compared: {cause}")
    for ref, why in (left or {}).items():
        context.events.record("mirror.error", ref, f"its node ended without delivering it: {why}")
        departure.problems.append(f"{ref.harness} {ref.id} was not delivered: {why}")
    departure.notes += (
        f"{ref.harness} {ref.id} waits in the fallback" for ref in handover.in_fallback
    )
    if handover.unexpected:
        departure.notes.append(
            f"{count(len(handover.unexpected), 'session')} will go with this host, as nothing says "
            "that the store should hold them; `store` and `expect` do"
        )
    if context.settings.fleet:
        stays = bool(departure.problems)
        if cause := _within(_LEAVE_WITHIN, "leaving", lambda: _sign_off(context, stays=stays)):
            retire = f"`fleetui hosts retire {context.settings.host}`"
            departure.problems.append(f"the fleet could not be told: {cause}; run {retire}")
    return departure


def _within(seconds: float, name: str, task: Callable[[], None]) -> str | None:
    """Why the task did not end well in this time, if it did not."""
    outcomes: list[str | None] = ["the server did not answer in time"]

    def attempt() -> None:
        try:
            task()
            outcomes.append(None)
        except FAILURES as error:
            log.failure(name, error)
            outcomes.append(first_line(error))

    Worker.once(name, attempt).join(seconds)
    return outcomes[-1]


def _sign_off(context: Context, *, stays: bool) -> None:
    """The last events go first. That also makes sure that the name is this host's own."""
    with closing(open_server(context.settings.fleet or "")) as server:
        publication = Publication(context, server, is_node=True)
        while publication.publish(with_rows=False):
            pass
        if not stays:
            withdraw(server, context.settings.host, must_be_silent=False)
