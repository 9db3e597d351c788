"""Trouble with the store as a whole, which lasts until something ends it, across restarts."""

from fleetui.model.errors import first_line
from fleetui.model.update import StoreIncident, StoreIncidentKind
from fleetui.state.context import Context
from fleetui.state.records import Records


class StoreIncidents:
    """At most one of each kind is open. Each is an alarm, one event and one page."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._records = Records(context.database, "store_incidents", StoreIncident)

    def all(self) -> tuple[StoreIncident, ...]:
        prefix = self._key("")
        return tuple(found for key, found in self._records.all().items() if key.startswith(prefix))

    def is_open(self, kind: StoreIncidentKind) -> bool:
        return self._records.get(self._key(kind)) is not None

    def open(self, kind: StoreIncidentKind, summary: str) -> None:
        """`summary` names the cause and what to do. It may not hold conversation text."""
        incident = StoreIncident(kind, first_line(summary))

        def write() -> None:
            if (before := self._records.get(self._key(kind))) != incident:
                self._records.put(self._key(kind), incident)
            if before is None:
                self._context.events.record(kind, None, incident.summary)

        self._context.database.eventually(write)

    def close(self, kind: StoreIncidentKind) -> None:
        if self.is_open(kind):
            self._context.database.eventually(lambda: self._records.put(self._key(kind), None))

    def _key(self, kind: str) -> str:
        return f"{self._context.store.identity} {kind}"
