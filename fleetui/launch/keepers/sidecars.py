"""A keeper's sidecar mirrors one session and keeps its lease, in a process of its own.

A store's driver is large and may hang. This way neither touches the keeper, and an idle run has no
sidecar at all unless it has a lease to renew.
"""

import socket
import time

from msgspec import Struct

from fleetui import log
from fleetui.launch.detached import encode_orders, start_role
from fleetui.launch.keepers.start import KEEPER_LOG
from fleetui.state.context import Context
from fleetui.state.runs import Run, describe_exit, run_folder
from fleetui.terminal.loop import Channel, Loop
from fleetui.worker import Backoff

NUDGE, FINISH = b".", b"!"
"""What follows a sidecar's orders. It takes a byte that it does not know for a nudge."""
LINGER = 10.0
"""A sidecar leaves this many seconds after its last nudge, if the store has everything."""
_NUDGE_GAP = 0.5
_LAST_FLUSH = 8.0


class SidecarOrders(Struct, kw_only=True):
    """All that a sidecar is told. Its keeper may be of any earlier release: see `detached`."""

    run: str
    harness: str
    session: str
    home: str
    mirror: bool
    catch_up: bool = False
    """Also send what other runs' keepers could not."""


class Sidecars:
    """The keeper's side: it starts a sidecar when there is work, and again if that one fails."""

    def __init__(self, loop: Loop, context: Context, mirror: bool) -> None:
        self._loop, self._context, self._mirror = loop, context, mirror
        self._run: Run | None = None
        self._current: Channel | None = None
        self._alive: set[Channel] = set()
        self._nudged_at = self._not_before = 0.0
        self._backoff = Backoff(1, 300)
        self._catch_up = mirror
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
                self._current = self._start(run)
            except OSError as error:
                log.failure(f"starting a sidecar for run {run.id}", error)
                self._retry()
        return self._current

    def _retry(self) -> None:
        pause = self._backoff.grow()
        self._not_before = time.monotonic() + pause
        self._loop.later(pause, self._ensure)

    def _start(self, run: Run) -> Channel:
        assert run.session
        orders = SidecarOrders(
            run=run.id,
            harness=run.harness,
            session=run.session,
            home=run.home,
            mirror=self._mirror,
            catch_up=self._catch_up,
        )
        ours, theirs = socket.socketpair()
        with theirs:
            process = start_role("sidecar", stdin=theirs)
        self._catch_up = False

        def ended(_: bytes) -> None:
            ours.close()
            self._alive.discard(channel)
            if code := process.wait():
                details = f"{run_folder(self._context, run.id)}/{KEEPER_LOG}"
                log.failure(f"the sidecar of run {run.id}", f"{describe_exit(code)}; see {details}")
            else:
                self._backoff.reset()
            if channel is self._current:
                self._current = None
                if code:
                    self._retry()
                elif time.monotonic() < self._nudged_at + LINGER / 2:
                    self._ensure()  # It was already leaving when that nudge was sent.

        channel = Channel(self._loop, ours.fileno(), ended)
        channel.write(encode_orders(self._context, orders))
        self._alive.add(channel)
        return channel
