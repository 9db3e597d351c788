"""Continuing limited sessions when their limit lifts, one after another.

A detached process does the waiting, so it outlives the dashboard. It does not outlive a reboot.
"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from subprocess import DEVNULL, PIPE

import msgspec
from msgspec import Struct

from fleetui.launch.detached import start_module
from fleetui.launch.recovery import is_handed_on
from fleetui.launch.starting import attempt
from fleetui.model import labels
from fleetui.model.errors import FAILURES, FleetuiError, Refused
from fleetui.model.plan import Request
from fleetui.model.session import Session, SessionRef
from fleetui.model.settings import Settings
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import take_lock
from fleetui.state.runs import live_run
from fleetui.terminal.client import send

GAP = 20.0
_PROMPT = "The limit has reset. Continue where you left off."
_LONGEST_NAP = 30


class Wakeup(Struct, frozen=True):
    harness: str
    id: str
    at: float

    @property
    def ref(self) -> SessionRef:
        return SessionRef(self.harness, self.id)


class _Orders(Struct):
    settings: Settings
    env: dict[str, str]
    wakeups: list[Wakeup]
    prompt: str


def schedule(sessions: Iterable[Session], gap: float = GAP) -> list[Wakeup]:
    """The first goes `gap` after its reset, since clocks differ. So does each after the last."""
    wakeups: list[Wakeup] = []
    at = time.time() - gap
    for session in sorted(sessions, key=lambda session: session.resets_at or 0):
        if session.resets_at:
            at = max(at, session.resets_at) + gap
            wakeups.append(Wakeup(session.harness, session.id, at))
    return wakeups


def continue_at_reset(
    context: Context, sessions: Iterable[Session], prompt: str | None = None, gap: float = GAP
) -> list[Wakeup]:
    """Returns at once. A session that gives no reset time is left out."""
    with context.action("continue at reset"):
        wakeups = schedule(sessions, gap)
        if not wakeups:
            raise Refused("none of them stopped at a limit whose reset time is known")
        orders = _Orders(context.settings, dict(context.env), wakeups, prompt or _PROMPT)
        waiter = start_module(__name__, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
        waiter.communicate(msgspec.json.encode(orders))
        if waiter.returncode:
            raise FleetuiError("the process that waits for the reset could not be started")
        for wakeup in wakeups:
            clock = labels.clock(wakeup.at, "%a %H:%M:%S")
            context.events.record("run.scheduled", wakeup.ref, f"to be continued at {clock}")
    return wakeups


def _wait_and_wake(orders: _Orders) -> None:
    context = Context(orders.settings, orders.env)
    # A session that another process is waiting for is left to that one.
    locks = {
        wakeup: take_lock(context, ("reset", ".".join(wakeup.ref))) for wakeup in orders.wakeups
    }
    for wakeup, lock in locks.items():
        if lock is None:
            continue
        # In naps, since a sleep does not count the time for which the machine was suspended.
        while (left := wakeup.at - time.time()) > 0:
            time.sleep(min(left, _LONGEST_NAP))
        with lock:
            try:
                _wake(context, wakeup.ref, orders.prompt)
            except FAILURES as error:
                context.events.record("run.failed", wakeup.ref, f"at its reset: {error}")


def _wake(context: Context, ref: SessionRef, prompt: str) -> None:
    with closing(SessionTable(context)) as table:
        session = table.refresh(only=[ref]).sessions.get(ref)
    if session is None or session.resets_at is None or is_handed_on(table, session):
        context.events.record("run.skipped", ref, "at its reset, it had already gone on")
    elif session.state == "limited" and (run := live_run(context, ref)):
        send(context, run.id, prompt)
    else:
        attempt(
            Request(action="resume", session=ref.id, harness=ref.harness, prompt=prompt), context
        )


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=_Orders)
    if os.fork() == 0:
        os.chdir("/")
        _wait_and_wake(given)
