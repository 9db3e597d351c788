"""A worktree is on the branch that was meant, starts where it should, and has its local files."""

import shutil
from pathlib import Path

import pytest

from fleetui import launch
from fleetui.launch import Request
from fleetui.launch.workspace.git import commit_of, git
from fleetui.launch.workspace.worktrees import make_worktree, plan_worktree
from fleetui.model.errors import FleetuiError
from fleetui.observe.paths import describe_folder
from tests.support.lab.script import TOOL_FILE
from tests.support.launching import launched, until_idle
from tests.support.looking import rows
from tests.support.waiting import until


def run(folder, *arguments):
    done = git(
        str(folder), "-c", "user.name=Lab", "-c", "user.email=lab@example.invalid", *arguments
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, message):
    run(folder, "commit", "--allow-empty", "--message", message)


@pytest.fixture
def clone(home):
    """Its remote's default branch is `develop`. Its own checkout is on half-done work."""
    run(home, "init", "--initial-branch=develop", "remote")
    commit(remote := home / "remote", "released")
    run(remote, "branch", "main")
    run(remote, "switch", "-c", "REM-1")
    commit(remote, "a colleague's")
    run(remote, "switch", "develop")
    commit(remote, "latest")
    run(home, "clone", "remote", "shop")
    run(home / "shop", "switch", "-c", "half-done")
    commit(home / "shop", "half done")
    return home / "shop"


def planned(folder, action="new", **options):
    return plan_worktree(describe_folder(str(folder)), Request(action=action, **options))


def made(folder, **options):
    worktree = planned(folder, **options)
    assert worktree.check.ok, worktree.check
    make_worktree(describe_folder(str(folder)), worktree)
    assert planned(folder, **options).check.ok, "a launch checks again after making it"
    return Path(worktree.folder.path)


@pytest.mark.parametrize(
    ("options", "branch", "message", "upstream"),
    [
        ({"ticket": "T-1"}, "T-1", "latest", ""),
        ({"ticket": "feat/login"}, "feat/login", "latest", ""),
        ({"ticket": "REM-1"}, "REM-1", "a colleague's", "origin/REM-1"),
        ({"ticket": "T-1", "branch": "fix/it"}, "fix/it", "latest", ""),
        ({"branch": "origin/REM-1"}, "REM-1", "a colleague's", "origin/REM-1"),
        ({"branch": "develop"}, "develop", "latest", "origin/develop"),
        ({"ticket": "T-1", "base": "HEAD"}, "T-1", "half done", ""),
        ({"ticket": "T-1", "base": "origin/main"}, "T-1", "released", ""),
    ],
)
def test_the_branch_and_its_base(clone, options, branch, message, upstream):
    folder = made(clone, **options)
    shown = "--format=%(subject)|%(upstream:short)|%(worktreepath)"
    assert run(folder, "branch", "--list", shown, branch) == f"{message}|{upstream}|{folder}"


def test_with_no_remote_a_ticket_does_not_start_from_another_tickets_work(home):
    run(home, "init", "--initial-branch=stable", "shop")
    assert "no commit" in planned(home / "shop", ticket="T-1").check.detail
    commit(home / "shop", "released")
    commit(first := made(home / "shop", ticket="T-1"), "half done")
    assert "from stable" in planned(first, ticket="T-2").check.detail
    assert run(made(first, ticket="no: branch name"), "log", "--format=%s") == "released"
    assert "--base HEAD" in planned(first, "fork", ticket="T-2").check.fix


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ticket": "T", "base": "--nowhere"}, "knows no branch, tag or commit"),
        ({"ticket": "REM-1", "base": "HEAD"}, "does not contain HEAD"),
        ({"branch": "origin/unfetched"}, "knows no origin/unfetched"),
        ({"branch": "@{-1}"}, "takes no branch"),
        ({"branch": "-f"}, "takes no branch"),
        ({"ticket": "develop/more"}, "beside the branch develop"),
        ({"ticket": "old", "branch": "other"}, "is not on the branch other"),
        ({"ticket": "old", "base": "half-done"}, "does not contain half-done"),
    ],
)
def test_what_cannot_be_honoured_is_refused(clone, options, said):
    made(clone, ticket="old")
    check = planned(clone, **options).check
    assert not check.ok and said in check.detail and check.fix


def test_only_files_that_are_both_included_and_ignored_are_copied(clone, monkeypatch):
    (clone / ".gitignore").write_text(".env*\nlocal/\nbuild/\n")
    (clone / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env*\r\n!.env.prod\r\nlocal/\r\nloose")
    for name in (".env", ".env.prod", "api/.env", "local/a b/키", "build/out", "loose"):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text(name)
    (clone / ".env").chmod(0o600)
    (clone / ".env.link").symlink_to(".env.prod")
    folder = made(made(clone, ticket="T-1"), ticket="T-2")
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {".git", ".env", "api/.env", "local/a b/키"}
    assert (folder / ".env").stat().st_mode & 0o777 == 0o600

    def full_disk(*paths):
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copy2", full_disk)
    with pytest.raises(FleetuiError, match="No space left"):
        made(clone, ticket="T-3")
    assert not folder.with_name("T-3").exists()


def test_a_fork_works_in_a_worktree_of_its_own(lab, harness):
    repo = lab.repo()
    commit(first := lab.worktree(repo, "T-1"), "half done")
    parent = lab.turn(harness, first, "first")
    before = Path(rows()[parent].path).read_bytes()
    options = ("--ticket", "feat/queue", "--worktree", "--prompt", "forked TOOL")
    plan = launched("fork", parent, *options)
    assert (plan["branch"], plan["base"]) == ("feat/queue", "main")
    assert commit_of(plan["cwd"], "HEAD") == commit_of(str(repo), "main")
    asked = lab.shown("forked")
    assert asked.prompts == ["first", "forked TOOL"] and asked.cwd.startswith(plan["cwd"])
    until(Path(plan["cwd"], TOOL_FILE).exists)
    row = until_idle(plan["id"])
    assert (row.cwd, row.ticket) == (plan["cwd"], "feat/queue")
    assert Path(rows()[parent].path).read_bytes() == before and not (first / TOOL_FILE).exists()
    assert launch.plan(Request(action="restart", session="feat/queue")).cwd == plan["cwd"]
