"""Noting what no transcript here will tell later: who waited or crashed, and other hosts' work."""

import sqlite3
import time

from fleetui import log
from fleetui.model.session import Session, SessionRef
from fleetui.model.shift import SLOT, Doing, slot_of
from fleetui.model.update import Update
from fleetui.observe.indexing.slots import THE_WATCH, Slots


class ShiftLog:
    """Follows the rows of every host. It belongs to the engine's thread."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._slot = 0
        self._doing: dict[SessionRef, Doing] = {}
        self._costs: dict[SessionRef, float] = {}
        """Of the live sessions whose transcripts cannot be read from here."""
        self._seen: dict[tuple[SessionRef, Doing | None], float] = {}
        self._unsaved: set[tuple[SessionRef, Doing | None]] = set()

    def take(self, slots: Slots, update: Update) -> None:
        now = time.time()
        if slot_of(now) != self._slot:
            self._slot, self._seen, self._unsaved = slot_of(now), {}, set()
            for ref, doing in (*self._doing.items(), (THE_WATCH, None)):
                self._note(ref, doing)
        for ref in update.removed:
            self._doing.pop(ref, None)
            self._costs.pop(ref, None)
        for row in update.changed:
            self._follow(row, now)
        if self._unsaved:
            with log.tolerating("saving the index", sqlite3.OperationalError):
                slots.save_seen(self._slot, {key: self._seen[key] for key in self._unsaved})
                self._unsaved = set()

    def _follow(self, row: Session, now: float) -> None:
        is_elsewhere = row.host != self._host and not row.store_entries
        was, before = self._doing.pop(row.ref, None), self._costs.pop(row.ref, None)
        if row.state == "waiting" or (row.state == "working" and is_elsewhere):
            self._doing[row.ref] = row.state
            self._note(row.ref, row.state)
        elif row.state == "failed" and (was or (row.updated_at or 0) > now - SLOT):
            self._note(row.ref, "failed")
        if not is_elsewhere or row.cost_usd is None:
            return
        if before is None and (row.created_at or 0) >= self._slot:
            before = 0
        if before is not None and row.cost_usd > before:
            self._note(row.ref, None, row.cost_usd - before)
        if row.pid or (row.updated_at or 0) > now - SLOT:
            self._costs[row.ref] = row.cost_usd

    def _note(self, ref: SessionRef, doing: Doing | None, spent: float = 0) -> None:
        if spent or (ref, doing) not in self._seen:
            self._seen[ref, doing] = self._seen.get((ref, doing), 0) + spent
            self._unsaved.add((ref, doing))
