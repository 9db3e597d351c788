"""Where sessions are, and who is writing them."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.reading import Facts
from fleetui.observe.live import processes
from fleetui.observe.live.status import is_unread
from fleetui.observe.live.writers import Writer
from tests.support.command import fleetui
from tests.support.looking import row, rows


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def worktree(home):
    git("init", home / "shop")
    git("-C", home / "shop", "commit", "--allow-empty", "-m", "start")
    git("-C", home / "shop", "worktree", "add", home / "trees" / "t-1")
    return home / "trees" / "t-1"


@pytest.mark.slow
def test_a_session_has_its_worktree_and_repository(write, each_harness, home, worktree):
    author = write(each_harness, cwd=worktree / "src").turn("a")
    session = row(author)
    assert (session.worktree, session.repo) == (str(worktree), str(home / "shop"))
    shutil.rmtree(home / "shop")
    assert row(author).problems == ("Its folder is no longer a git worktree.",)
    shutil.rmtree(worktree)
    assert row(author).problems == ("Its folder no longer exists.",)


def test_each_session_is_under_its_own_real_cwd(write, each_harness, home):
    names = ["a-b", "a/b", "한글", "나라", "two words 🎉", "long/" * 60 + "x"]
    authors = {str(home / name): write(each_harness, cwd=home / name).turn("a") for name in names}
    (home / "link").symlink_to(home / "a-b")
    linked, found = write(each_harness, cwd=home / "link").turn("a"), rows()
    assert {cwd: found[author.id].cwd for cwd, author in authors.items()} == {
        cwd: cwd for cwd in authors
    }
    assert found[linked.id].cwd == str(home / "a-b")


def test_one_id_in_two_homes_is_one_row_that_names_both(write, each_harness, home):
    author = write(each_harness).turn("a")
    shutil.copytree(author.home, home / "other")
    fuller = write(each_harness, id=author.id, harness_home=home / "other").turn("b")
    (session,) = rows(homes=str(home / "oth*")).values()
    assert session.path == str(fuller.path)
    assert str(author.home) in session.problems[0]


def test_what_is_no_session_is_skipped(write, home):
    claude, codex, grok = (write(name).turn("a") for name in ("claude", "codex", "grok"))
    for path in (
        claude.home / "history.jsonl",
        claude.path.with_suffix("") / "subagents/model-calls/calls.jsonl.record",
        claude.path.parent / "gone/subagents/agent-1.jsonl",
        codex.home / "history.jsonl",
        grok.path.parent.parent / "prompt_history.jsonl",
        grok.home / "sessions/%2Fdeleted/prompt_history.jsonl",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"type": "user", "uuid": "u"}\n')
    os.mkfifo(claude.path.with_name(EntryStamper().uuid() + ".jsonl"))
    (claude.path.parent / "loop").symlink_to(claude.path.parent / "loop")
    (claude.path.parent / "back").symlink_to(claude.home)
    (codex.home / "sessions" / "back").symlink_to(codex.home / "sessions")
    found = rows()
    assert found.keys() == {claude.id, codex.id, grok.id}
    assert [(one.subagents, one.problems) for one in found.values()] == [(0, ())] * 3


def test_only_our_own_temporary_homes_count(write, home, monkeypatch):
    temporary = Path(os.environ["TMPDIR"])
    python = write("claude", harness_home=temporary / "claude-resume-a").turn("a")
    nested = temporary / "claude-resume-b/.claude/claude-resume-c"
    typescript = write("claude", harness_home=nested).turn("a")
    write("claude", harness_home=home / "elsewhere").turn("a")
    (temporary / "claude-resume-link").symlink_to(home / "elsewhere")
    assert {id: one.temporary for id, one in rows().items()} == {
        python.id: True,
        typescript.id: True,
    }
    someone_else = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: someone_else)
    assert rows() == {}


def test_the_states_of_a_live_agent(write, each_harness):
    author = write(each_harness).turn("a")
    with author.alive():
        assert (row(author).state, row(author).pid) == ("idle", os.getpid())
        author.prompt("b")
        assert row(author).state == "working"
        assert row(author, stall_after=0).state == "stalled"
        call = author.call("run", "rm x", needs_approval=True)
        assert row(author).state == "waiting"
        author.result(call, "")
        assert row(author).state == "working"
        author.limit(time.time() + 3600)
        assert row(author).state == "limited"
        author.prompt("c")
    assert (row(author).state, row(author).pid) == ("stopped", None)


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_limit_has_its_reset_time(write, harness):
    author, resets_at = write(harness), (time.time() // 3600 + 2) * 3600
    author.prompt("a")
    author.limit(resets_at)
    assert (row(author).state, row(author).resets_at) == ("limited", resets_at)


def test_a_registry_whose_pid_was_reused_is_not_a_writer(write):
    claude, codex, grok = (write(name).turn("a") for name in ("claude", "codex", "grok"))
    left_behind = {
        claude.home / "sessions/1.json": {
            "pid": os.getpid(),
            "sessionId": claude.id,
            "procStart": "1",
        },
        codex.home / f"thread-writer-locks/{codex.id}.lock": "",
        grok.home / "active_sessions.json": [
            {"session_id": grok.id, "pid": os.getpid(), "opened_at": "2020-01-01T00:00:00Z"}
        ],
    }
    for path, content in left_behind.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    assert [one.state for one in rows().values()] == ["stopped"] * 3


def test_a_writer_in_another_pid_namespace_is_unknown(write):
    author = write("claude").turn("a")
    record = {"pid": 7, "sessionId": author.id, "procStart": "1", "pidDomain": "linux:0:pid:[1]"}
    (author.home / "sessions").mkdir(exist_ok=True)
    (author.home / "sessions/7.json").write_text(json.dumps(record))
    assert (row(author).state, row(author).pid) == ("unknown", None)


@contextmanager
def silent_agent(author, harness, *arguments):
    """A process with the harness's name that has registered nothing."""
    script = Path(os.environ["TMPDIR"], harness)
    script.write_text("print(flush=True); input()")
    command = [sys.executable, script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=author.cwd, **pipes) as process:
        process.stdout.readline()
        yield process


def test_an_agent_with_no_registry_is_never_stopped(write, each_harness, home):
    old, named = (
        write(each_harness, stamper=EntryStamper(now=time.time() - 500)).turn("a") for _ in "12"
    )
    with silent_agent(named, each_harness, "--resume", named.id) as process:
        fresh = write(each_harness).turn("a")
        elsewhere = write(each_harness, cwd=home / "other").turn("a")
        found = rows()
    assert found[named.id].pid == process.pid
    assert [found[one.id].state for one in (fresh, old, elsewhere)] == [
        "unknown",
        "stopped",
        "stopped",
    ]
    assert row(fresh).state == "stopped"


def test_a_registry_that_names_an_old_session_leaves_the_new_one_unknown(write, monkeypatch):
    old = write("claude").turn("a")
    monkeypatch.chdir(old.cwd)
    with old.alive():
        new = write("claude", stamper=EntryStamper(now=time.time() + 5)).turn("after /clear")
        assert row(new).state == "unknown"


def test_the_only_copy_shows_when_it_will_be_cleaned_up(write):
    author = write("claude", stamper=EntryStamper(now=time.time() - 28 * 86_400)).turn("a")
    session = row(author)
    assert (session.expires_at, session.at_risk) == (session.updated_at + 30 * 86_400, False)
    assert fleetui("check").returncode == 0
    assert fleetui("check", "--expect", author.cwd).returncode == 1
    (author.home / "settings.json").write_text('{"cleanupPeriodDays": 90}')
    assert not row(author, expect=author.cwd).at_risk


@pytest.mark.parametrize(("days", "expected"), [(6.99, True), (7.01, False)])
def test_an_answer_is_unread_for_seven_days(days, expected):
    facts, writer = Facts(turn="closed", active_at=1e9), Writer(7, started=1e9 - 60)
    assert is_unread(facts, writer, looked_at=0, now=1e9 + days * 86_400) is expected


def test_the_process_table_may_have_grown_for_a_moment_after_a_new_pid(monkeypatch):
    table = processes.ProcessTable()

    def may_have_grown(at, last_pid):
        monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: at))
        monkeypatch.setattr("fleetui.system.last_pid", lambda: last_pid)
        return table.may_have_grown()

    assert may_have_grown(100, "7")
    assert may_have_grown(102, "7"), "the new process may still turn into an agent"
    assert not may_have_grown(104, "7")
    assert may_have_grown(105, "8")
    assert not may_have_grown(200, "8")
    assert may_have_grown(300, None) and may_have_grown(400, None), "the system does not say"
