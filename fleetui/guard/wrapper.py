"""`guard(store)`: any SDK store, made to drop nothing and to forget nothing."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import anyio

from fleetui import log
from fleetui.guard.destination import address, destination
from fleetui.guard.history import (
    Batch,
    History,
    as_entries,
    first_link,
    last_uuid,
    leaf_of,
    parent_of,
)
from fleetui.guard.moves import Moves
from fleetui.guard.recent import Recent
from fleetui.guard.retries import Retries
from fleetui.guard.runs import claim_load, remember_load, run_records
from fleetui.guard.sender import CALL_TIMEOUT, JOINS_IN_A_ROW, FreshBatch, SpoolSender, locking
from fleetui.guard.spool import Spool, StreamBacklog, Witness, waiting
from fleetui.guard.streams import history_of, ref_of
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.model.errors import FAILURES
from fleetui.state.context import Context
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry, encode
from fleetui.stores.keys import SessionKey, key_from_sdk, key_to_sdk
from fleetui.stores.methods import missing_methods
from fleetui.stores.sdk import SessionStore, in_thread
from fleetui.stores.urls import open_backend

_APPEND_WITHIN = 55.0
"""Inside the 60 seconds after which the SDK reports a batch as dropped."""
_JOIN_WITHIN = 2.0
"""Seconds that a request waits for a join to be stored. The join goes on without it."""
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
        self._context = Context.for_service("state_dir", "host")
        self._spool = Spool.of(self._context, meant_for)
        self._sender = SpoolSender(self._context, store, self._spool)
        self._moves = Moves()
        self._ends = Recent[Key, str | None]()
        """The last entry of each session that this process has loaded or written."""
        self._wants_witness = not isinstance(store, SessionStore)
        self._background: dict[object, asyncio.Task[object]] = {}
        for name in missing_methods(store):
            setattr(self, name, None)
        self._awaits_recovery = bool(self._spool.queues() or self._spool.withheld.queues())
        """Whether the next append that succeeds should have the whole backlog tried."""
        if self._awaits_recovery:
            self._retry_later()

    async def append(self, key: SessionKey, entries: Sequence[Any]) -> None:
        """Returns once the store or the disk has the batch. Raises only if neither would."""
        if not entries:
            return
        stream, batch = key_from_sdk(key), list(entries)
        if not stream.subpath:
            with log.tolerating("recording how a run began", Exception):
                loaded = claim_load(self, stream, entries)
                batch += self._moves.records(stream, entries, loaded)
                batch += run_records(loaded, entries)
        # Before the first await, so that batches keep the order of the calls.
        streams = (stream, *self._moves.other_keys(stream))
        spooled = {each: self._put(each, batch) for each in streams}
        try:
            with anyio.move_on_after(_APPEND_WITHIN):
                for each, name in list(spooled.items()):
                    if isinstance(name, str) and await self._deliver(each, FreshBatch(name, batch)):
                        del spooled[each]
        finally:
            for each, name in spooled.items():
                if isinstance(name, str):
                    self._awaits_recovery = True
                    self._retry_later()
                    with anyio.CancelScope(shield=True):
                        await in_thread(self._spool.queue(each).sync, name)
        for each, error in spooled.items():
            if isinstance(error, OSError):
                if self._spool.queue(each).batches() and not await self._sender.deliver(each):
                    raise StoreError(f"neither the store nor the disk took it: {error}") from error
                await self._store.append(key_to_sdk(each), batch)
        if not spooled and self._awaits_recovery:
            self._awaits_recovery = False
            if not self._start(self.flush):
                with anyio.move_on_after(CALL_TIMEOUT):
                    await self.flush()

    def _put(self, key: Key, batch: Batch) -> str | OSError:
        """The batch's name in the spool, or why it has none."""
        if not key.subpath and (first := first_link(batch)):
            if parent_of(first) != self._ends.get(key, parent_of(first)):
                self._sender.joins_left[key] = JOINS_IN_A_ROW  # It may have raced another run.
            self._ends[key] = last_uuid(batch)
        try:
            return self._spool.queue(key).put(key, [encode(entry) for entry in batch])
        except OSError as error:
            return error

    async def _deliver(self, key: Key, fresh: FreshBatch) -> bool:
        if not await self._sender.deliver(key, fresh):
            return False
        if _is_time_to_check(fresh.entries, self._sender.joins_left.get(key, 0)):
            with anyio.move_on_after(_JOIN_WITHIN):
                await self._sender.deliver(key)
        if self._wants_witness and (first := first_link(fresh.entries)):
            self._wants_witness = False
            with log.tolerating("recording where guard's store is", OSError):
                witness = Witness(address(self._store), key, first["uuid"])
                await in_thread(self._spool.save_witness, witness)
        return True

    async def load(self, key: SessionKey) -> list[Any] | None:
        """The stream with its backlog, and with no turn forgotten. Raises if the store is down."""
        stream = key_from_sdk(key)
        history = await self._history(stream)
        # The run must go on from entries that the store has or will get. Until a join by appending
        # has been read back, those are the originals, which is what `history` has.
        with anyio.move_on_after(_JOIN_WITHIN), log.tolerating("storing a join", Exception):
            if await self._sender.reinstate(stream, history.stored):
                history = await self._history(stream)
            if history.needs_a_join and await self._sender.deliver(stream):
                history = await self._history(stream)
        if history.unsent:
            self._retry_later()
        if not stream.subpath:
            if history.is_joined:
                self._sender.joins_left[stream] = JOINS_IN_A_ROW
            self._ends[stream] = last_uuid(history.entries)
            self._moves.loaded(stream, history.entries)
            remember_load(self, stream, history.entries)
        return history.entries or None

    async def load_without_writing(self, key: SessionKey) -> list[SdkEntry]:
        """What `load` would give, for `preflight`. No join is stored, and no run follows."""
        return (await self._history(key_from_sdk(key))).entries

    async def _history(self, key: Key) -> History:
        return await history_of(key, *await self._sender.read(key))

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
        """Also its backlog, its other keys if it has moved, and fleetui's copies on this host."""
        stream = key_from_sdk(key)
        main = stream._replace(subpath="")
        with log.tolerating("looking for a deleted session's other keys", Exception):
            stored, batches = await self._sender.read(main)
            for entries in (stored, *batches):
                self._moves.loaded(main, entries)
        # Its own key goes last, so that a second try still finds the others.
        for each in (*self._moves.other_keys(stream), stream):
            await self._delete(each)
        if not stream.subpath:
            await self._erase_traces(stream)

    async def _delete(self, key: Key) -> None:
        for queued in await in_thread(lambda: waiting(self._spool.withheld.queues())):
            if _covers(key, queued.key):
                queued.queue.discard()
        for stream in await self._waiting_in(key):
            queue = self._spool.queue(stream)
            try:
                async with locking(queue):
                    queue.clear()
            except TimeoutError:  # Its holder has stalled.
                queue.clear()
        writes = [task for task, stream in self._sender.under_way().items() if _covers(key, stream)]

        async def delete_again() -> None:
            await asyncio.wait(writes)
            with log.tolerating(f"deleting a late write to {key.session}", Exception):
                await self._store.delete(key_to_sdk(key))
                if not key.subpath:
                    await self._erase_traces(key)

        if writes:
            self._start(delete_again)
        await self._store.delete(key_to_sdk(key))
        if not key.subpath:
            self._moves.forget(key)
            self._ends.pop(key, None)

    async def _erase_traces(self, key: Key) -> None:
        from fleetui.state.erasure import erase_traces

        with log.tolerating(f"erasing the traces of {key.session}", *FAILURES):
            await in_thread(erase_traces, self._context, ref_of(key))

    async def flush(self) -> bool:
        """Try the backlog now, as at start-up or before exit. True if none is left."""
        await self._sender.deliver_all(self._spool.queues())
        if writes := self._sender.under_way():
            await asyncio.wait(writes, timeout=CALL_TIMEOUT)
        with log.tolerating("erasing withheld batches", OSError):
            await in_thread(self._spool.expire_withheld)
        return not await self._waiting()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_store"), name)

    async def _waiting(self) -> list[StreamBacklog]:
        return await in_thread(lambda: waiting(self._spool.queues()))

    async def _waiting_in(self, key: Key) -> list[Key]:
        return [queued.key for queued in await self._waiting() if _covers(key, queued.key)]

    def _start(self, work: Callable[[], Coroutine[Any, Any, object]]) -> bool:
        """Run it in the background, unless it is running. False if there is no asyncio loop."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return False
        tasks = {name: task for name, task in self._background.items() if not task.done()}
        if (work, loop) not in tasks:
            self._background = tasks | {(work, loop): loop.create_task(work())}
        return True

    def _retry_later(self) -> None:
        self._start(self._retry)  # With no asyncio loop, the next append or a node retries.

    async def _retry(self) -> None:
        retries = Retries(_FIRST_RETRY, _SLOWEST_RETRY)
        while any(queue.batches() for queue in self._spool.queues()):
            await asyncio.sleep(_FIRST_RETRY)
            with log.tolerating("delivering guard's backlog", Exception):
                await self._sender.deliver_all(await in_thread(retries.due, self._spool.queues()))


def _covers(key: Key, other: Key) -> bool:
    """A main key stands for all of its session's streams."""
    return other == key or (not key.subpath and other[:2] == key[:2])


def _is_time_to_check(batch: Batch, joins_left: int) -> bool:
    """At the end of a turn. The last join is kept for the leaf that a client names as it closes."""
    if joins_left <= 0:
        return False
    if not first_link(batch):
        return any(map(leaf_of, batch))
    return joins_left > 1 and bool(ledger_of(as_entries(batch)).turn_ends)
