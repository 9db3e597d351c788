"""The folders in which harnesses keep sessions, as the settings and the environment name them."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from glob import escape, glob
from typing import Literal

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import confine
from fleetui.harnesses.harness import Harness
from fleetui.state.context import Context
from fleetui.state.folders import RESCUED

HomeKind = Literal["default", "extra", "isolated", "temporary", "rescued"]
OWN_HOMES: dict[HomeKind, str] = {"isolated": "homes", "rescued": RESCUED}
"""fleetui keeps these in its state folder, as `<folder>/<harness>/<name>`."""
FolderIdentity = tuple[int, int]
"""A device and an inode, which are the same by whatever path a folder is reached."""


class Home(Struct, frozen=True, gc=False, array_like=True):
    """One folder in which one harness keeps sessions, such as `~/.claude`."""

    harness: str
    path: str
    kind: HomeKind
    owner: int | None = None
    """For another user's home or a container's, the only user whose files are read in it."""

    @property
    def lasts(self) -> bool:
        """Whether what is in it today will be there tomorrow."""
        return self.kind not in ("temporary", "rescued")

    @property
    def is_usable(self) -> bool:
        """Whether fleetui may write sessions to it, and start a harness in it."""
        return self.lasts and self.owner is None


def temporary_folder(context: Context) -> str:
    return os.path.realpath(context.env.get("TMPDIR") or "/tmp")


def named_homes(context: Context, users: Collection[int] = ()) -> list[Home]:
    """The homes that no process has to point to, but for the rescued ones.

    The default ones are listed even before they exist. `users` are those besides our own whose
    folders in the temporary directory count.
    """
    homes: dict[tuple[str, str], Home] = {}
    matches = [path for pattern in context.settings.homes for path in glob(pattern)]
    profiles = context.settings.profiles.values()
    for name, harness in HARNESSES.items():
        for home in (
            *_default_homes(context, harness),
            *_temporary_homes(harness, temporary_folder(context), {os.getuid(), *users}),
            *_own_homes(context, name, "isolated"),
            *(Home(name, path, "extra") for path in map(harness.home_of, profiles) if path),
            *(home for path in matches for home in _homes_at(harness, path)),
        ):
            if homes.setdefault((name, home.path), home) is home:
                confine(home.path, home.owner)
    return list(homes.values())


def rescued_homes(context: Context) -> list[Home]:
    return [home for name in HARNESSES for home in _own_homes(context, name, "rescued")]


class RescuedHomes:
    """The rescued homes, which may be thousands. Each change returns those that came or went."""

    def __init__(self, context: Context) -> None:
        self.by_path: dict[str, Home] = {}
        self._context = context
        self._harnesses: dict[str, str] = {}
        """By the folder that holds their rescued homes."""

    def list_again(self) -> set[Home]:
        self._harnesses = {
            os.path.realpath(self._context.path(RESCUED, name)): name for name in HARNESSES
        }
        before = set(self.by_path.values())
        self.by_path = {home.path: home for home in rescued_homes(self._context)}
        return before.symmetric_difference(self.by_path.values())

    def follow(self, changed: Iterable[str]) -> set[Home]:
        """Look only at these paths."""
        differing = set()
        for path in changed:
            folder, name = os.path.split(path)
            if folder not in self._harnesses or name.startswith("."):
                continue
            if path not in self.by_path and os.path.isdir(path):
                home = Home(self._harnesses[folder], os.path.realpath(path), "rescued")
                if self.by_path.setdefault(home.path, home) is home:
                    differing.add(home)
            elif path in self.by_path and not os.path.lexists(path):
                differing.add(self.by_path.pop(path))
        return differing


def is_temporary(harness: str, path: str) -> bool:
    """Whether this is one of an SDK's temporary homes, or is in one, on whichever machine."""
    patterns = HARNESSES[harness].layout.TEMPORARY_HOMES
    return any(fnmatchcase(path, f"*/{pattern}") for pattern in patterns)


def identity_of(path: str) -> FolderIdentity | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _default_homes(context: Context, harness: Harness) -> list[Home]:
    name, inherited = harness.name, harness.home(context.env)
    if not is_temporary(name, inherited):
        return [Home(name, inherited, "default")]
    # fleetui was started by an agent in a temporary home.
    usual = harness.home({**context.env, harness.layout.HOME_VARIABLE: ""})
    return [Home(name, usual, "default"), Home(name, inherited, "temporary")]


def _temporary_homes(harness: Harness, folder: str, users: Collection[int]) -> Iterator[Home]:
    for pattern in harness.layout.TEMPORARY_HOMES:
        for path in glob(os.path.join(escape(folder), pattern)):
            if (owner := _sole_owner(path, folder)) in users:
                yield Home(harness.name, path, "temporary", None if owner == os.getuid() else owner)


def _own_homes(context: Context, harness: str, kind: HomeKind) -> list[Home]:
    folder = os.path.realpath(context.path(OWN_HOMES[kind], harness))
    try:
        with os.scandir(folder) as children:
            return [
                Home(harness, os.path.realpath(child) if child.is_symlink() else child.path, kind)
                for child in children
                if not child.name.startswith(".")
            ]
    except OSError:
        return []


def _homes_at(harness: Harness, match: str) -> Iterator[Home]:
    """The home that a glob in `homes` has matched, and any that an SDK nests in that folder."""
    try:
        path, link, owner = os.path.realpath(match), os.lstat(match), os.stat(match).st_uid
    except OSError:
        return
    ours = (0, os.geteuid())
    if link.st_uid not in (*ours, owner):
        return  # One user's link to another's folder.
    paths = [path]
    for pattern in harness.layout.TEMPORARY_HOMES:
        outer, _, inner = pattern.partition("/")
        if inner and fnmatchcase(os.path.basename(path), outer):
            nested = glob(os.path.join(escape(path), inner))
            paths += (folder for folder in nested if _sole_owner(folder, path) == owner)
    for folder in filter(harness.layout.is_home, paths):
        kind: HomeKind = "temporary" if is_temporary(harness.name, folder) else "extra"
        yield Home(harness.name, folder, kind, None if owner in ours else owner)


def _sole_owner(path: str, shared_folder: str) -> int | None:
    """Who owns each folder down to this one. Anyone can plant a link in a temporary directory."""
    owners = set()
    while path != shared_folder:
        try:
            status = os.lstat(path)
        except OSError:
            return None
        owners.add(status.st_uid if stat.S_ISDIR(status.st_mode) else None)
        path = os.path.dirname(path)
    return owners.pop() if len(owners) == 1 else None
