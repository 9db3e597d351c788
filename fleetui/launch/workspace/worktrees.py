"""A git worktree for a ticket, beside its repository."""

import os
import subprocess

from fleetui.launch.workspace.sites import slug
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import Check
from fleetui.observe.paths import Folder, describe_folder

_TIMEOUT = 600


def git(folder: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    # Inside a hook, these variables name another repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    try:
        return subprocess.run(
            command,
            env={name: value for name, value in os.environ.items() if name not in elsewhere},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def plan_worktree(source: Folder, ticket: str) -> tuple[Folder, Check]:
    """The ticket's worktree, which may not exist yet, and whether it can be had."""
    if source.repo is None:
        detail = f"{source.path} is not in a git repository."
        return source, Check("worktree", False, detail, "Name one with --cwd.", option="cwd")
    branch = slug(ticket)
    path = os.path.realpath(f"{source.repo.removesuffix('.git')}-worktrees/{branch}")
    folder = Folder(path, os.path.isdir(path), path, source.repo)
    if describe_folder(path) == folder:
        return folder, Check("worktree", True, f"The ticket already has the worktree {path}.")
    if os.path.lexists(path):
        detail = f"{path} exists, and is not a worktree of {source.repo}."
        return folder, Check("worktree", False, detail, "Move it, or use another ticket name.")
    head = git(source.path, "rev-parse", "--verify", "HEAD")
    if head.returncode:
        detail = f"git finds no commit to start from: {head.stderr.strip()}"
        return folder, Check("worktree", False, detail, "Make a first commit.")
    where = git(source.path, "branch", "--list", "--format=%(worktreepath)", branch).stdout.strip()
    if where:
        detail = f"The branch {branch} is checked out in {where}."
        fix = "Use --cwd with that folder; or if it is gone, run `git worktree prune`."
        return folder, Check("worktree", False, detail, fix)
    return folder, Check("worktree", True, f"{path} will be a worktree on the branch {branch}.")


def make_worktree(source: str, path: str) -> None:
    """Its branch has its name, and is made from the source's HEAD if it does not exist."""
    branch = os.path.basename(path)
    exists = git(source, "branch", "--list", branch).stdout
    made = git(source, "worktree", "add", *([path, branch] if exists else ["-b", branch, path]))
    if made.returncode:
        raise FleetuiError(f"git could not make the worktree: {made.stderr.strip()}")
