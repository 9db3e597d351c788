"""Asking the store what has changed, on a worker, so that a hung store holds up nothing."""

import time
from collections.abc import Callable, Collection
from threading import Lock

from fleetui.observe.indexing.store_reader import StoreAnswer, StoreReader, key_of
from fleetui.stores.backend import Key, StoreError
from fleetui.worker import Backoff, Worker

_LIST_EVERY = 2.0
_LISTING_SHARE = 0.01
"""A large store is listed less often, so that listing takes about this share of the time."""
_SLOWEST_LISTING = 60.0
_RETRY_AFTER = 1.0
_REST = 0.1
_CHECK_EVERY = 10.0
"""Where an edit leaves no sign, one stream is read again this often, each in its turn."""


class StorePoller:
    """Lists the whole store now and then, and looks at single sessions when asked to."""

    def __init__(self, reader: StoreReader, on_answer: Callable[[StoreAnswer], None]) -> None:
        self.local_keys: Collection[Key] = ()
        """For a store that cannot list its projects."""
        self._reader = reader
        self._on_answer = on_answer
        self._wanted: set[Key] = set()
        self._wanted_lock = Lock()
        self._list_at = 0.0
        self._has_listed = False
        self._check_at = time.monotonic() + _CHECK_EVERY
        self._unchecked: list[Key] = []
        retry = Backoff(_RETRY_AFTER, _RETRY_AFTER)
        self._worker = Worker("reading the store", self._step, rest=_REST, backoff=retry)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    def ask(self, keys: Collection[Key]) -> None:
        """Look at these sessions soon, ahead of the next full listing."""
        if keys:
            with self._wanted_lock:
                self._wanted.update(keys)
            self._worker.wake()

    def _next_to_check(self) -> list[Key]:
        if not self._reader.hides_edits or time.monotonic() < self._check_at:
            return []
        self._check_at = time.monotonic() + _CHECK_EVERY
        if not self._unchecked:
            sources = sorted(self._reader.last_known(), key=lambda source: source.modified or 0)
            self._unchecked = [key_of(source) for source in sources if source.is_transcript]
        return [self._unchecked.pop()] if self._unchecked else []

    def _step(self) -> float:
        with self._wanted_lock:
            wanted, self._wanted = self._wanted, set()
        began = time.monotonic()
        lists_all = began >= self._list_at
        if lists_all or wanted:
            again = self._next_to_check() if lists_all else ()
            answer = self._reader.ask(None if lists_all else wanted, self.local_keys, again)
            self._on_answer(answer)
            if answer.error is not None:
                self._list_at = 0
                raise StoreError(answer.error)
        if lists_all:
            # The first listing also loads entries, so it says little of what one costs.
            pause = (time.monotonic() - began) / _LISTING_SHARE if self._has_listed else 0
            self._list_at = time.monotonic() + min(max(_LIST_EVERY, pause), _SLOWEST_LISTING)
            self._has_listed = True
        return self._list_at - time.monotonic()
