"""The folders in which harnesses keep sessions."""

import os
import stat
from fnmatch import fnmatchcase
from glob import escape, glob
from typing import Literal

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.state.context import Context
from fleetui.state.folders import RESCUED

HomeKind = Literal["default", "extra", "isolated", "temporary", "rescued"]
OWN_HOMES: dict[HomeKind, str] = {"isolated": "homes", "rescued": RESCUED}
"""fleetui keeps these in its state folder, as `<folder>/<harness>/<name>`."""


class Home(Struct, frozen=True, gc=False, array_like=True):
    """One folder in which one harness keeps sessions, such as `~/.claude`."""

    harness: str
    path: str
    kind: HomeKind

    @property
    def lasts(self) -> bool:
        """Whether a harness can be started in it, today and tomorrow."""
        return self.kind not in ("temporary", "rescued")


def temporary_folder(context: Context) -> str:
    return os.path.realpath(context.env.get("TMPDIR") or "/tmp")


def find_homes(context: Context) -> list[Home]:
    """Every home to watch. The default ones are listed even before they exist."""
    homes: dict[tuple[str, str], Home] = {}
    named = [path for pattern in context.settings.homes for path in glob(pattern)]
    temporary = temporary_folder(context)
    for name, harness in HARNESSES.items():
        found: list[tuple[str, HomeKind]] = [(harness.home(context.env), "default")]
        if is_temporary(name, inherited := found[0][0]):  # fleetui was started by an agent in it.
            usual = harness.home({**context.env, harness.layout.HOME_VARIABLE: ""})
            found = [(usual, "default"), (inherited, "temporary")]
        for pattern in harness.layout.TEMPORARY_HOMES:
            matches = glob(os.path.join(escape(temporary), pattern))
            found += ((path, "temporary") for path in matches if _is_ours(path, temporary))
        for kind, folder in OWN_HOMES.items():
            found += ((path, kind) for path in glob(escape(context.path(folder, name)) + "/*"))
        for path in filter(harness.layout.is_home, named):
            found.append((path, "temporary" if is_temporary(name, path) else "extra"))
        for path, kind in found:
            real = os.path.realpath(path)
            homes.setdefault((name, real), Home(name, real, kind))
    return list(homes.values())


def is_temporary(harness: str, path: str) -> bool:
    """Whether this is a temporary home, or is in one, on whichever machine."""
    patterns = HARNESSES[harness].layout.TEMPORARY_HOMES
    return any(fnmatchcase(path, f"*/{pattern}") for pattern in patterns)


def _is_ours(path: str, shared_folder: str) -> bool:
    """Anyone can plant a folder or a link in the temporary directory."""
    while path != shared_folder:
        try:
            status = os.lstat(path)
        except OSError:
            return False
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
            return False
        path = os.path.dirname(path)
    return True
