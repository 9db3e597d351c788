"""All that waits for one stream, on this disk and in the fallback, and whether it may still go."""

from itertools import chain

from msgspec import Struct

from fleetui.guard.batch import KeptBatch, in_order
from fleetui.guard.fallback import Fallback, FallbackBatch, FallbackDown, answering_by
from fleetui.guard.history import Batch, first_link, parent_of
from fleetui.guard.spool import BatchQueue
from fleetui.stores.backend import Key
from fleetui.stores.sdk import in_thread


class Pending(Struct):
    """One stream's undelivered batches. Gather them before the store is read, so that one which
    is delivered meanwhile is in one or the other."""

    names: list[str]
    """The files in the queue, readable or not."""
    batches: list[KeptBatch]
    in_fallback: list[FallbackBatch] = []
    fallback_error: FallbackDown | None = None

    @classmethod
    async def gather(
        cls, key: Key, queue: BatchQueue, fallback: Fallback | None, deadline: float
    ) -> "Pending":
        """The fallback counts as down if it has not answered in full by the `deadline`."""
        names = queue.batches()
        read = await in_thread(lambda: [*map(queue.read, names)]) if names else []
        batches = {batch.name: batch for batch in read if batch and batch.entries}
        pending = cls(names, [])
        if fallback:
            try:
                with answering_by(deadline):
                    pending.in_fallback = await fallback.of_stream(key)
                    there = {kept.batch.name: kept.batch for kept in pending.in_fallback}
                    absent = [batch for batch in batches.values() if batch.name not in there]
                    batches = there | batches
                    # Not only the marked ones: the fallback may have taken one without answering.
                    for batch in await fallback.removed_among(absent, queue.handed_over()):
                        queue.remove(batches.pop(batch.name).name)
            except FallbackDown as error:
                pending.fallback_error = error
        pending.batches = in_order(batches.values())
        return pending

    @property
    def entries(self) -> list[Batch]:
        return [batch.entries for batch in self.batches]


def without_a_beginning(batches: list[Batch]) -> int:
    """How many of a main transcript's batches, from the first, go on from earlier entries."""
    firsts = [first_link(batch) for batch in batches]
    if not any(firsts):  # A new session's first batch may be bookkeeping too, but no leaf.
        return len(batches) if any("leafUuid" in entry for entry in chain(*batches)) else 0
    roots = [at for at, first in enumerate(firsts) if first and not parent_of(first)]
    if not roots:
        return len(batches)
    return roots[0] if any(firsts[: roots[0]]) else 0
