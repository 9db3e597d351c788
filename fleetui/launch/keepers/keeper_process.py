"""The keeper's process: it lives as long as its run, and sleeps while the agent is silent.

It imports all of fleetui that it needs before it starts the agent. Later, the files may be those of
another release, or missing in the middle of an upgrade.
"""

import os
import signal
import time

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.launch.detached import STARTED, read_orders, report
from fleetui.launch.keepers.dialog_watch import DialogWatch
from fleetui.launch.keepers.recorder import Recorder
from fleetui.launch.keepers.sidecars import Sidecars
from fleetui.launch.keepers.start import KeeperOrders
from fleetui.model.errors import FAILURES
from fleetui.state.context import Context
from fleetui.state.locks import Lock
from fleetui.state.runs import Ending, describe_exit, run_folder
from fleetui.terminal.loop import Loop
from fleetui.terminal.program import Program
from fleetui.terminal.server import Server

_GRACE = 5
_SHUTDOWN_SPREADS_IN = 2
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class Keeper:
    """Owns one run: its terminal, the socket that serves it, its record and its sidecars."""

    def __init__(self, context: Context, orders: KeeperOrders) -> None:
        run, session_lock = orders.run, orders.session_lock
        self._run_lock = Lock(orders.run_lock)
        self._loop = loop = Loop()
        self._told_to_end = False
        self._listen_for_signals()
        self._program = Program(loop, orders.argv, orders.env, run.cwd, orders.size)
        self._server = Server(loop, self._program, run_folder(context, run.id))
        self._sidecars = Sidecars(loop, context, orders.mirror)
        self._recorder = Recorder(
            context,
            run,
            self._program.process.pid,
            None if session_lock is None else Lock(session_lock),
            on_session=lambda run: loop.from_thread(lambda: self._sidecars.follow(run)),
        )
        self._program.on_input.append(self._recorder.notice_input)
        self._program.on_frame.append(self._notice_output)
        dialogs = DialogWatch(loop, self._program.emulator, self._recorder)
        self._program.on_frame.append(dialogs.notice_output)

    def _listen_for_signals(self) -> None:
        """The starter may have passed on ignored signals. Handlers never reach the agent."""

        def handle(number: int, _: object) -> None:
            if number != signal.SIGCHLD:
                self._told_to_end = True

        signal.set_wakeup_fd(self._loop.wakeup_descriptor, warn_on_full_buffer=False)
        for number in (
            signal.SIGCHLD,
            signal.SIGTERM,
            signal.SIGHUP,
            signal.SIGINT,
            signal.SIGQUIT,
        ):
            signal.signal(number, handle)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _notice_output(self) -> None:
        self._recorder.notice_output(self._program.emulator.modes.title)
        self._sidecars.nudge()

    def keep(self) -> None:
        code = self._wait_for_exit()
        self._recorder.stop()
        self._program.drain()
        last = self._program.emulator.last_screen()
        last.exit_code = code
        self._server.close(last, f"the agent has ended: {describe_exit(code)}")
        ending: Ending = "interrupted" if self._told_to_end else "crashed" if code else "exited"
        self._recorder.record_end(ending, code)
        self._sidecars.finish(self._recorder.run)

    def _wait_for_exit(self) -> int:
        process = self._program.process
        while process.poll() is None and not self._told_to_end:
            # A fault in drawing or serving must not hang up on a working agent.
            with log.tolerating(f"the keeper of run {self._recorder.run.id}", Exception):
                self._loop.turn()
        if process.returncode in _TERMINATED:
            self._wait_for_a_shutdown()
        process.terminate()
        deadline = time.monotonic() + _GRACE
        while process.poll() is None:
            self._loop.turn(0.1)
            if time.monotonic() > deadline:
                process.kill()
        return process.returncode

    def _wait_for_a_shutdown(self) -> None:
        """It signals each process in turn, and may reach the agent before its keeper."""
        with log.tolerating(f"reading run {self._recorder.run.id}", *FAILURES):
            if self._recorder.is_being_stopped():
                return
        deadline = time.monotonic() + _SHUTDOWN_SPREADS_IN
        while not self._told_to_end and time.monotonic() < deadline:
            self._loop.turn(0.1)


def main() -> None:
    context, orders = read_orders(KeeperOrders)
    for harness in HARNESSES.values():
        _ = harness.liveness, harness.layout  # These are imported on first use.
        _ = harness.dialogs_show_only_on_screen
    if os.fork():
        os._exit(0)  # So the starter, which may live for weeks, has no child to wait for.
    try:
        keeper = Keeper(context, orders)
    except (*FAILURES, ValueError) as error:
        for descriptor in (orders.run_lock, orders.session_lock):
            if descriptor is not None:
                os.close(descriptor)  # First, since the starter may try again at once.
        report(str(error))
        return
    report(STARTED)
    keeper.keep()
