"""Running the command line as a user does."""

import json
import os
import subprocess
import sys


def fleetui(*arguments, env=None, cwd=None, input=None, timeout=120):
    """Run one command. `env` adds to the test's environment."""
    return subprocess.run(
        [sys.executable, "-m", "fleetui", *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def fleetui_json(*arguments, code=0, **options):
    """Run one command with --json, check its exit code and return what it printed."""
    done = fleetui(*arguments, "--json", **options)
    assert done.returncode == code, done.stderr or done.stdout
    return json.loads(done.stdout)
