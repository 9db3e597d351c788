"""Asking the store what has changed, on its own thread so that a hung store holds up nothing."""

import time
from collections.abc import Callable, Collection
from threading import Condition, Thread

from fleetui.observe.indexing.store_reader import StoreAnswer, StoreReader
from fleetui.stores.backend import Key

_LIST_EVERY = 2.0
_LISTING_SHARE = 0.01
"""A large store is listed less often, so that listing takes about this share of the time."""
_SLOWEST_LISTING = 60.0
_RETRY_AFTER = 1.0
_REST = 0.1


class StorePoller(Thread):
    def __init__(self, reader: StoreReader, on_answer: Callable[[StoreAnswer], None]) -> None:
        super().__init__(name="store", daemon=True)
        self.local_keys: Collection[Key] = ()
        """For a store that cannot list its projects."""
        self._reader = reader
        self._on_answer = on_answer
        self._wanted: set[Key] = set()
        self._signal = Condition()
        self._stopping = self._down = False

    def ask(self, keys: Collection[Key]) -> None:
        """Look at these sessions soon, ahead of the next full listing."""
        if keys:
            with self._signal:
                self._wanted.update(keys)
                self._signal.notify()

    def run(self) -> None:
        list_at, first = 0.0, True
        while True:
            with self._signal:
                self._signal.wait_for(self._has_work, list_at - time.monotonic())
                if self._stopping:
                    return
                wanted, self._wanted = self._wanted, set()
            began = time.monotonic()
            everything = began >= list_at
            answer = self._reader.ask(None if everything else wanted, self.local_keys)
            self._on_answer(answer)
            self._down = answer.error is not None
            if self._down:
                list_at = time.monotonic() + _RETRY_AFTER
            elif everything:
                # The first listing also loads entries, so it says little of what one costs.
                pause = 0 if first else (time.monotonic() - began) / _LISTING_SHARE
                list_at = time.monotonic() + min(max(_LIST_EVERY, pause), _SLOWEST_LISTING)
                first = False
            time.sleep(_REST)

    def _has_work(self) -> bool:
        return self._stopping or bool(self._wanted and not self._down)

    def stop(self) -> None:
        with self._signal:
            self._stopping = True
            self._signal.notify()
