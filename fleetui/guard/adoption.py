"""Taking over, on this disk, the unnamed batches that evidence shows to be for a guard's store."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from fleetui.guard.batch import KeptBatch
from fleetui.guard.causes import tolerating
from fleetui.guard.reports import report_unclaimed
from fleetui.guard.sender import locking
from fleetui.guard.spool import BatchQueue, Spool, spools
from fleetui.guard.unnamed import Evidence, is_running, unnamed_heads
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.sdk import in_thread

_Choice = Callable[[BatchQueue, KeptBatch], bool]
_LOOKING = "looking for another process's backlog"
_PASSES = 2
"""A queue that another guard has just taken over is found in that guard's spool."""


class Adoption:
    """Moves other guards' queues into one guard's spool, under that guard's name."""

    def __init__(
        self, context: Context, name: str, evidence: Evidence, *, is_for_an_adapter: bool
    ) -> None:
        self._context, self._name, self._evidence = context, name, evidence
        self._spool, self._is_for_an_adapter = Spool.of(context, name), is_for_an_adapter
        self.is_undecided = any(self._heads(spool) for spool in self._others())
        """There is a backlog of which the store has yet to say whether it is its own."""
        self._reported: set[str] = set()

    async def take_session(self, key: Key, *, to_delete: bool = False) -> None:
        """For a session that the service asks for, also from a process that is still running."""
        self._evidence.was_asked_for(key, to_delete=to_delete)
        with tolerating(_LOOKING):
            await self._take(lambda _, head: head.key[:2] == key[:2], withheld_too=True)

    async def take_abandoned(self, *, or_failing: bool = False) -> None:
        """A running process delivers its own, unless `or_failing` and it has failed to."""

        def is_wanted(queue: BatchQueue, head: KeptBatch) -> bool:
            return (or_failing and bool(queue.error)) or not is_running(head.store)

        is_decided = False
        try:
            with tolerating(_LOOKING):
                self._report(await self._take(is_wanted))
                is_decided = True
        finally:
            self.is_undecided = not is_decided

    def _report(self, left: list[KeptBatch]) -> None:
        sessions = {head.key.session for head in left if not is_running(head.store)}
        for session in sorted(sessions - self._reported):
            report_unclaimed(session)
        self._reported = sessions

    def tidy(self) -> None:
        """Each unnamed guard has a spool of its own, which nobody else would clear away."""
        for spool in (other for other in self._others() if other.witness is None):
            if self._heads(spool.withheld):
                spool.expire_withheld()
            for queue in spool.queues():
                if not queue.batches():
                    queue.tidy()
            with suppress(OSError):  # It is in use.
                spool.remove_if_empty()

    async def _take(self, is_wanted: _Choice, *, withheld_too: bool = False) -> list[KeptBatch]:
        """Returns the heads of the wanted queues that nothing shows to be this store's."""
        for _ in range(_PASSES):
            pairs = [(other, self._spool) for other in self._others()]
            if withheld_too:
                pairs += [(other.withheld, own.withheld) for other, own in pairs]
            left: list[KeptBatch] = []
            if all([await self._take_from(*pair, is_wanted, left) for pair in pairs]):
                break
        return left

    async def _take_from(
        self, other: Spool, own: Spool, is_wanted: _Choice, left: list[KeptBatch]
    ) -> bool:
        """False if another process was first to a queue."""
        heads = await in_thread(self._heads, other) if other.queues() else []
        wanted = [(queue, head) for queue, head in heads if is_wanted(queue, head)]
        ours = await self._evidence.ours_among(head for _, head in heads) if wanted else []
        has_all = True
        for queue, head in wanted:
            if head not in ours:
                left.append(head)
            elif not await self._is_for_a_twin(queue, head):
                async with locking(queue) as held:
                    if held:
                        await in_thread(self._move, queue, own.queue(head.key), head)
                has_all &= held
        return has_all

    async def _is_for_a_twin(self, queue: BatchQueue, head: KeptBatch) -> bool:
        """A running writer that still holds what this store has may be writing to a second one."""
        return is_running(head.store) and await self._evidence.has_the_end_of(queue, head.key)

    def _others(self) -> list[Spool]:
        return [spool for spool in spools(self._context) if spool.folder != self._spool.folder]

    def _heads(self, spool: Spool) -> list[tuple[BatchQueue, KeptBatch]]:
        return unnamed_heads(spool, is_for_an_adapter=self._is_for_an_adapter)

    def _move(self, queue: BatchQueue, own: BatchQueue, head: KeptBatch) -> None:
        for name in queue.batches():
            if batch := queue.read(name):
                own.put(replace(batch, store=self._name, witness=batch.witness or head.witness))
                own.sync(name)
                if name in queue.handed_over():
                    own.mark_handed_over(name)
            queue.remove(name)
