"""Starting a run in a keeper: a small detached process that owns its terminal."""

import os
import pickle
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from fleetui.files import private_folder
from fleetui.launch.detached import start_module
from fleetui.model.errors import FleetuiError
from fleetui.model.settings import Settings
from fleetui.state.context import Context
from fleetui.state.locks import Lock, take_lock
from fleetui.state.runs import Run, Runs, end_run, is_live, prune_runs, run_folder
from fleetui.terminal.client import peek
from fleetui.terminal.screen import Size

DEFAULT_SIZE = (120, 40)
STARTED = b"started"
_LOG = "keeper.log"
_LOOK_EVERY = 1
_WHILE_ASLEEP, _WHILE_BUSY = 8, 60
_BUSY = 0.1
"""Seconds of CPU that show a program to be doing more than blinking."""
_DIALOG = re.compile(r"(?i)enter (to )?(confirm|continue|select)|\by/n\b|no, (quit|exit)")


class Assignment(NamedTuple):
    """All that a keeper is told. It travels by pipe: it holds the prompt and the credentials."""

    settings: Settings
    own_env: dict[str, str]
    run: Run
    argv: list[str]
    env: dict[str, str]
    size: Size
    mirror: bool
    run_lock: int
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
        run.keeper_format = 1
        Runs(context.database).put(run.id, run)
        assignment = Assignment(
            *(context.settings, dict(context.env), run, list(argv), dict(env), size, mirror),
            *(run_lock.descriptor, lock.descriptor if lock else None),
        )
        if (report := _hand_over(context, assignment, locks)) != STARTED:
            end_run(context, run.id, "crashed", 127)
            log = os.path.join(run_folder(context, run.id), _LOG)
            cause = report.decode(errors="replace") or f"its keeper failed; see {log}"
            raise FleetuiError(f"{argv[0]} could not be started: {cause}")
    finally:
        for held in locks:
            held.release()
    prune_runs(context)


def _hand_over(context: Context, assignment: Assignment, locks: list[Lock]) -> bytes:
    folder = private_folder(run_folder(context, assignment.run.id))
    with open(os.open(os.path.join(folder, _LOG), os.O_CREAT | os.O_WRONLY, 0o600), "wb") as log:
        keeper = start_module(
            "fleetui.launch.keepers.main",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.descriptor for lock in locks],
        )
    return keeper.communicate(pickle.dumps(assignment))[0]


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


def wait_for_opening(context: Context, run_id: str) -> Run:
    """A dialog will not go by itself. One whose words are not known shows as a sleeping program."""
    began = busy_at = time.monotonic()
    spent, was_dialog = 0.0, False
    while not ((run := _wait_until_opened(context, run_id, _LOOK_EVERY)).opened or run.ended_at):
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
