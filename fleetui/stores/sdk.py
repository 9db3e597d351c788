"""Any store as the Claude Agent SDK's `session_store`. Nothing here imports the SDK."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

from fleetui.stores.backend import Key, Stamp
from fleetui.stores.entries import SdkEntry, encode
from fleetui.stores.keys import SessionKey, key_from_sdk
from fleetui.stores.store import Store

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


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
        self._stream_locks = StreamLocks()
        backend.prepare()
        for name in backend.missing:
            if name != "list_session_summaries" or "list_sessions" in backend.missing:
                setattr(self, name, None)

    async def append(self, key: SessionKey, entries: Sequence[Any]) -> None:
        if entries:
            stream = key_from_sdk(key)
            async with self._stream_locks.at(stream):
                await in_thread(self.backend.append_entries, stream, entries)

    async def append_late(self, key: Key, entries: Sequence[SdkEntry]) -> None:
        """As `append`, but the session keeps its place in time among the others."""
        async with self._stream_locks.at(key):
            await in_thread(partial(self.backend.append, key, map(encode, entries), dated=True))

    async def load(self, key: SessionKey) -> list[Any] | None:
        return await in_thread(self.backend.load, key_from_sdk(key)) or None

    async def list_sessions(self, project_key: str) -> list[Any]:
        stamps = await in_thread(self.backend.sessions, project_key)
        return [_listed(key, stamp) for key, stamp in stamps.items()]

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        summaries = await in_thread(self.backend.summaries, project_key)
        return [_listed(key, stamp) | {"data": data} for key, stamp, data in summaries]

    async def delete(self, key: SessionKey) -> None:
        stream = key_from_sdk(key)
        async with self._stream_locks.at(stream):
            await in_thread(self.backend.delete, stream)

    async def list_subkeys(self, key: SessionKey) -> list[str]:
        return await in_thread(self.backend.subpaths, key_from_sdk(key)._replace(subpath=""))

    def close(self) -> None:
        """Let go of idle connections. The next call makes new ones."""
        self.backend.close()

    def __repr__(self) -> str:
        return f"<fleetui store {self.backend.identity}>"


def _listed(key: Key, stamp: Stamp) -> dict[str, Any]:
    return {"session_id": key.session, "mtime": round((stamp.modified or 0) * 1000)}
