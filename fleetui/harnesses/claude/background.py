"""`claude --bg`: a daemon runs the session, and starts it again if it is merely killed."""

import os
import shutil
import subprocess

from fleetui.harnesses.liveness import Process
from fleetui.model.errors import FleetuiError
from fleetui.model.text import one_line

_PATIENCE = 30


def stop_job(program: str, job: str, agent: Process) -> None:
    """With the agent's own program and home, which lead to its daemon."""
    argv = [shutil.which(program) or "claude", "stop", job]
    env = {"PATH": os.environ.get("PATH", os.defpath), **(agent.variables or {})}
    try:
        done = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FleetuiError(f"`claude stop {job}` could not be run: {error}") from error
    if done.returncode:
        said = one_line((done.stderr or done.stdout).decode(errors="replace"), 300)
        raise FleetuiError(f"`claude stop {job}` failed: {said}")
