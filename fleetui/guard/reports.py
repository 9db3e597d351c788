"""Telling the dashboard, and the service's own log, what has become of `guard`'s batches."""

import logging
from collections.abc import Callable, Iterable, Sequence
from threading import Lock
from time import time

from fleetui import log
from fleetui.guard.batch import KeptBatch
from fleetui.guard.causes import cause_of
from fleetui.guard.spool import BatchQueue
from fleetui.guard.streams import read_entries, ref_of
from fleetui.harnesses.claude.failures import IN_FALLBACK, ON_DISK, UNDELIVERED
from fleetui.model.event import EventKind, Turn
from fleetui.model.text import entries, one_line
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.state.context import Context
from fleetui.state.mirror_state import FALLBACK, Failure, MirrorStates
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry
from fleetui.stores.sdk import Threads

logger = logging.getLogger("fleetui.guard")


def report_unclaimed(session: str) -> None:
    logger.warning(
        "session %s: an earlier guard left a backlog for a store with no name. If that is this "
        "store, run `fleetui mirror repair %s`, or call `flush(unnamed=True)`",
        session,
        session,
    )


class BacklogReports:
    """A report that cannot be made is logged, and never fails a delivery."""

    def __init__(self, context: Context) -> None:
        self.last_cause = ""
        """Why a delivery last failed."""
        self._context = context
        self._lock = Lock()
        """So that a stall is not recorded after the delivery that ended it."""
        self._threads = Threads()
        self._is_fallback_down = False

    async def failed(self, queue: BatchQueue, key: Key, error: Exception) -> None:
        """One event for each outage of each stream."""
        cause = self._log_failure(key, error)

        def record() -> None:
            if (earlier := queue.error) != cause and queue.batches():
                queue.save_error(cause)
                if earlier is None:
                    said = f"{ON_DISK if queue.only_here() else IN_FALLBACK}: {cause}"
                    self._record_kept(key, said, queue.folder)

        await self._report(record)

    async def only_in_fallback(self, key: Key, error: Exception) -> None:
        """As `failed`, for a batch that the disk did not take either."""
        said = f"{IN_FALLBACK}: {self._log_failure(key, error)}"
        await self._report(lambda: self._record_kept(key, said, FALLBACK))

    def _log_failure(self, key: Key, error: Exception) -> str:
        cause = self.last_cause = one_line(cause_of(error), 150)
        log.failure(f"delivering a batch of {key.session}", cause)
        return cause

    def _record_kept(self, key: Key, said: str, spool: str) -> None:
        failure = Failure(time(), said, key.subpath, spool=spool)
        try:  # First, so that a node that follows this log knows the line for a twin.
            record_failure(self._context, ref_of(key), failure)
        finally:
            logger.warning("session %s: %s", key.session, said)

    async def delivered(self, key: Key, sent: Sequence[SdkEntry]) -> None:
        """Nothing was lost, so the failure is no longer held against the session."""

        def record() -> None:
            chain = () if key.subpath else read_entries(ref_of(key), sent).added.chain
            answered = {event.name: event.time for event in chain if event.kind == "answer"}
            with self._context.database.transaction():
                MirrorStates(self._context.database).backlog_delivered(ref_of(key), key.subpath)
                detail = f"{entries(len(sent))} from guard's backlog"
                self._record_repair("mirror.delivered", key, detail, map(Turn, answered.values()))

        await self._report(record)

    async def rejoined(self, key: Key) -> None:
        detail = "guard rejoined its turns"
        await self._report(lambda: self._record_repair("mirror.repaired", key, detail))

    def _record_repair(
        self, kind: EventKind, key: Key, detail: str, turns: Iterable[Turn] = ()
    ) -> None:
        context = self._context
        context.events.record(kind, ref_of(key), detail, actor=context.actor, turns=turns)

    def withheld(self, key: Key, batches: Sequence[str]) -> None:
        if batches:
            cause = "the store no longer has the session, so it is withheld"
            log.failure(f"delivering the backlog of {key.session}", cause)

    def fallback_answered(self, error: Exception | None) -> None:
        """One line for each of its outages."""
        if error and not self._is_fallback_down:
            log.failure("using guard's fallback", error)
            logger.warning("guard goes on without its fallback: %s", log.cause(error))
        self._is_fallback_down = error is not None

    def left_at_exit(self, key: Key, batches: Sequence[KeptBatch]) -> None:
        """The last `uuid` lets a node see if they are delivered after all."""
        size = entries(sum(len(batch.entries) for batch in batches))
        last = [uuid for batch in batches for uuid in batch.uuids][-1:]
        logger.error(
            "session %s: %s: %s",
            key.session,
            UNDELIVERED,
            " up to ".join((size, *last)) + (f" in {key.subpath}" if key.subpath else ""),
        )

    async def _report(self, record: Callable[[], object]) -> None:
        def in_turn() -> None:
            with self._lock:
                record()

        try:
            await self._threads.run(in_turn)
        except Exception as error:
            log.failure("recording the state of guard's backlog", error)
            logger.error("guard could not tell the dashboard: %s", log.cause(error))
