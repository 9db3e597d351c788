"""A user's own SDK adapter, from `python:module:factory`, run on an event loop of its own.

An adapter has no versions. A main transcript's is the `mtime` that `list_sessions` gives, once
that is too old for another write to share; any other stream's is a digest, for which it is loaded.
"""

import asyncio
import inspect
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import blake2b
from pkgutil import resolve_name
from threading import Lock, Thread
from typing import Any

from fleetui.model.text import redact
from fleetui.stores import refusals
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Feed,
    Key,
    ListingPage,
    Stamp,
    StoreError,
    StreamPage,
    Unsupported,
)
from fleetui.stores.batches import Replacement
from fleetui.stores.entries import decode, encode
from fleetui.stores.feeds import ListingFeed, pack, sessions_since, unpack
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import COSTS, missing_methods
from fleetui.stores.places import PlaceMemory
from fleetui.stores.store import READERS, TIMEOUT, Store, changed

_SETTLED_AFTER = 2.0
_SESSIONS_A_PAGE = 200
_ONLY_APPENDS = "an SDK adapter can only append, and has no way to rewrite a session in one step"
_WRITTEN = "written"
"""What a write returns as its version. It matches no real one, so the stream is read again."""


def from_url(url: str, memory: PlaceMemory | None) -> "AdapterStore":
    name = url.removeprefix("python:")
    if name.count(":") != 1:
        raise ValueError("use python:module:factory, as in python:myapp.sessions:make_store")
    try:
        factory = resolve_name(name)
    except Exception as error:
        raise ValueError(
            f"{type(error).__name__}: {redact(str(error))}; install the module where fleetui is "
            "installed, or name its folder in PYTHONPATH"
        ) from None
    return AdapterStore(url, factory)


class AdapterStore(Store):
    """A user's SDK adapter, behind the blocking calls of a `Store`."""

    enumerable = False
    pace = 100.0
    batch_bytes = sys.maxsize

    def __init__(self, url: str, factory: Any) -> None:
        super().__init__("python", url)
        self.projects: Collection[str] = ()
        self._factory = factory
        self.adapter: Any = None
        self._making = Lock()
        self._listed: dict[Key, float | None] = {}
        """The times from the last listing. Each is used by one read, to save listing again."""
        self._sent = 0

    @property
    def sent(self) -> int:
        return self._sent

    def prepare(self) -> None:
        """Call the factory. One that fails is called again next time."""
        with self._making:
            if self.adapter is None:
                factory = self._factory
                is_store = hasattr(factory, "load") and not isinstance(factory, type)
                made = self._run("the factory", (lambda: factory) if is_store else factory)
                if not (hasattr(made, "append") and hasattr(made, "load")):
                    raise StoreError(f"{self.identity} must give an object with append and load")
                self.adapter, self.missing = made, missing_methods(made)

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        return _ONLY_APPENDS

    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        raise Unsupported(_ONLY_APPENDS)

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        return ListingFeed(self, position, projects, pause=0.5)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        return sessions_since(self, since, projects)

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        self.prepare()
        start = unpack(cursor, Key) or Key("", "")
        names = sorted(name for name in {*projects, *self.projects} if name >= start.project)
        listed = self._list(names[:1])
        keys = sorted(key for key in listed if key > start)[:_SESSIONS_A_PAGE]
        stamps = self._stamps(listed, [*keys, *self._subkeys(keys)])
        if len(keys) == _SESSIONS_A_PAGE:
            return ListingPage(stamps, pack(keys[-1]))
        return ListingPage(stamps, pack(Key(names[1], "")) if names[1:] else None)

    def size(self, projects: Collection[str] = ()) -> int:
        return len(self._list({*projects, *self.projects}))

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        return self.projects

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        listed = self._list({key.project for key in sessions})
        owners = {key._replace(subpath="") for key in sessions}
        mains = [key for key in owners if key in listed or "list_sessions" in self.missing]
        parts = {*sessions} - owners if "list_subkeys" in self.missing else self._subkeys(owners)
        return self._stamps(listed, [*mains, *parts])

    def sessions(self, project: str) -> dict[Key, Stamp]:
        listed = self._list([project])
        self._listed = dict(listed)
        never_matched = f"listed {time.monotonic_ns()}"
        return {
            key: Stamp(_by_time(mtime) or never_matched, mtime) for key, mtime in listed.items()
        }

    def subpaths(self, key: Key) -> list[str]:
        return list(self._optional("list_subkeys", key_to_sdk(key)))

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        return {
            key: encode(saved["data"])
            for saved in self._optional("list_session_summaries", project)
            if (stamp := stamps.get(key := Key(project, saved["session_id"])))
            and saved["mtime"] / 1000 >= (stamp.modified or 0)
        }

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        mtime = None
        if not key.subpath:
            mtime = self._listed.pop(key, None) or self._list([key.project]).get(key)
        return self._load(key, _by_time(mtime))

    @refusals.writing()
    def _write(self, key: Key, lines: list[bytes], version: str, summary: bytes) -> str:
        self._listed.pop(key, None)
        if version == ABSENT and self._load(key).entries:
            raise changed(key)
        entries = [entry for entry in map(decode, lines) if entry is not None]
        self._call("append", key_to_sdk(key), entries)
        return _WRITTEN

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        """Append, delete, and append again: if the store refuses the entry, nothing is deleted."""
        version = self.append(key, [entry], version)
        if "delete" in self.missing:
            return version
        self.delete(key)
        return self.append(key, [entry], ABSENT)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        self.prepare()
        if "delete" in self.missing:
            raise Unsupported(f"the adapter has no delete method, so {COSTS['delete']}")
        self._call("delete", key_to_sdk(key))

    def close(self) -> None:
        """The SDK gives an adapter no way to be closed."""

    def _list(self, projects: Collection[str]) -> dict[Key, float | None]:
        self.prepare()
        return {
            Key(project, listed["session_id"]): listed["mtime"] / 1000
            for project in projects
            for listed in self._optional("list_sessions", project)
        }

    def _subkeys(self, sessions: Collection[Key]) -> list[Key]:
        with ThreadPoolExecutor(READERS) as pool:
            found = zip(sessions, pool.map(self.subpaths, sessions), strict=True)
            return [
                key._replace(subpath=subpath) for key, subpaths in found for subpath in subpaths
            ]

    def _stamps(self, listed: Mapping[Key, float | None], keys: list[Key]) -> dict[Key, Stamp]:
        versions = {key: _by_time(listed.get(key)) for key in keys}
        unknown = [key for key, version in versions.items() if not version]
        with ThreadPoolExecutor(READERS) as pool:
            digests = pool.map(lambda key: self._load(key).version, unknown)
            versions.update(zip(unknown, digests, strict=True))
        self._listed = dict(listed)
        return {key: Stamp(at, listed.get(key)) for key, at in versions.items() if at}

    def _load(self, key: Key, version: str = "") -> StreamPage:
        lines = [encode(entry) for entry in self._call("load", key_to_sdk(key)) or ()]
        if not lines:
            return StreamPage([], ABSENT)
        return StreamPage(lines, version or blake2b(b"\n".join(lines), digest_size=12).hexdigest())

    def _optional(self, method: str, argument: object) -> Any:
        self.prepare()
        return () if method in self.missing else self._call(method, argument)

    def _call(self, method: str, *arguments: object) -> Any:
        self.prepare()
        self._sent += 1
        return self._run(method, getattr(self.adapter, method), *arguments)

    def _run(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        async def call() -> Any:
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result(2 * TIMEOUT)
        except Exception as error:
            cause = "it timed out" if future.cancel() else f"{type(error).__name__}: {error}"
            raise StoreError(f"{name} failed: {redact(cause)}") from error

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        Thread(target=loop.run_forever, name="adapter", daemon=True).start()
        return loop


def _by_time(mtime: float | None) -> str:
    return f"at {mtime}" if mtime and abs(time.time() - mtime) > _SETTLED_AFTER else ABSENT
