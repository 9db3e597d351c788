"""The sidecar's process. Its standard input brings its orders, and then the keeper's nudges."""

import os
import select
import signal
import time
from functools import partial

from fleetui import log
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


def main() -> None:
    # At a shutdown every process is told to end at once, and the agent's last words come later.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    context, orders = read_orders(SidecarOrders, more_follows=True)
    catching_up = None
    if orders.catch_up:  # With a context of its own, so that the two share no store connection.
        task = partial(_catch_up, Context(context.settings, context.env))
        catching_up = Worker.once("catching up the runs of older keepers", task)
    _follow_session(context, orders, catching_up)
    os._exit(0)  # The keeper waits for the socket to close, and a driver may be slow to leave.


def _follow_session(context: Context, orders: SidecarOrders, catching_up: Worker | None) -> None:
    """Until the keeper says to finish or dies, or there is nothing left to do."""
    ref = SessionRef(orders.harness, orders.session)
    with Lease(context, ref, orders.run).kept() as lease:
        lease.may_write()  # Takes the lease of a session whose id has only now been learnt.
        mirror = LiveMirror(context, ref, orders.home, allowed=lease.may_write)
        nudged_at = time.monotonic()
        while True:
            flushed = not orders.mirror or bool(lease.taken_by) or _flush(mirror, ref)
            is_idle = flushed and time.monotonic() > nudged_at + LINGER
            is_idle = is_idle and not (catching_up and catching_up.is_running)
            if is_idle and not context.settings.fleet:
                return
            pause = None if is_idle else _FLUSH_EVERY if flushed else _RETRY_EVERY
            if select.select([0], [], [], pause)[0]:
                word, nudged_at = os.read(0, 65_536), time.monotonic()
                if not word or FINISH in word:
                    break
        if orders.mirror and not lease.taken_by and not mirror.finish():
            log.failure(f"the last flush of {ref.harness} {ref.id}", mirror.error or "it failed")


def _flush(mirror: LiveMirror, ref: SessionRef) -> bool:
    if not (flushed := mirror.flush()):
        log.failure(f"mirroring {ref.harness} {ref.id}", mirror.error or "it failed")
    return flushed


def _catch_up(context: Context) -> None:
    """A keeper of format 0 can start no sidecar after an upgrade. Send what its session is owed."""
    runs = sorted(Runs(context.database).all().values(), key=lambda run: run.started_at)
    states = MirrorStates(context.database)
    for ref, run in {run.ref: run for run in runs if run.ref and run.opened}.items():
        if run.keeper_format:
            continue
        state = states.of(ref)
        if state.mirroring and state.mirrored_to == context.store.identity and not state.removed:
            has_ended = not is_live(context, run)
            mirror = LiveMirror(context, ref, run.home, partial(_is_ours, context, ref))
            if _flush(mirror, ref) and has_ended:
                mirror.finish()


def _is_ours(context: Context, ref: SessionRef) -> bool:
    return holder(context, ref) is None
