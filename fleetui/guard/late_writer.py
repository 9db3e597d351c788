"""Storing batches that have waited: once, on the chain, and never for a deleted session."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fleetui.guard.batch import KeptBatch, accepted_at, in_order, not_landed
from fleetui.guard.fallback import FallbackDown
from fleetui.guard.history import Batch
from fleetui.guard.moves import sources_in
from fleetui.guard.pending import Pending
from fleetui.guard.recent import Recent
from fleetui.guard.spool import KEEP_WITHHELD, BatchQueue, waiting
from fleetui.guard.store_backlog import StoreBacklog, still_to_send
from fleetui.guard.streams import history_of
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import has_method
from fleetui.stores.sdk import in_thread

JOINS_IN_A_ROW = 4
"""How often a join is made again when an open client's next write has undone it."""


class LateWriter:
    """Decides what a stream still needs, and writes that. Its caller decides when."""

    def __init__(self, backlog: StoreBacklog) -> None:
        self.joins_left = Recent[Key, int]()
        """The streams whose next write may undo a join, or leave a turn forgotten."""
        self.keep_withheld: float = KEEP_WITHHELD
        self._backlog, self._reports = backlog, backlog.reports
        self._spool, self._streams, self._fallback = (
            backlog.spool,
            backlog.streams,
            backlog.fallback,
        )

    async def send(self, queue: BatchQueue | None, key: Key, fresh: KeptBatch | None) -> Batch:
        """Send what a load shows to be missing, and return those entries.

        `queue` is given if its lock is held. Without it, only the fallback's batches are sent.
        """
        pending = await self._backlog.pending(key)
        if queue is None:
            pending.batches = in_order(kept.batch for kept in pending.in_fallback)
        earlier = await self._backlog.from_sources(key, pending.entries)
        stored = await self._streams.load(key)
        was_handed_over = key in self._backlog.in_fallback or self._spool.queue(key).handed_over()
        if pending.fallback_error and not stored and was_handed_over:
            raise pending.fallback_error  # It has the session's start, or knows of its deletion.
        deleted = await self._backlog.deleted_among(key, stored, [*earlier, *pending.entries])
        await self._withhold(key, pending, max(0, deleted - len(earlier)), fresh)
        async with self._claimed(key, pending, stored) as is_contested:
            stored = await self._streams.load(key) if is_contested else stored
            own = [batch.entries for batch in still_to_send(pending, stored)]
            delivered = await self._write(key, stored, own if deleted else [*earlier, *own])
            for source in sources_in(key, own):
                await self._copy_subagents(source, key)
            await self._remove_from_fallback(key, pending)
        for name in pending.names if queue else ():
            self._spool.queue(key).remove(name)
        return delivered

    async def _withhold(
        self, key: Key, pending: Pending, count: int, fresh: KeptBatch | None
    ) -> None:
        """Set aside the first batches. With no guard a fresh one would be stored, so it is."""
        names = {batch.name for batch in pending.batches[:count]} - {fresh and fresh.name}
        self._spool.queue(key).move(
            sorted(names.intersection(pending.names)), self._spool.withheld.queue(key)
        )
        self._reports.withheld(key, sorted(names))
        there = [kept.batch for kept in pending.in_fallback if kept.batch.name in names]
        pending.batches = [batch for batch in pending.batches if batch.name not in names]
        pending.in_fallback = [kept for kept in pending.in_fallback if kept.batch.name not in names]
        if self._fallback:
            expiry = time.time() - self.keep_withheld
            await self._fallback.remove([old for old in there if accepted_at(old.name) < expiry])

    @asynccontextmanager
    async def _claimed(
        self, key: Key, pending: Pending, stored: list[SdkEntry]
    ) -> AsyncIterator[bool]:
        """Keep other pods from sending the same. Says whether one may have, since `stored`."""
        missing = {batch.name for batch in not_landed(pending.batches, stored)}
        there = sorted(pending.in_fallback, key=lambda kept: kept.batch.name)
        if not (self._fallback and any(kept.batch.name in missing for kept in there)):
            yield False
            return
        # Those that have landed count too: their sender may be half-way through the rest.
        if not await self._fallback.claim(there):
            raise StoreError("another process is delivering this session from the fallback")
        try:
            yield True
        except Exception as error:
            if not isinstance(error, TimeoutError):  # Which may still land.
                with suppress(FallbackDown):
                    await self._fallback.release(key)
            raise

    async def _remove_from_fallback(self, key: Key, pending: Pending) -> None:
        batches = [kept.batch for kept in pending.in_fallback]
        if self._fallback and batches:
            if any(batch.uuids for batch in not_landed(batches, await self._streams.load(key))):
                raise StoreError("the store took a batch, but a load does not show it")
            await self._fallback.remove(batches[::-1])
        if not pending.fallback_error:
            self._backlog.in_fallback.discard(key)

    async def _write(self, key: Key, stored: list[SdkEntry], batches: list[Batch]) -> Batch:
        history = await history_of(key, stored, batches)
        if await self._streams.write(key, history):
            self.joins_left[key] = self.joins_left.get(key, JOINS_IN_A_ROW) - 1
            await self._reports.rejoined(key)
        else:
            self.joins_left.pop(key, None)
        return [entry for batch in history.unsent for entry in batch]

    async def _copy_subagents(self, source: Key, key: Key) -> None:
        backlog = await in_thread(lambda: waiting(self._spool.queues()))
        subpaths = {queued.key.subpath for queued in backlog if queued.key[:2] == source[:2]}
        if has_method(store := self._streams.store, "list_subkeys"):
            subpaths.update(await store.list_subkeys(key_to_sdk(source)))
        for subpath in filter(None, subpaths):
            copy = key._replace(subpath=subpath)
            entries = await self._backlog.all_of(source._replace(subpath=subpath))
            await self._write(copy, await self._streams.load(copy), [entries])
