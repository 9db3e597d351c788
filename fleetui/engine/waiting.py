"""Waiting for a session to reach a state, by watching it."""

import time
from collections.abc import Collection
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX
from typing import Literal, NamedTuple

from fleetui.engine.view import watch
from fleetui.model.errors import FleetuiError
from fleetui.model.session import Session
from fleetui.model.update import Update
from fleetui.state.context import Context

WaitOutcome = Literal["reached", "ended", "removed", "timeout"]
"""`ended`: its agent has failed or stopped, so it will not get there by itself."""


class Waited(NamedTuple):
    """How a wait ended, and the session as it was then."""

    outcome: WaitOutcome
    session: Session


def wait_for(
    context: Context,
    session: Session,
    states: Collection[str],
    timeout: float | None = None,
    ticket: str | None = None,
) -> Waited:
    """With `ticket`, it goes on with whichever session takes that ticket over."""
    if outcome := _outcome(session, states) or ("timeout" if timeout == 0 else None):
        return Waited(outcome, session)
    deadline = time.monotonic() + min(timeout or TIMEOUT_MAX, TIMEOUT_MAX - 1)
    updates: SimpleQueue[Update | None] = SimpleQueue()
    engine = watch(context, updates.put, on_duty=False)
    engine.finished.add_done_callback(lambda _: updates.put(None))
    try:
        while update := updates.get(timeout=max(0, deadline - time.monotonic())):
            heirs = [row for row in update.changed if row.ticket == ticket and row.ticket_current]
            own = (row for row in update.changed if row.ref == session.ref)
            session = heirs[0] if heirs else next(own, session)
            if session.ref in update.removed:
                return Waited("removed", session)
            if outcome := _outcome(session, states):
                return Waited(outcome, session)
    except Empty:
        return Waited("timeout", session)
    finally:
        engine.stop()
    engine.finished.result()
    raise FleetuiError("the watch has ended")


def _outcome(session: Session, states: Collection[str]) -> WaitOutcome | None:
    if session.state in states:
        return "reached"
    # Whoever waits for work to begin expects something else to start it.
    return "ended" if session.state in ("failed", "stopped") and "working" not in states else None
