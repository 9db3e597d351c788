"""`guard(store)`: any SDK store, made to drop nothing."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio

from fleetui import log
from fleetui.guard.destination import address, destination
from fleetui.guard.sender import CALL_TIMEOUT, SpoolSender, StoredEntries, locking
from fleetui.guard.spool import Spool, StreamBacklog, Witness, waiting
from fleetui.state.context import Context
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import encode, uuid_of
from fleetui.stores.keys import SessionKey, key_from_sdk
from fleetui.stores.methods import missing_methods
from fleetui.stores.sdk import SessionStore, in_thread
from fleetui.stores.urls import open_backend
from fleetui.worker import Backoff

_APPEND_WITHIN = 6 * CALL_TIMEOUT
"""Well inside the 60 seconds after which the SDK reports a batch as dropped."""
_FIRST_RETRY, _SLOWEST_RETRY = 1.0, 30.0


def guard(store: Any, *, url: str | None = None, name: str | None = None) -> "Guard":
    """Wrap a store so that a batch that it does not take waits on disk until it does.

    A later process delivers what is left, if it guards the same store. For an adapter of your own
    that is judged by its class and settings, unless you give it a `name`; or the `url` of the
    place that it writes to in an example adapter's layout, which lets a node deliver too.
    """
    if isinstance(store, Guard):
        return store
    if not (hasattr(store, "append") and hasattr(store, "load")):
        raise TypeError("guard takes a store with append and load; for a URL, use open_store(url)")
    if url:
        return Guard(store, open_backend(url, discover=False).identity)
    return Guard(store, f"named {name}" if name else destination(store))


class Guard:
    """An SDK store that spools each batch to disk before it tries the store that it wraps.

    It has the optional methods that its store has, and passes on any other attribute.
    """

    def __init__(self, store: Any, meant_for: str) -> None:
        self._store = store
        context = Context.for_service("state_dir", "host")
        self._spool = Spool.of(context, meant_for)
        self._sender = SpoolSender(context, store, self._spool)
        self._wants_witness = not isinstance(store, SessionStore)
        self._retrying: asyncio.Task[None] | None = None
        for name in missing_methods(store):
            setattr(self, name, None)
        if self._spool.queues():
            self._retry_later()

    async def append(self, key: SessionKey, entries: Sequence[Any]) -> None:
        """Returns once the store or the disk has the batch. Raises only if neither would."""
        if not entries:
            return
        stream = key_from_sdk(key)
        queue = self._spool.queue(stream)
        try:
            # Before the first await, so that batches keep the order of the calls.
            batch = queue.put(stream, [encode(entry) for entry in entries])
        except OSError as error:
            if not await self._sender.deliver(stream):
                raise StoreError(f"neither the store nor the disk took it: {error}") from error
            await self._store.append(key, entries)
            return
        delivered = cleared = False
        try:
            with anyio.move_on_after(_APPEND_WITHIN):
                delivered = await self._sender.deliver(stream, (batch, entries))
                cleared = delivered and await self._sender.deliver_all()
        finally:
            if not cleared:
                self._retry_later()
            if not delivered:
                with anyio.CancelScope(shield=True):
                    await in_thread(queue.sync, batch)
        if delivered and self._wants_witness and (uuids := [*filter(None, map(uuid_of, entries))]):
            self._wants_witness = False
            with log.tolerating("recording where guard's store is", OSError):
                witness = Witness(address(self._store), stream, uuids[0])
                await in_thread(self._spool.save_witness, witness)

    async def load(self, key: SessionKey) -> list[Any] | None:
        """What the store holds, then what waits for it. Raises if the store is down."""
        queue = self._spool.queue(key_from_sdk(key))
        # The spool is read first, so a batch that is delivered meanwhile is in one or the other.
        batches = [await in_thread(queue.read, name) for name in queue.batches()]
        stored: list[Any] | None = await self._store.load(key)
        if not batches:
            return stored
        self._retry_later()
        held = StoredEntries(stored or ())
        lacking = [entry for batch in batches for entry in held.lacking(batch)]
        return [*(stored or ()), *lacking] or None

    async def list_sessions(self, project_key: str) -> list[Any]:
        backlog = await self._waiting()
        listed = {
            listed["session_id"]: listed for listed in await self._store.list_sessions(project_key)
        }
        for queued in backlog:
            if queued.key.project == project_key and not queued.key.subpath:
                # Later than its summary, so that the SDK's listing loads the session instead.
                stored = listed.get(queued.key.session, {}).get("mtime", 0)
                mtime = max(int(queued.last * 1000), stored + 1)
                listed[queued.key.session] = {"session_id": queued.key.session, "mtime": mtime}
        return list(listed.values())

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        return list(await self._store.list_session_summaries(project_key))

    async def list_subkeys(self, key: SessionKey) -> list[str]:
        spooled = [
            other.subpath for other in await self._waiting_in(key_from_sdk(key)) if other.subpath
        ]
        return list(dict.fromkeys([*await self._store.list_subkeys(key), *spooled]))

    async def delete(self, key: SessionKey) -> None:
        for stream in await self._waiting_in(key_from_sdk(key)):
            queue = self._spool.queue(stream)
            async with locking(queue):
                queue.clear()
        await self._store.delete(key)

    async def flush(self) -> bool:
        """Try the backlog now, as at start-up or before exit. True if none is left."""
        await self._sender.deliver_all()
        return not await self._waiting()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_store"), name)

    async def _waiting(self) -> list[StreamBacklog]:
        return await in_thread(lambda: waiting(self._spool.queues()))

    async def _waiting_in(self, key: Key) -> list[Key]:
        """The streams with a backlog: this subpath, or for a main key, all of the session's."""
        streams = (queued.key for queued in await self._waiting())
        return [
            other for other in streams if other == key or (not key.subpath and other[:2] == key[:2])
        ]

    def _retry_later(self) -> None:
        with suppress(RuntimeError):  # With no asyncio loop, the next append or a node retries.
            loop = asyncio.get_running_loop()
            if not self._retrying or self._retrying.done() or self._retrying.get_loop() is not loop:
                self._retrying = loop.create_task(self._retry())

    async def _retry(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _SLOWEST_RETRY)
        while True:
            await asyncio.sleep(backoff.grow())
            if await self.flush():
                return
