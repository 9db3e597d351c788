"""The sidecar's process. Its standard input brings its errand, and then the keeper's nudges."""

import os
import pickle
import select
import signal
import time

from fleetui.fleet.leases import Lease
from fleetui.launch.keepers.sidecars import FINISH, LINGER, Errand
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.state.context import Context

_FLUSH_EVERY = 0.5
_RETRY_EVERY = 2.0


def main() -> None:
    # At a shutdown every process is told to end at once, and the agent's last words come later.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with open(0, "rb", buffering=0, closefd=False) as keeper:
        errand: Errand = pickle.load(keeper)
    context, run = Context(errand.settings, errand.env), errand.run
    assert run.ref
    with Lease(context, run.ref, run.id).kept() as lease:
        lease.may_write()  # Takes the lease of a session whose id has only now been learnt.
        follower = LiveMirror(context, run.ref, run.home, allowed=lease.may_write)
        nudged_at = time.monotonic()
        while True:
            mirrors = errand.mirror and not lease.taken_by
            flushed = not mirrors or follower.flush()
            is_idle = flushed and time.monotonic() > nudged_at + LINGER
            if is_idle and not context.settings.fleet:
                return
            pause = None if is_idle else _FLUSH_EVERY if flushed else _RETRY_EVERY
            if select.select([0], [], [], pause)[0]:
                word, nudged_at = os.read(0, 65_536), time.monotonic()
                if not word or FINISH in word:
                    break
        if errand.mirror and not lease.taken_by:
            follower.finish()


if __name__ == "__main__":
    main()
    os._exit(0)  # The keeper waits from when the socket closes, and a driver may be slow to leave.
