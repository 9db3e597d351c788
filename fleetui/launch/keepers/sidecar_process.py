"""The sidecar's process. Its standard input brings its orders, and then the keeper's nudges."""

import os
import select
import signal
import time
from functools import partial

from fleetui.fleet.leases import Lease, holder
from fleetui.launch.detached import read_orders
from fleetui.launch.keepers.sidecars import FINISH, LINGER, SidecarOrders
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.model.session import SessionRef
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.runs import Runs, is_live
from fleetui.worker import Worker

_FLUSH_EVERY = 0.5
_RETRY_EVERY = 2.0
_CATCH_UP_AT_EXIT = 5.0
"""What is not sent by then is left to the next launch, dashboard or node."""


def main() -> None:
    # At a shutdown every process is told to end at once, and the agent's last words come later.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    context, orders = read_orders(SidecarOrders, more_follows=True)
    catching_up = None
    if orders.catch_up:  # With a context of its own, so that the two share no store connection.
        task = partial(_catch_up, Context(context.settings, context.env))
        catching_up = Worker.once("catching up the runs of older keepers", task)
    _follow_session(context, orders, catching_up)
    if catching_up:
        catching_up.join(_CATCH_UP_AT_EXIT)
    os._exit(0)  # The keeper waits for the socket to close, and a driver may be slow to leave.


def _follow_session(context: Context, orders: SidecarOrders, catching_up: Worker | None) -> None:
    """Until the keeper says to finish or dies, or there is nothing left to do."""
    ref = SessionRef(orders.harness, orders.session)
    with Lease(context, ref, orders.run).kept() as lease:
        lease.may_write()  # Takes the lease of a session whose id has only now been learnt.
        mirror = LiveMirror(context, ref, orders.home, allowed=lease.may_write)
        nudged_at = time.monotonic()
        while True:
            flushed = not orders.mirror or bool(lease.taken_by) or mirror.flush()
            is_idle = flushed and time.monotonic() > nudged_at + LINGER
            is_idle = is_idle and not (catching_up and catching_up.is_running)
            if is_idle and not context.settings.fleet:
                return
            pause = None if is_idle else _FLUSH_EVERY if flushed else _RETRY_EVERY
            if select.select([0], [], [], pause)[0]:
                word, nudged_at = os.read(0, 65_536), time.monotonic()
                if not word or FINISH in word:
                    break
        if orders.mirror and not lease.taken_by:
            mirror.finish()


def _catch_up(context: Context) -> None:
    """Send what is owed for the runs whose keepers have stopped mirroring."""
    runs = sorted(Runs(context.database).all().values(), key=lambda run: run.started_at)
    states = MirrorStates(context.database)
    for ref, run in {run.ref: run for run in runs if run.ref and run.opened}.items():
        if not run.has_stopped_mirroring:
            continue
        state = states.of(ref)
        if state.mirroring and state.mirrored_to == context.store.identity and not state.removed:
            has_ended = not is_live(context, run)
            mirror = LiveMirror(context, ref, run.home, partial(_is_ours, context, ref))
            if mirror.flush() and has_ended:
                mirror.finish()


def _is_ours(context: Context, ref: SessionRef) -> bool:
    return holder(context, ref) is None
