"""When each stream's backlog is tried again, so that one that is stuck delays no other."""

from collections.abc import Iterable
from time import monotonic

from fleetui.guard.spool import BatchQueue
from fleetui.worker import Backoff


class Retries:
    """A back-off for each queue, for as long as the same batch is at its head."""

    def __init__(self, first: float, longest: float) -> None:
        self._pauses = first, longest
        self._next: dict[tuple[str, ...], tuple[Backoff, float]] = {}

    def due(self, queues: Iterable[BatchQueue]) -> list[BatchQueue]:
        """Those to try now, out of all that wait. Each then has a longer pause."""
        earlier, self._next, due, now = self._next, {}, [], monotonic()
        for queue in queues:
            head = (queue.folder, *queue.batches()[:1])
            backoff, at = earlier.get(head) or (Backoff(*self._pauses), now)
            if at <= now:
                due.append(queue)
                at = now + backoff.grow()
            self._next[head] = backoff, at
        return due

    def reset(self) -> None:
        self._next = {}
