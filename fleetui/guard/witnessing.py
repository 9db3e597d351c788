"""Proof of which store a name stands for: an entry that was seen there, for others to read back."""

from contextlib import suppress

from fleetui import log
from fleetui.guard.causes import tolerating
from fleetui.guard.destination import address
from fleetui.guard.fallback import FallbackDown
from fleetui.guard.sender import SpoolSender
from fleetui.guard.spool import Spool, Witness, spools
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.entries import uuid_of
from fleetui.stores.sdk import in_thread


class Witnessing:
    """Leaves one guard's witnesses, and reads those of the unnamed guards before it."""

    def __init__(self, context: Context, sender: SpoolSender, name: str, *, is_named: bool) -> None:
        self._context, self._name, self._is_named = context, name, is_named
        self._streams, self._spool, self._fallback = sender.streams, sender.spool, sender.fallback
        self._latest: tuple[Key, str] | None = None
        self._has_stored = False
        self._is_shared = False
        self._foreign: list[Witness] = []

    def saw(self, key: Key, uuid: str, *, stored_it: bool) -> bool:
        """Says whether to `save` it. One that it stored is best: no older clone has that."""
        is_better = self._latest is None or (stored_it and not self._has_stored)
        if is_better or stored_it:
            self._latest = key, uuid
        self._has_stored |= stored_it
        return is_better

    def save(self) -> None:
        if self._latest:
            with log.tolerating("recording where guard's store is", OSError):
                witness = Witness(address(self._streams.store), *self._latest, self._is_named)
                self._spool.save_witness(witness)

    async def share(self) -> None:
        """Once, and then again after each `renew`."""
        if self._fallback and self._latest and not self._is_shared:
            self._is_shared = True
            try:
                await self._fallback.add_witness(self._name, *self._latest)
            except FallbackDown:
                self._is_shared = False

    def renew(self) -> None:
        self._is_shared = False

    async def adopt_backlogs(self) -> None:
        """An unnamed adapter may differ from process to process, and still be the same store."""
        if self._is_named:
            return
        with tolerating("looking for an earlier process's backlog"):
            for spool, witness in await in_thread(self._candidates):
                if witness.uuid in map(uuid_of, await self._streams.load(witness.key)):
                    self._spool.adopt(spool)
                else:
                    self._foreign.append(witness)

    def _candidates(self) -> list[tuple[Spool, Witness]]:
        found = []
        for spool in spools(self._context):
            if spool.folder == self._spool.folder:
                continue
            if not spool.queues():
                with suppress(OSError):  # A batch has just arrived.
                    spool.remove_if_empty()
            elif (witness := spool.witness) and not (witness.is_named or witness in self._foreign):
                found.append((spool, witness))
        return [pair for pair in found if pair[1].address == address(self._streams.store)]
