"""A keeper's sidecar mirrors one session and keeps its lease, in a process of its own.

A store's driver is large and may hang. This way neither touches the keeper, and an idle run has no
sidecar at all unless it has a lease to renew.
"""

import pickle
import socket
import time
from typing import NamedTuple

from fleetui.launch.detached import start_module
from fleetui.model.settings import Settings
from fleetui.state.context import Context
from fleetui.state.runs import Run
from fleetui.terminal.loop import Channel, Loop

NUDGE, FINISH = b".", b"!"
LINGER = 10.0
"""A sidecar leaves this many seconds after its last nudge, if the store has everything."""
_NUDGE_GAP = 0.5
_LONGEST_PATIENCE = 300
_LAST_FLUSH = 8.0


class Errand(NamedTuple):
    settings: Settings
    env: dict[str, str]
    run: Run
    mirror: bool


class Sidecars:
    def __init__(self, loop: Loop, context: Context, mirror: bool) -> None:
        self._loop, self._context, self._mirror = loop, context, mirror
        self._run: Run | None = None
        self._current: Channel | None = None
        self._alive: set[Channel] = set()
        self._nudged_at = self._not_before = 0.0
        self._patience = 1
        self._finished = False

    def follow(self, run: Run) -> None:
        """The run has a session, or another one."""
        if self._finished:
            return
        if self._run and self._run.ref != run.ref:
            self._dismiss()
        self._run = run
        self._nudged_at = 0
        self.nudge()

    def nudge(self) -> None:
        """The agent has shown something, so it may have written something."""
        if time.monotonic() > self._nudged_at + _NUDGE_GAP:
            self._nudged_at = time.monotonic()
            if channel := self._ensure():
                channel.write(NUDGE)

    def finish(self, run: Run) -> None:
        """Wait for the last flush. A slower one goes on alone."""
        self.follow(run)
        self._dismiss()
        self._finished = True
        deadline = time.monotonic() + _LAST_FLUSH
        while self._alive and (left := deadline - time.monotonic()) > 0:
            self._loop.turn(left)

    def _dismiss(self) -> None:
        self._not_before = 0
        if channel := self._ensure():
            channel.write(FINISH)
        self._run = self._current = None

    def _ensure(self) -> Channel | None:
        run, context = self._run, self._context
        if self._current or not (run and run.ref) or time.monotonic() < self._not_before:
            return self._current
        if context.settings.fleet or (self._mirror and run.opened):
            try:
                self._current = self._start(
                    Errand(context.settings, dict(context.env), run, self._mirror)
                )
            except OSError:
                self._retry()
        return self._current

    def _retry(self) -> None:
        self._not_before = time.monotonic() + self._patience
        self._loop.later(self._patience, self._ensure)
        self._patience = min(2 * self._patience, _LONGEST_PATIENCE)

    def _start(self, errand: Errand) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            process = start_module("fleetui.launch.keepers.sidecar_main", stdin=theirs)

        def ended(_: bytes) -> None:
            ours.close()
            self._alive.discard(channel)
            failed = process.wait() != 0
            if channel is self._current:
                self._current = None
                if failed:
                    self._retry()
                elif time.monotonic() < self._nudged_at + LINGER / 2:
                    self._ensure()  # It was already leaving when that nudge was sent.

        channel = Channel(self._loop, ours.fileno(), ended)
        channel.write(pickle.dumps(errand))
        self._alive.add(channel)
        return channel
