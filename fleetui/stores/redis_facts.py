"""What Redis can tell of itself."""

import os
from collections.abc import Collection
from contextlib import closing
from typing import Any

from redis import OutOfMemoryError, ReadOnlyError, ResponseError

from fleetui.stores.backend import Key, StoreError
from fleetui.stores.facts import ServerAdvice, ServerFacts, WriteRefusal
from fleetui.stores.redis import RedisStore

_HAS_NO_TOUCH = (7, 2)


class RedisFacts(ServerFacts):
    """Of a cluster, what holds for any of its nodes."""

    hides_edits = True

    def __init__(self, store: RedisStore) -> None:
        self._store, self._link, self._keyspace = store, store.link, store.keyspace

    def still_listed(self, keys: Collection[Key]) -> set[Key]:
        index_of = self._keyspace.index_of
        listed = self._link.each(
            ("SISMEMBER", index_of(key), key.subpath)
            if key.subpath
            else ("ZSCORE", index_of(key), key.session)
            for key in keys
        )
        exist = self._link.each(("EXISTS", self._keyspace.name(*key)) for key in keys)
        replies = zip(keys, listed, exist, strict=True)
        return {key for key, is_listed, exists in replies if is_listed and not exists}

    def has_evicted(self) -> bool:
        return any(self._info("stats", "evicted_keys"))

    def eviction_policy(self) -> str | None:
        policies = self._info("memory", "maxmemory_policy")
        return next((policy for policy in policies if policy != "noeviction"), None)

    def write_refusal(self) -> WriteRefusal | None:
        """RPUSHX meets every check that RPUSH does, and then does nothing without a list."""
        try:
            self._link.call("RPUSHX", self._keyspace.name(f"absent-{os.urandom(8).hex()}"), "")
        except StoreError as failure:
            if not isinstance(error := failure.__cause__, ResponseError):
                raise
            # redis-py has a class for two of these replies, and leaves the others their code.
            is_replica, code = isinstance(error, ReadOnlyError), str(error).partition(" ")[0]
            is_full = isinstance(error, OutOfMemoryError)
            if is_replica or is_full or code in ("MISCONF", "NOREPLICAS"):
                return WriteRefusal(str(error), is_replica)
        return None

    def advice(self) -> list[ServerAdvice]:
        found = []
        with closing(self._store.follow()) as feed:
            feed.changes()
            if feed.is_refused:
                detail = "It refuses client tracking, so other hosts' writes are seen late."
                fix = "Allow +client|id +client|tracking +subscribe +ping &__redis__:invalidate."
                found.append(ServerAdvice(detail, fix))
        if "down" in self._info("replication", "master_link_status"):
            detail = "It is a replica that has lost its primary, so it may be out of date."
            found.append(ServerAdvice(detail, "Name the primary, or mend the replica."))
        versions = self._info("server", "redis_version")
        is_old = any(tuple(map(int, str(at).split(".")[:2])) < _HAS_NO_TOUCH for at in versions)
        if is_old and (self.eviction_policy() or "").endswith(("lru", "lfu")):
            detail = "Reading a session resets its idle time, which changes what is evicted."
            found.append(ServerAdvice(detail, "Use Redis 7.2 or later, or watch a replica."))
        return found

    def _info(self, section: str, field: str) -> list[Any]:
        answers = (self._link.info(node, section) for node in self._link.nodes().values())
        return [answer[field] for answer in answers if field in answer]
