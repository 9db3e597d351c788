"""`node`: the watch with no screen."""

import signal
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from threading import Event

from fleetui.actions.leaving import leave
from fleetui.cli.output import warn
from fleetui.cli.parser import add_examples
from fleetui.engine.loop import Engine
from fleetui.engine.view import watch
from fleetui.model.errors import FleetuiError
from fleetui.model.text import one_line
from fleetui.model.update import Update
from fleetui.state.context import Context

_AGENTS_END_WITHIN = 8.0


def node(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        dest="setting_metrics",
        metavar="[ADDRESS:]PORT",
        default=SUPPRESS,
        help="serve Prometheus metrics, on loopback unless an address is given",
    )
    parser.add_argument(
        "--ephemeral",
        action="store_true",
        help="when stopped, deliver what only this host holds, and leave the fleet",
    )
    add_examples(parser, "node", "node --fleet postgresql://db/fleet --metrics 9464 --ephemeral")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    context.role, stopping = "node", Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stopping.set())
    engine = watch(context, _Reporter(context.settings.host).report, is_node=True)
    engine.finished.add_done_callback(lambda _: stopping.set())
    stopping.wait()
    if arguments.ephemeral:
        _outlast_the_agents(engine)
    engine.stop()
    engine.finished.result()
    if not arguments.ephemeral:
        return 0
    departure = leave(context)
    with suppress(OSError):
        for line in (*departure.problems, *(f"note: {note}" for note in departure.notes)):
            warn(one_line(line, 2_000))
    return 1 if departure.problems else 0


def _outlast_the_agents(engine: Engine) -> None:
    """They may have been told to stop at the same moment, and still be finishing a turn."""
    deadline = time.monotonic() + _AGENTS_END_WITHIN
    with suppress(FleetuiError, TimeoutError):  # The watch has ended, or is stuck.
        while (left := deadline - time.monotonic()) > 0:
            if not engine.ask(lambda table: len(table.writers.processes)).result(left):
                return
            time.sleep(0.1)


class _Reporter:
    """Says on standard error when the watch is under way, and what goes wrong with it."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._began = time.time()
        self._is_watching = False
        self._notices: tuple[str, ...] = ()

    def report(self, update: Update) -> None:
        health = update.health
        lines = [f"note: {notice}" for notice in health.notices if notice not in self._notices]
        if not self._is_watching and health.progress is None:
            self._is_watching = True
            lines.insert(0, f"{self._host} is watching {', '.join(health.looked_in)}")
        lines += (
            " ".join(filter(None, (event.host, event.kind, event.harness, event.id, event.detail)))
            for event in update.events
            if event.time >= self._began
        )
        lines += (f"alert: {alert.summary}" for alert in update.raised)
        self._notices = health.notices
        with suppress(OSError):  # A standard error that has closed must not end the watch.
            for line in lines:
                warn(one_line(line, 2_000))
