"""Which repairs a node makes with no setting: those for a failure that it knows at first hand."""

import time

from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents

FLOOD = 50
"""More sessions than this within `_WINDOW`, with no outage to explain them, stop the healing."""
_WINDOW = 600.0
_OUTAGE_MARGIN = 120.0
"""A turn written this close to an outage is explained by it."""


class Healing:
    """Belongs to the engine's thread. What it turns down stays an alarm, for a person."""

    def __init__(self, context: Context) -> None:
        self._incidents = StoreIncidents(context)
        self._incidents.close("repair.flood")  # What was left over is older history by now.
        self._has_looked = False
        self._already_broken: set[SessionRef] = set()
        """In alarm since before this node's first look."""
        self._outage: tuple[float, float] | None = None
        self._is_in_outage = False
        self._unexplained: dict[SessionRef, float] = {}
        self._held_back: set[SessionRef] = set()

    def take(self, table: SessionTable, update: Update) -> None:
        health, now = update.health, time.time()
        if health.store_error:
            self._outage = (self._outage[0] if self._outage and self._is_in_outage else now, now)
        self._is_in_outage = health.store_error is not None
        if not self._has_looked and not (health.progress or table.store.error):
            self._has_looked = True
            self._already_broken = {ref for ref, row in table.sessions.items() if _is_broken(row)}
        healed = {row.ref for row in update.changed if row.mirror in ("synced", "sole", "off")}
        self._already_broken -= healed
        if self._held_back:
            self._held_back -= {*healed, *update.removed}
            if not self._held_back:
                self._unexplained.clear()
                self._incidents.close("repair.flood")

    def allows(self, table: SessionTable, row: Session) -> bool:
        was_reported = bool(table.state.mirror_state(row.ref).failures)
        is_expected = was_reported or bool(table.copies(row.ref).stored)
        was_seen = row.rescued or row.ref not in self._already_broken
        if not (was_reported or (is_expected and was_seen)):
            return False
        return was_reported or self._is_explained(row) or self._admits(row.ref)

    def _is_explained(self, row: Session) -> bool:
        began, ended = self._outage or (0, 0)
        return began - _OUTAGE_MARGIN <= (row.updated_at or 0) <= ended + _OUTAGE_MARGIN

    def _admits(self, ref: SessionRef) -> bool:
        """So many failures with no outage are more likely a fault in fleetui or its set-up."""
        now = time.monotonic()
        self._unexplained = {key: at for key, at in self._unexplained.items() if now < at + _WINDOW}
        self._unexplained.setdefault(ref, now)
        if len(self._unexplained) <= FLOOD and not self._held_back:
            return True
        if not self._held_back:
            self._incidents.open(
                "repair.flood",
                f"over {FLOOD} sessions needed a repair in {_WINDOW / 60:.0f} minutes with no "
                "outage, so the node has stopped repairing; find out why, then run "
                "`fleetui mirror repair`",
            )
        self._held_back.add(ref)
        return False


def _is_broken(row: Session) -> bool:
    return row.mirror in ("dropped", "lost")
