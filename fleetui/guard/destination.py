"""The name of a store that was given none, and what can be told of where an adapter's data is.

fleetui's own stores know where they are. An unnamed adapter is called after its class and its
settings, as its released spools are. Where in doubt the names differ, until a witness proves them
one store: a backlog that waits is shown, and one sent astray cannot be called back.
"""

import inspect
import os
import re
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from types import FunctionType, MethodType, ModuleType
from uuid import UUID
from weakref import WeakValueDictionary

from fleetui.model.errors import UsageError
from fleetui.model.text import redact
from fleetui.stores.adapter import AdapterStore
from fleetui.stores.address import host_name
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend

_PLACES = (
    "host|port|path|dir|directory|folder|root|file|filename|url|uri|dsn|conninfo|endpoint|"
    "db|database|dbname|schema|table|collection|bucket|prefix|namespace|tenant|shard"
)
_is_place = re.compile(rf"(?i)(\w*_)?({_PLACES})(_name|_id|_index|_number)?").fullmatch
_is_secret = re.compile("(?i)pass|secret|token|credential|(api|access|auth|private)_?key$").search
_holds_settings = re.compile("(?i)args|config|option|param|setting").search
_MACHINERY = ("anyio", "asyncio", "concurrent", "logging", "threading", "uvloop")
_SERVERS = ("redis", "rediss", "postgres", "postgresql", "s3", "sqlite")
_DEPTH = 4
_IMPLIED = {"redis", "postgresql", "s3", "prefix", "table", "endpoint", "6379", "5432", "0"}
"""Words of a store's identity that its client need not spell out."""
_unnamed: WeakValueDictionary[tuple[str, int], object] = WeakValueDictionary()


def destination(store: object) -> str:
    if isinstance(store, SessionStore):
        backend = store.backend
        return (
            destination(backend.adapter) if isinstance(backend, AdapterStore) else backend.identity
        )
    kind = type(store).__qualname__
    if settings := sorted(set(_settings(store))):
        return f"{kind} {settings}"
    # It has no settings of its own, so go by the environment's, and by which of its kind it is.
    variables = [f"{name}={redact(os.environ[name])}" for name in sorted(_variables(store))]
    number = next(
        number for number in count() if _unnamed.setdefault((kind, number), store) is store
    )
    return f"{kind} {variables} {number}"


def is_known(store: object) -> bool:
    """Whether its `destination` is a URL's identity, and owes nothing to reflection."""
    return isinstance(store, SessionStore) and not isinstance(store.backend, AdapterStore)


def identity_in(name: str) -> str | None:
    """The store that a name spells out, if it is a server's URL. No adapter's code is run."""
    if name.partition("://")[0] in _SERVERS:
        with suppress(UsageError):
            return open_backend(name, discover=False).identity
    return None


def address(store: object) -> set[str]:
    """The words that say where an adapter's data is: hosts, ports, databases, prefixes."""
    if isinstance(store, SessionStore) and is_known(store):
        return _words(store.backend.identity)
    places = (value for name, value in _settings(store) if _is_place(name) or "://" in value)
    return _words(" ".join(places))


def is_at(adapter: set[str], identity: str) -> bool:
    """Whether an adapter's address names all of a store's, and no other port or database."""
    named = _words(identity)
    return named - _IMPLIED <= adapter and set(filter(str.isdigit, adapter)) <= named


def _words(text: str) -> set[str]:
    return set(map(host_name, re.findall(r"[\w.-]+", text)))


def _settings(store: object) -> Iterator[tuple[str, str]]:
    """The store's own strings, and whatever says where, in the clients and stores inside it."""
    holders, seen = [store], set()
    for depth in range(_DEPTH + 1):
        inner = []
        for name, value in (field for holder in holders for field in _fields(holder)):
            if isinstance(value, os.PathLike):
                value = os.path.abspath(value)
            elif isinstance(value, UUID):
                value = str(value)
            if _is_secret(name) or id(value) in seen:
                continue
            if isinstance(value, SessionStore):
                yield name, destination(value)
            elif isinstance(value, str):
                if value and (depth == 0 or _is_place(name) or "://" in value):
                    yield name, redact(value)
            elif isinstance(value, int):
                if _is_place(name):
                    yield name, str(value)
            elif not isinstance(value, Mapping | tuple) or _holds_settings(name):
                seen.add(id(value))
                inner.append(value)
        holders = inner


def _fields(holder: object) -> list[tuple[str, object]]:
    if isinstance(holder, dict):
        return [(str(name), value) for name, value in holder.items()]
    if isinstance(holder, tuple):
        return [("", value) for value in holder]
    if isinstance(holder, sqlite3.Connection):
        with suppress(sqlite3.Error):  # It is closed, or belongs to another thread.
            return [("path", row[2]) for row in holder.execute("PRAGMA database_list")]
    # A loop, a thread or a logger leads to the whole process, which differs from run to run.
    if isinstance(holder, type | ModuleType | FunctionType | MethodType) or (
        type(holder).__module__.partition(".")[0] in _MACHINERY
    ):
        return []
    slots = [name for kind in type(holder).__mro__ for name in vars(kind).get("__slots__", ())]
    fields = {name: getattr(holder, name, None) for name in slots if not name.startswith("__")}
    return list((fields | getattr(holder, "__dict__", {})).items())


def _variables(store: object) -> list[str]:
    """Those that say where something is, and that the store's module names."""
    try:
        source = inspect.getsource(sys.modules[type(store).__module__])
    except (OSError, TypeError, KeyError):
        source = ""
    return [
        name
        for name in os.environ
        if re.search(rf"""['"]{re.escape(name)}['"]""", source) and _is_place(name)
    ]
