"""Proof of which store a name stands for: an entry that was seen there, for others to read back."""

from fleetui import log
from fleetui.guard.batch import SeenEntry, covers
from fleetui.guard.fallback import FallbackDown
from fleetui.guard.spool import Witness
from fleetui.guard.store_backlog import StoreBacklog
from fleetui.guard.unnamed import is_unnamed
from fleetui.stores.backend import Key


class Witnessing:
    """Leaves one guard's witnesses: under its store's name, or with none, in each batch."""

    def __init__(self, backlog: StoreBacklog, name: str, address: set[str]) -> None:
        self._spool, self._fallback = backlog.spool, backlog.fallback
        self._name, self._address, self._is_named = name, address, not is_unnamed(name)
        self._latest: SeenEntry | None = None
        self._has_stored = False
        self._is_shared = False

    @property
    def for_a_batch(self) -> SeenEntry | None:
        return None if self._is_named else self._latest

    def saw(self, key: Key, uuid: str, *, stored_it: bool) -> bool:
        """Says whether to `save` it. One that it stored is best: no older clone has that."""
        is_better = self._latest is None or (stored_it and not self._has_stored)
        if is_better or stored_it:
            self._latest = SeenEntry(key, uuid)
        self._has_stored |= stored_it
        return is_better and self._is_named

    def forget(self, deleted: Key) -> None:
        """A witness that is in no store would show each batch to be for some other."""
        if self._latest and covers(deleted, self._latest.key):
            self._latest, self._has_stored = None, False

    def save(self) -> None:
        if self._latest and self._is_named:
            with log.tolerating("recording where guard's store is", OSError):
                self._spool.save_witness(Witness(self._address, *self._latest, is_named=True))

    async def share(self) -> None:
        """Once, and then again after each `renew`."""
        if self._fallback and self._latest and self._is_named and not self._is_shared:
            self._is_shared = True
            try:
                await self._fallback.add_witness(self._name, *self._latest)
            except FallbackDown:
                self._is_shared = False

    def renew(self) -> None:
        self._is_shared = False
