"""A small event loop. asyncio would add a fifth to the memory of every keeper."""

import os
import sched
import selectors
from collections.abc import Callable
from contextlib import suppress

_READ_SIZE = 65_536


class Loop:
    """Timers and descriptors, served on one thread."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self._timers = sched.scheduler(delayfunc=lambda _: None)
        wakeups, self.wakeup_descriptor = os.pipe()
        os.set_blocking(self.wakeup_descriptor, False)
        self.when_readable(wakeups, lambda: os.read(wakeups, _READ_SIZE))

    def from_thread(self, action: Callable[[], object]) -> None:
        self.later(0, action)
        with suppress(BlockingIOError):  # A full pipe will wake it as well.
            os.write(self.wakeup_descriptor, b"!")

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.enter(seconds, 0, action)

    def when_readable(self, descriptor: int, action: Callable[[], object]) -> None:
        self.selector.register(descriptor, selectors.EVENT_READ, lambda _: action())

    def turn(self, longest: float | None = None) -> None:
        """Run what is due, and wait until something happens. With nothing to do, that is free."""
        due = self._timers.run(blocking=False)
        waits = [wait for wait in (due, longest) if wait is not None]
        for key, events in self.selector.select(min(waits, default=None)):
            key.data(events)


class Channel:
    """A descriptor that never blocks: what cannot be written at once waits in `unsent`."""

    def __init__(self, loop: Loop, descriptor: int, receive: Callable[[bytes], None]) -> None:
        """`receive` is given what is read, and then empty bytes when the other end closes."""
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.unsent = bytearray()
        self.open = True
        self.when_drained: Callable[[], None] | None = None
        self._selector, self._receive = loop.selector, receive
        self._selector.register(descriptor, selectors.EVENT_READ, self._ready)

    def write(self, data: bytes) -> None:
        if self.open:
            waiting = bool(self.unsent)
            self.unsent += data
            if not waiting and not self._flush():
                self._watch(selectors.EVENT_READ | selectors.EVENT_WRITE)

    def read(self) -> bool:
        """Take what has arrived, and say whether anything had."""
        data, ended = b"", False
        try:
            # A PTY gives 4 KB at a time, and a flood is cheaper to take in larger pieces.
            while len(data) < _READ_SIZE and not ended:
                data += (piece := os.read(self.descriptor, _READ_SIZE))
                ended = not piece
        except OSError as error:
            ended = not isinstance(error, BlockingIOError)
        if data:
            self._receive(data)
        if ended and self.open:
            self.stop()
            self._receive(b"")
        return bool(data)

    def stop(self) -> None:
        """Use the descriptor no more. Closing it is left to its owner."""
        if self.open:
            self.open = False
            self.unsent.clear()
            self._selector.unregister(self.descriptor)

    def _ready(self, events: int) -> None:
        if self.open and events & selectors.EVENT_WRITE and self._flush():
            self._watch(selectors.EVENT_READ)
            action, self.when_drained = self.when_drained, None
            if action:
                action()
        if self.open and events & selectors.EVENT_READ:
            self.read()

    def _flush(self) -> bool:
        try:
            with suppress(BlockingIOError):
                del self.unsent[: os.write(self.descriptor, self.unsent)]
        except OSError:
            self.unsent.clear()  # The other end is gone, which the next read will tell.
        return not self.unsent

    def _watch(self, events: int) -> None:
        self._selector.modify(self.descriptor, events, self._ready)
