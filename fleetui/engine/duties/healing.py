"""Which repairs a node makes with no setting: those for a failure that it knows at first hand."""

import time
from collections import deque

from fleetui.mirror.repair import needs_no_choice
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
_OUTAGES_REMEMBERED = 100


class Healing:
    """Belongs to the engine's thread. What it turns down stays an alarm, for a person."""

    def __init__(self, context: Context) -> None:
        self._incidents = StoreIncidents(context)
        self._began = time.time()
        self._is_watched: dict[SessionRef, bool] = {}
        """False for a session of which the store lacked something before this node began."""
        self._outages: deque[tuple[float, float]] = deque(maxlen=_OUTAGES_REMEMBERED)
        self._is_in_outage = False
        self._unexplained: dict[SessionRef, float] = {}
        self._is_stopped = self._incidents.is_open("repair.flood")
        self._held_back: set[SessionRef] = set()
        """Those that a flood has left for a person, even once it is acknowledged."""

    def take(self, table: SessionTable, update: Update) -> None:
        self._follow_outages(update)
        for ref in update.removed:
            self._is_watched.pop(ref, None)
        for row in update.changed:
            if row.mirror == "sole":  # A local copy that turns up later may be of any age.
                self._is_watched.pop(row.ref, None)
            elif row.mirror == "synced":
                self._is_watched[row.ref] = True
            elif row.mirror != "unreachable" and row.ref not in self._is_watched:
                is_new = row.mirror == "pending" or table.copies(row.ref).last_write >= self._began
                self._is_watched[row.ref] = is_new
            if row.mirror in ("synced", "sole", "off") and not self._is_stopped:
                self._held_back.discard(row.ref)
        if self._is_stopped and not (update.health.progress or table.store.error):
            self._review_the_flood(table)

    def _follow_outages(self, update: Update) -> None:
        health, now = update.health, time.time()
        refuses_writes = any(incident.kind == "store.read_only" for incident in health.incidents)
        is_in_outage = health.store_error is not None or refuses_writes
        if is_in_outage:
            self._outages.append((self._outages.pop()[0] if self._is_in_outage else now, now))
        self._is_in_outage = is_in_outage

    def _review_the_flood(self, table: SessionTable) -> None:
        """It ends when a person has repaired what was held back, or has acknowledged it."""
        rows = table.sessions
        suspects = self._held_back or rows.held  # After a restart, any may have been held back.
        self._held_back = {ref for ref in suspects if ref in rows and needs_no_choice(rows[ref])}
        if not self._held_back:
            self._incidents.close("repair.flood")
        if not self._incidents.is_open("repair.flood"):
            self._is_stopped, self._unexplained = False, {}

    def allows(self, table: SessionTable, row: Session) -> bool:
        if table.once_held_more(row.ref):
            return False
        is_stored = bool(table.copies(row.ref).stored)
        # A batch that `guard` keeps may be another store's, which only its delivery can tell.
        failures = table.state.mirror_state(row.ref).failures
        was_reported = any(is_stored or not failure.spool for failure in failures)
        was_seen = row.rescued or self._is_watched.get(row.ref, False)
        # With none of it stored, that it should be is only inferred.
        is_accident = is_stored and row.authority != "diverged"
        if not (was_reported or (was_seen and is_accident)):
            return False
        if not (self._is_stopped or was_reported or self._is_explained(table, row)):
            self._count(row.ref)
        if self._is_stopped:
            self._held_back.add(row.ref)
        return not self._is_stopped and (was_reported or row.ref not in self._held_back)

    def _is_explained(self, table: SessionTable, row: Session) -> bool:
        written = table.copies(row.ref).last_write
        return any(
            began - _OUTAGE_MARGIN <= written <= ended + _OUTAGE_MARGIN
            for began, ended in self._outages
        )

    def _count(self, ref: SessionRef) -> None:
        """So many failures with no outage are more likely a fault in fleetui or its set-up."""
        if ref in self._held_back:
            return
        now = time.monotonic()
        self._unexplained = {key: at for key, at in self._unexplained.items() if now < at + _WINDOW}
        self._unexplained.setdefault(ref, now)
        if len(self._unexplained) > FLOOD:
            self._is_stopped = True
            self._incidents.open(
                "repair.flood",
                f"over {FLOOD} sessions needed a repair in {_WINDOW / 60:.0f} minutes with no "
                "outage, so the node has stopped repairing; find out why, then run "
                "`fleetui mirror repair`, or `fleetui ack repair.flood`",
            )
