"""Sending spooled batches, in order and once, though a failed try may have landed."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from time import time
from typing import Any

import anyio

from fleetui import log
from fleetui.guard.spool import BatchQueue, Spool
from fleetui.model.errors import first_line
from fleetui.model.session import SessionRef
from fleetui.model.text import entries, one_line
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.observe.indexing.store_reader import harness_of
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure, MirrorStates
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.sdk import in_thread
from fleetui.worker import Backoff

CALL_TIMEOUT = 5.0
"""Seconds that a store has to answer one call, at first."""
_LONGEST_TIMEOUT = 60.0
_LOCK_POLL = 0.01
_HELD = "kept on disk by guard: "

logger = logging.getLogger("fleetui.guard")


class SpoolSender:
    """Delivers one spool's batches to its store, and tells the dashboard how that went."""

    def __init__(self, context: Context, store: Any, spool: Spool) -> None:
        self.spool = spool
        self._context = context
        self._store = store
        self._retry_timeout = Backoff(CALL_TIMEOUT, _LONGEST_TIMEOUT)
        """It grows while retries time out, since the batch may just be large."""

    async def deliver(self, key: Key, fresh: tuple[str, Sequence[SdkEntry]] | None = None) -> bool:
        """Empty one stream's queue, or record why not. `fresh` is a batch that was never tried."""
        queue, timeout = self.spool.queue(key), CALL_TIMEOUT if fresh else self._retry_timeout.pause
        try:
            async with locking(queue) as held:
                if held:
                    await self._empty(queue, key, fresh, timeout)
        except Exception as error:
            cause = _cause(error)
            log.failure(f"delivering a batch of {key.session}", cause)
            if isinstance(error, TimeoutError) and not fresh:
                self._retry_timeout.grow()
            await self._report(self._record_failure, queue, key, cause)
            return False
        return True

    async def deliver_all(self) -> bool:
        """Deliver each queue that no other process is busy with. True if none failed."""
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
        timeout: float,
    ) -> None:
        names, stream = queue.batches(), key_to_sdk(key)
        if fresh and names == [fresh[0]] and queue.error is None:
            with anyio.fail_after(timeout):
                await self._store.append(stream, fresh[1])
            queue.remove(fresh[0])
            return
        if not names:
            return
        with anyio.fail_after(timeout):
            held = StoredEntries(await self._store.load(stream) or [])
        delivered = 0
        for name in names:
            if lacking := held.lacking(await in_thread(queue.read, name)):
                with anyio.fail_after(timeout):
                    await self._store.append(stream, lacking)
            queue.remove(name)
            delivered += len(lacking)
        self._retry_timeout.reset()
        if queue.error is not None or not fresh:
            await self._report(self._record_delivery, key, delivered)

    async def _report(self, record: Callable[..., None], *facts: object) -> None:
        try:
            await in_thread(record, *facts)
        except Exception as error:
            log.failure("recording the state of guard's backlog", error)
            logger.exception("could not tell the dashboard")

    def _record_failure(self, queue: BatchQueue, key: Key, cause: str) -> None:
        """One event for each outage of each stream."""
        if (earlier := queue.error) != cause and queue.batches():
            queue.save_error(cause)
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
    """What a store holds of a stream, by which to skip a batch that has already landed."""

    def __init__(self, stored: Iterable[SdkEntry]) -> None:
        self._stored = list(stored)
        self._uuids = set(map(uuid_of, self._stored))

    def lacking(self, batch: list[SdkEntry]) -> list[SdkEntry]:
        """A batch with no `uuid` cannot be told from an identical one, so it is always sent."""
        uuids = set(map(uuid_of, batch)) - {None}
        bookkeeping = (entry for entry in batch if not uuid_of(entry))
        if uuids and uuids <= self._uuids and all(entry in self._stored for entry in bookkeeping):
            return []
        new = [entry for entry in batch if not (uuid := uuid_of(entry)) or uuid not in self._uuids]
        self._uuids |= uuids
        return new


@asynccontextmanager
async def locking(queue: BatchQueue) -> AsyncIterator[bool]:
    """Wait for a queue's lock. False if its last holder left it empty."""
    deadline = anyio.current_time() + 2 * CALL_TIMEOUT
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
    if isinstance(error, TimeoutError):
        return "the store did not answer in time"
    return one_line(f"{type(error).__name__}: {first_line(error)}", 150)


def ref_of(key: Key) -> SessionRef:
    return SessionRef(harness_of(key.project), one_line(key.session))
