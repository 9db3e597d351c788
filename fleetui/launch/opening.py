"""Waiting for a harness to open its session, for as long as it still may."""

import re
import time
from contextlib import suppress

import psutil

from fleetui.launch.keepers.start import wait_until_opened
from fleetui.state.context import Context
from fleetui.state.runs import Run
from fleetui.terminal.client import peek

_LOOK_EVERY = 1
_WHILE_ASLEEP, _WHILE_BUSY = 8, 60
_BUSY = 0.1
"""Seconds of CPU that show a program to be doing more than blinking."""
_DIALOG = re.compile(r"(?i)enter (to )?(confirm|continue|select)|\by/n\b|no, (quit|exit)")


def wait_for_opening(context: Context, run_id: str) -> Run:
    """A dialog will not go by itself. One whose words are not known shows as a sleeping program."""
    began = busy_at = time.monotonic()
    spent, was_dialog = 0.0, False
    while not ((run := wait_until_opened(context, run_id, _LOOK_EVERY)).opened or run.ended_at):
        now, spent_now = time.monotonic(), _cpu_seconds(run.pid)
        if abs(spent_now - spent) > _BUSY:
            spent, busy_at = spent_now, now
        is_dialog = bool(_DIALOG.search(screen_text(context, run_id)))
        if (is_dialog and was_dialog) or now > min(busy_at + _WHILE_ASLEEP, began + _WHILE_BUSY):
            break
        was_dialog = is_dialog
    return run


def screen_text(context: Context, run_id: str) -> str:
    screen = peek(context, run_id)
    return screen.text.strip() if screen else ""


def _cpu_seconds(pid: int | None) -> float:
    seconds = 0.0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            seconds += sum(process.cpu_times()[:2])
    return seconds
