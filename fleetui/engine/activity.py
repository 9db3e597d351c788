"""Sampling how much each live agent puts out: to its terminal, or failing that, its transcript."""

from collections import deque

from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Activity
from fleetui.state.context import Context
from fleetui.terminal.output import output_count

SAMPLES = 12


class ActivityMeter:
    """Keeps the last few samples of each live session, for the list's sparkline."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._counts: dict[SessionRef, int] = {}
        self._samples: dict[SessionRef, deque[int]] = {}
        self._told: dict[SessionRef, Activity] = {}

    def sample(self, live: list[Session]) -> dict[SessionRef, Activity | None]:
        """Take one sample of each, and return the activity that differs from last time."""
        current = {session.ref: self._sample(session) for session in live}
        ended = self._told.keys() - current.keys()
        for ref in ended:
            del self._counts[ref], self._samples[ref]
        news = {ref: now for ref, now in current.items() if self._told.get(ref) != now}
        self._told = current
        return {**dict.fromkeys(ended), **news}

    def _sample(self, session: Session) -> Activity:
        output = output_count(self._context, session)
        count = (session.entries or 0) if output is None else output
        samples = self._samples.setdefault(session.ref, deque([0] * SAMPLES, SAMPLES))
        samples.append(max(0, count - self._counts.get(session.ref, count)))
        self._counts[session.ref] = count
        return Activity("appends" if output is None else "pty", tuple(samples))
