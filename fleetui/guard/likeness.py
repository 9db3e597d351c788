"""What an unnamed adapter looks like: its class, and those of its settings that say where.

It is no identity. It only lets a service that is started again deliver a session's first turn, of
which its store can hold no evidence. Released spools are in folders that are named after it.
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

from fleetui.model.text import redact
from fleetui.stores.adapter import AdapterStore
from fleetui.stores.sdk import SessionStore

_PLACES = (
    "host|port|path|dir|directory|folder|root|file|filename|url|uri|dsn|conninfo|endpoint|"
    "db|database|dbname|schema|table|collection|bucket|prefix|namespace|tenant|shard"
)
_is_place = re.compile(rf"(?i)(\w*_)?({_PLACES})(_name|_id|_index|_number)?").fullmatch
_is_secret = re.compile("(?i)pass|secret|token|credential|(api|access|auth|private)_?key$").search
_holds_settings = re.compile("(?i)args|config|option|param|setting").search
_MACHINERY = ("anyio", "asyncio", "concurrent", "logging", "threading", "uvloop")
_DEPTH = 4
_unnamed: WeakValueDictionary[tuple[str, int], object] = WeakValueDictionary()


def likeness(store: object) -> str:
    if isinstance(store, SessionStore):
        backend = store.backend
        return likeness(backend.adapter) if isinstance(backend, AdapterStore) else backend.identity
    kind = type(store).__qualname__
    if settings := sorted(set(_settings(store))):
        return f"{kind} {settings}"
    # It has no settings of its own, so go by the environment's, and by which of its kind it is.
    variables = [f"{name}={redact(os.environ[name])}" for name in sorted(_variables(store))]
    number = next(
        number for number in count() if _unnamed.setdefault((kind, number), store) is store
    )
    return f"{kind} {variables} {number}"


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
                yield name, likeness(value)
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
