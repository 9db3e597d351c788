"""A watcher's delivery of the backlog that services' guards left, here or in the fallback."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import anyio

from fleetui.guard.batch import KeptBatch
from fleetui.guard.fallback import Fallback, open_fallback
from fleetui.guard.names import StoreNames, identity_of, is_at
from fleetui.guard.sender import SpoolSender
from fleetui.guard.spool import BatchQueue, Spool, StreamBacklog, Witness, spools
from fleetui.guard.store_backlog import StoreBacklog
from fleetui.guard.streams import Streams, ref_of
from fleetui.guard.unnamed import Evidence, is_running, unnamed_heads
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.store_places import LastingPlaceMemory
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend


class Delivery:
    """Delivers the batches that are meant for the watched store, and no others."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = SessionStore(open_backend(context.store_url, discover=False))
        self._name = self._store.backend.identity
        self._watched = context.store
        """Under the prefix that an adapter uses, where the URL names none."""
        self._senders: dict[str, SpoolSender] = {}
        self._foreign_witnesses: list[Witness] = []
        self._vouched_for: set[str] = set()
        self._names = StoreNames(self._known_names)

    def is_meant(self, spool: Spool) -> bool:
        """Whether its batches are for the store that is watched."""
        if spool.folder in self._vouched_for:
            return True
        if any(spool.is_for(name) for name in (self._name, self._name_as_discovered())):
            return True
        if (spool.store_name() or "") in self._names or self._recognises(spool.witness):
            return True
        heads = unnamed_heads(spool, is_for_an_adapter=identity_of(self._store) is None)
        # A witness of the whole spool has an address too, and has had the last word.
        proofs = [] if spool.witness else [head.proof for _, head in heads]
        return any(self._recognises(Witness(set(), *proof)) for proof in proofs if proof)

    def vouch_for(self, spool: Spool, session: str) -> None:
        """A person has named this session, which settles whose an ended writer's unnamed batches
        are, unless the store lacks what they follow. From then on, deliver only that session."""
        heads = unnamed_heads(spool, is_for_an_adapter=True)
        own = [head for _, head in heads if head.key.session == session]
        if own and not any(is_running(head.store) or self._lacks_start(head) for head in own):
            self._vouched_for.add(spool.folder)

    def _lacks_start(self, head: KeptBatch) -> bool:
        return bool(head.follows) and head.follows not in map(uuid_of, self._watched.load(head.key))

    def on_disk(self, session: str) -> list[tuple[Spool, list[StreamBacklog]]]:
        """One session's backlog in each spool that has some, for whichever store."""
        found = ((spool, spool.backlog_of(session)) for spool in spools(self._context))
        return [(spool, backlog) for spool, backlog in found if backlog]

    def deliver(self, spool: Spool, queues: Sequence[BatchQueue]) -> None:
        if not self.is_meant(spool):
            return
        if spool.folder not in self._senders:
            store = self._store if spool.is_for(self._name) else SessionStore(self._watched)
            streams = Streams(self._context, store)
            self._senders[spool.folder] = SpoolSender(self._backlog(streams, spool))
        self._audited(self._senders[spool.folder], queues, ())

    @cached_property
    def fallback(self) -> Fallback | None:
        if not (url := self._context.settings.fallback):
            return None
        load = self._watched_streams.load
        return Fallback(open_fallback(url), self._names, load, Evidence(load))

    def in_fallback(self, session: str | None = None) -> list[KeptBatch]:
        """The headers of this store's batches there."""
        return anyio.run(self.fallback.waiting, session) if self.fallback else []

    def is_owed(self, key: Key) -> bool:
        """Whether the store lacks a batch of this stream, and has not deleted its session."""
        return anyio.run(self._fallback_sender.backlog.is_owed, key)

    def deliver_from_fallback(self, keys: Collection[Key]) -> None:
        self._audited(self._fallback_sender, (), keys)

    def keep_in_fallback(self, key: Key, follows: str | None, entries: list[SdkEntry]) -> None:
        """Put there, as a guard would, entries that are meant for the watched store."""
        assert self.fallback
        batch = KeptBatch.new(self._name_as_discovered(), key, follows, entries)
        anyio.run(self.fallback.put, batch)

    def leave_witness(self, key: Key, uuid: str) -> None:
        """A stored entry, by which guards of any name know whose `keep_in_fallback`'s are."""
        assert self.fallback
        anyio.run(self.fallback.add_witness, self._name_as_discovered(), key, uuid)

    def hand_over(self, spool: Spool, key: Key) -> bool:
        """Copy a stream's backlog to the fallback. True if all of it is now there."""
        return anyio.run(self._backlog(self._watched_streams, spool).hand_over, key)

    def tidy_fallback(self, keys: Collection[Key]) -> None:
        """For streams that are owed nothing: remove what has landed, or was deleted long ago."""
        self._context.require_writable()
        self._send(self._fallback_sender, (), keys)

    def revoke(self, batches: Sequence[KeptBatch]) -> None:
        if self.fallback:
            anyio.run(self.fallback.remove, batches)

    def _audited(
        self, sender: SpoolSender, queues: Sequence[BatchQueue], keys: Collection[Key]
    ) -> None:
        with self._context.action("deliver guard's backlog"):
            if not self._send(sender, queues, keys):
                raise StoreError(
                    f"some of the backlog is left: {sender.backlog.reports.last_cause}"
                )

    def _send(
        self, sender: SpoolSender, queues: Sequence[BatchQueue], keys: Collection[Key]
    ) -> bool:
        is_store_lost = StoreIncidents(self._context).is_open("store.lost")
        keep_removed = self._context.settings.keep_removed
        sender.late.keep_withheld = math.inf if is_store_lost else keep_removed
        return anyio.run(sender.deliver_all, queues, keys)

    @cached_property
    def _watched_streams(self) -> Streams:
        return Streams(self._context, SessionStore(self._watched))

    @cached_property
    def _fallback_sender(self) -> SpoolSender:
        spool = Spool.of(self._context, self._name_as_discovered())
        return SpoolSender(self._backlog(self._watched_streams, spool))

    def _backlog(self, streams: Streams, spool: Spool) -> StoreBacklog:
        return StoreBacklog(self._context, streams, spool, self.fallback)

    def _name_as_discovered(self) -> str:
        """The name that a guard gives the watched store if its URL spells out the place."""
        identity = self._watched.identity
        if not (place := LastingPlaceMemory(lambda: self._context.database).recall(identity)):
            return self._name
        if self._watched.label == "redis":
            return f"{identity}?prefix={place.rstrip(':')}"
        return f"{identity}?table={place}"

    def _known_names(self) -> list[str]:
        if self._watched.label == "redis":  # With no prefix in its URL, a writer uses none.
            return [self._name_as_discovered()]
        return [self._name_as_discovered(), self._name]

    def _recognises(self, witness: Witness | None) -> bool:
        """Whether the adapter that left this witness writes to the watched store."""
        store = self._watched
        if not witness or witness in self._foreign_witnesses:
            return False
        if witness.address and not is_at(witness.address, store.identity):
            return False
        state = MirrorStates(self._context.database).of(ref_of(witness.key))
        # An entry that fleetui stored itself says nothing of where the adapter writes.
        put_there_by_fleetui = state.mirrored_to == store.identity and not witness.is_named
        if not put_there_by_fleetui and witness.uuid in map(uuid_of, store.load(witness.key)):
            return True
        self._foreign_witnesses.append(witness)
        return False
