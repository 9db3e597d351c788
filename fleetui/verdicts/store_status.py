"""When the store last answered, and what it said if it did not."""

from collections.abc import Iterable

from fleetui.model.session import SessionRef
from fleetui.model.text import one_line, redact
from fleetui.observe.indexing.store_looks import StoreAnswer
from fleetui.state.context import Context
from fleetui.state.records import Records

_ANSWERS_KEPT = 50_000


class StoreStatus:
    """Whether the store answers, and how old this process's knowledge of each session in it is."""

    def __init__(self, context: Context, listed_at: float) -> None:
        self.error: str | None = "it has not answered yet"
        self.has_answered = False
        """Whether the first attempt to reach it has ended, either way."""
        self.has_been_up = False
        self._context = context
        self._outages = Records(context.database, "store_outages", bool)
        self.listed_at = listed_at
        """When the store last listed all that it holds."""
        self._asked_at: dict[SessionRef, float] = {}
        self._outdated_at: dict[SessionRef, float] = {}

    def as_of(self, ref: SessionRef) -> float:
        """The time at which what is known of this session in the store was true."""
        return max(self.listed_at, self._asked_at.get(ref, 0))

    def mark_outdated(self, refs: Iterable[SessionRef], since: float) -> list[SessionRef]:
        """Another process may then have seen a later state of these sessions than this one has.

        Returns those that the store has not been asked about since.
        """
        outdated = [ref for ref in refs if self.as_of(ref) < since]
        self._outdated_at |= {ref: max(since, self._outdated_at.get(ref, 0)) for ref in outdated}
        return outdated

    def is_outdated(self, ref: SessionRef) -> bool:
        return ref in self._outdated_at

    def take_refreshed(self) -> list[SessionRef]:
        """The outdated sessions that the store has since been asked about."""
        answered = [ref for ref, since in self._outdated_at.items() if self.as_of(ref) >= since]
        for ref in answered:
            del self._outdated_at[ref]
        return answered

    def take(self, answer: StoreAnswer) -> bool:
        """Take in an answer, and say whether the store's health has changed."""
        is_first, self.has_answered = not self.has_answered, True
        before, self.error = self.error, answer.error and one_line(redact(answer.error))
        self.has_been_up |= answer.error is None and answer.sessions != ()
        if answer.error is None and answer.sessions is None:
            self.listed_at = max(self.listed_at, answer.asked_at)
            self._asked_at = {ref: at for ref, at in self._asked_at.items() if at > self.listed_at}
        elif answer.error is None:
            if len(self._asked_at) > _ANSWERS_KEPT:  # Whatever matters is then asked again.
                self._asked_at = {}
            self._asked_at |= dict.fromkeys(answer.sessions or (), answer.asked_at)
        if is_first or (before is None) != (self.error is None):
            self._announce()
        return before != self.error

    def _announce(self) -> None:
        """Log the start and the end of an outage once, however many processes see it."""
        context, down = self._context, self.error is not None
        detail = f"{context.store.label}: {self.error or 'answers again'}"

        def is_news() -> bool:
            return bool(self._outages.get(context.store.identity)) != down

        def write() -> None:
            if is_news():
                self._outages.put(context.store.identity, down)
                context.events.record("store.down" if down else "store.up", None, detail)

        if context.database.trouble or is_news():
            context.database.eventually(write)
