"""Following the output of commands such as `journalctl -f` for mirror failures."""

import os
import shlex
import signal
import sqlite3
import subprocess
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from threading import Lock

from fleetui import log
from fleetui.harnesses.claude.failures import DropReport
from fleetui.model.text import one_line, redact
from fleetui.observe.failure_logs.reports import record_report, reports_in
from fleetui.state.context import Context
from fleetui.state.events import KEPT
from fleetui.worker import Backoff, Worker

_LINE_LIMIT = 1 << 20
_FIRST_RETRY, _LAST_RETRY = 1, 30
_REST = 0.001
"""After each report, so that a flood of them keeps no other writer waiting."""


def _program_of(command: str) -> str:
    try:
        return next((word for word in shlex.split(command) if "=" not in word), "")
    except ValueError:  # A quote is not closed, so any word could be part of a variable.
        return ""


class LogCommand:
    """Runs one command from the user's settings, and runs it again whenever it ends."""

    def __init__(self, context: Context, command: str, on_change: Callable[[], None]) -> None:
        self.label = one_line(_program_of(command), 60)
        """Only the program's name: its arguments and variables may hold a secret."""
        self.problem: str | None = None
        self._context = context
        self._command = command
        self._on_change = on_change
        self._restarts = Backoff(_FIRST_RETRY, _LAST_RETRY)
        self._worker = Worker(f"the log command {self.label}", self._run_once)
        self._starting = Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._worker.start()

    @property
    def is_running(self) -> bool:
        return self._worker.is_running

    def _run_once(self) -> float:
        try:
            self.problem = self._follow()
        except OSError as error:
            log.failure(f"the log command {self.label}", error)
            self.problem = f"could not be run: {error.strerror}"
        self._on_change()
        return self._restarts.grow()

    def _follow(self) -> str | None:
        with self._starting:
            if self._worker.is_stopping:
                return None
            self._process = process = subprocess.Popen(
                self._command,
                shell=True,
                env=self._context.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.problem, last = None, b""
        repeats: OrderedDict[str, int] = OrderedDict()
        with process:
            assert process.stdout is not None
            while output := process.stdout.readline(_LINE_LIMIT):
                last = output
                for _, report in reports_in(output):
                    # Such commands replay old lines when they start, and have no offsets.
                    digest = sha256(output.strip()).hexdigest()[:32]
                    repeats[digest] = repeats.pop(digest, 0) + 1
                    self._record(report, f"line:{digest}:{repeats[digest]}")
                    if len(repeats) > KEPT:
                        repeats.popitem(last=False)
        if process.returncode and not self._worker.is_stopping:
            log.failure(f"the log command {self.label}", f"exit code {process.returncode}")
        said = one_line(redact(last.decode(errors="replace")), 120)
        return f"exited with code {process.returncode}: {said}" if process.returncode else None

    def _record(self, report: DropReport, once: str) -> None:
        """While the disk is full, later lines wait in the command's pipe."""
        pause = 0.0
        while self._worker.sleep(pause):
            try:
                record_report(self._context, report, once)
            except sqlite3.OperationalError as error:
                log.failure("recording a logged failure", error)
                self.problem, pause = f"will be read later: {error}", _FIRST_RETRY
            else:
                self.problem = None
                self._on_change()
                self._worker.sleep(_REST)
                return

    def stop(self) -> None:
        # It may have just ended, and macOS refuses a signal to a group of zombies.
        with self._starting, suppress(ProcessLookupError, PermissionError):
            self._worker.stop()
            if self._process and self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGTERM)
