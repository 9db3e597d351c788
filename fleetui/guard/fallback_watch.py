"""Showing, on a watcher's rows, the sessions whose batches wait in the fallback."""

import time
from collections.abc import Collection

import anyio

from fleetui import log
from fleetui.guard.batch import KeptBatch, accepted_at, size_of
from fleetui.guard.delivery import Delivery
from fleetui.guard.fallback import FallbackDown
from fleetui.guard.retries import Retries
from fleetui.guard.streams import ref_of
from fleetui.harnesses.claude.failures import IN_FALLBACK
from fleetui.model.session import SessionRef
from fleetui.model.text import count, entries, one_line
from fleetui.state.context import Context
from fleetui.state.mirror_state import FALLBACK, Failure, MirrorStates
from fleetui.stores.backend import Key, StoreError

_FIRST_RETRY, _SLOWEST_RETRY = 2.0, 60.0


class FallbackWatch:
    """Holds what waits in the fallback against its sessions, in their mirror states."""

    def __init__(self, context: Context, delivery: Delivery | None = None) -> None:
        self.notices: list[str] = []
        self._context = context
        self._delivery = delivery or Delivery(context)
        self._states = MirrorStates(context.database)
        self._retries = Retries[Key](_FIRST_RETRY, _SLOWEST_RETRY)
        self._owed_nothing: set[Key] = set()
        """The streams whose batches have landed, or whose session has been deleted."""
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
        except FallbackDown as error:
            log.failure("looking in the fallback", error)
            self.notices = [f"What waits in the fallback cannot be seen: {error}."]
            return
        self._owed_nothing &= streams.keys()
        owed = {key: batches for key, batches in streams.items() if key not in self._owed_nothing}
        self._context.database.eventually(lambda: self._record(owed))
        self.notices = [
            f"The fallback has batches for {one_line(name, 80)}, which nothing shows to be this "
            "store. If it is, give guard this store's URL as its name."
            for name in sorted(foreign)[:3]
        ]
        if owed:
            size = entries(sum(size_of(batch.name) for own in owed.values() for batch in own))
            sessions = count(len({key.session for key in owed}), "session")
            self.notices.append(
                f"The fallback holds {size} of {sessions}. "
                "A guard, a node or `fleetui mirror repair` delivers them."
            )

    async def _list(self, store_answers: bool) -> tuple[dict[Key, list[KeptBatch]], set[str]]:
        """This store's batches by stream, and the names of the other stores that have some."""
        fallback = self._delivery.fallback
        assert fallback
        batches, foreign = await fallback.headers(), set()
        # While the store is down it can confirm no name, and every batch is shown.
        with log.tolerating("recognising the fallback's batches", StoreError):
            for name in {batch.store for batch in batches} if store_answers else ():
                if not await fallback.is_ours(name):
                    foreign.add(name)
        streams: dict[Key, list[KeptBatch]] = {}
        for batch in sorted(batches, key=lambda batch: batch.name):
            if batch.store not in foreign:
                streams.setdefault(batch.key, []).append(batch)
        return streams, foreign

    def _attend_to(self, streams: dict[Key, list[KeptBatch]], *, delivers: bool) -> bool:
        """Says whether the fallback may have changed."""
        due = self._retries.due({key: batches[-1].name for key, batches in streams.items()})
        with log.tolerating("delivering from the fallback", StoreError):
            owed = set(filter(self._delivery.is_owed, due))
            self._owed_nothing = self._owed_nothing.union(due) - owed
            if delivers and len(owed) < len(due):
                self._delivery.tidy_fallback({*due} - owed)
            if delivers and owed:
                self._delivery.deliver_from_fallback(owed)
        return delivers and bool(due)

    def _record(self, owed: dict[Key, list[KeptBatch]]) -> None:
        changed, self._revision = self._states.changes(self._revision)
        self._marked.update(ref for ref, state in changed.items() if state and state.in_fallback)
        waiting: dict[SessionRef, list[Failure]] = {}
        for key, batches in owed.items():
            since = min(accepted_at(batches[0].name), time.time())
            failure = Failure(since, IN_FALLBACK, one_line(key.subpath), spool=FALLBACK)
            waiting.setdefault(ref_of(key), []).append(failure)
        for ref in self._marked | waiting.keys():
            self._mark(ref, waiting.get(ref, ()))
        self._marked = set(waiting)

    def _mark(self, ref: SessionRef, failures: Collection[Failure]) -> None:
        state = self._states.of(ref)
        if bool(failures) != state.in_fallback and not (failures and state.removed):
            self._states.waits_in_fallback(ref, failures)
            if failures:
                self._context.events.record("mirror.error", ref, IN_FALLBACK)
