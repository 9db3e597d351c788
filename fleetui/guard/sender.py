"""Carrying spooled batches to their store: in order, and once, though a try may have landed."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from time import time
from typing import Any

import anyio

from fleetui.guard.spool import BatchQueue, Spool
from fleetui.model.session import SessionRef
from fleetui.model.text import entries, one_line, redact
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.observe.indexing.store_reader import harness_of
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure, MirrorStates
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.sdk import in_thread

PATIENCE = 5.0
"""Seconds that a store has to answer one call, at first."""
_MOST_PATIENCE = 60.0
_LOCK_POLL = 0.01
_HELD = "kept on disk by guard: "

logger = logging.getLogger("fleetui.guard")


class SpoolSender:
    def __init__(self, context: Context, store: Any, spool: Spool) -> None:
        self.spool = spool
        self._context = context
        self._store = store
        self._patience = PATIENCE
        """For retries. It grows while they time out, since the batch may just be large."""

    async def deliver(self, key: Key, fresh: tuple[str, Sequence[SdkEntry]] | None = None) -> bool:
        """Empty one stream's queue, or record why not. `fresh` is a batch that was never tried."""
        queue, patience = self.spool.queue(key), PATIENCE if fresh else self._patience
        try:
            async with holding(queue) as held:
                if held:
                    await self._empty(queue, key, fresh, patience)
        except Exception as error:
            cause = _cause(error)
            if isinstance(error, TimeoutError) and not fresh:
                self._patience = min(2 * patience, _MOST_PATIENCE)
            await self._report(self._record_failure, queue, key, cause)
            return False
        return True

    async def deliver_all(self) -> bool:
        """Whether all that nobody else is busy with went. A refusal holds up only its stream."""
        done = True
        for queue in self.spool.queues():
            with queue.locked() as held:
                key = queue.key() if held else None
            if key or (queue.error and (key := queue.key())):
                done &= await self.deliver(key)
        return done

    async def _empty(
        self,
        queue: BatchQueue,
        key: Key,
        fresh: tuple[str, Sequence[SdkEntry]] | None,
        patience: float,
    ) -> None:
        names, stream = queue.batches(), key_to_sdk(key)
        if fresh and names == [fresh[0]] and queue.error is None:
            with anyio.fail_after(patience):
                await self._store.append(stream, fresh[1])
            queue.remove(fresh[0])
            return
        if not names:
            return
        with anyio.fail_after(patience):
            held = StoredEntries(await self._store.load(stream) or [])
        delivered = 0
        for name in names:
            if lacking := held.lacking(await in_thread(queue.read, name)):
                with anyio.fail_after(patience):
                    await self._store.append(stream, lacking)
            queue.remove(name)
            delivered += len(lacking)
        self._patience = PATIENCE
        if queue.error is not None or not fresh:
            await self._report(self._record_delivery, key, delivered)

    async def _report(self, record: Callable[..., None], *facts: object) -> None:
        try:
            await in_thread(record, *facts)
        except Exception:
            logger.exception("could not tell the dashboard")

    def _record_failure(self, queue: BatchQueue, key: Key, cause: str) -> None:
        """One event for each outage of each stream."""
        if (earlier := queue.error) != cause and queue.batches():
            queue.note_error(cause)
            if earlier is None:
                logger.warning("session %s: %s%s", key.session, _HELD, cause)
                failure = Failure(time(), _HELD + cause, key.subpath, spool=queue.folder)
                record_failure(self._context, ref_of(key), failure)

    def _record_delivery(self, key: Key, delivered: int) -> None:
        """Nothing was lost, so the failure is no longer held against the session."""
        with self._context.database.transaction():
            MirrorStates(self._context.database).backlog_delivered(ref_of(key), key.subpath)
            detail = f"{entries(delivered)} from guard's backlog"
            self._context.events.record("mirror.delivered", ref_of(key), detail)


class StoredEntries:
    """What a store holds of a stream, against which batches that may have landed are sifted."""

    def __init__(self, stored: Iterable[SdkEntry]) -> None:
        self._stored = list(stored)
        self._uuids = set(map(uuid_of, self._stored))

    def lacking(self, batch: list[SdkEntry]) -> list[SdkEntry]:
        """A batch with no `uuid` at all cannot be told from its twin, so it is always sent."""
        uuids = set(map(uuid_of, batch)) - {None}
        bookkeeping = (entry for entry in batch if not uuid_of(entry))
        if uuids and uuids <= self._uuids and all(entry in self._stored for entry in bookkeeping):
            return []
        new = [entry for entry in batch if not (uuid := uuid_of(entry)) or uuid not in self._uuids]
        self._uuids |= uuids
        return new


@asynccontextmanager
async def holding(queue: BatchQueue) -> AsyncIterator[bool]:
    """Wait for a queue's lock. False if its last holder left it empty."""
    deadline = anyio.current_time() + 2 * PATIENCE
    while queue.batches():
        with queue.locked() as held:
            if held:
                yield True
                return
        if anyio.current_time() > deadline:
            raise TimeoutError
        await anyio.sleep(_LOCK_POLL)
    yield False


def _cause(error: Exception) -> str:
    """The first line only: a database goes on to quote the entry that it refused."""
    if isinstance(error, TimeoutError):
        return "the store did not answer in time"
    first_line = str(error).strip().partition("\n")[0]
    return one_line(redact(f"{type(error).__name__}: {first_line}"), 150)


def ref_of(key: Key) -> SessionRef:
    return SessionRef(harness_of(key.project), one_line(key.session))
