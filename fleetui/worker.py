"""The one background loop, and the one back-off."""

from collections.abc import Callable
from math import inf
from threading import Event, Thread, current_thread
from typing import Self

from fleetui import log
from fleetui.model.errors import FAILURES

UNTIL_WOKEN = inf
"""The pause of a worker that has nothing to do until `wake` is called."""


class Backoff:
    """The pauses between tries of something that keeps failing: each is twice the last."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.pause = first

    def grow(self) -> float:
        """Return this failure's pause, and lengthen the next one."""
        pause, self.pause = self.pause, min(2 * self.pause, self._longest)
        return pause

    def reset(self) -> None:
        self.pause = self._first


class Worker:
    """Calls `step` again and again on a thread of its own, until it is stopped.

    `step` returns the seconds until its next call. `wake` cuts that pause short, though never to
    less than `rest`. A step that fails as actions may (`FAILURES`) is logged, and tried again after
    `backoff`. Any other error is a bug: it is logged, and ends the thread through
    `threading.excepthook`. However the thread ends, it calls `finish` first.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], float],
        *,
        rest: float = 0,
        backoff: Backoff | None = None,
        finish: Callable[[], object] | None = None,
    ) -> None:
        self._step, self._finish = step, finish
        self._rest = rest
        self._backoff = backoff or Backoff(1, 30)
        self._first_pause = 0.0
        self._woken, self._stopping = Event(), Event()
        self._thread = Thread(target=self._run, name=name, daemon=True)

    @classmethod
    def once(cls, name: str, task: Callable[[], object]) -> "Worker":
        """Start a worker that tries one task, and then ends."""

        def step() -> float:
            try:
                task()
            finally:
                worker.stop()
            return 0

        worker = cls(name, step)
        return worker.start()

    def start(self, after: float = 0) -> Self:
        self._first_pause = after
        self._thread.start()
        return self

    def wake(self) -> None:
        """Have a step begin soon. One that is under way is followed by another."""
        self._woken.set()

    def stop(self) -> None:
        """Ask it to end after the step that is under way. This does not wait: `join` does."""
        self._stopping.set()
        self._woken.set()

    def join(self, timeout: float | None = None) -> None:
        if self.is_running and self._thread is not current_thread():
            self._thread.join(timeout)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def sleep(self, seconds: float) -> bool:
        """A pause within a step, which `stop` ends. Returns whether to go on."""
        return not self._stopping.wait(seconds)

    def __enter__(self) -> Self:
        """Stop a started worker at the end of the block, and wait for it."""
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self.join()

    def _run(self) -> None:
        try:
            self._woken.wait(self._first_pause)
            self._repeat()
        except Exception as bug:
            log.failure(f"{self._thread.name} has stopped", bug)
            raise
        finally:
            if self._finish:
                with log.tolerating(self._thread.name, *FAILURES):
                    self._finish()

    def _repeat(self) -> None:
        while True:
            self._woken.clear()  # Before the test below, or a `stop` could be slept through.
            if self.is_stopping:
                return
            try:
                pause = self._step()
            except FAILURES as error:
                log.failure(self._thread.name, error)
                self.sleep(self._backoff.grow())
                continue
            self._backoff.reset()
            if self.sleep(self._rest):
                self._woken.wait(None if pause == UNTIL_WOKEN else max(0, pause - self._rest))
