"""From a store's URL to its backend. A driver is imported only when a URL names it."""

import os
from importlib import import_module

from fleetui.model.errors import UsageError
from fleetui.model.text import one_line, redact
from fleetui.stores.places import PlaceMemory
from fleetui.stores.sqlite import SqliteStore
from fleetui.stores.store import Store

_MODULES = {
    "redis": "redis",
    "rediss": "redis",
    "redis+sentinel": "redis",
    "rediss+sentinel": "redis",
    "unix": "redis",
    "redis+unix": "redis",
    "postgres": "postgres",
    "postgresql": "postgres",
    "s3": "s3",
    "python": "adapter",
    "node": "node",
}
_PACKAGES = {"redis": "redis", "postgres": '"psycopg[binary]"', "s3": "boto3"}
_FORMS = (
    "sqlite:///path, redis://host, postgresql://host/database, s3://bucket/prefix, "
    "python:module:factory, node:PATH or memory://"
)
_in_memory: dict[str, Store] = {}


def open_backend(url: str, *, discover: bool = True, memory: PlaceMemory | None = None) -> Store:
    """Raises `UsageError` for a bad URL or a missing driver. It does not reach the store.

    With `discover`, a URL that names no Redis prefix or Postgres table stands for the one in which
    sessions were first found. `memory` keeps that beyond the life of the backend.
    """
    scheme, _, rest = url.partition(":")
    try:
        if scheme == "sqlite":
            return SqliteStore(_path(rest))
        if scheme == "memory":
            name = rest.lstrip("/")
            return _in_memory.setdefault(name, SqliteStore(None)) if name else SqliteStore(None)
        if scheme not in _MODULES:
            raise ValueError(f"use {_FORMS}")
        return _open_module(_MODULES[scheme], url, (memory or PlaceMemory()) if discover else None)
    except ValueError as error:
        raise UsageError(f"store {one_line(redact(url))}: {one_line(str(error), 400)}") from None


def _open_module(name: str, url: str, memory: PlaceMemory | None) -> Store:
    try:
        module = import_module(f"fleetui.stores.{name}")
    except ImportError as error:
        raise ValueError(
            f"its driver is not installed ({error.name}); run `pip install {_PACKAGES[name]}`, "
            f'or `pip install ".[{name}]"` in a clone of fleetui'
        ) from None
    store: Store = module.from_url(url, memory)
    return store


def _path(rest: str) -> str:
    path = rest.removeprefix("///").lstrip("/")
    if not rest.startswith("///") or not path:
        raise ValueError("name a file by its whole path, as in sqlite:///var/lib/agents/store.db")
    return os.path.expanduser(path) if path.startswith("~/") else f"/{path}"
