"""Finding a harness's program, and its version."""

import os
import re
import shutil
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from fleetui.files import private_folder, write_atomically
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.measured import measured_version
from fleetui.model.plan import Check
from fleetui.state.context import Context

_VERSION_TIMEOUT, _ASK_AGAIN_AFTER = 3, 60


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    return found and os.path.abspath(found)


def version_of(context: Context, harness: Harness, program: str) -> str | None:
    """The program is asked once for each build of it, with a scratch home."""
    status, scratch = os.stat(program), private_folder(context.path("cache", "versions"))
    known = f"{scratch}/{harness.name}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    # No answer may have been the fault of a busy machine, so it is not kept for good.
    if not os.path.exists(known) or _is_old_and_empty(known):
        said = _ask(program, scratch, {**context.env, harness.layout.HOME_VARIABLE: scratch})
        found = re.search(rb"\d+(\.\d+)+", said)
        write_atomically(known, [found[0]] if found else [])
    with open(known) as file:
        return file.read() or None


def _is_old_and_empty(path: str) -> bool:
    status = os.stat(path)
    return not status.st_size and status.st_mtime < time.time() - _ASK_AGAIN_AFTER


def _ask(program: str, cwd: str, env: Mapping[str, str]) -> bytes:
    """A wrapper may take `--version` for a start, so all that it starts is ended with it."""
    with (
        suppress(OSError),  # The launch itself says why the program cannot be run.
        Popen(
            [program, "--version"],
            cwd=cwd,
            env=env,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
            start_new_session=True,
        ) as process,
    ):
        try:
            return process.communicate(timeout=_VERSION_TIMEOUT)[0]
        except TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    return b""


def version_note(context: Context, harness: Harness, program: str) -> Check | None:
    version, measured = version_of(context, harness, program), measured_version(harness.name)
    if version is None or version == measured:
        return None
    detail = f"{harness.title} is {version}; its behaviour was measured on {measured}."
    return Check("version", True, detail, "`fleetui doctor --probe` measures it again.", True)
