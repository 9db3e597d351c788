"""What a worktree holds that its repository's default branch does not."""

import os

from fleetui.launch.workspace.git import Branches, git, short_name
from fleetui.model.errors import FleetuiError
from fleetui.model.worktree import ChangedFile, WorktreeChanges

_SUBMODULE = "160000 "
"""Its mode in the index."""


def read_changes(worktree: str, *, with_commits: bool = False) -> WorktreeChanges:
    """`with_commits` also lists the files that its commits have changed."""
    base = Branches(worktree).default()
    ahead = git(worktree, "rev-list", "--count", f"{base}..HEAD").stdout.strip()
    changes = WorktreeChanges(uncommitted_in(worktree), int(ahead or 0), short_name(base))
    if with_commits and changes.ahead:
        diff = ("diff", "--name-status", "--no-renames", "-z", f"{base}...HEAD", "--")
        fields = git(worktree, *diff).stdout.split("\0")
        changes.committed = [*map(ChangedFile, fields[0:-1:2], fields[1::2])]
    return changes


def uncommitted_in(worktree: str) -> list[ChangedFile]:
    return _status(worktree)


def filled_submodules(worktree: str) -> list[str]:
    """git reports no file in one that was never initialised."""
    staged = _output(worktree, "ls-files", "--stage", "-z").split("\0")
    names = (line.partition("\t")[2] for line in staged if line.startswith(_SUBMODULE))
    folders = {name: os.path.join(worktree, name) for name in names}
    return [
        name for name, folder in folders.items() if os.path.isdir(folder) and os.listdir(folder)
    ]


def unseen_by_git(worktree: str) -> list[str]:
    """What removing the worktree would delete, though git calls it clean.

    That is its ignored files, and those whose changes git has been told to overlook.
    """
    ignored = (file.path for file in _status(worktree, "--ignored=matching") if file.how == "!!")
    tagged = _output(worktree, "ls-files", "-v", "-z").split("\0")
    overlooked = (name[2:] for name in tagged if name[:1] == "S" or name[:1].islower())
    return [*ignored, *(name for name in overlooked if os.path.lexists(f"{worktree}/{name}"))]


def _status(worktree: str, *options: str) -> list[ChangedFile]:
    # The options overrule settings that would hide changes.
    always = (
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
        "--ignore-submodules=none",
    )
    lines = _output(worktree, "-c", "core.fsmonitor=false", "status", *always, *options)
    return [ChangedFile(line[:2].strip(), line[3:]) for line in lines.split("\0") if line]


def _output(worktree: str, *arguments: str) -> str:
    if (done := git(worktree, *arguments)).returncode:
        raise FleetuiError(f"git cannot read {worktree}: {done.stderr.strip()}")
    return done.stdout
