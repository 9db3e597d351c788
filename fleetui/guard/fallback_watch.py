"""Showing, on a watcher's rows, the sessions whose batches wait in the fallback."""

import time
from collections.abc import Collection

import anyio

from fleetui import log
from fleetui.guard.batch import KeptBatch, accepted_at, size_of
from fleetui.guard.delivery import Delivery
from fleetui.guard.fallback import Fallback, FallbackDown
from fleetui.guard.fallback_streams import FallbackStreams
from fleetui.guard.retries import Retries
from fleetui.guard.streams import ref_of
from fleetui.guard.unnamed import is_unnamed
from fleetui.harnesses.claude.failures import IN_FALLBACK
from fleetui.model.session import SessionRef
from fleetui.model.text import count, entries, one_line, redact
from fleetui.state.context import Context
from fleetui.state.mirror_state import (
    FAILURES_KEPT,
    FALLBACK,
    Failure,
    FallbackStream,
    MirrorStates,
)
from fleetui.stores.backend import Key, StoreError

_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 60.0
_NO_NAME = "a store with no name"


class FallbackWatch:
    """Holds what waits in the fallback against its sessions, in their mirror states."""

    def __init__(self, context: Context, delivery: Delivery | None = None) -> None:
        self.notices: list[str] = []
        self._context = context
        self._delivery = delivery or Delivery(context)
        self._states = MirrorStates(context.database)
        self._retries = Retries[Key](_FIRST_RETRY, _SLOWEST_RETRY)
        self._owed_nothing: set[tuple[Key, str]] = set()
        """The streams, each with its last batch, that have landed or whose session is deleted."""
        self._contents = FallbackStreams()
        self._marked: set[SessionRef] = set()
        self._revision = 0

    def look(self, *, store_answers: bool = True, delivers: bool = False) -> None:
        try:
            streams, foreign = anyio.run(self._list, store_answers)
            if store_answers:
                if self._attend_to(streams, delivers=delivers):
                    streams, foreign = anyio.run(self._list, store_answers)
            else:
                self._retries.reset()  # The outage explains the failures so far.
            owed = self._still_owed(streams)
            contents = anyio.run(self._contents.read, self._fallback, owed)
        except FallbackDown as error:
            log.failure("looking in the fallback", error)
            self.notices = [f"What waits in the fallback cannot be seen: {error}."]
            return
        self._context.database.eventually(lambda: self._record(owed, contents))
        self.notices = [
            f"The fallback has batches for {one_line(redact(name), 80)}, which nothing shows to be "
            "this store. If it is, "
            + (
                "call `flush(unnamed=True)` on a guard of this store."
                if name == _NO_NAME
                else "give guard this store's URL as its name."
            )
            for name in sorted(foreign)[:3]
        ]
        if delivers and (fallback := self._delivery.fallback):
            with log.tolerating("erasing the fallback's old tombstones", FallbackDown):
                anyio.run(fallback.expire_tombstones)
        if owed:
            size = entries(sum(size_of(batch.name) for own in owed.values() for batch in own))
            sessions = count(len({key.session for key in owed}), "session")
            self.notices.append(
                f"The fallback holds {size} of {sessions}. "
                "A guard, a node or `fleetui mirror repair` delivers them."
            )

    @property
    def _fallback(self) -> Fallback:
        assert self._delivery.fallback
        return self._delivery.fallback

    def _still_owed(self, streams: dict[Key, list[KeptBatch]]) -> dict[Key, list[KeptBatch]]:
        ends = {(key, batches[-1].name) for key, batches in streams.items()}
        self._owed_nothing &= ends
        return {key: streams[key] for key, _ in ends - self._owed_nothing}

    async def _list(self, store_answers: bool) -> tuple[dict[Key, list[KeptBatch]], set[str]]:
        """This store's batches by stream, and the names of the other stores that have some."""
        fallback = self._fallback
        ours = batches = await fallback.headers()
        # While the store is down it can confirm no name, and every batch is shown.
        with log.tolerating("recognising the fallback's batches", StoreError):
            ours = await fallback.ours_among(batches) if store_answers else batches
        streams: dict[Key, list[KeptBatch]] = {}
        for batch in sorted(ours, key=lambda batch: batch.name):
            streams.setdefault(batch.key, []).append(batch)
        foreign = {batch.store for batch in batches} - {batch.store for batch in ours}
        return streams, {_NO_NAME if is_unnamed(name) else name for name in foreign}

    def _attend_to(self, streams: dict[Key, list[KeptBatch]], *, delivers: bool) -> bool:
        """Says whether the fallback may have changed."""
        due = self._retries.due({key: batches[-1].name for key, batches in streams.items()})
        with log.tolerating("delivering from the fallback", StoreError):
            owed = set(filter(self._delivery.is_owed, due))
            self._owed_nothing -= {(key, streams[key][-1].name) for key in owed}
            self._owed_nothing |= {(key, streams[key][-1].name) for key in due if key not in owed}
            if delivers and len(owed) < len(due):
                self._delivery.tidy_fallback({*due} - owed)
            if delivers and owed:
                self._delivery.deliver_from_fallback(owed)
        return delivers and bool(due)

    def _record(
        self, owed: dict[Key, list[KeptBatch]], contents: dict[Key, FallbackStream]
    ) -> None:
        changed, self._revision = self._states.changes(self._revision)
        self._marked.update(ref for ref, state in changed.items() if state and state.in_fallback)
        waiting: dict[SessionRef, list[Failure]] = {}
        # The main stream goes last, since only a session's last failures are kept.
        for key in sorted(owed, key=lambda key: key.subpath, reverse=True):
            since = min(accepted_at(owed[key][0].name), time.time())
            part = one_line(key.subpath)
            failure = Failure(since, IN_FALLBACK, part, spool=FALLBACK, waiting=contents[key])
            waiting.setdefault(ref_of(key), []).append(failure)
        for ref in self._marked | waiting.keys():
            self._mark(ref, waiting.get(ref, [])[-FAILURES_KEPT:])
        self._marked = set(waiting)

    def _mark(self, ref: SessionRef, failures: Collection[Failure]) -> None:
        state = self._states.of(ref)
        streams = {failure.part: failure.waiting for failure in failures}
        is_news = bool(failures) != state.in_fallback or streams != state.fallback_streams
        if is_news and not (failures and state.removed):
            self._states.waits_in_fallback(ref, failures)
            if not state.in_fallback:
                self._context.events.record("mirror.error", ref, IN_FALLBACK)
