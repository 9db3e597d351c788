"""What a store's server can tell of itself besides its entries. Asking changes nothing in it."""

import os
from collections.abc import Collection
from contextlib import closing
from typing import Any, NamedTuple

from fleetui.stores.backend import Backend, Key

_SCAN_STEP = 5_000


class WriteRefusal(NamedTuple):
    """Why a server takes no write from anybody."""

    cause: str
    is_replica: bool
    """Somebody who only watches may have been given a replica's address on purpose."""


class ServerFacts:
    """A server that tells nothing. Each question raises `StoreError` if there is no answer."""

    hides_edits = False
    """An entry can be changed in place without a change to its stream's version."""

    def __init__(self, url: str) -> None:
        self._url = url

    def still_listed(self, keys: Collection[Key]) -> set[Key]:
        """Those of these absent streams that its indexes still name, so nobody deleted them."""
        return set()

    def has_evicted(self) -> bool:
        """Whether it is known to have thrown data away to make room."""
        return False

    def eviction_policy(self) -> str | None:
        """The name of its rule for throwing data away, if it has one."""
        return None

    def write_refusal(self) -> WriteRefusal | None:
        """This user's own rights do not count: they say nothing of the service's."""
        return None


class _RedisFacts(ServerFacts):
    """Redis, in the layout of the SDKs' example adapters."""

    hides_edits = True

    def still_listed(self, keys: Collection[Key]) -> set[Key]:
        from fleetui.stores import redis_link
        from fleetui.stores.address import take_options

        prefix = take_options(self._url, "prefix")[1].get("prefix")
        redis: Any = redis_link.client(self._url)
        with redis_link.errors(), closing(redis):
            if prefix is not None:
                prefixes = {prefix.rstrip(":") + ":" if prefix.rstrip(":") else ""}
            else:
                found = redis.scan_iter("*:__sessions", _SCAN_STEP)
                names = [name.decode(errors="replace").split(":") for name in found]
                prefixes = {":".join([*parts[:-2], ""]) for parts in names}
            asked, pipeline = [], redis.pipeline(transaction=False)
            for key in keys:
                for start in prefixes:
                    asked.append(key)
                    # Under another prefix, such as a staging copy's, the list is there too.
                    pipeline.exists(start + ":".join(filter(None, key)))
                    if key.subpath:
                        subkeys = f"{start}{key.project}:{key.session}:__subkeys"
                        pipeline.sismember(subkeys, key.subpath)
                    else:
                        pipeline.zscore(f"{start}{key.project}:__sessions", key.session)
            replies = pipeline.execute(raise_on_error=False)
        return {
            key
            for key, exists, listed in zip(asked, replies[::2], replies[1::2], strict=True)
            if exists == 0 and listed and not isinstance(listed, Exception)
        }

    def has_evicted(self) -> bool:
        return bool(self._info("stats").get("evicted_keys"))

    def eviction_policy(self) -> str | None:
        policy = self._info("memory").get("maxmemory_policy")
        return None if policy == "noeviction" else policy

    def _info(self, section: str) -> dict[str, Any]:
        from redis import ResponseError

        from fleetui.stores import redis_link

        redis: Any = redis_link.client(self._url)
        with redis_link.errors(), closing(redis):
            try:
                return dict(redis.info(section))
            except ResponseError:  # This user may not ask.
                return {}

    def write_refusal(self) -> WriteRefusal | None:
        """RPUSHX meets every check that RPUSH does, and then does nothing without a list."""
        from redis import OutOfMemoryError, ReadOnlyError, ResponseError

        from fleetui.stores import redis_link

        redis: Any = redis_link.client(self._url)
        with redis_link.errors(), closing(redis):
            try:
                redis.rpushx(f"fleetui-absent-{os.urandom(8).hex()}", "")
            except ResponseError as error:
                # redis-py has a class for two of these replies, and leaves the others their code.
                is_replica, code = isinstance(error, ReadOnlyError), str(error).partition(" ")[0]
                is_full = isinstance(error, OutOfMemoryError)
                if is_replica or is_full or code in ("MISCONF", "NOREPLICAS"):
                    return WriteRefusal(str(error), is_replica)
        return None


class _PostgresFacts(ServerFacts):
    """Postgres keeps no sign of rows that have gone."""

    def write_refusal(self) -> WriteRefusal | None:
        from fleetui.stores.postgres_link import Link

        question = """SELECT pg_is_in_recovery(), setting = 'on'
            AND source NOT IN ('user', 'database user', 'client', 'session')
            FROM pg_settings WHERE name = 'default_transaction_read_only'"""
        with closing(Link(self._url)) as link:
            [(is_standby, is_read_only)] = link.query(question)
        if is_standby == b"t":
            return WriteRefusal("it is a standby", is_replica=True)
        if is_read_only == b"t":
            return WriteRefusal("default_transaction_read_only is on", is_replica=False)
        return None


def server_facts(store: Backend, url: str) -> ServerFacts:
    """It does no I/O. Each question has a connection of its own, so there is nothing to close."""
    return {"redis": _RedisFacts, "postgres": _PostgresFacts}.get(store.label, ServerFacts)(url)
