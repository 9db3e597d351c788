"""Finding a harness's program, and its version."""

import os
import re
import shutil
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from fleetui.files import private_folder, write_atomically
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.measured import is_before, lacking, measured_version, read_contract
from fleetui.model.plan import Check
from fleetui.state.context import Context

_VERSION_TIMEOUT, _ASK_AGAIN_AFTER = 3, 60


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    return found and os.path.abspath(found)


def version_of(context: Context, harness: Harness, program: str) -> str | None:
    """The program is asked with a scratch home, and its answer is kept for that build of it."""
    status, scratch = os.stat(program), private_folder(context.path("cache", "versions"))
    known = Path(f"{scratch}/{harness.name}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}")
    if not known.exists() or _may_be_stale(known, harness):
        said = _ask(program, scratch, {**context.env, harness.layout.HOME_VARIABLE: scratch})
        # A wrapper may name other programs' versions. A build from source says 0.0.0.
        pattern = rf"(?mi)^(?:{harness.launching.PROGRAM}\S* )?v?(?!0\.0\.0\b)(\d+(?:\.\d+)+)"
        found = re.search(pattern.encode(), said)
        write_atomically(str(known), [found[1]] if found else [], sync=False)
    return known.read_text() or None


def _may_be_stale(known: Path, harness: Harness) -> bool:
    """A busy machine may have given no answer, and a version manager's shim outlasts an upgrade."""
    version = known.read_text()
    is_doubtful = not version or is_before(version, measured_version(harness.name))
    return is_doubtful and known.stat().st_mtime < time.time() - _ASK_AGAIN_AFTER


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


def check_version(harness: Harness, version: str, flags: Iterable[str] = ()) -> Check:
    """Whether this release can be started, and with these flags and subcommands."""
    contract, has = read_contract(harness.name), f"{harness.title} is {version}"
    upgrade = f"Upgrade it: `{harness.launching.INSTALL}`."
    if is_before(version, contract.get("minimum", "0")):
        detail = f"{has}. Before {contract['minimum']}, {contract['before_minimum']}."
        return Check("version", False, detail, upgrade)
    lacks = lacking(harness.name, version)
    if missing := [f"{flag} came in {lacks[flag]}" for flag in flags if flag in lacks]:
        return Check("version", False, f"{has}, and {', '.join(missing)}.", upgrade)
    if version == contract["version"]:
        return Check("version", True, f"{has}, the version that was measured.")
    detail = f"{has}; its behaviour was measured on {contract['version']}."
    return Check("version", True, detail, "`fleetui doctor --probe` measures it again.", True)
