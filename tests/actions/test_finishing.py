"""Closing work out: `finish`, `archive`, `rename`, `assign`, and the user's own commands."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from fleetui.actions.finishing import finish
from fleetui.actions.own_commands import arguments_for
from fleetui.model.errors import Refused, UsageError
from fleetui.model.session import Session
from fleetui.state.context import Context
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import row
from tests.support.repositories import git, repository


@pytest.fixture
def repo(home):
    return repository(home)


@pytest.fixture
def worktree(repo):
    git(repo, "worktree", "add", "-b", "T-1", folder := repo.with_name("T-1"))
    git(folder, "commit", "--allow-empty", "-m", "Work")
    return folder


def test_finish_keeps_the_branch_and_the_conversation_and_uploads_nothing(
    write, each_harness, repo, worktree, context
):
    author = write(each_harness, cwd=worktree).turn("the quince problem")
    assert fleetui("assign", author.id, "T-1").returncode == 0
    (worktree / ".env").write_text("KEY=1")
    asked, written_by = fleetui("finish", "T-1"), time.time()
    assert asked.returncode == 3 and ".env" in asked.stderr and worktree.exists()

    assert fleetui_json("finish", "T-1", "--yes")["ignored"] == [".env"]

    assert not worktree.exists() and "Work" in git(repo, "log", "T-1")
    assert row(author).updated_at <= written_by
    os.utime(author.path, (long_ago := time.time() - 29 * 86_400, long_ago))
    done = row(author)
    assert done.is_hidden and not done.problems and not done.alarm and done.mirror == "off"
    assert [found["id"] for found in fleetui_json("ls", "is:archived")] == [author.id]
    author.path.unlink()  # As the harness does, in time.
    assert "the quince problem" in fleetui("log", "T-1").stdout
    assert context.store.list_all() == {}


def test_a_ticket_is_not_taken_from_a_running_agent(write):
    holder, other = write("claude").turn("a"), write("claude").turn("b")
    assert fleetui("assign", holder.id, "T-1").returncode == 0
    with holder.alive():
        refused = fleetui("assign", other.id, "T-1")
    assert refused.returncode == 3 and holder.id in refused.stderr
    assert fleetui("assign", other.id, "T-1").returncode == 0


def hide_an_untracked_file(worktree):
    git(worktree, "config", "status.showUntrackedFiles", "no")
    (worktree / "notes.txt").write_text("")


def commit_on_no_branch(worktree):
    git(worktree, "switch", "--detach")
    git(worktree, "commit", "--allow-empty", "-m", "Adrift")


def write_in_an_empty_submodule(worktree):
    (worktree / "vendor").mkdir()
    git(worktree, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(worktree, "commit", "-m", "Add a submodule")
    (worktree / "vendor/patch.c").write_text("")


OBSTACLES = {
    "submodules.*vendor": write_in_an_empty_submodule,
    ".gitignore": lambda worktree: (worktree / ".gitignore").write_text("changed"),
    "notes.txt": hide_an_untracked_file,
    "no branch": commit_on_no_branch,
    "locked": lambda worktree: git(worktree, "worktree", "lock", "."),
    "inside it": lambda worktree: git(worktree, "worktree", "add", "-b", "inner", ".env"),
}


@pytest.mark.parametrize("said", OBSTACLES)
def test_finish_refuses_what_would_lose_work(write, worktree, context, said):
    author = write("claude", cwd=worktree).turn("a")
    OBSTACLES[said](worktree)
    with pytest.raises(Refused, match=said):
        finish(context, row(author), None, stop=None)
    assert worktree.exists() and not row(author).archived


def test_finish_refuses_a_main_checkout_and_a_worktree_in_use(write, repo, worktree, context):
    with pytest.raises(Refused, match="main checkout"):
        finish(context, row(write("claude", cwd=repo).turn("a")), None, stop=None)
    author = write("claude", cwd=worktree).turn("a")
    with (
        subprocess.Popen(["cat"], cwd=worktree, stdin=subprocess.PIPE) as user,
        pytest.raises(Refused, match=f"pid {user.pid}"),
    ):
        finish(context, row(author), None, stop=None)
    git(worktree, "update-index", "--assume-unchanged", ".gitignore")
    with pytest.raises(Refused, match=r"agreed to: \.gitignore"):
        finish(context, row(author), [], stop=None)


def test_finish_lists_a_file_whose_changes_git_was_told_to_skip(write, worktree):
    author = write("claude", cwd=worktree).turn("a")
    git(worktree, "update-index", "--skip-worktree", ".gitignore")
    (worktree / ".gitignore").write_text("changed")
    assert fleetui_json("finish", author.id, "--dry-run")["ignored"] == [".gitignore"]
    assert fleetui("finish", author.id).returncode == 3 and worktree.exists()


@pytest.mark.parametrize("harness", ["claude"])
def test_a_ticket_goes_from_new_to_finish(lab, harness):
    options = ("--cwd", lab.repo(), "--ticket", "T", "--worktree", "--trust", "--detach")
    folder = Path(fleetui_json("new", harness, *options, "--prompt", "a", env=lab.env)["cwd"])
    try:
        lab.shown("a")
        (late := folder / "late.txt").write_text("")
        assert fleetui("finish", "T", env=lab.env).returncode == 3
        assert fleetui_json("show", "T", env=lab.env)["pid"]
        late.unlink()
        assert fleetui_json("finish", "T", env=lab.env)["stops"]
    finally:
        fleetui("stop", "T", env=lab.env)
    done = fleetui_json("show", "T", env=lab.env)
    assert (done["state"], done["archived"], folder.exists()) == ("stopped", True, False)


def test_a_row_is_renamed_and_comes_back_from_the_archive_when_it_goes_on(write):
    author = write("codex").turn("its own title")
    for command in (("rename", author.id, "[b]mine"), ("archive", author.id)):
        assert fleetui(*command, "--read-only").returncode == 3
        assert fleetui(*command).returncode == 0
    assert (row(author).title, row(author).is_hidden) == ("[b]mine", True)
    assert [found["id"] for found in fleetui_json("search", "mine")] == [author.id]
    author.stamper.now = time.time() + 1
    author.turn("more")
    fleetui("rename", author.id, "")
    assert (row(author).title, row(author).archived) == ("its own title", False)


def test_archiving_can_be_undone(write):
    author = write("claude").turn("a")
    assert fleetui("archive", author.id).returncode == 0 and row(author).is_hidden
    assert fleetui("archive", author.id, "--undo").returncode == 0
    assert (row(author).archived, row(author).is_hidden) == (False, False)


def command(run):
    return Context.load({"commands": {"own": {"run": run}}}).settings.commands["own"]


def test_a_field_is_one_argument_and_never_code():
    session = Session(harness="claude", id="s", host="h", title="a; rm -rf {id}", branch="-f")
    assert arguments_for(command("gh -t {title} -o jsonpath={.x}{end}"), session) == [
        *("gh", "-t", "a; rm -rf {id}", "-o", "jsonpath={.x}{end}")
    ]
    assert arguments_for(command(["sh", "-c", "echo ${id}", "sh", "{id}"]), session)[2:] == [
        *("echo ${id}", "sh", "s")
    ]
    for run, said in (("git log {branch}", "dash"), ("gh {ticket}", "no ticket")):
        with pytest.raises(Refused, match=said):
            arguments_for(command(run), session)
    for run, said in (("bash -lc 'echo {title}'", "as code"), ("gh {tickt}", "{ticket}")):
        with pytest.raises(UsageError, match=said):
            command(run)
