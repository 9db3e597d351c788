"""Finding a harness's program, and its version."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from fleetui.harnesses.harness import Harness
from fleetui.harnesses.measured import measured_version
from fleetui.model.plan import Check
from fleetui.state.context import Context
from fleetui.state.files import write_atomically
from fleetui.stores.folders import private_folder

_VERSION_TIMEOUT = 20


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    return found and os.path.abspath(found)


def version_of(context: Context, harness: Harness, program: str) -> str | None:
    """The program is asked once for each build of it, with a scratch home."""
    status, scratch = os.stat(program), private_folder(context.path("cache", "versions"))
    known = f"{scratch}/{harness.name}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    if not os.path.exists(known):
        env = {**context.env, harness.layout.HOME_VARIABLE: scratch}
        try:
            said = subprocess.run(
                [program, "--version"],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_VERSION_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        found = re.search(rb"\d+(\.\d+)+", said.stdout)
        write_atomically(known, [found[0]] if found else [])
    with open(known) as file:
        return file.read() or None


def version_note(context: Context, harness: Harness, program: str) -> Check | None:
    version, measured = version_of(context, harness, program), measured_version(harness.name)
    if version is None or version == measured:
        return None
    detail = f"{harness.title} is {version}; its behaviour was measured on {measured}."
    return Check("version", True, detail, "`fleetui doctor --probe` measures it again.", True)
