"""Work that only one process on a host may do at a time."""

from fleetui.state.context import Context
from fleetui.state.locks import Lock, is_locked, take_lock


class HostLock:
    """A dashboard does the work only while no node wants it."""

    def __init__(self, context: Context, work: str, *, is_node: bool) -> None:
        self._context = context
        self._work = work
        self._is_node = is_node
        self._claim: Lock | None = None
        self._lock: Lock | None = None

    def is_mine(self) -> bool:
        context, claim = self._context, ("node", self._work)
        if self._is_node:
            self._claim = self._claim or take_lock(context, claim)
        elif is_locked(context, claim):
            self.give_up()
            return False
        self._lock = self._lock or take_lock(context, ("turn", self._work))
        return self._lock is not None

    def give_up(self) -> None:
        for lock in filter(None, (self._lock, self._claim)):
            lock.release()
        self._lock = self._claim = None
