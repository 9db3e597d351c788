"""A git worktree for a ticket, beside its repository: its branch, its base and its local files."""

import os
import shutil
from collections.abc import Iterator

from msgspec import Struct

from fleetui.launch.workspace.git import (
    Branches,
    commit_of,
    contains,
    git,
    is_branch_name,
    short_name,
)
from fleetui.launch.workspace.sites import slug
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import Check, Option, Request
from fleetui.observe.paths import Folder, describe_folder

_INCLUDE = ".worktreeinclude"


class Worktree(Struct, frozen=True):
    """The worktree that a launch asks for, which may not exist yet, and whether it can be had."""

    folder: Folder
    check: Check
    branch: str = ""
    base: str | None = None
    """What a new branch starts from, by the name that a person knows."""
    start: str = ""
    """That base's commit or, for a branch that tracks it, its ref."""
    tracks: bool = False


class _Impossible(Exception):
    """Ends the planning of a worktree, with the failed check that says why."""

    def __init__(self, detail: str, fix: str, option: Option | None = None) -> None:
        self.check = Check("worktree", False, detail, fix, option=option)


def plan_worktree(source: Folder, request: Request) -> Worktree:
    """`source` is any folder of the repository. A base such as `HEAD` is looked up there."""
    folder = source
    try:
        if source.repo is None:
            detail = f"{source.path} is not in a git repository."
            raise _Impossible(detail, "Name one with --cwd.", "cwd")
        branches = Branches(source.repo)
        branch, upstream = _branch(source.repo, branches, request)
        name = slug(request.ticket or branch)
        path = os.path.realpath(f"{source.repo.removesuffix('.git')}-worktrees/{name}")
        folder = Folder(path, os.path.isdir(path), path, source.repo)
        base = _commit(source.path, request.base) if request.base else None
        if describe_folder(path) == folder:
            if request.branch and branches.local.get(branch) != path:
                detail = f"The ticket's worktree, {path}, is not on the branch {branch}."
                raise _Impossible(detail, "Leave out --branch, or use another ticket name.")
            _require_base(path, "HEAD", path, request.base, base)
            return Worktree(folder, _passed(f"It will run in the existing worktree {path}."))
        _require_free(folder, branches, branch)
        on_branch = f"{path} will be a worktree on the branch {branch}"
        if branch in branches.local:
            _require_base(source.path, f"refs/heads/{branch}", branch, request.base, base)
            return Worktree(folder, _passed(f"{on_branch}, which exists."), branch)
        if upstream:
            tracked = short_name(upstream)
            _require_base(source.path, upstream, tracked, request.base, base)
            check = _passed(f"{on_branch}, which tracks {tracked}.")
            return Worktree(folder, check, branch, tracked, upstream, tracks=True)
        default = "" if base else branches.default()
        if not (start := base or commit_of(source.repo, default)):
            raise _Impossible("git finds no commit to start from.", "Make a first commit.")
        named = request.base or short_name(default)
        detail = f"{path} will be a worktree on the new branch {branch}, from {named} ({start:.8})."
        check = _passed(detail)
        if request.action == "fork" and not base and not contains(source.path, start, "HEAD"):
            detail += " That lacks commits of the session that is forked."
            check = Check("worktree", True, detail, "To start from those, use --base HEAD.", True)
        return Worktree(folder, check, branch, named, start)
    except _Impossible as error:
        return Worktree(folder, error.check)


def _passed(detail: str) -> Check:
    return Check("worktree", True, detail)


def _branch(repo: str, branches: Branches, request: Request) -> tuple[str, str | None]:
    """The branch's name, and the ref of the remote's branch that it stands for."""
    name = request.branch or request.ticket or ""
    if request.branch:
        for remote in branches.remotes if name not in branches.local else ():
            if not name.startswith(f"{remote}/"):
                continue
            if name not in branches.remote:
                detail = f"This repository knows no {name}."
                raise _Impossible(detail, f"Run `git fetch {remote}`, or correct --branch.")
            upstream = branches.remote[name]
            return short_name(upstream).removeprefix(f"{remote}/"), upstream
        if not is_branch_name(repo, name):
            raise _Impossible(f"git takes no branch named {name!r}.", "Correct --branch.")
    elif slug(name) in branches.local or not is_branch_name(repo, name):
        name = slug(name)
    return name, branches.on_a_remote(name)


def _commit(folder: str, base: str) -> str:
    if commit := commit_of(folder, base):
        return commit
    detail = f"git knows no branch, tag or commit {base!r}."
    raise _Impossible(detail, "Run `git fetch`, or correct --base.")


def _require_base(folder: str, ref: str, name: str, base: str | None, commit: str | None) -> None:
    """Work that exists is never reset, so a base that it lacks cannot be honoured."""
    if commit and not contains(folder, ref, commit):
        detail = f"{name} exists, and does not contain {base}."
        raise _Impossible(detail, "Leave out --base, or name a new branch and ticket.")


def _require_free(folder: Folder, branches: Branches, branch: str) -> None:
    if os.path.lexists(folder.path):
        detail = f"{folder.path} exists, and is not a worktree of {folder.repo}."
        raise _Impossible(detail, "Move it, or use another ticket name.")
    if where := branches.local.get(branch):
        detail = f"The branch {branch} is checked out in {where}."
        fix = "Use --cwd with that folder; or if it is gone, run `git worktree prune`."
        raise _Impossible(detail, fix)
    for other in branches.local:
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            detail = f"git cannot have a branch {branch} beside the branch {other}."
            raise _Impossible(detail, "Name another with --branch.")


def include_file(source: Folder) -> str | None:
    """The main checkout's list of local files to copy, or else that of the source's worktree."""
    paths = (os.path.join(top, _INCLUDE) for top in (source.repo, source.worktree) if top)
    return next(filter(os.path.isfile, paths), None)


def make_worktree(source: Folder, worktree: Worktree) -> None:
    path, branch = worktree.folder.path, worktree.branch
    # A branch that tracked its base would be pushed to, and pulled from, the default branch.
    tracking = "--track" if worktree.tracks else "--no-track"
    words = [tracking, "-b", branch, path, worktree.start] if worktree.start else [path, branch]
    made = git(source.path, "worktree", "add", *words)
    if made.returncode:
        raise FleetuiError(f"git could not make the worktree: {made.stderr.strip()}")
    if patterns := include_file(source):
        try:
            _copy_included(patterns, path)
        except OSError as error:
            # Left in place, it would pass for a whole one at the next launch.
            git(source.path, "worktree", "remove", "--force", path)
            raise FleetuiError(f"a file in {patterns} could not be copied: {error}") from error


def _copy_included(patterns: str, worktree: str) -> None:
    """Links are not copied or written through, and what the branch has is never replaced."""
    for name in _included(patterns):
        original, copy = os.path.join(os.path.dirname(patterns), name), os.path.join(worktree, name)
        is_plain = os.path.isfile(original) and not os.path.islink(original)
        if is_plain and os.path.realpath(copy) == copy and not os.path.lexists(copy):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copy2(original, copy)


def _included(patterns: str) -> Iterator[str]:
    """As in Claude Code, the files that match one of the patterns and that git also ignores."""
    top = os.path.dirname(patterns)
    matched = git(top, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    if matched.returncode:
        raise OSError(matched.stderr.strip())
    ignored = git(top, "check-ignore", "-z", "--stdin", stdin=matched.stdout)
    return filter(None, ignored.stdout.split("\0"))
