"""Starting a run in a keeper, and waiting for its harness to open the session."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil
from msgspec import Struct

from fleetui.files import private_folder
from fleetui.launch.detached import STARTED, hand_over
from fleetui.model.errors import FleetuiError
from fleetui.state.context import Context
from fleetui.state.locks import Lock, take_lock
from fleetui.state.runs import KEEPER_FORMAT, Run, Runs, end_run, is_live, prune_runs, run_folder
from fleetui.terminal.client import peek
from fleetui.terminal.screen import Size

DEFAULT_SIZE = (120, 40)
KEEPER_LOG = "keeper.log"
"""In the run's folder: the standard error of the keeper and its sidecars."""
_LOOK_EVERY = 1
_WHILE_ASLEEP, _WHILE_BUSY = 8, 60
_BUSY = 0.1
"""Seconds of CPU that show a program to be doing more than blinking."""
_DIALOG = re.compile(r"(?i)enter (to )?(confirm|continue|select)|\by/n\b|no, (quit|exit)")


class KeeperOrders(Struct, kw_only=True):
    """All that a keeper is told. It travels by pipe: it holds the prompt and the credentials."""

    run: Run
    argv: list[str]
    env: dict[str, str]
    """The agent's, not fleetui's own."""
    size: Size
    mirror: bool
    run_lock: int
    """An inherited descriptor, as is `session_lock`."""
    session_lock: int | None


def start_keeper(
    context: Context,
    run: Run,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    lock: Lock | None = None,
    size: Size = DEFAULT_SIZE,
    mirror: bool = True,
) -> None:
    """Record a run, and return once its process exists. The session's `lock` goes to the keeper."""
    run_lock = take_lock(context, run.lock_key)
    assert run_lock, "a run's id is used once"
    locks = [run_lock, lock] if lock else [run_lock]
    try:
        run.keeper_format = KEEPER_FORMAT
        Runs(context.database).put(run.id, run)
        orders = KeeperOrders(
            run=run,
            argv=list(argv),
            env=dict(env),
            size=size,
            mirror=mirror,
            run_lock=run_lock.descriptor,
            session_lock=lock.descriptor if lock else None,
        )
        log_path = os.path.join(private_folder(run_folder(context, run.id)), KEEPER_LOG)
        with open(os.open(log_path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as errors:
            descriptors = [held.descriptor for held in locks]
            report = hand_over("keeper", context, orders, stderr=errors, pass_fds=descriptors)
        if report != STARTED:
            end_run(context, run.id, "crashed", 127)
            cause = report or f"its keeper failed; see {log_path}"
            raise FleetuiError(f"{argv[0]} could not be started: {cause}")
    finally:
        for held in locks:
            held.release()
    prune_runs(context)


def _wait_until_opened(context: Context, run_id: str, timeout: float) -> Run:
    """The run, once its harness has opened a session, or it has ended, or the time is up."""
    runs, deadline = Runs(context.database), time.monotonic() + timeout
    while run := runs.get(run_id):
        if run.opened or run.ended_at or time.monotonic() > deadline:
            return run
        if not is_live(context, run):
            end_run(context, run_id, "interrupted")
        time.sleep(0.02)
    raise FleetuiError(f"there is no run {run_id}")


def wait_for_opening(context: Context, run_id: str, ready: str | None = None) -> Run:
    """The run, once it has opened a session or ended, or there is no point in waiting longer.

    A dialog waits for a person. One whose words are not known shows as a sleeping program.
    The wait also ends at a screen that matches `ready`.
    """
    began = busy_at = time.monotonic()
    spent, was_dialog = 0.0, False
    while not ((run := _wait_until_opened(context, run_id, _LOOK_EVERY)).opened or run.ended_at):
        now, spent_now = time.monotonic(), _cpu_seconds(run.pid)
        if abs(spent_now - spent) > _BUSY:
            spent, busy_at = spent_now, now
        is_dialog = bool(_DIALOG.search(screen := screen_text(context, run_id)))
        if ready and not is_dialog and re.search(ready, screen):
            break
        if (is_dialog and was_dialog) or now > min(busy_at + _WHILE_ASLEEP, began + _WHILE_BUSY):
            break
        was_dialog = is_dialog
    return run


def screen_text(context: Context, run_id: str) -> str:
    screen = peek(context, run_id)
    return screen.text.strip() if screen else ""


def _cpu_seconds(pid: int | None) -> float:
    seconds = 0.0
    with suppress(psutil.Error):  # It has just ended, which the next look at the run shows.
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            seconds += sum(process.cpu_times()[:2])
    return seconds
