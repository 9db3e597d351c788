"""Batches whose store was given no name, and the evidence by which another process knows them.

Its batches get a name that no other adapter has, and each carries a witness if its store has ever
answered. docs/guard.md has the rules.
"""

import asyncio
import os
import re
import socket
import weakref
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from time import monotonic

from msgspec.structs import replace

from fleetui.guard.batch import UNNAMED, KeptBatch, SeenEntry, digest
from fleetui.guard.history import first_link, parent_of
from fleetui.guard.recent import Recent
from fleetui.guard.spool import BatchQueue, Spool
from fleetui.observe.live.processes import find_process
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.sdk import in_thread

ASK_AGAIN_AFTER = 10.0
_parse_name = re.compile(
    rf"{UNNAMED}\w+(?:~(?P<likeness>\w+))?(?: (?P<pid>\d+) (?P<started>\d+\.\d+) (?P<host>\w+))?"
).fullmatch
_names: dict[int, str] = {}
_loops = Recent[str, asyncio.AbstractEventLoop]()
"""For this process's names with a backlog, the event loop that retries it."""


def name_for(adapter: object, likeness: str) -> str:
    """The same for as long as this object lives. It also says which process made it."""
    if (name := _names.get(id(adapter))) is None:
        name = f"{UNNAMED}{os.urandom(12).hex()}~{digest(likeness)}"
        if process := find_process(os.getpid()):
            name += f" {process.pid} {process.started:.3f} {_this_host()}"
        with suppress(TypeError):  # Its end cannot be heard of, so it is not remembered.
            weakref.finalize(adapter, _names.pop, id(adapter), None)
            _names[id(adapter)] = name
    return name


def is_unnamed(name: str) -> bool:
    return _parse_name(name) is not None


def retries_on_this_loop(name: str) -> None:
    """Some services make a loop and an adapter for each request. That writer ends with its loop."""
    with suppress(RuntimeError):  # Under Trio there is none.
        _loops[name] = asyncio.get_running_loop()


def is_running(name: str) -> bool:
    """Whether the writer that made up this name is seen to be there, to deliver its own."""
    if (loop := _loops.get(name)) and loop.is_closed():
        return False
    parts = _parse_name(name)
    if not (parts and parts["host"] == _this_host()):
        return False
    return find_process(int(parts["pid"]), float(parts["started"])) is not None


def _this_host() -> str:
    return digest(socket.gethostname())[:8]


def unnamed_heads(spool: Spool, *, is_for_an_adapter: bool) -> list[tuple[BatchQueue, KeptBatch]]:
    """The queues whose store has no name, each with the header of its first batch.

    Format 1 names no store. There, a spool with no witness may be a URL's, and is left out unless
    the caller's store is an adapter.
    """
    heads = []
    for queue in spool.queues():
        head = queue.header()
        if head and head.store:
            if not is_unnamed(head.store):
                break
            heads.append((queue, head))
        elif head and ((witness := spool.witness) or is_for_an_adapter):
            first = first_link((queue.read(head.name) or head).entries)
            head = replace(head, store=UNNAMED + digest(spool.folder))
            head.follows = parent_of(first) if first else None
            head.witness = SeenEntry(witness.key, witness.uuid) if witness else None
            heads.append((queue, head))
    return heads


class Evidence:
    """Tells which unnamed batches are for the store that `load` reads. Raises what that does."""

    def __init__(self, load: Callable[[Key], Awaitable[list[SdkEntry]]]) -> None:
        self._likeness = self._released_name = ""
        self.takes_all = False
        """A person has said that they all are."""
        self._load = load
        self._asked = Recent[tuple[str, str], bool]()
        """The sessions that the service has asked this store for, and whether to delete them."""
        self._proven = Recent[tuple[str, ...], None]()
        """A name, or a name and one session."""
        self._absent_until = Recent[SeenEntry, float]()

    def looks_like(self, likeness: str, released: Spool) -> None:
        """`released` is where 0.1.0 kept the backlog of an adapter with that likeness."""
        self._likeness, self._released_name = digest(likeness), UNNAMED + digest(released.folder)

    def was_asked_for(self, key: Key, *, to_delete: bool = False) -> None:
        self._asked[key[:2]] = to_delete

    async def ours_among(self, batches: Iterable[KeptBatch]) -> list[KeptBatch]:
        """One batch can prove another, so they are judged together."""
        batches = list(batches)
        for batch in sorted(batches, key=lambda batch: batch.name):
            if self._is_proven(batch):
                continue
            if self.takes_all or await self._holds(batch.proof):
                self._proven[batch.store,] = None
            elif (
                self._is_its_own_first_turn(batch)
                or await self._is_meant_by_the_request(batch)
                or await self._has_its_session(batch)
            ):
                self._proven[batch.store, *batch.key[:2]] = None
        return list(filter(self._is_proven, batches))

    def _is_proven(self, batch: KeptBatch) -> bool:
        return (batch.store,) in self._proven or (batch.store, *batch.key[:2]) in self._proven

    def _is_its_own_first_turn(self, batch: KeptBatch) -> bool:
        """Of a service that has been started again, before its store has anything to show."""
        parts = _parse_name(batch.store)
        is_alike = parts and parts["likeness"] == self._likeness
        is_alike = is_alike or batch.store == self._released_name
        return bool(is_alike) and not (
            batch.follows or batch.key.subpath or is_running(batch.store)
        )

    async def _is_meant_by_the_request(self, batch: KeptBatch) -> bool:
        """A service that asks this store for a session's id takes it to be that session's store."""
        if (to_delete := self._asked.get(batch.key[:2])) is None:
            return False
        if is_running(batch.store) and not to_delete:
            return False
        if batch.follows:  # Its witness may have been deleted since.
            return await self._holds(SeenEntry(batch.key, batch.follows))
        return batch.witness is None

    async def _has_its_session(self, batch: KeptBatch) -> bool:
        """A new session may get there without it: by a repair, or a run from the local copy."""
        if batch.proof or batch.key.subpath:
            return False
        first = first_link(await self._load(batch.key))
        # A running writer's session that is there from its start went to two stores side by side.
        return first is not None and (bool(parent_of(first)) or not is_running(batch.store))

    async def has_the_end_of(self, queue: BatchQueue, key: Key) -> bool:
        batches = await in_thread(lambda: [*filter(None, map(queue.read, queue.batches()))])
        last = [uuid for batch in batches for uuid in batch.uuids][-1:]
        return bool(last) and last[0] in map(uuid_of, await self._load(key))

    async def _holds(self, entry: SeenEntry | None) -> bool:
        if entry is None or monotonic() < self._absent_until.get(entry, 0):
            return False
        if entry.uuid in map(uuid_of, await self._load(entry.key)):
            return True
        self._absent_until[entry] = monotonic() + ASK_AGAIN_AFTER
        return False
