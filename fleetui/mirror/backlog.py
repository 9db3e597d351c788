"""What a `guard` still keeps of one session, on this disk or in the fallback."""

import os

from fleetui.guard.batch import KeptBatch, size_of
from fleetui.guard.spool import Spool, StreamBacklog
from fleetui.mirror.task import MirrorTask
from fleetui.model.errors import Refused
from fleetui.model.text import entries
from fleetui.stores.backend import StoreError


class SessionBacklog:
    """The batches of a task's session that are meant for the watched store."""

    def __init__(self, task: MirrorTask) -> None:
        self.on_disk: list[tuple[Spool, list[StreamBacklog]]] = []
        self.in_fallback: list[KeptBatch] = []
        self.fallback_error: StoreError | None = None
        self._task, context, session = task, task.context, task.target.ref.id
        self._delivery = None
        if not (context.settings.fallback or os.path.exists(context.path("spool"))):
            return
        from fleetui.guard.delivery import Delivery
        from fleetui.guard.fallback import FallbackDown

        self._delivery = Delivery(context)
        for spool, backlog in self._delivery.on_disk(session):
            if task.target.was_named or task.change.action == "rm":
                self._delivery.vouch_for(spool, session)
            if self._delivery.is_meant(spool):
                self.on_disk.append((spool, backlog))
            else:
                task.change.warnings.append("A guard's backlog for another store is left as it is.")
        try:
            self.in_fallback = self._delivery.in_fallback(session)
        except FallbackDown as error:
            self.fallback_error = error

    @property
    def queued(self) -> list[StreamBacklog]:
        return [queued for _, backlog in self.on_disk for queued in backlog]

    @property
    def size(self) -> int:
        """In entries. A batch may be in both places."""
        names = {name for queued in self.queued for name in queued.queue.batches()}
        return sum(map(size_of, names.union(batch.name for batch in self.in_fallback)))

    def deliver(self) -> None:
        task, delivery = self._task, self._delivery
        if self.fallback_error:
            task.change.warnings.append(
                f"What waits in the fallback is left: {self.fallback_error}."
            )
        if delivery is None:
            return
        self.on_disk = [
            (spool, [queued for queued in backlog if queued.is_overdue])
            for spool, backlog in self.on_disk
        ]
        owed = set(filter(delivery.is_owed, {batch.key for batch in self.in_fallback}))
        self.in_fallback = [batch for batch in self.in_fallback if batch.key in owed]
        task.change.entries += (size := self.size)
        if size and task.step(f"Deliver {entries(size)} that a guard has kept."):
            for spool, backlog in self.on_disk:
                delivery.deliver(spool, [queued.queue for queued in backlog])
            if owed:
                delivery.deliver_from_fallback(owed)

    def drop(self) -> None:
        for queued in self.queued:
            with queued.queue.locked() as held:
                if not held:
                    raise Refused("a guard is delivering it just now, so it may be live")
                queued.queue.clear()
        if self._delivery:
            self._delivery.revoke(self.in_fallback)
