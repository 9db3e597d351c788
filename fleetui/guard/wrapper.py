"""`guard(store)`: any SDK store, made to drop nothing and to forget nothing."""

import asyncio
from collections.abc import Sequence
from typing import Any

import anyio

from fleetui import log
from fleetui.guard.adoption import Adoption
from fleetui.guard.batch import KeptBatch, accepted_at, covers
from fleetui.guard.causes import tolerating
from fleetui.guard.exit import DRAIN_FOR
from fleetui.guard.fallback import Fallback, lookup_deadline, open_fallback
from fleetui.guard.history import (
    Batch,
    StreamHistory,
    as_entries,
    first_link,
    last_uuid,
    leaf_of,
    parent_of,
)
from fleetui.guard.late_writer import JOINS_IN_A_ROW
from fleetui.guard.likeness import likeness
from fleetui.guard.moves import Moves
from fleetui.guard.names import StoreNames, address_in, identity_of
from fleetui.guard.presence import presence_for
from fleetui.guard.recent import Recent
from fleetui.guard.runs import claim_load, remember_load, run_records
from fleetui.guard.sender import SpoolSender, locking
from fleetui.guard.spool import Spool, waiting
from fleetui.guard.store_backlog import StoreBacklog
from fleetui.guard.streams import Streams, history_of, ref_of
from fleetui.guard.unnamed import Evidence, is_unnamed, name_for, retries_on_this_loop
from fleetui.guard.upkeep import Upkeep
from fleetui.guard.witnessing import Witnessing
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.model.errors import FAILURES, UsageError
from fleetui.model.text import redact
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry
from fleetui.stores.keys import SessionKey, key_from_sdk, key_to_sdk
from fleetui.stores.methods import missing_methods
from fleetui.stores.sdk import in_thread
from fleetui.stores.urls import open_backend

_APPEND_WITHIN = 55.0
"""Inside the 60 seconds after which the SDK reports a batch as dropped."""
_JOIN_WITHIN = 2.0
"""Seconds that a request waits for a join to be stored. The join goes on without it."""


def guard(
    store: Any, *, url: str | None = None, name: str | None = None, fallback: Any = None
) -> "Guard":
    """Wrap a store so that a batch that it does not take waits until it does.

    It waits on disk, and in `fallback`: a second store or its URL, by default the setting. Any
    process that guards a store of the same `name` delivers it. For an adapter with an example's
    layout, the `url` of the place that it writes to serves as its name. With no name, another
    process delivers a batch only on evidence that it has the same store.
    """
    if isinstance(store, Guard):
        return store
    if not (hasattr(store, "append") and hasattr(store, "load")):
        raise TypeError("guard takes a store with append and load; for a URL, use open_store(url)")
    if name and redact(name) != name:
        raise UsageError("guard writes its name into every batch, so leave the password out of it")
    return Guard(store, open_backend(url, discover=False).identity if url else None, name, fallback)


class Guard:
    """An SDK store that spools each batch to disk before it tries the store that it wraps.

    It has the optional methods that its store has, and passes on any other attribute.
    """

    def __init__(self, store: Any, identity: str | None, name: str | None, fallback: Any) -> None:
        self._store = store
        self._context = context = Context.for_service("state_dir", "host", "fallback", "fleet")
        looks = "" if identity or identity_of(store) else likeness(store)
        self._name = identity or name or identity_of(store) or name_for(store, looks)
        self.is_named = not is_unnamed(self._name)
        """Whether its store's name is stated, and so is the same in every process."""
        self._spool = Spool.of(context, self._name)
        released_name = f"named {name}" if name and not identity else self._name
        with log.tolerating("taking over a released spool", OSError):
            self._spool.adopt(Spool.released(context, released_name))
        self._streams = Streams(context, store)
        self._evidence = Evidence(self._streams.load)
        if looks:
            self._evidence.looks_like(looks, Spool.released(context, looks))
        self.fallback = self._open_fallback(fallback or context.settings.fallback, name)
        self._backlog = StoreBacklog(context, self._streams, self._spool, self.fallback)
        self._sender = SpoolSender(self._backlog)
        place = identity or identity_of(store)
        self._witnessing = Witnessing(self._backlog, self._name, address_in(place or ""))
        self._adoption = Adoption(context, self._name, self._evidence, is_for_an_adapter=not place)
        self._upkeep = Upkeep(self._sender, self._witnessing, self._adoption)
        self._presence = presence_for(context, self._spool)
        self._moves = Moves()
        self._ends = Recent[Key, str | None]()
        """The last entry of each stream that this process has loaded or written."""
        for method in missing_methods(store):
            setattr(self, method, None)

    def _open_fallback(self, given: Any, name: str | None) -> Fallback | None:
        if not given:
            return None
        second = open_fallback(given)
        own = [self._name, identity_of(self._store) or self._name]
        names = StoreNames(lambda: own, is_stated=bool(name))
        if second is self._store or ((place := identity_of(second)) and place in names):
            raise UsageError("the fallback is the store itself; name one that fails apart from it")
        return Fallback(second, names, self._streams.load, self._evidence)

    async def append(self, key: SessionKey, entries: Sequence[Any]) -> None:
        """Returns once the store, the disk or the fallback has the batch. Raises if none would."""
        if not entries:
            return
        stream, batch = key_from_sdk(key), list(entries)
        if self._presence:
            self._presence.appended(stream, tuple(entries))
        if not stream.subpath:
            with log.tolerating("recording how a run began", Exception):
                loaded = claim_load(self, stream, entries)
                batch += self._moves.records(stream, entries, loaded)
                batch += run_records(loaded, entries)
        # Before the first await, so that batches keep the order of the calls.
        streams = (stream, *self._moves.other_keys(stream))
        kept = [self._keep(each, batch) for each in streams]
        unspooled = [each for each in kept if not self._put(each)]
        unsent = [each for each in kept if each not in unspooled]
        try:
            with anyio.move_on_after(_APPEND_WITHIN):
                for each in list(unsent):
                    if await self._deliver(each):
                        unsent.remove(each)
        finally:
            for each in unsent:
                retries_on_this_loop(self._name)
                self._upkeep.was_not_stored(each.key)
                with anyio.CancelScope(shield=True):
                    await in_thread(self._spool.queue(each.key).sync, each.name)
        for each in unspooled:
            if not await self._sender.deliver_unspooled(each):
                self._upkeep.was_not_stored(each.key)
        if not (unsent or unspooled):
            await self._upkeep.was_stored()

    def _keep(self, key: Key, batch: Batch) -> KeptBatch:
        self._upkeep.begins_again(key)
        first = first_link(batch)
        follows = self._ends.get(key, first and parent_of(first)) or None
        if first:
            if not key.subpath and parent_of(first) != follows:
                self._sender.late.joins_left[key] = JOINS_IN_A_ROW  # It may have raced another run.
            self._ends[key] = last_uuid(batch)
        after = max(self._spool.queue(key).batches(), default="")
        kept = KeptBatch.new(self._name, key, follows, batch, after)
        kept.witness = self._witnessing.for_a_batch
        return kept

    def _put(self, batch: KeptBatch) -> bool:
        with log.tolerating("spooling a batch", OSError):
            self._spool.queue(batch.key).put(batch)
            return True
        return False

    async def _deliver(self, fresh: KeptBatch) -> bool:
        key = fresh.key
        if not await self._sender.deliver(key, fresh):
            return False
        if _is_time_to_check(fresh.entries, self._sender.late.joins_left.get(key, 0)):
            with anyio.move_on_after(_JOIN_WITHIN):
                await self._sender.deliver(key)
        await self._witness(key, fresh.entries, stored_it=True)
        return True

    async def _witness(self, key: Key, stored: Sequence[SdkEntry], *, stored_it: bool) -> None:
        if (uuid := last_uuid(stored)) and self._witnessing.saw(key, uuid, stored_it=stored_it):
            await in_thread(self._witnessing.save)
            self._witnessing.renew()
            if self.fallback and not self._upkeep.start(self._witnessing.share):
                await self._witnessing.share()

    async def load(self, key: SessionKey) -> list[Any] | None:
        """The stream with its backlog, and with no turn forgotten. Raises if the store is down."""
        stream = key_from_sdk(key)
        history = await self._history(stream)
        # The run must go on from entries that the store has or will get. Until a join by appending
        # has been read back, those are the originals, which is what `history` has.
        with anyio.move_on_after(_JOIN_WITHIN), tolerating("storing a join"):
            if await self._backlog.reinstate(stream, history.stored):
                history = await self._history(stream)
            if history.needs_a_join and await self._sender.deliver(stream):
                history = await self._history(stream)
        if history.unsent or stream in self._backlog.in_fallback:
            self._upkeep.retry_later()
        self._ends[stream] = last_uuid(history.entries)
        await self._witness(stream, history.stored, stored_it=False)
        if not stream.subpath:
            if history.is_joined:
                self._sender.late.joins_left[stream] = JOINS_IN_A_ROW
            self._moves.loaded(stream, history.entries)
            remember_load(self, stream, history.entries)
            if self._presence:
                self._presence.loaded(stream, history.entries)
        return history.entries or None

    async def load_without_writing(self, key: SessionKey) -> list[SdkEntry]:
        """What `load` would give, for `preflight`. No join is stored, and no run follows."""
        return (await self._history(key_from_sdk(key))).entries

    async def _history(self, key: Key) -> StreamHistory:
        await self._adoption.take_session(key)
        stored, batches = await self._backlog.read(key, lookup_deadline())
        return await history_of(key, stored, [] if self._upkeep.is_deleted(key) else batches)

    async def list_sessions(self, project_key: str) -> list[Any]:
        await self._adoption.take_abandoned()
        backlog = [(queued.key, queued.last) for queued in await self._upkeep.on_disk()]
        deadline = lookup_deadline()
        elsewhere = await self._upkeep.in_fallback(deadline=deadline)
        backlog += ((batch.key, accepted_at(batch.name)) for batch in elsewhere)
        listed = {
            listed["session_id"]: listed for listed in await self._store.list_sessions(project_key)
        }
        for key, accepted in backlog:
            if key.project != project_key or key.subpath:
                continue
            # A session that the store lacks may be new, or may have been deleted.
            if key.session in listed or await self._backlog.is_owed(key, deadline):
                # Later than its summary, so that the SDK's listing loads the session instead.
                stored = listed.get(key.session, {}).get("mtime", 0)
                mtime = max(int(accepted * 1000), stored + 1)
                listed[key.session] = {"session_id": key.session, "mtime": mtime}
        return list(listed.values())

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        return list(await self._store.list_session_summaries(project_key))

    async def list_subkeys(self, key: SessionKey) -> list[str]:
        main = key_from_sdk(key)
        backlog = await self._waiting_in(main)
        elsewhere = await self._upkeep.in_fallback(main.session, lookup_deadline())
        backlog += (batch.key for batch in elsewhere)
        subpaths = [other.subpath for other in backlog if other.subpath and covers(main, other)]
        return list(dict.fromkeys([*await self._store.list_subkeys(key), *subpaths]))

    async def delete(self, key: SessionKey) -> None:
        """Also its backlog, its other keys if it has moved, and fleetui's copies on this host."""
        stream = key_from_sdk(key)
        main = stream._replace(subpath="")
        await self._adoption.take_session(main, to_delete=True)
        with tolerating("looking for a deleted session's other keys"):
            stored, batches = await self._backlog.read(main, lookup_deadline())
            for entries in (stored, *batches):
                self._moves.loaded(main, entries)
        # Its own key goes last, so that a second try still finds the others.
        for each in (*self._moves.other_keys(stream), stream):
            await self._delete(each)
        if not stream.subpath:
            await self._erase_traces(stream)

    async def _delete(self, key: Key) -> None:
        for queued in await in_thread(lambda: waiting(self._spool.withheld.queues())):
            if covers(key, queued.key):
                queued.queue.discard()
        for stream in await self._waiting_in(key):
            queue = self._spool.queue(stream)
            try:
                async with locking(queue):
                    queue.clear()
            except TimeoutError:  # Its holder has stalled.
                queue.clear()
        await self._upkeep.revoke(key)
        writes = [task for task, stream in self._sender.under_way().items() if covers(key, stream)]

        async def delete_again() -> None:
            await asyncio.wait(writes)
            with tolerating(f"deleting a late write to {key.session}"):
                await self._store.delete(key_to_sdk(key))
                if not key.subpath:
                    await self._erase_traces(key)

        if writes:
            self._upkeep.start(delete_again)
        self._witnessing.forget(key)
        await self._store.delete(key_to_sdk(key))
        if not key.subpath:
            self._moves.forget(key)
        self._ends.pop(key, None)

    async def _erase_traces(self, key: Key) -> None:
        from fleetui.state.erasure import erase_traces

        with log.tolerating(f"erasing the traces of {key.session}", *FAILURES):
            await in_thread(erase_traces, self._context, ref_of(key))

    async def flush(self, *, unnamed: bool = False) -> bool:
        """Try the whole backlog now, the fallback's too. True if none is left.

        `unnamed` states that every batch whose store was given no name is for this one.
        """
        self._evidence.takes_all = unnamed
        try:
            await self._adoption.take_abandoned(or_failing=True)
            return await self._upkeep.flush()
        finally:
            self._evidence.takes_all = False

    async def drain(self, seconds: float = DRAIN_FOR) -> bool:
        """For a service that is shutting down. True if nothing is left only on this disk."""
        await self._upkeep.deliver_what_is_left(seconds)
        return not self._upkeep.report_what_is_left()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_store"), name)

    async def _waiting_in(self, key: Key) -> list[Key]:
        return [queued.key for queued in await self._upkeep.on_disk() if covers(key, queued.key)]


def _is_time_to_check(batch: Batch, joins_left: int) -> bool:
    """At the end of a turn. The last join is kept for the leaf that a client names as it closes."""
    if joins_left <= 0:
        return False
    if not first_link(batch):
        return any(map(leaf_of, batch))
    return joins_left > 1 and bool(ledger_of(as_entries(batch)).turn_ends)
