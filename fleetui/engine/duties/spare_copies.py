"""Which of a session's rescued copies are no longer needed by the run that they were taken from."""

import os
import time
from collections.abc import Collection
from math import inf
from typing import NamedTuple

from fleetui import log
from fleetui.mirror.releasing import survivor
from fleetui.mirror.rescue import is_kept_for_good, origin_of
from fleetui.model.errors import FleetuiError
from fleetui.model.session import Session, SessionRef
from fleetui.observe.homes import Home
from fleetui.sessions.table import SessionTable

_LAST_BYTES = 1.0
"""How long another process may take to copy the end of a transcript whose home has gone."""
_ASK_AGAIN_AFTER = 5.0


class SpareHomes(NamedTuple):
    """The rescued homes to try releasing now, and the seconds until there may be more."""

    homes: list[Home]
    more_in: float = inf


class SpareCopies:
    """Belongs to the engine's thread."""

    def __init__(self, grace: float) -> None:
        # A report of a failed batch may still be on its way, and needs its copy to be made good.
        self._patience = max(_LAST_BYTES, grace)
        self._gone_since: dict[SessionRef, dict[Home, float]] = {}

    def of(self, table: SessionTable, row: Session, held: Collection[Home]) -> SpareHomes:
        """`held` are the homes that are still being rescued."""
        earlier = self._gone_since.pop(row.ref, {})
        is_stored = row.mirror in ("synced", "lost") and not row.missing_in_store
        if not (row.rescued and (row.mirror == "off" or (is_stored and not table.writer(row.ref)))):
            return SpareHomes([])
        kept = survivor(copies := table.copies(row.ref))
        homes = (copy.home for copy in copies.local if copy is not kept)
        rescued = [home for home in homes if home and home.kind == "rescued"]
        if not (rescued := [home for home in rescued if not is_kept_for_good(home)]):
            return SpareHomes([])
        now, in_use = time.monotonic(), {*table.writers.home_of.values(), *(h.path for h in held)}
        gone = {home: earlier.get(home, now) for home in rescued if _has_gone(home, in_use)}
        self._gone_since[row.ref] = gone
        if table.state.mirror_state(row.ref).failures:
            return SpareHomes([], _LAST_BYTES)
        waits = {home: since + self._patience - now for home, since in gone.items()}
        soonest = _ASK_AGAIN_AFTER if len(gone) < len(rescued) else inf
        if any(_has_gone(home, ()) for home in rescued if home not in gone):
            soonest = _LAST_BYTES  # Its home has gone, and the last user of that is about to.
        spare = [home for home, wait in waits.items() if wait <= 0]
        gone |= dict.fromkeys(spare, now + _ASK_AGAIN_AFTER)  # In case they have to stay.
        return SpareHomes(spare, min([soonest, *(wait for wait in waits.values() if wait > 0)]))

    def forget(self, ref: SessionRef) -> None:
        self._gone_since.pop(ref, None)


def _has_gone(rescued: Home, in_use: Collection[str | None]) -> bool:
    """Its home is gone, and so is every process that used it."""
    try:
        origin = origin_of(rescued.path)
    except FleetuiError as error:
        log.failure("releasing a rescued copy", error)
        return False
    return not (origin is None or origin in in_use or os.path.lexists(origin))
