"""Whether the name on a batch stands for a given store. `names.ts` is its twin in TypeScript."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from fleetui.model.errors import UsageError
from fleetui.stores.adapter import AdapterStore
from fleetui.stores.address import host_name
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend

_SERVERS = ("redis", "rediss", "postgres", "postgresql", "s3", "sqlite")
_IMPLIED = {"redis", "postgresql", "s3", "prefix", "table", "endpoint", "6379", "5432", "0"}
"""Words of a store's identity that an address need not spell out."""


class StoreNames:
    """The names that one store is known to go by, which `known` gives."""

    def __init__(self, known: Callable[[], Iterable[str]], *, is_stated: bool = False) -> None:
        """`is_stated` if a person has named the store."""
        self._known, self._is_stated = known, is_stated
        self._spelling = cache(lambda name: _identity_in(name) or name)

    def __contains__(self, name: str) -> bool:
        """Two URLs are one name if they spell out the same place."""
        return self._spelling(name) in map(self._spelling, self._known())

    def may_be_witnessed(self, name: str) -> bool:
        """Whether a witness can show that another name is this store's too.

        Another word than the stated one means another store, even a clone. A URL may be a node's,
        which cannot know that word.
        """
        return not self._is_stated or _is_a_url(name)


def identity_of(store: object) -> str | None:
    """Where one of fleetui's own stores is. An adapter's URL names only its code, and no place."""
    if isinstance(store, SessionStore) and not isinstance(store.backend, AdapterStore):
        return store.backend.identity
    return None


def address_in(identity: str) -> set[str]:
    """The words that say where a store is: its host, port, database and prefix."""
    return set(map(host_name, re.findall(r"[\w.-]+", identity)))


def is_at(address: set[str], identity: str) -> bool:
    """Whether an address names all of a store's, and no other port or database."""
    named = address_in(identity)
    return named - _IMPLIED <= address and set(filter(str.isdigit, address)) <= named


def _identity_in(name: str) -> str | None:
    """The store that a name spells out, if it is a server's URL. No adapter's code is run."""
    if name.partition("://")[0] in _SERVERS:
        with suppress(UsageError):
            return open_backend(name, discover=False).identity
    return None


def _is_a_url(name: str) -> bool:
    return "://" in name or name.startswith(("node:", "python:"))
