"""The time that a late write records.

An SDK's `continue` takes the session with the latest time in the store. So entries that arrive late
are dated when they were made, and the sessions stay in the order in which their turns happened.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from fleetui.stores.entries import SdkEntry, uuid_of

LATE_WRITES_KEPT_MS = 86_400_000
"""For this long a store remembers when a late write really came, for watchers that go by times."""
STILL_THE_LATEST: SdkEntry = {"type": "fleetui.latest.v1"}
"""An adapter cannot be told a time. After a late write, this goes to the session that was ahead."""
TICK = 0.002
"""Seconds between two writes that an adapter must not give the same time."""
TICK = 0.002
"""Seconds between two writes that an adapter must not give the same time."""
TICK = 0.002
"""Seconds between two writes that an adapter must not give the same time."""
_ON_TIME_MS = 1_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def made_at(entries: Iterable[SdkEntry | None]) -> int:
    """When the latest of these was made, in milliseconds and never after now. 0 if none says."""
    latest = 0
    for entry in entries:
        if entry and isinstance(written := entry.get("timestamp"), str):
            with suppress(ValueError, OverflowError):
                latest = max(latest, round(datetime.fromisoformat(written).timestamp() * 1000))
    return min(latest, now_ms())


def time_to_record(entries: Sequence[SdkEntry | None], *, is_first: bool) -> int | None:
    """None for now. Bookkeeping that has no time gives 0, which leaves its session where it is."""
    return made_at(entries) or (None if is_first or any(map(uuid_of, entries)) else 0)


def next_mtime(last: int, at: int | None = None) -> int:
    """Milliseconds for a write: `at` or now, unless the last write's are later."""
    return max(now_ms() if at is None else at, last + 1)


def is_late(at: int | None) -> bool:
    return at is not None and at < now_ms() - _ON_TIME_MS
