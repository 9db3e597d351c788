"""A watcher's delivery of a backlog that another process's `guard` left."""

from collections.abc import Sequence

import anyio

from fleetui.guard.destination import destination, is_at
from fleetui.guard.sender import SpoolSender
from fleetui.guard.spool import BatchQueue, Spool, Witness
from fleetui.guard.streams import ref_of
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import StoreError
from fleetui.stores.entries import uuid_of
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend


class Delivery:
    """Delivers the spools that are meant for the watched store, and no others."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = SessionStore(open_backend(context.store_url, discover=False))
        self._own = Spool.of(context, destination(self._store))
        self._watched = context.store
        """Under the prefix that an adapter uses, where the URL names none."""
        self._senders: dict[str, SpoolSender] = {}
        self._foreign_witnesses: list[Witness] = []

    def is_meant(self, spool: Spool) -> bool:
        """Whether its batches are for the store that is watched."""
        return spool.folder == self._own.folder or self._recognises(spool.witness)

    def deliver(self, spool: Spool, queues: Sequence[BatchQueue]) -> None:
        if not self.is_meant(spool):
            return
        store = self._store if spool.folder == self._own.folder else SessionStore(self._watched)
        sender = self._senders.setdefault(spool.folder, SpoolSender(self._context, store, spool))
        with self._context.action("deliver guard's backlog"):
            if not anyio.run(sender.deliver_all, queues):
                raise StoreError("the store did not take all of it")

    def _recognises(self, witness: Witness | None) -> bool:
        """Whether the adapter that left this witness writes to the watched store."""
        store = self._watched
        if (
            not witness
            or witness in self._foreign_witnesses
            or not is_at(witness.address, store.identity)
        ):
            return False
        state = MirrorStates(self._context.database).of(ref_of(witness.key))
        # An entry that fleetui stored itself says nothing of where the adapter writes.
        put_there_by_fleetui = state.mirrored_to == store.identity
        if not put_there_by_fleetui and witness.uuid in map(uuid_of, store.load(witness.key)):
            return True
        self._foreign_witnesses.append(witness)
        return False
