"""What a session's recorded cwd is on this host: a real path, a worktree and a repository."""

import os
from fnmatch import fnmatchcase
from typing import NamedTuple

from fleetui import system
from fleetui.model.text import is_encodable, printable


class Folder(NamedTuple):
    """A session's working folder on this host, and the git checkout that it is in."""

    path: str
    exists: bool
    worktree: str | None = None
    repo: str | None = None
    """The main checkout, or the bare repository. None for a worktree whose link is broken."""


def on_host(path: str, path_map: dict[str, str]) -> str:
    """Translate a path that was recorded in a container."""
    for inside in sorted(path_map, key=len, reverse=True):
        prefix = inside.rstrip("/")
        if (path + "/").startswith(prefix + "/"):
            return path_map[inside].rstrip("/") + path[len(prefix) :]
    return path


def as_recorded(path: str, path_map: dict[str, str]) -> list[str]:
    """This path, and each that stands for it in a container."""
    return [path, *(on_host(path, {outside: inside}) for inside, outside in path_map.items())]


def matches(cwd: str, pattern: str) -> bool:
    """A glob covers the folders that it matches, and everything inside them."""
    pattern = pattern.removesuffix("/**").rstrip("/")
    return fnmatchcase(cwd, pattern) or fnmatchcase(cwd, pattern + "/*")


def describe_folder(path: str) -> Folder:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        return Folder(path, exists=False)
    real = top = system.real_path(path)
    if not is_encodable(real):
        return Folder(printable(path), exists=True)
    # An empty .git folder, as a killed sandbox leaves, is no repository.
    while not (os.path.isfile(marker := f"{top}/.git") or os.path.exists(f"{marker}/HEAD")):
        if top == "/":
            return Folder(real, exists=True)
        top = os.path.dirname(top)
    return Folder(real, True, top, top if os.path.isdir(marker) else _linked_repository(marker))


def _linked_repository(marker: str) -> str | None:
    worktree = os.path.dirname(marker)
    link = _first_line(marker).removeprefix("gitdir: ")
    git_folder = os.path.join(worktree, link)
    if not link or not os.path.isdir(git_folder):
        return None
    common = _first_line(os.path.join(git_folder, "commondir"))
    if not common:
        return worktree  # A submodule.
    return system.real_path(os.path.join(git_folder, common)).removesuffix("/.git")


def _first_line(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.readline(4096).strip()
