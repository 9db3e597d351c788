"""What the feeds share, and the feed for a store that has nothing better than its listing."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import msgspec

from fleetui.stores.backend import Backend, Changes, Feed, Key, ListingPage

T = TypeVar("T")

CLOCK_SKEW = 30.0
"""How many seconds a writer's clock may be behind this host's, or its write be under way."""
_SHORTEST_LAP = 2.0


def pack(value: object) -> str:
    """A position or a cursor, as text."""
    return msgspec.json.encode(value).decode()


def unpack(text: str, kind: type[T]) -> T | None:
    """None if the text is empty, or was made by another kind of store or another release."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        return None


class PollingFeed(Feed):
    """A feed that has to ask the store, which it does every `interval` seconds while it waits."""

    interval: float

    def __init__(self) -> None:
        self._due = 0.0
        self._position = ""

    @abstractmethod
    def _poll(self) -> Changes:
        """One bounded look. If it fails, the next one starts from the same place."""

    def changes(self, wait: float = 0) -> Changes:
        deadline = time.monotonic() + wait
        while True:
            if wait:
                time.sleep(max(0, min(self._due, deadline) - time.monotonic()))
                if self._due > deadline:
                    return Changes(position=self._position)
            is_first = not self._position
            changes = self._poll()
            self._position = changes.position
            self._due = time.monotonic() + (0 if changes.more else self.interval)
            if is_first or not wait or changes != Changes(position=changes.position):
                return changes

    def close(self) -> None:
        """It has no connection of its own."""


class ListingFeed(PollingFeed):
    """Goes round the listing a page at a time, and names what is recent and was not yet named.

    A position is the time at which the last whole lap began.
    """

    def __init__(
        self,
        store: Backend,
        position: str,
        list_page: Callable[[str, float], ListingPage],
        *,
        pause: float,
    ) -> None:
        """`list_page` may leave out what is older than a time. `pause` follows each request."""
        super().__init__()
        self.interval = self._pause = pause
        self._store, self._list_page = store, list_page
        self._since = unpack(position, float)
        self._is_lost = bool(position) and self._since is None
        self._is_catching_up = self._since is not None
        self._cursor, self._lap_began = "", 0.0
        self._named: dict[Key, str] = {}
        self._named_this_lap: dict[Key, str] = {}

    @property
    def complete_to(self) -> float:
        return self._since or 0

    def _poll(self) -> Changes:
        if self._since is None:
            self._since = time.time()
            return Changes(position=pack(self._since), missed=self._is_lost)
        if not self._cursor:
            self._lap_began = time.time()
        sent = self._store.sent
        page = self._list_page(self._cursor, self._since)
        self.interval = min((self._store.sent - sent) * self._pause, _SHORTEST_LAP)
        recent = {
            key: stamp.version
            for key, stamp in page.stamps.items()
            if stamp.modified is None or stamp.modified >= self._since - CLOCK_SKEW
        }
        keys = {key for key, version in recent.items() if self._named.get(key) != version}
        self._named_this_lap |= recent
        self._cursor = page.cursor or ""
        if page.cursor is None:
            self._since, self._is_catching_up = self._lap_began, False
            self._named, self._named_this_lap = self._named_this_lap, {}
            self.interval = max(self.interval, self._lap_began + _SHORTEST_LAP - time.time())
        return Changes(keys=keys, position=pack(self._since), more=self._is_catching_up)
