"""Any store as the Claude Agent SDK's `session_store`. Nothing here imports the SDK."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from fleetui.stores.backend import Key, Stamp
from fleetui.stores.entries import SdkEntry, encode
from fleetui.stores.keys import SessionKey, key_from_sdk
from fleetui.stores.store import Store

T = TypeVar("T")

_THREADS_AT_ONCE = 40
_limiters = RunVar[WeakKeyDictionary["Threads", anyio.CapacityLimiter]]("fleetui's limiters")


class Threads:
    """Threads for one kind of blocking work. If it hangs, no other kind waits, nor the service."""

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._limiter()
        )

    def _limiter(self) -> anyio.CapacityLimiter:
        """A limiter belongs to one event loop, so each has its own."""
        if (limiters := _limiters.get(None)) is None:
            _limiters.set(limiters := WeakKeyDictionary())
        if self not in limiters:
            limiters[self] = anyio.CapacityLimiter(_THREADS_AT_ONCE)
        return limiters[self]


in_thread = Threads().run
"""For work on this host's disk or processor. A call to a store goes on that store's `threads`."""


class StreamLocks:
    """A first-come, first-served lock for each stream, in whichever event loop asks."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[int, Key], anyio.Lock] = WeakValueDictionary()

    def at(self, key: Key) -> anyio.Lock:
        return self._locks.setdefault((threading.get_ident(), key), anyio.Lock(fast_acquire=True))


class SessionStore:
    """All six methods, except any that a user's adapter gives no way to provide."""

    def __init__(self, backend: Store) -> None:
        self.backend = backend
        self.threads = Threads()
        self._stream_locks = StreamLocks()
        backend.prepare()
        for name in backend.missing:
            if name != "list_session_summaries" or "list_sessions" in backend.missing:
                setattr(self, name, None)

    async def append(self, key: SessionKey, entries: Sequence[Any]) -> None:
        if entries:
            stream = key_from_sdk(key)
            async with self._stream_locks.at(stream):
                await self.threads.run(self.backend.append_entries, stream, entries)

    async def append_late(self, key: Key, entries: Sequence[SdkEntry]) -> None:
        """As `append`, but the session keeps its place in time among the others."""
        async with self._stream_locks.at(key):
            await self.threads.run(
                partial(self.backend.append, key, map(encode, entries), dated=True)
            )

    async def load(self, key: SessionKey) -> list[Any] | None:
        return await self.threads.run(self.backend.load, key_from_sdk(key)) or None

    async def list_sessions(self, project_key: str) -> list[Any]:
        stamps = await self.threads.run(self.backend.sessions, project_key)
        return [_listed(key, stamp) for key, stamp in stamps.items()]

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        summaries = await self.threads.run(self.backend.summaries, project_key)
        return [_listed(key, stamp) | {"data": data} for key, stamp, data in summaries]

    async def delete(self, key: SessionKey) -> None:
        stream = key_from_sdk(key)
        async with self._stream_locks.at(stream):
            await self.threads.run(self.backend.delete, stream)

    async def list_subkeys(self, key: SessionKey) -> list[str]:
        return await self.threads.run(self.backend.subpaths, key_from_sdk(key)._replace(subpath=""))

    def close(self) -> None:
        """Let go of idle connections. The next call makes new ones."""
        self.backend.close()

    def __repr__(self) -> str:
        return f"<fleetui store {self.backend.identity}>"


def _listed(key: Key, stamp: Stamp) -> dict[str, Any]:
    return {"session_id": key.session, "mtime": round((stamp.modified or 0) * 1000)}
