"""Sending spooled batches, in order and once, though a failed try may have landed."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from fleetui.guard.batch import KeptBatch
from fleetui.guard.late_writer import LateWriter
from fleetui.guard.moves import sources_in
from fleetui.guard.spool import BatchQueue
from fleetui.guard.store_backlog import StoreBacklog
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.sdk import StreamLocks

CALL_TIMEOUT = 5.0
"""Seconds after which a delivery counts as stalled. It is reported, and goes on."""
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
    """Runs each stream's deliveries apart from the others', and bounds the wait for them."""

    def __init__(self, backlog: StoreBacklog) -> None:
        self.backlog, self.late = backlog, LateWriter(backlog)
        self._spool, self._streams, self._reports = backlog.spool, backlog.streams, backlog.reports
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
            await self.backlog.hand_over(key)
            return False
        if not _is_asyncio():
            with anyio.CancelScope(shield=True):
                return await self._deliver(key, fresh, _LONGEST_WAIT)
        # Behind a failed batch, a request does not wait for the store if the fallback will do.
        if (
            fresh
            and self.backlog.fallback
            and self._spool.queue(key).error
            and await self.backlog.hand_over(key)
        ):
            return False
        task = self._start(key, self._deliver(key, fresh, _GIVE_UP_AFTER))
        if await self._stalls(key, task):
            is_seen_by_others = await self.backlog.hand_over(key, MAY_LAND_FOR)
            await self._reports.failed(self._spool.queue(key), key, TimeoutError())
            # While others can load the session, its next request would run without this turn.
            if fresh and not is_seen_by_others and await self._store_answers(key):
                await asyncio.wait([task], timeout=_LONGEST_WAIT)
        return task.done() and not task.cancelled() and task.result()

    async def deliver_unspooled(self, batch: KeptBatch) -> bool:
        """For a batch that the disk refused. False if only the fallback has it; raises if none."""
        key, task = batch.key, None
        try:
            is_behind = key in self._stalled or key in self.backlog.in_fallback
            if (is_behind or self._spool.queue(key).batches()) and not await self.deliver(key):
                raise StoreError("the disk did not take it, nor the store the batch before it")
            if not _is_asyncio():
                with anyio.CancelScope(shield=True):
                    return await self._send_unspooled(batch, _LONGEST_WAIT)
            task = self._start(key, self._send_unspooled(batch, _GIVE_UP_AFTER))
            if await self._stalls(key, task):
                raise TimeoutError
            return task.result()
        except Exception as error:
            is_reported = key in self.backlog.in_fallback
            if await self.backlog.put_in_fallback(batch, _claim_after(error)):
                if not is_reported:
                    await self._reports.only_in_fallback(key, error)
                return False
            if task and (await asyncio.wait([task], timeout=_LONGEST_WAIT))[0]:
                return task.result()
            raise

    async def _send_unspooled(self, batch: KeptBatch, within: float) -> bool:
        with anyio.fail_after(within):
            async with self._locks.at(batch.key):
                await self._streams.store.append(key_to_sdk(batch.key), batch.entries)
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
                if (queue := self._spool.queue(key)).folder not in folders:
                    group.start_soon(deliver, queue, key)
        return all(results)

    def under_way(self) -> dict[asyncio.Task[bool], Key]:
        """This event loop's deliveries, any of which may still write."""
        tasks = self._tasks.copy()
        loop = asyncio.get_running_loop() if tasks else None
        return {task: key for task, key in tasks.items() if task.get_loop() is loop}

    async def _store_answers(self, key: Key) -> bool:
        with anyio.move_on_after(_PROBE_TIMEOUT), suppress(Exception):  # An error is a no.
            await self._streams.load(Key(key.project, NO_SESSION))
            return True
        return False

    async def _deliver(self, key: Key, fresh: KeptBatch | None, within: float) -> bool:
        queue = self._spool.queue(key)
        try:
            with anyio.fail_after(within):
                async with self._locks.at(key), locking(queue, expects_more=bool(fresh)) as held:
                    if held:
                        await self._empty(queue, key, fresh)
                    elif not fresh and (delivered := await self.late.send(None, key, None)):
                        await self._reports.delivered(key, delivered)
        except Exception as error:
            await self.backlog.hand_over(key, _claim_after(error))
            await self._reports.failed(queue, key, error)
            return False
        return True

    async def _empty(self, queue: BatchQueue, key: Key, fresh: KeptBatch | None) -> None:
        is_first_try = fresh is not None and queue.error is None
        pauses = list(_QUICK_RETRIES if is_first_try else ())
        is_direct, delivered = is_first_try, []
        while True:
            try:
                if is_direct and fresh and await self._send_alone(queue, key, fresh):
                    if key not in self._stalled:
                        return
                    delivered = list(fresh.entries)
                delivered += await self.late.send(queue, key, fresh)
                break
            except Exception as error:
                if (
                    not pauses
                    or isinstance(error, TimeoutError)
                    or await self.backlog.hand_over(key)
                ):
                    raise
                is_direct = False
                await anyio.sleep(pauses.pop(0))
        if not is_first_try or key in self._stalled:
            await self._reports.delivered(key, delivered)

    async def _send_alone(self, queue: BatchQueue, key: Key, fresh: KeptBatch) -> bool:
        """The usual case: with nothing before it, a batch goes as it would with no guard."""
        is_behind = queue.head() != fresh.name or key in self.backlog.in_fallback
        if is_behind or sources_in(key, [fresh.entries]):
            return False
        await self._streams.store.append(key_to_sdk(key), fresh.entries)
        queue.remove(fresh.name)
        return True


def _is_asyncio() -> bool:
    """Under Trio, no task can outlive the call that starts it."""
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def _claim_after(error: Exception) -> float:
    """An append that has timed out may still land."""
    return MAY_LAND_FOR if isinstance(error, TimeoutError) else 0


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
