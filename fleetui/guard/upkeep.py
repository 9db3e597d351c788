"""What a guard does about its backlog between requests: retries, sweeps and the last drain."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

import anyio

from fleetui import log
from fleetui.guard.adoption import Adoption
from fleetui.guard.batch import KeptBatch, covers
from fleetui.guard.causes import cause_of, tolerating
from fleetui.guard.exit import with_a_backlog
from fleetui.guard.fallback import FallbackDown, answering_by
from fleetui.guard.retries import Retries
from fleetui.guard.sender import CALL_TIMEOUT, MAY_LAND_FOR, SpoolSender
from fleetui.guard.spool import BatchQueue, StreamBacklog, waiting
from fleetui.guard.witnessing import Witnessing
from fleetui.stores.backend import Key
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.sdk import in_thread

_FIRST_RETRY, _SLOWEST_RETRY = 1.0, 30.0
_SWEEP_EVERY = 30.0
"""Seconds between a busy guard's looks for what other processes have left."""
_DRAIN_POLL = 0.25


class Upkeep:
    """Works in tasks on the service's asyncio loop. With none, appends and a node do its work."""

    def __init__(self, sender: SpoolSender, witnessing: Witnessing, adoption: Adoption) -> None:
        self._sender, self._witnessing, self._adoption = sender, witnessing, adoption
        self._backlog = backlog = sender.backlog
        self._spool, self._fallback = backlog.spool, backlog.fallback
        self._unstored: set[Key] = set()
        """The streams of which this process accepted a batch that the store did not take."""
        self._unrevoked: set[Key] = set()
        """Deleted while the fallback was down, which may still have their batches."""
        self._background: dict[object, asyncio.Task[object]] = {}
        self._next_sweep = 0.0
        self._began = time.time()
        if self._heads():
            with_a_backlog.add(self)
            self.retry_later()
        if adoption.is_undecided and not self.start(self.flush):
            with_a_backlog.add(self)

    def start(self, work: Callable[[], Coroutine[Any, Any, object]]) -> bool:
        """Run it in the background, unless it is running. False if there is no asyncio loop."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return False
        tasks = {name: task for name, task in self._background.items() if not task.done()}
        if (work, loop) not in tasks:
            self._background = tasks | {(work, loop): loop.create_task(work())}
        return True

    async def was_stored(self) -> None:
        """The store answers, so now and then the whole backlog is tried."""
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_EVERY
            if not self.start(self.flush):
                with anyio.move_on_after(CALL_TIMEOUT):
                    await self.flush()

    def was_not_stored(self, key: Key) -> None:
        if not self._unstored:  # The session that the witness last named may have gone since.
            self._witnessing.save()
            self._witnessing.renew()
        self._unstored.add(key)
        with_a_backlog.add(self)
        self._next_sweep = 0
        if self._fallback:
            self.start(self._witnessing.share)
        self.retry_later()

    def retry_later(self) -> None:
        self.start(self._retry)

    async def _retry(self) -> None:
        sender, pauses = self._sender, (_FIRST_RETRY, _SLOWEST_RETRY)
        on_disk, in_fallback = Retries[str](*pauses), Retries[Key](*pauses)
        adoption, asking = self._adoption, Retries[None](*pauses)
        while (
            self._heads() or self._backlog.in_fallback or self._unrevoked or adoption.is_undecided
        ):
            await asyncio.sleep(_FIRST_RETRY)
            if asking.due({None: ""} if adoption.is_undecided else {}):
                await adoption.take_abandoned()
            with tolerating("delivering guard's backlog"):
                await self._finish_deletions()
                queues = [*map(BatchQueue, on_disk.due(await in_thread(self._heads)))]
                keys = in_fallback.due(dict.fromkeys(self._backlog.in_fallback, ""))
                await sender.deliver_all(queues, [key for key in keys if not self.is_deleted(key)])
        self._unstored = set()
        with_a_backlog.discard(self)

    def _heads(self) -> dict[str, str]:
        return {queue.folder: head for queue in self._spool.queues() if (head := queue.head())}

    async def flush(self) -> bool:
        sender = self._sender
        await self._adoption.take_abandoned()
        with tolerating("finishing a deletion"):
            await self._finish_deletions()
        keys = {batch.key for batch in await self.in_fallback() if not self.is_deleted(batch.key)}
        await sender.deliver_all(self._spool.queues(), keys)
        if writes := sender.under_way():
            await asyncio.wait(writes, timeout=CALL_TIMEOUT)
        with log.tolerating("erasing withheld batches", OSError):
            await in_thread(self._spool.expire_withheld)
            await in_thread(self._adoption.tidy)
        if self._fallback:
            with tolerating("erasing the fallback's old tombstones"):
                await self._fallback.expire_tombstones()
        if left := await self.on_disk():  # Some may have been adopted just now.
            with_a_backlog.add(self)
            self.retry_later()
        elif self._adoption.is_undecided:
            self.retry_later()
        return not (left or self._adoption.is_undecided or keys & self._backlog.in_fallback)

    async def on_disk(self) -> list[StreamBacklog]:
        return await in_thread(lambda: waiting(self._spool.queues()))

    async def in_fallback(
        self, session: str | None = None, deadline: float = math.inf
    ) -> list[KeptBatch]:
        """The headers of this store's batches there, or none if that cannot be told now."""
        try:
            with answering_by(deadline):
                return await self._fallback.waiting(session) if self._fallback else []
        except FallbackDown as error:
            self._backlog.reports.fallback_answered(error)
        except Exception as error:  # The store, which was asked to confirm a name.
            log.failure("recognising the fallback's batches", cause_of(error))
        return []

    async def revoke(self, key: Key) -> None:
        """Remove a deleted stream's batches from the fallback, now or when that is back."""
        if not await self._revoke(key):
            self._unrevoked.add(key)
            with_a_backlog.add(self)
            self.retry_later()

    def is_deleted(self, key: Key) -> bool:
        return any(covers(deleted, key) for deleted in list(self._unrevoked))

    def begins_again(self, key: Key) -> None:
        """What is written after a deletion must not go with it."""
        self._unrevoked.discard(key)

    async def _revoke(self, key: Key) -> bool:
        if self._fallback:
            try:
                batches = await self._fallback.waiting(key.session)
                await self._fallback.remove([batch for batch in batches if covers(key, batch.key)])
            except FallbackDown as error:
                self._backlog.reports.fallback_answered(error)
                return False
        return True

    async def _finish_deletions(self) -> None:
        for key in list(self._unrevoked):
            if await self._revoke(key) and key in self._unrevoked:
                # Another process may have delivered one of them meanwhile.
                await self._backlog.streams.store.delete(key_to_sdk(key))
                self._unrevoked.discard(key)

    async def deliver_what_is_left(self, seconds: float) -> None:
        with anyio.move_on_after(seconds), tolerating("draining guard's backlog"):
            await self._adoption.take_abandoned()
            while (left := self._only_here()) or self._unrevoked:
                for queued in left:
                    # Another process's batch that has not failed may be on its way.
                    may_land = queued.error is None and queued.key not in self._unstored
                    await self._backlog.hand_over(queued.key, MAY_LAND_FOR if may_land else 0)
                await self._finish_deletions()
                await self._sender.deliver_all([queued.queue for queued in self._only_here()])
                if self._only_here() or self._unrevoked:
                    await anyio.sleep(_DRAIN_POLL)

    def report_what_is_left(self) -> bool:
        """Says whether anything is."""
        for queued in (left := self._only_here()):
            batches = [*filter(None, map(queued.queue.read, queued.queue.only_here()))]
            self._backlog.reports.left_at_exit(queued.key, batches)
        self._unstored = set()
        with_a_backlog.discard(self)
        return bool(left)

    def _only_here(self) -> list[StreamBacklog]:
        """What would go with this disk, but for what a process beside this one has just begun."""
        return [
            queued
            for queued in waiting(self._spool.queues())
            if queued.only_here
            and (queued.key in self._unstored or queued.is_overdue or queued.first < self._began)
        ]
