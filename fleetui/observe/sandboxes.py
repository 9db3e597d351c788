"""Keeping a trial's agents apart from the real ones on the same machine.

The demo, `doctor --probe` and the tests run agents under a scratch HOME, in a folder that is marked
as a sandbox. A fleetui in one finds only the agents that share its HOME, and one outside finds none
of them.
"""

import os
from contextlib import suppress
from pathlib import Path

MARK = ".fleetui-sandbox"


def mark_as_sandbox(folder: str | Path) -> None:
    Path(folder, MARK).touch()


def sandboxed_home(user_home: str | None) -> str | None:
    """This HOME, if it is in a sandbox. Only this user's own marks count."""
    path = Path(user_home or "/")
    for folder in (path, *path.parents):
        with suppress(OSError):
            if (folder / MARK).lstat().st_uid == os.geteuid():
                return os.path.realpath(path)
    return None
