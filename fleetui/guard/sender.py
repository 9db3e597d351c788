"""Sending spooled batches, in order and once, though a failed try may have landed."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Collection, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import Any

import anyio

from fleetui.guard.batch import KeptBatch, accepted_at, in_order, not_landed
from fleetui.guard.fallback import Fallback, FallbackDown
from fleetui.guard.history import Batch, StreamHistory, first_link, parent_of
from fleetui.guard.moves import sources_in
from fleetui.guard.pending import Pending, without_a_beginning
from fleetui.guard.recent import Recent
from fleetui.guard.reports import BacklogReports
from fleetui.guard.runs import with_its_run
from fleetui.guard.spool import KEEP_WITHHELD, BatchQueue, Spool, waiting
from fleetui.guard.streams import Streams, history_of
from fleetui.state.context import Context
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import has_method
from fleetui.stores.sdk import StreamLocks, in_thread

CALL_TIMEOUT = 5.0
"""Seconds after which a delivery counts as stalled. It is reported, and goes on."""
JOINS_IN_A_ROW = 4
"""How often a join is made again when an open client's next write has undone it."""
_PROBE_TIMEOUT = 2.0
_LONGEST_WAIT = 45.0
"""How much longer a stalled append is waited for while the store answers others."""
_GIVE_UP_AFTER = 180.0
"""A connection that is silent for this long is taken for dead."""
MAY_LAND_FOR = 60.0
"""How long others are asked not to send a batch whose append has stalled here."""
_QUICK_RETRIES = (0.2, 0.8)
"""The SDK's own pauses, in which a blip passes before the turn's result is handed over."""
_LOCK_POLL = 0.01
_AT_ONCE = 8
NO_SESSION = "00000000-0000-0000-0000-000000000000"


class SpoolSender:
    """Delivers one spool's batches, and the fallback's. Each stream goes apart from the others."""

    def __init__(
        self, context: Context, streams: Streams, spool: Spool, fallback: Fallback | None
    ) -> None:
        self.spool, self.streams, self.fallback = spool, streams, fallback
        self.joins_left = Recent[Key, int]()
        """The streams whose next write may undo a join, or leave a turn forgotten."""
        self.in_fallback: set[Key] = set()
        """The streams that were last known to have batches waiting there."""
        self.keep_withheld: float = KEEP_WITHHELD
        self.reports = BacklogReports(context)
        self._locks = StreamLocks()
        self._tasks: dict[asyncio.Task[bool], Key] = {}
        self._stalled: set[Key] = set()

    async def deliver(self, key: Key, fresh: KeptBatch | None = None) -> bool:
        """Empty one stream's queue and rejoin its turns, or record why not.

        `fresh` has just been spooled, and was never tried. A write that is cancelled may still
        land, and behind later ones. So the work has a task of its own, and giving up on this call
        only ends the wait.
        """
        if key in self._stalled:
            await self.hand_over(key)
            return False
        if not _is_asyncio():
            with anyio.CancelScope(shield=True):
                return await self._deliver(key, fresh, _LONGEST_WAIT)
        # Behind a failed batch, a request does not wait for the store if the fallback will do.
        if fresh and self.fallback and self.spool.queue(key).error and await self.hand_over(key):
            return False
        task = self._start(key, self._deliver(key, fresh, _GIVE_UP_AFTER))
        if await self._stalls(key, task):
            is_seen_by_others = await self.hand_over(key, MAY_LAND_FOR)
            await self.reports.failed(self.spool.queue(key), key, TimeoutError())
            # While others can load the session, its next request would run without this turn.
            if fresh and not is_seen_by_others and await self._store_answers(key):
                await asyncio.wait([task], timeout=_LONGEST_WAIT)
        return task.done() and not task.cancelled() and task.result()

    async def deliver_unspooled(self, batch: KeptBatch) -> bool:
        """For a batch that the disk refused. False if only the fallback has it; raises if none."""
        key, task = batch.key, None
        try:
            is_behind = key in self._stalled or key in self.in_fallback
            if (is_behind or self.spool.queue(key).batches()) and not await self.deliver(key):
                raise StoreError("the disk did not take it, nor the store the batch before it")
            if not _is_asyncio():
                with anyio.CancelScope(shield=True):
                    return await self._send_unspooled(batch, _LONGEST_WAIT)
            task = self._start(key, self._send_unspooled(batch, _GIVE_UP_AFTER))
            if await self._stalls(key, task):
                raise TimeoutError
            return task.result()
        except Exception as error:
            is_reported = key in self.in_fallback
            if await self.put_in_fallback(batch, _claim_after(error)):
                if not is_reported:
                    await self.reports.only_in_fallback(key, error)
                return False
            if task and (await asyncio.wait([task], timeout=_LONGEST_WAIT))[0]:
                return task.result()
            raise

    async def _send_unspooled(self, batch: KeptBatch, within: float) -> bool:
        with anyio.fail_after(within):
            async with self._locks.at(batch.key):
                await self.streams.store.append(key_to_sdk(batch.key), batch.entries)
        return True

    def _start(self, key: Key, delivery: Coroutine[Any, Any, bool]) -> asyncio.Task[bool]:
        task = asyncio.create_task(delivery)
        self._tasks[task] = key
        task.add_done_callback(self._tasks.pop)
        # asyncio logs an error that nobody has looked at, with its message.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _stalls(self, key: Key, task: asyncio.Task[bool]) -> bool:
        """Wait for a delivery. If that takes too long, the stream is stalled until it ends."""
        await asyncio.wait([task], timeout=CALL_TIMEOUT)
        if not task.done():
            self._stalled.add(key)
            task.add_done_callback(lambda _: self._stalled.discard(key))
        return not task.done()

    async def deliver_all(self, queues: Sequence[BatchQueue], keys: Collection[Key] = ()) -> bool:
        """Deliver each queue that nobody else is busy with, and these streams from the fallback.

        True if none failed.
        """
        results: list[bool] = []
        limiter = anyio.Semaphore(_AT_ONCE)
        folders = {queue.folder for queue in queues if queue.batches()}

        async def deliver(queue: BatchQueue, key: Key | None) -> None:
            async with limiter:
                with queue.locked() as held:
                    key = key or (queue.key() if held else None)
                if key:
                    results.append(await self.deliver(key))

        async with anyio.create_task_group() as group:
            for queue in queues:
                if queue.batches():
                    group.start_soon(deliver, queue, None)
                else:
                    queue.tidy()
            for key in keys:
                if (queue := self.spool.queue(key)).folder not in folders:
                    group.start_soon(deliver, queue, key)
        return all(results)

    async def hand_over(self, key: Key, claim_for: float = 0) -> bool:
        """Copy a stream's queue to the fallback. True if all of it is now there."""
        queue = self.spool.queue(key)
        for name in queue.only_here() if self.fallback else ():
            if batch := await in_thread(queue.read, name):
                if not await self.put_in_fallback(batch, claim_for):
                    return False
                queue.mark_handed_over(name)
        return self.fallback is not None

    async def put_in_fallback(self, batch: KeptBatch, claim_for: float = 0) -> bool:
        # A batch in format 1 names no store, so nobody could tell where it belongs.
        if not (self.fallback and batch.store):
            return False
        try:
            await self.fallback.put(batch, claim_for)
        except FallbackDown as error:
            self.reports.fallback_answered(error)
            return False
        self.reports.fallback_answered(None)
        self.in_fallback.add(batch.key)
        return True

    def under_way(self) -> dict[asyncio.Task[bool], Key]:
        """This event loop's deliveries, any of which may still write."""
        tasks = self._tasks.copy()
        loop = asyncio.get_running_loop() if tasks else None
        return {task: key for task, key in tasks.items() if task.get_loop() is loop}

    async def read(
        self, key: Key, deadline: float = math.inf
    ) -> tuple[list[SdkEntry], list[Batch]]:
        """What the store holds, and the batches that wait for it.

        A request gives a `deadline` for the fallback. A delivery has none, so none is too long.
        """
        pending = await self._pending(key, deadline)
        earlier = await self._from_sources(key, pending.entries, deadline)
        stored = await self.streams.load(key)
        batches = [*earlier, *(batch.entries for batch in _still_to_send(pending, stored))]
        return stored, batches[await self._deleted_among(key, stored, batches, deadline) :]

    async def is_owed(self, key: Key, deadline: float = math.inf) -> bool:
        """Whether a delivery would add anything to the store."""
        return bool(StreamHistory(*await self.read(key, deadline)).unsent)

    async def _pending(self, key: Key, deadline: float = math.inf) -> Pending:
        pending = await Pending.gather(key, self.spool.queue(key), self.fallback, deadline)
        if pending.fallback_error:
            self.reports.fallback_answered(pending.fallback_error)
        elif pending.in_fallback:
            self.in_fallback.add(key)
        else:
            self.in_fallback.discard(key)
        return pending

    async def _store_answers(self, key: Key) -> bool:
        with anyio.move_on_after(_PROBE_TIMEOUT), suppress(Exception):  # An error is a no.
            await self.streams.load(Key(key.project, NO_SESSION))
            return True
        return False

    async def _deliver(self, key: Key, fresh: KeptBatch | None, within: float) -> bool:
        queue = self.spool.queue(key)
        try:
            with anyio.fail_after(within):
                async with self._locks.at(key), locking(queue, expects_more=bool(fresh)) as held:
                    if held:
                        await self._empty(queue, key, fresh)
                    elif not fresh and (delivered := await self._send_late(None, key, None)):
                        await self.reports.delivered(key, delivered)
        except Exception as error:
            await self.hand_over(key, _claim_after(error))
            await self.reports.failed(queue, key, error)
            return False
        return True

    async def _empty(self, queue: BatchQueue, key: Key, fresh: KeptBatch | None) -> None:
        is_first_try = fresh is not None and queue.error is None
        pauses = list(_QUICK_RETRIES if is_first_try else ())
        is_direct, delivered = is_first_try, 0
        while True:
            try:
                if is_direct and fresh and await self._send_alone(queue, key, fresh):
                    if key not in self._stalled:
                        return
                    delivered = len(fresh.entries)
                delivered += await self._send_late(queue, key, fresh)
                break
            except Exception as error:
                if not pauses or isinstance(error, TimeoutError) or await self.hand_over(key):
                    raise
                is_direct = False
                await anyio.sleep(pauses.pop(0))
        if not is_first_try or key in self._stalled:
            await self.reports.delivered(key, delivered)

    async def _send_alone(self, queue: BatchQueue, key: Key, fresh: KeptBatch) -> bool:
        """The usual case: with nothing before it, a batch goes as it would with no guard."""
        is_behind = queue.head() != fresh.name or key in self.in_fallback
        if is_behind or sources_in(key, [fresh.entries]):
            return False
        await self.streams.store.append(key_to_sdk(key), fresh.entries)
        queue.remove(fresh.name)
        return True

    async def _send_late(self, queue: BatchQueue | None, key: Key, fresh: KeptBatch | None) -> int:
        """Send what a load shows to be missing, and return how many entries that was.

        `queue` is given if its lock is held. Without it, only the fallback's batches are sent.
        """
        pending = await self._pending(key)
        if queue is None:
            pending.batches = in_order(kept.batch for kept in pending.in_fallback)
        earlier = await self._from_sources(key, pending.entries)
        stored = await self.streams.load(key)
        was_handed_over = key in self.in_fallback or self.spool.queue(key).handed_over()
        if pending.fallback_error and not stored and was_handed_over:
            raise pending.fallback_error  # It has the session's start, or knows of its deletion.
        deleted = await self._deleted_among(key, stored, [*earlier, *pending.entries])
        await self._withhold(key, pending, max(0, deleted - len(earlier)), fresh)
        async with self._claimed(key, pending, stored) as is_contested:
            stored = await self.streams.load(key) if is_contested else stored
            own = [batch.entries for batch in _still_to_send(pending, stored)]
            delivered = await self._write(key, stored, own if deleted else [*earlier, *own])
            for source in sources_in(key, own):
                await self._copy_subagents(source, key)
            await self._remove_from_fallback(key, pending)
        for name in pending.names if queue else ():
            self.spool.queue(key).remove(name)
        return delivered

    async def _withhold(
        self, key: Key, pending: Pending, count: int, fresh: KeptBatch | None
    ) -> None:
        """Set aside the first batches. With no guard a fresh one would be stored, so it is."""
        names = {batch.name for batch in pending.batches[:count]} - {fresh and fresh.name}
        self.spool.queue(key).move(
            sorted(names.intersection(pending.names)), self.spool.withheld.queue(key)
        )
        self.reports.withheld(key, sorted(names))
        there = [kept.batch for kept in pending.in_fallback if kept.batch.name in names]
        pending.batches = [batch for batch in pending.batches if batch.name not in names]
        pending.in_fallback = [kept for kept in pending.in_fallback if kept.batch.name not in names]
        if self.fallback:
            expiry = time.time() - self.keep_withheld
            await self.fallback.remove([old for old in there if accepted_at(old.name) < expiry])

    @asynccontextmanager
    async def _claimed(
        self, key: Key, pending: Pending, stored: list[SdkEntry]
    ) -> AsyncIterator[bool]:
        """Keep other pods from sending the same. Says whether one may have, since `stored`."""
        missing = {batch.name for batch in not_landed(pending.batches, stored)}
        there = sorted(pending.in_fallback, key=lambda kept: kept.batch.name)
        if not (self.fallback and any(kept.batch.name in missing for kept in there)):
            yield False
            return
        # Those that have landed count too: their sender may be half-way through the rest.
        if not await self.fallback.claim(there):
            raise StoreError("another process is delivering this session from the fallback")
        try:
            yield True
        except Exception as error:
            if not isinstance(error, TimeoutError):  # Which may still land.
                with suppress(FallbackDown):
                    await self.fallback.release(key)
            raise

    async def _remove_from_fallback(self, key: Key, pending: Pending) -> None:
        batches = [kept.batch for kept in pending.in_fallback]
        if self.fallback and batches:
            if any(batch.uuids for batch in not_landed(batches, await self.streams.load(key))):
                raise StoreError("the store took a batch, but a load does not show it")
            await self.fallback.remove(batches[::-1])
        if not pending.fallback_error:
            self.in_fallback.discard(key)

    async def _write(self, key: Key, stored: list[SdkEntry], batches: list[Batch]) -> int:
        history = await history_of(key, stored, batches)
        if await self.streams.write(key, history):
            self.joins_left[key] = self.joins_left.get(key, JOINS_IN_A_ROW) - 1
            await self.reports.rejoined(key)
        else:
            self.joins_left.pop(key, None)
        return sum(map(len, history.unsent))

    async def _deleted_among(
        self, key: Key, stored: list[SdkEntry], batches: list[Batch], deadline: float = math.inf
    ) -> int:
        """How many batches, from the first, go on from a session that the store no longer has."""
        if stored or not batches:
            return 0
        if not key.subpath:
            return without_a_beginning(batches)
        firsts = filter(None, map(first_link, batches))
        is_subagent = any(first.get("isSidechain") for first in firsts)
        return (
            len(batches)
            if is_subagent and not any(await self.read(key._replace(subpath=""), deadline))
            else 0
        )

    async def reinstate(self, key: Key, stored: Sequence[SdkEntry]) -> bool:
        """Queue a session's withheld batches again if the store has what they go on from."""
        queue = self.spool.withheld.queue(key)
        if key.subpath or not stored or not (names := queue.batches()):
            return False
        batches = await in_thread(lambda: [*filter(None, map(queue.read, names))])
        first = first_link(chain.from_iterable(batch.entries for batch in batches))
        if not first or parent_of(first) not in map(uuid_of, stored):
            return False
        for queued in await in_thread(lambda: waiting(self.spool.withheld.queues())):
            if queued.key[:2] == key[:2]:
                queued.queue.move(queued.queue.batches(), self.spool.queue(queued.key))
        return True

    async def _from_sources(
        self, key: Key, batches: list[Batch], deadline: float = math.inf
    ) -> list[Batch]:
        """For a session that has moved, all that its other keys have, which comes first."""
        sources = sources_in(key, batches)
        return list(filter(None, [await self._all_of(old, deadline) for old in sources]))

    async def _all_of(self, key: Key, deadline: float = math.inf) -> Batch:
        batches = (await self._pending(key, deadline)).entries
        return (await history_of(key, await self.streams.load(key), batches)).entries

    async def _copy_subagents(self, source: Key, key: Key) -> None:
        backlog = await in_thread(lambda: waiting(self.spool.queues()))
        subpaths = {queued.key.subpath for queued in backlog if queued.key[:2] == source[:2]}
        if has_method(store := self.streams.store, "list_subkeys"):
            subpaths.update(await store.list_subkeys(key_to_sdk(source)))
        for subpath in filter(None, subpaths):
            copy = key._replace(subpath=subpath)
            entries = await self._all_of(source._replace(subpath=subpath))
            await self._write(copy, await self.streams.load(copy), [entries])


def _is_asyncio() -> bool:
    """Under Trio, no task can outlive the call that starts it."""
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def _claim_after(error: Exception) -> float:
    """An append that has timed out may still land."""
    return MAY_LAND_FOR if isinstance(error, TimeoutError) else 0


def _still_to_send(pending: Pending, stored: Sequence[SdkEntry]) -> list[KeptBatch]:
    """Others send from the fallback too, so its bookkeeping is not simply sent once more."""
    there = [kept.batch for kept in pending.in_fallback]
    landed = {batch.name for batch in there} - {batch.name for batch in not_landed(there, stored)}
    unsent = (batch for batch in pending.batches if batch.uuids or batch.name not in landed)
    return [*map(with_its_run, unsent)]


@asynccontextmanager
async def locking(queue: BatchQueue, *, expects_more: bool = False) -> AsyncIterator[bool]:
    """Wait for a queue's lock. False if its last holder left it empty."""
    deadline = anyio.current_time() + 2 * CALL_TIMEOUT
    while queue.batches():
        with queue.locked(expects_more=expects_more) as held:
            if held:
                yield True
                return
        if anyio.current_time() > deadline:
            raise TimeoutError
        await anyio.sleep(_LOCK_POLL)
    yield False
