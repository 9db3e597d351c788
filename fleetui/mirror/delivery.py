"""A watcher's delivery of a backlog that another process's `guard` left."""

import anyio

from fleetui.mirror.courier import Courier, ref_of
from fleetui.mirror.destination import destination, is_at
from fleetui.mirror.spool import Spool, Witness
from fleetui.state.context import Context
from fleetui.state.notes import Notes
from fleetui.stores.backend import StoreError
from fleetui.stores.entries import uuid_of
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend


class Delivery:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = SessionStore(open_backend(context.store_url, discover=False))
        self._own = Spool.of(context, destination(self._store))
        self._couriers: dict[str, Courier] = {}
        self._strangers: list[Witness] = []

    def deliver(self, spool: Spool) -> None:
        """Only if it was meant for the store that is watched."""
        if spool.folder != self._own.folder and not self._recognises(spool.witness):
            return
        courier = self._couriers.setdefault(
            spool.folder, Courier(self._context, self._store, spool)
        )
        with self._context.action("deliver guard's backlog"):
            if not anyio.run(courier.deliver_all):
                raise StoreError("the store did not take all of it")

    def _recognises(self, witness: Witness | None) -> bool:
        """An adapter at this address whose entry is read back here has this store's layout."""
        store = self._store.backend
        if not witness or witness in self._strangers or not is_at(witness.address, store.identity):
            return False
        note = Notes(self._context.database).get(Notes.key(ref_of(witness.key)))
        put_there_by_fleetui = note is not None and note.mirrored_to == store.identity
        if not put_there_by_fleetui and witness.uuid in map(uuid_of, store.load(witness.key)):
            return True
        self._strangers.append(witness)
        return False
