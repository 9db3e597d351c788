"""Trouble with the store as a whole, which lasts until something ends it, across restarts."""

from fleetui.model.text import one_line
from fleetui.model.update import StoreIncident, StoreIncidentKind
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.records import Records

ENDED_BY_ACK: tuple[StoreIncidentKind, ...] = ("store.lost", "repair.flood")
"""These are about what has happened. `store.read_only` lasts for as long as it is true."""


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
        incident = StoreIncident(kind, one_line(summary, 400))

        def write() -> None:
            if (before := self._records.get(self._key(kind))) != incident:
                self._records.put(self._key(kind), incident)
            if before is None:
                self._context.events.record(kind, None, incident.summary)

        if self._records.get(self._key(kind)) != incident:
            self._context.database.eventually(write)

    def close(self, kind: StoreIncidentKind) -> None:
        def write() -> None:
            if kind == "store.read_only" and self.is_open(kind):
                self._context.events.record("store.writable")
            self._records.put(self._key(kind), None)
            if kind == "store.lost":  # Or a later one could never be made good.
                MirrorStates(self._context.database).write_off_what_the_store_lost()

        if self.is_open(kind):
            self._context.database.eventually(write)

    def end_loss_if_made_good(self) -> None:
        """Close `store.lost` if the store has again all that it is known to have lost."""

        def write() -> None:
            states = MirrorStates(self._context.database).each("owed")
            if not any(state.store_owes for _, state in states):
                self._records.put(self._key("store.lost"), None)

        self._context.database.eventually(write)

    def _key(self, kind: str) -> str:
        return f"{self._context.store.identity} {kind}"
