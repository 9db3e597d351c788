"""Continuing limited sessions when their limit lifts, one after another.

A detached process does the waiting, so it outlives the dashboard. It does not outlive a reboot.
fleetui may be upgraded during the wait, so each session is continued by a new process, the waker.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from subprocess import DEVNULL

from msgspec import Struct

from fleetui import log
from fleetui.launch.detached import STARTED, hand_over, read_orders, report
from fleetui.launch.starting import attempt
from fleetui.model import labels
from fleetui.model.dialogs import NO_DIALOG
from fleetui.model.errors import FAILURES, FleetuiError, Refused
from fleetui.model.plan import Request
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.endings import is_handed_on
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import take_lock
from fleetui.terminal.client import send
from fleetui.worker import Backoff

GAP = 20.0
_PROMPT = "The limit has reset. Continue where you left off."
_LONGEST_NAP = 30
_WAKER_TRIES = 8


class Wakeup(Struct, frozen=True):
    """When a session is to be continued."""

    harness: str
    id: str
    at: float

    @property
    def ref(self) -> SessionRef:
        return SessionRef(self.harness, self.id)


class ResetOrders(Struct):
    """What the waiter is told, and with a single wakeup the waker."""

    wakeups: list[Wakeup]
    prompt: str


def schedule(sessions: Iterable[Session], gap: float = GAP) -> list[Wakeup]:
    """Each is `gap` after its reset, since clocks differ, and at least `gap` after the last."""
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
        orders = ResetOrders(wakeups, prompt or _PROMPT)
        if (said := hand_over("reset-waiter", context, orders, stderr=DEVNULL)) != STARTED:
            cause = f": {said}" if said else ""
            raise FleetuiError(f"the process that waits for the reset could not be started{cause}")
        for wakeup in wakeups:
            clock = labels.clock(wakeup.at, "%a %H:%M:%S")
            context.events.record("run.scheduled", wakeup.ref, f"to be continued at {clock}")
    return wakeups


def waiter_main() -> None:
    context, orders = read_orders(ResetOrders)
    if os.fork():
        os._exit(0)
    os.chdir("/")
    report(STARTED)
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
        with lock, _reporting_failure(context, wakeup.ref):
            _run_waker(context, ResetOrders([wakeup], orders.prompt))


def _run_waker(context: Context, orders: ResetOrders) -> None:
    """One that makes no report has done nothing, as in the middle of an upgrade: try again."""
    backoff = Backoff(1, 60)
    for _ in range(_WAKER_TRIES):
        if (said := hand_over("reset-waker", context, orders)) == STARTED:
            return
        if said:
            raise FleetuiError(said)
        log.failure("starting the process that continues a session", "it ended at once")
        time.sleep(backoff.grow())
    raise FleetuiError("fleetui could not be started; continue it with `fleetui resume`")


def waker_main() -> None:
    context, orders = read_orders(ResetOrders)
    report(STARTED)
    for wakeup in orders.wakeups:
        with _reporting_failure(context, wakeup.ref):
            _wake(context, wakeup.ref, orders.prompt)


@contextmanager
def _reporting_failure(context: Context, ref: SessionRef) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        log.failure(f"continuing {ref.harness} {ref.id} at its reset", error)
        context.events.record("run.failed", ref, f"at its reset: {error}")


def _wake(context: Context, ref: SessionRef, prompt: str) -> None:
    with closing(SessionTable(context)) as table:
        session = table.refresh(only=[ref]).sessions.get(ref)
    if session is None or session.resets_at is None or is_handed_on(table.state, ref):
        context.events.record("run.skipped", ref, "at its reset, it had already gone on")
    elif session.goes_on_by == "send":
        send(context, session, prompt, expected=NO_DIALOG)
    else:  # A restart, unlike a resume, keeps all of its arguments.
        request = Request(action="restart", session=ref.id, harness=ref.harness, prompt=prompt)
        if not (plan := attempt(request, context)).ok:  # Which has left an event.
            cause = plan.error or " ".join(check.detail for check in plan.failures)
            log.failure(f"continuing {ref.harness} {ref.id} at its reset", cause)


if __name__ == "__main__":
    # A dashboard of 0.1.0 that is still open runs this module, and would take silence for success.
    raise SystemExit("fleetui has been upgraded; restart the dashboard")
