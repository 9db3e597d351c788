"""Following writes to Redis: by client tracking, or where that is refused, by the indexes' scores.

Tracking replays nothing, so after a start or a reconnect the scores say what was written
meanwhile. They tell only of main transcripts, which is why such a start is `missed`.
"""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from redis import ResponseError

from fleetui.stores.backend import Changes, Key, StoreError
from fleetui.stores.feeds import CLOCK_SKEW, PollingFeed, pack, unpack
from fleetui.stores.redis_keys import (
    RESERVED,
    SESSIONS,
    SUBKEYS,
    Keyspace,
    is_plainly_a_project,
    texts,
)
from fleetui.stores.redis_link import RedisLink, errors
from fleetui.stores.store import TIMEOUT

_PING_AFTER = 5.0
_CHECK_NODES_EVERY = 60.0
_TURN = 0.02
"""With several nodes, the longest wait on one while another may have news."""
_MOST_NAMES = 5_000
_PROJECTS_REMEMBERED = 50_000
_CATCH_UP_STEP = 500
_POLL_STEP = 4
_BUSY_PROJECTS = 6


class _Tracking:
    """A connection on which one server names each key that changes."""

    def __init__(self, link: RedisLink, node: Any, prefix: str) -> None:
        """Raises `ResponseError` if the server or this user's rights do not allow it."""
        self._link = link
        self._connection = node.connection_pool.make_connection()
        self._heard_at = time.monotonic()
        self._has_pinged = False
        try:
            self._connection.connect()  # Only this asks the sentinels where the primary is.
            own_id = self._call("CLIENT", "ID")
            self._call("CLIENT", "TRACKING", "ON", "REDIRECT", own_id, "BCAST", "PREFIX", prefix)
            self._call("SUBSCRIBE", "__redis__:invalidate")
        except BaseException:
            self.close()
            raise

    def _call(self, *command: object) -> Any:
        self._link.sent += 1
        self._connection.send_command(*command)
        return self._connection.read_response()

    def names(self, wait: float) -> list[bytes | None]:
        """None stands for a flush."""
        names: list[bytes | None] = []
        while len(names) < _MOST_NAMES and self._connection.can_read(0 if names else wait):
            kind, *_, keys = self._connection.read_response()
            self._heard_at, self._has_pinged = time.monotonic(), False
            if kind == b"message":
                names += keys or [None]
        silence = time.monotonic() - self._heard_at
        if self._has_pinged and silence > TIMEOUT:
            raise TimeoutError("timed out waiting for the server")
        if not self._has_pinged and silence > _PING_AFTER:
            self._link.sent += 1
            self._connection.send_command("PING")
            self._heard_at, self._has_pinged = time.monotonic(), True
        return names

    def close(self) -> None:
        self._connection.disconnect()


class RedisFeed(PollingFeed):
    """A position is a time before which every write has been named."""

    interval = 1.0

    def __init__(self, link: RedisLink, keyspace: Keyspace, position: str) -> None:
        super().__init__()
        self._link, self._keyspace = link, keyspace
        self._since = unpack(position, float)
        self._has_missed = bool(position)
        self._listeners: dict[str, _Tracking] = {}
        self._is_refused = False
        self._check_nodes_at = 0.0
        self._is_project: dict[str, bool] = {}
        self._is_catching_up = False
        self._lap: Iterator[dict[Key, float]] | None = None
        self._lap_began = 0.0
        self._named: dict[Key, float] = {}
        self._busy: dict[str, None] = {}
        """The projects last seen to be written, oldest first."""

    @property
    def is_refused(self) -> bool:
        """Whether it has had to fall back on the scores."""
        return self._is_refused

    @property
    def complete_to(self) -> float:
        return self._since or 0 if self._is_refused else float("inf")

    def changes(self, wait: float = 0) -> Changes:
        was_listening = bool(self._listeners)
        try:
            with errors():
                changes = self._changes(wait)
        except StoreError:
            self.close()
            self._lap, self._has_missed, self._is_refused = None, self._since is not None, False
            if was_listening:  # Only that connection may have ended, as in a failover.
                return self.changes()
            raise
        changes.missed, self._has_missed = self._has_missed, False
        return changes

    def _changes(self, wait: float) -> Changes:
        if not self._is_refused and time.monotonic() >= self._check_nodes_at:
            self._listen()
        if self._since is None:
            self._since = time.time()
            return Changes(position=pack(self._since))
        if self._is_catching_up:
            return self._catch_up()
        return super().changes(wait) if self._is_refused else self._hear(wait)

    def _listen(self) -> None:
        nodes = self._link.nodes(afresh=bool(self._listeners))
        if nodes.keys() != self._listeners.keys():
            self.close()
            prefix = self._keyspace.prefix
            try:
                for place, node in nodes.items():
                    self._listeners[place] = _Tracking(self._link, node, prefix)
            except ResponseError:
                self.close()
                self._is_refused = True
            self._is_catching_up, self._lap = self._since is not None, None
            self._has_missed |= self._is_catching_up
        self._check_nodes_at = time.monotonic() + _CHECK_NODES_EVERY

    def _hear(self, wait: float) -> Changes:
        deadline = time.monotonic() + wait
        while True:
            began, left = time.time(), max(0, deadline - time.monotonic())
            turn = min(left, _TURN if len(self._listeners) > 1 else _PING_AFTER)
            names = [name for node in self._listeners.values() for name in node.names(turn)]
            keys = self._streams(texts(filter(None, names)))
            flushed, more = None in names, len(names) >= _MOST_NAMES
            self._since = self._since if more else began
            if keys or flushed or time.monotonic() >= deadline:
                return Changes(keys=keys, position=pack(self._since), more=more, flushed=flushed)

    def _streams(self, names: list[str]) -> set[Key]:
        """Other programs' keys are named too, so a stream's project has to be a real one."""
        keyspace = self._keyspace
        if not keyspace.is_settled and any(name.endswith((SESSIONS, SUBKEYS)) for name in names):
            keyspace.discover()
        if len(self._is_project) > _PROJECTS_REMEMBERED:
            self._is_project = {}
        keys = set()
        for name in names:
            parts = keyspace.parts(name)
            if parts[1:] == [SESSIONS] or parts[2:] == [SUBKEYS]:
                self._is_project[parts[0]] = True
            elif len(parts) > 1 and not name.endswith(RESERVED):
                keys.add(Key(*parts))
        unsure = {key.project for key in keys if not is_plainly_a_project(key.project)}
        unasked = [*unsure - self._is_project.keys()]
        found = self._link.each(("EXISTS", keyspace.name(name, SESSIONS)) for name in unasked)
        self._is_project.update(zip(unasked, map(bool, found), strict=True))
        return {key for key in keys if key.project not in unsure or self._is_project[key.project]}

    def _catch_up(self) -> Changes:
        scores = self._go_round(_CATCH_UP_STEP, steps=3)
        self._is_catching_up = self._lap is not None
        if not self._is_catching_up and not self._is_refused:
            self._named = {}
        keys = self._unnamed(scores) if self._is_refused else set(scores)
        return Changes(keys=keys, position=pack(self._since), more=self._is_catching_up)

    def _poll(self) -> Changes:
        """Busy projects are asked each time, and the others in their turn."""
        since = (self._since or 0) - CLOCK_SKEW
        scores = self._go_round(_POLL_STEP, steps=3)
        for more in self._keyspace.scores(self._busy, since):
            scores |= more
        keys = self._unnamed(scores)
        self._named = {key: at for key, at in self._named.items() if at >= since}
        return Changes(keys=keys, position=pack(self._since))

    def _go_round(self, at_once: int, steps: int) -> dict[Key, float]:
        """Some more steps of a lap of every project's scores."""
        if self._lap is None:
            self._lap_began = time.time()
            self._lap = self._keyspace.scored_since((self._since or 0) - CLOCK_SKEW, at_once)
        found = list(islice(self._lap, steps))
        if len(found) < steps:
            self._lap, self._since = None, self._lap_began
        return {key: at for scores in found for key, at in scores.items()}

    def _unnamed(self, scores: dict[Key, float]) -> set[Key]:
        keys = {key for key, at in scores.items() if self._named.get(key) != at}
        self._named |= scores
        busy = {key.project: None for key in keys}
        earlier = [project for project in self._busy if project not in busy]
        self._busy = dict.fromkeys([*earlier, *busy][-_BUSY_PROJECTS:])
        return keys

    def close(self) -> None:
        listeners, self._listeners, self._check_nodes_at = self._listeners, {}, 0.0
        for listener in listeners.values():
            listener.close()
