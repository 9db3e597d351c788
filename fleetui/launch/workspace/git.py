"""Running git, and asking it about a repository's branches. Nothing here reaches a remote."""

import os
import subprocess

_TIMEOUT = 600
_USUAL_DEFAULTS = ("main", "master", "trunk")


def git(folder: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    # Inside a hook, these variables name another repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    try:
        return subprocess.run(
            command,
            env={name: value for name, value in os.environ.items() if name not in elsewhere},
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def commit_of(folder: str, ref: str) -> str | None:
    found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return None if found.returncode else found.stdout.strip()


def contains(folder: str, ref: str, commit: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", commit, ref).returncode == 0


def is_branch_name(folder: str, name: str) -> bool:
    """git expands a name such as `@{-1}`, so only one that comes back unchanged counts."""
    return name != "@" and git(folder, "check-ref-format", "--branch", name).stdout == f"{name}\n"


class Branches:
    """A repository's branches, and its remotes' as they were last fetched."""

    def __init__(self, repo: str) -> None:
        self._repo = repo
        self.local: dict[str, str] = {}
        """By name, the worktree in which each is checked out, if any."""
        self.remote: dict[str, str] = {}
        """By a name such as `origin/main`, the ref. That of `origin/HEAD` is its target."""
        self.remotes = sorted(git(repo, "remote").stdout.split(), key=lambda name: name != "origin")
        fields = "--format=%(refname)%00%(symref)%00%(worktreepath)"
        for line in git(repo, "for-each-ref", fields, "refs/heads", "refs/remotes").stdout.split(
            "\n"
        ):
            ref, _, rest = line.partition("\0")
            target, _, worktree = rest.partition("\0")
            if ref.startswith("refs/heads/"):
                self.local[short_name(ref)] = worktree
            elif ref.startswith("refs/remotes/"):
                self.remote[short_name(ref)] = target or ref

    def on_a_remote(self, branch: str) -> str | None:
        found = (self.remote.get(f"{remote}/{branch}") for remote in self.remotes)
        return next(filter(None, found), None)

    def default(self) -> str:
        """The ref of the default branch: the remote's own word, or else the usual name."""
        configured = git(self._repo, "config", "init.defaultBranch").stdout.split()
        for name in ("HEAD", *configured, *_USUAL_DEFAULTS):
            if ref := self.on_a_remote(name):
                return ref
            if name in self.local:
                return f"refs/heads/{name}"
        return git(self._repo, "symbolic-ref", "--quiet", "HEAD").stdout.strip() or "HEAD"


def short_name(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")
