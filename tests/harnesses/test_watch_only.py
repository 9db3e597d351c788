"""A harness that can only be watched breaks no command."""

import json
import os
import subprocess
import sys

import pytest

from fleetui.cli.commands import COMMANDS
from tests.support.lab.terminal import Terminal
from tests.support.waiting import until
from tests.support.watch_only import write_session

pytestmark = pytest.mark.slow

ID = "0a1b2c3d-0000-4000-a000-000000000000"
PROGRAM = [sys.executable, "-m", "tests.support.watch_only"]

WORKING = [
    *(
        "ls",
        f"show {ID}",
        f"log {ID}",
        f"log {ID} --view raw",
        "search shopping",
        "events",
        "check",
    ),
    *("doctor", "doctor --probe", "config", "completion bash", "recover", "demo ls"),
    *("mirror sync --yes", "mirror repair --yes", "mirror prune --older-than 0s --yes"),
    *("report", f"wait {ID} --until unknown", f"archive {ID}", f"rename {ID} x", f"assign {ID} T"),
]
ONLY_WATCHED = [
    *("new jotter", f"resume {ID}", "continue --harness jotter", f"fork {ID}", f"restart {ID}"),
    *("switch {claude} --to jotter", f"mirror sync {ID} --yes", f"mirror repair {ID} --yes"),
    f"mirror restore {ID} --yes",
]
DECLINED = [
    *(f"attach {ID}", f"peek {ID}", f"send {ID} yes", f"stop {ID}", f"ack {ID}", "hosts"),
    *(f"move {ID} --to build-2", f"switch {ID} --to claude --dry-run", f"mirror rm {ID} --yes"),
    *(f"approve {ID}", f"deny {ID}", f"interrupt {ID}"),
    *(f"log {ID} --view resume", f"finish {ID}"),
]


@pytest.fixture(autouse=True)
def claude(home, write, monkeypatch, request):
    """One Jotter session and one of Claude Code's. Returns the second's id."""
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    author = write("claude").turn("Fix the totals")
    write_session(home, ID, author.cwd, "The shopping list")
    monkeypatch.chdir(author.cwd)
    return author.id


def run(command):
    done = subprocess.run(
        [*PROGRAM, *command.split()], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr and "usage:" not in done.stderr, done.stderr
    return done


def rows():
    return {row["id"]: row for row in json.loads(run("ls --json").stdout)}


def test_every_command_is_tried():
    tried = {command.split()[0] for command in (*WORKING, *ONLY_WATCHED, *DECLINED, "node")}
    assert tried == {name for group in COMMANDS.values() for name in group}


@pytest.mark.parametrize("command", WORKING)
def test_it_does_not_stop_a_command(command):
    done = run(command)
    assert done.returncode == 0, done.stderr or done.stdout


@pytest.mark.parametrize("command", ONLY_WATCHED)
def test_what_it_cannot_do_is_refused_for_that_reason(command, claude):
    done = run(command.format(claude=claude))
    assert done.returncode == 3
    assert "can only watch Jotter" in done.stdout + done.stderr


@pytest.mark.parametrize("command", DECLINED)
def test_other_commands_end_without_a_crash(command):
    assert run(command).returncode in (0, 1, 2, 3)


def test_its_row_claims_no_state_and_its_entries_can_be_read():
    row = rows()[ID]
    assert (row["harness"], row["title"], row["state"]) == (
        "jotter",
        "The shopping list",
        "unknown",
    )
    assert "The shopping list" in run(f"log {ID}").stdout


def test_another_harness_can_still_be_launched(claude):
    plan = json.loads(run(f"resume {claude} --dry-run --json").stdout)
    assert plan["argv"][-2:] == ["--resume", claude]


def test_a_node_mirrors_the_others_and_publishes_it(home, claude, redis_url, monkeypatch):
    temporary = home.parent / "tmp/jotter-1"
    write_session(home.parent / "tmp", "passing", home, "In a temporary home")
    (home.parent / "tmp/.jotter").rename(temporary)
    monkeypatch.setenv("FLEETUI_FLEET", redis_url)
    monkeypatch.setenv("FLEETUI_MIRROR_ALL", "true")
    monkeypatch.setenv("FLEETUI_AUTO_REPAIR", "true")
    with subprocess.Popen([*PROGRAM, "node"]) as node:
        try:
            until(lambda: node.poll() is not None or rows()[claude]["mirror"] == "synced")
            with monkeypatch.context() as laptop:
                for variable in ("HOME", "TMPDIR"):
                    laptop.setenv(variable, str(home / "laptop"))
                laptop.setenv("FLEETUI_HOST", "laptop")
                until(lambda: node.poll() is not None or ID in rows())
            assert node.poll() is None
        finally:
            node.terminate()
    assert "failed" not in run("events").stdout
    assert not (home / ".local/state/fleetui/fleetui.log").exists()


def test_the_dashboard_lists_it(home):
    terminal = Terminal(PROGRAM, home, os.environ)
    try:
        terminal.wait_for("The shopping list")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    finally:
        terminal.close()
