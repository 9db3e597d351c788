"""A last, bounded try at the backlog as a service's process ends."""

import atexit
from typing import Protocol

import anyio

from fleetui.guard.presence import leave_the_fleet
from fleetui.worker import Worker

DRAIN_FOR = 5.0


class Drainable(Protocol):
    """What is needed of a guard at exit."""

    async def deliver_what_is_left(self, seconds: float) -> None: ...

    def report_what_is_left(self) -> bool: ...


with_a_backlog: set[Drainable] = set()
"""Held here, since a service has often let go of its guard by the time that it exits."""


@atexit.register
def _drain() -> None:
    guards = list(with_a_backlog)

    async def deliver() -> None:
        async with anyio.create_task_group() as group:
            for guard in guards:
                group.start_soon(guard.deliver_what_is_left, DRAIN_FOR)

    if guards:
        # The service's event loop has gone, and an adapter that was tied to it may hang for ever.
        Worker.once("draining guard's backlog", lambda: anyio.run(deliver)).join(DRAIN_FOR)
    for guard in guards:
        guard.report_what_is_left()
    leave_the_fleet()
