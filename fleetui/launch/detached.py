"""Processes of fleetui's own that outlive whatever started them."""

import os
import subprocess
import sys
from typing import Any


def start_module(name: str, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module of this very fleetui, out of reach of the caller's terminal."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    argv = [sys.executable, "-P", "-m", name]
    return subprocess.Popen(argv, env=env, start_new_session=True, **options)
