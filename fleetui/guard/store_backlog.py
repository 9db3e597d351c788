"""All that waits for one store, on this disk and in the fallback."""

import math
from collections.abc import Sequence
from itertools import chain

from fleetui.guard.batch import KeptBatch, not_landed
from fleetui.guard.fallback import Fallback, FallbackDown
from fleetui.guard.history import Batch, StreamHistory, first_link, parent_of
from fleetui.guard.moves import sources_in
from fleetui.guard.pending import Pending, without_a_beginning
from fleetui.guard.reports import BacklogReports
from fleetui.guard.runs import with_its_run
from fleetui.guard.spool import Spool, waiting
from fleetui.guard.streams import Streams, history_of
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.sdk import in_thread


class StoreBacklog:
    """Reads what waits beside what is stored, and keeps it safe. It never writes to the store."""

    def __init__(
        self, context: Context, streams: Streams, spool: Spool, fallback: Fallback | None
    ) -> None:
        self.spool, self.streams, self.fallback = spool, streams, fallback
        self.in_fallback: set[Key] = set()
        """The streams that were last known to have batches waiting there."""
        self.reports = BacklogReports(context)

    async def read(
        self, key: Key, deadline: float = math.inf
    ) -> tuple[list[SdkEntry], list[Batch]]:
        """What the store holds, and the batches that wait for it.

        A request gives a `deadline` for the fallback. A delivery has none, so none is too long.
        """
        pending = await self.pending(key, deadline)
        earlier = await self.from_sources(key, pending.entries, deadline)
        stored = await self.streams.load(key)
        batches = [*earlier, *(batch.entries for batch in still_to_send(pending, stored))]
        return stored, batches[await self.deleted_among(key, stored, batches, deadline) :]

    async def is_owed(self, key: Key, deadline: float = math.inf) -> bool:
        """Whether a delivery would add anything to the store."""
        return bool(StreamHistory(*await self.read(key, deadline)).unsent)

    async def pending(self, key: Key, deadline: float = math.inf) -> Pending:
        pending = await Pending.gather(key, self.spool.queue(key), self.fallback, deadline)
        if pending.fallback_error:
            self.reports.fallback_answered(pending.fallback_error)
        elif pending.in_fallback:
            self.in_fallback.add(key)
        else:
            self.in_fallback.discard(key)
        return pending

    async def deleted_among(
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

    async def from_sources(
        self, key: Key, batches: list[Batch], deadline: float = math.inf
    ) -> list[Batch]:
        """For a session that has moved, all that its other keys have, which comes first."""
        sources = sources_in(key, batches)
        return list(filter(None, [await self.all_of(old, deadline) for old in sources]))

    async def all_of(self, key: Key, deadline: float = math.inf) -> Batch:
        batches = (await self.pending(key, deadline)).entries
        return (await history_of(key, await self.streams.load(key), batches)).entries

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


def still_to_send(pending: Pending, stored: Sequence[SdkEntry]) -> list[KeptBatch]:
    """Others send from the fallback too, so its bookkeeping is not simply sent once more."""
    there = [kept.batch for kept in pending.in_fallback]
    landed = {batch.name for batch in there} - {batch.name for batch in not_landed(there, stored)}
    unsent = (batch for batch in pending.batches if batch.uuids or batch.name not in landed)
    return [*map(with_its_run, unsent)]
