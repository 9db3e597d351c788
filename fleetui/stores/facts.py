"""What a store's server can tell of itself besides its entries. Asking changes nothing in it."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, cast

from fleetui.stores.backend import Backend, Key

if TYPE_CHECKING:
    from fleetui.stores.postgres import PostgresStore
    from fleetui.stores.redis import RedisStore


class ServerAdvice(NamedTuple):
    """Something about a server that makes watching it slower, heavier or less sure."""

    detail: str
    fix: str


class WriteRefusal(NamedTuple):
    """Why a server takes no write from anybody."""

    cause: str
    is_replica: bool
    """Somebody who only watches may have been given a replica's address on purpose."""


class ServerFacts:
    """A server that tells nothing. Each question raises `StoreError` if there is no answer."""

    hides_edits = False
    """An entry can be changed in place without a change to its stream's version."""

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

    def advice(self) -> list[ServerAdvice]:
        return []


def server_facts(store: Backend) -> ServerFacts:
    """It does no I/O, and uses the store's connections, so there is nothing to close."""
    if store.label == "redis":
        from fleetui.stores.redis_facts import RedisFacts

        return RedisFacts(cast("RedisStore", store))
    if store.label == "postgres":
        from fleetui.stores.postgres_facts import PostgresFacts

        return PostgresFacts(cast("PostgresStore", store))
    return ServerFacts()
