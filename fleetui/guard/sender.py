"""Sending spooled batches, in order and once, though a failed try may have landed."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

import anyio

from fleetui.guard.history import Batch, first_link, parent_of
from fleetui.guard.moves import sources_in
from fleetui.guard.recent import Recent
from fleetui.guard.reports import BacklogReports
from fleetui.guard.spool import BatchQueue, Spool, waiting
from fleetui.guard.streams import Streams, history_of
from fleetui.state.context import Context
from fleetui.stores.backend import Key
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
_QUICK_RETRIES = (0.2, 0.8)
"""The SDK's own pauses, in which a blip passes before the turn's result is handed over."""
_LOCK_POLL = 0.01
_AT_ONCE = 8
NO_SESSION = "00000000-0000-0000-0000-000000000000"


class FreshBatch(NamedTuple):
    """A batch that has just been spooled, and was never tried."""

    name: str
    entries: Batch


class SpoolSender:
    """Delivers one spool's batches to its store. Each stream is delivered apart from the others."""

    def __init__(self, context: Context, store: Any, spool: Spool) -> None:
        self.spool = spool
        self.streams = Streams(context, store)
        self.joins_left = Recent[Key, int]()
        """The streams whose next write may undo a join, or leave a turn forgotten."""
        self._reports = BacklogReports(context)
        self._locks = StreamLocks()
        self._tasks: dict[asyncio.Task[bool], Key] = {}
        self._stalled: set[Key] = set()

    async def deliver(self, key: Key, fresh: FreshBatch | None = None) -> bool:
        """Empty one stream's queue and rejoin its turns, or record why not.

        A write that is cancelled may still land, and behind later ones. So the work has a task of
        its own, and giving up on this call only ends the wait.
        """
        if key in self._stalled:
            return False
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # Under Trio, no task can outlive this call.
            with anyio.CancelScope(shield=True):
                return await self._deliver(key, fresh, _LONGEST_WAIT)
        task = loop.create_task(self._deliver(key, fresh, _GIVE_UP_AFTER))
        self._tasks[task] = key
        task.add_done_callback(self._tasks.pop)
        await asyncio.wait([task], timeout=CALL_TIMEOUT)
        if not task.done():
            self._stalled.add(key)
            task.add_done_callback(lambda _: self._stalled.discard(key))
            await self._reports.failed(self.spool.queue(key), key, TimeoutError())
            # While others can load the session, its next request would run without this turn.
            if fresh and await self._store_answers(key):
                await asyncio.wait([task], timeout=_LONGEST_WAIT)
        return task.done() and not task.cancelled() and task.result()

    async def deliver_all(self, queues: Sequence[BatchQueue]) -> bool:
        """Deliver each queue that nobody else is busy with. True if none failed."""
        results: list[bool] = []
        limiter = anyio.Semaphore(_AT_ONCE)

        async def deliver(queue: BatchQueue) -> None:
            async with limiter:
                with queue.locked() as held:
                    key = queue.key() if held else None
                if key:
                    results.append(await self.deliver(key))

        async with anyio.create_task_group() as group:
            for queue in queues:
                group.start_soon(deliver, queue)
        return all(results)

    def under_way(self) -> dict[asyncio.Task[bool], Key]:
        """This event loop's deliveries, any of which may still write."""
        tasks = self._tasks.copy()
        loop = asyncio.get_running_loop() if tasks else None
        return {task: key for task, key in tasks.items() if task.get_loop() is loop}

    async def read(self, key: Key) -> tuple[list[SdkEntry], list[Batch]]:
        """What the store holds, and the batches that wait for it."""
        queue = self.spool.queue(key)
        # The spool is read first, so a batch that is delivered meanwhile is in one or the other.
        own = [batch for batch in await _read(queue, queue.batches()) if batch]
        batches = await self._with_sources(key, own)
        stored = await self.streams.load(key)
        return stored, batches[await self._deleted_among(key, stored, batches) :]

    async def _store_answers(self, key: Key) -> bool:
        with anyio.move_on_after(_PROBE_TIMEOUT), suppress(Exception):  # An error is a no.
            await self.streams.load(Key(key.project, NO_SESSION))
            return True
        return False

    async def _deliver(self, key: Key, fresh: FreshBatch | None, within: float) -> bool:
        queue = self.spool.queue(key)
        try:
            with anyio.fail_after(within):
                async with self._locks.at(key), locking(queue) as held:
                    if held:
                        await self._empty(queue, key, fresh)
                    elif not fresh:
                        await self._write(key, await self.streams.load(key), [])
        except Exception as error:
            await self._reports.failed(queue, key, error)
            return False
        return True

    async def _empty(self, queue: BatchQueue, key: Key, fresh: FreshBatch | None) -> None:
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
                if not pauses or isinstance(error, TimeoutError):
                    raise
                is_direct = False
                await anyio.sleep(pauses.pop(0))
        if not is_first_try or key in self._stalled:
            await self._reports.delivered(key, delivered)

    async def _send_alone(self, queue: BatchQueue, key: Key, fresh: FreshBatch) -> bool:
        """The usual case: with nothing before it, a batch goes as it would with no guard."""
        if queue.batches()[:1] != [fresh.name] or sources_in(key, [fresh.entries]):
            return False
        await self.streams.store.append(key_to_sdk(key), fresh.entries)
        queue.remove(fresh.name)
        return True

    async def _send_late(self, queue: BatchQueue, key: Key, fresh: FreshBatch | None) -> int:
        """Send what a load shows to be missing, and return how many entries that was."""
        names = queue.batches()
        own = await _read(queue, names)
        batches = await self._with_sources(key, own)
        stored = await self.streams.load(key)
        if deleted := await self._deleted_among(key, stored, batches):
            # With no guard a fresh batch would be stored, so it is.
            old = names[: max(0, deleted - len(batches) + len(own))]
            withheld = [name for name in old if not fresh or name != fresh.name]
            queue.move(withheld, self.spool.withheld.queue(key))
            batches = own[len(withheld) :]
            self._reports.withheld(key, withheld)
        delivered = await self._write(key, stored, batches)
        for source in sources_in(key, own) if batches else ():
            await self._copy_subagents(source, key)
        for name in names:
            queue.remove(name)
        return delivered

    async def _write(self, key: Key, stored: list[SdkEntry], batches: list[Batch]) -> int:
        history = await history_of(key, stored, batches)
        if await self.streams.write(key, history):
            self.joins_left[key] = self.joins_left.get(key, JOINS_IN_A_ROW) - 1
            await self._reports.rejoined(key)
        else:
            self.joins_left.pop(key, None)
        return sum(map(len, history.unsent))

    async def _deleted_among(self, key: Key, stored: list[SdkEntry], batches: list[Batch]) -> int:
        """How many batches, from the first, go on from a session that the store no longer has."""
        if stored or not batches:
            return 0
        firsts = [first_link(batch) for batch in batches]
        if key.subpath:
            main = key._replace(subpath="")
            is_subagent = any(first and first.get("isSidechain") for first in firsts)
            return len(batches) if is_subagent and not any(await self.read(main)) else 0
        if not any(firsts):  # A new session's first batch may be bookkeeping too, but no leaf.
            return len(batches) if any("leafUuid" in entry for entry in chain(*batches)) else 0
        roots = [at for at, first in enumerate(firsts) if first and not parent_of(first)]
        if not roots:
            return len(batches)
        return roots[0] if any(firsts[: roots[0]]) else 0

    async def reinstate(self, key: Key, stored: Sequence[SdkEntry]) -> bool:
        """Queue a session's withheld batches again if the store has what they go on from."""
        queue = self.spool.withheld.queue(key)
        if key.subpath or not stored or not (names := queue.batches()):
            return False
        first = first_link(chain(*await _read(queue, names)))
        if not first or parent_of(first) not in map(uuid_of, stored):
            return False
        for queued in await in_thread(lambda: waiting(self.spool.withheld.queues())):
            if queued.key[:2] == key[:2]:
                queued.queue.move(queued.queue.batches(), self.spool.queue(queued.key))
        return True

    async def _with_sources(self, key: Key, batches: list[Batch]) -> list[Batch]:
        """For a session that has moved, all that its other key has comes first."""
        earlier = [await self._all_of(source) for source in sources_in(key, batches)]
        return [*filter(None, earlier), *batches]

    async def _all_of(self, key: Key) -> Batch:
        queue = self.spool.queue(key)
        batches = await _read(queue, queue.batches())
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


async def _read(queue: BatchQueue, names: list[str]) -> list[Batch]:
    return await in_thread(lambda: [*map(queue.read, names)]) if names else []


@asynccontextmanager
async def locking(queue: BatchQueue) -> AsyncIterator[bool]:
    """Wait for a queue's lock. False if its last holder left it empty."""
    deadline = anyio.current_time() + 2 * CALL_TIMEOUT
    while queue.batches():
        with queue.locked() as held:
            if held:
                yield True
                return
        if anyio.current_time() > deadline:
            raise TimeoutError
        await anyio.sleep(_LOCK_POLL)
    yield False
