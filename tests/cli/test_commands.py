"""The command line's own behaviour: help, exit codes, JSON, and what it imports."""

import json
import os
import subprocess
import sys

import pytest
import shtab

from fleetui import log
from fleetui.cli import run_here
from fleetui.cli.commands import COMMANDS
from fleetui.cli.parser import parse
from tests.support.command import fleetui, fleetui_json

NAMES = [name for group in COMMANDS.values() for name in group]
PROMISED_FIELDS = {
    *("harness", "id", "host", "cwd", "title", "ticket", "state", "pid", "authority", "mirror"),
    *("missing_in_store", "missing_locally", "at_risk", "tokens", "cost_usd", "evidence"),
}


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_with_examples(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    assert f"examples:\n  fleetui {name}" in capsys.readouterr().out


def test_with_no_sessions_it_says_where_it_looked(home):
    done = fleetui("ls")
    assert (done.returncode, done.stdout) == (0, "")
    assert str(home / ".codex") in done.stderr and "fleetui demo" in done.stderr
    assert fleetui_json("ls") == []


def test_a_session_has_the_promised_fields(write):
    author = write("grok").turn("a")
    (listed,) = fleetui_json("ls")
    assert listed.keys() >= PROMISED_FIELDS
    assert listed == fleetui_json("show", author.id[:6].upper())
    assert list(listed["tokens"]) == ["input", "output", "cache_read", "cache_write"]


def test_a_name_that_fits_none_or_several(write):
    ids = [f"abcdef0{last}-0000-4000-a000-000000000000" for last in "12"]
    for harness, id in zip(("claude", "grok"), ids, strict=True):
        write(harness, id=id).turn("a")
    several, none = fleetui("show", "abc"), fleetui("show", "zzz")
    assert several.returncode == 2 and all(id in several.stderr for id in ids)
    assert none.returncode == 3 and "fleetui ls" in none.stderr
    assert fleetui_json("show", "abc", "--harness", "grok")["id"] == ids[1]


def test_a_mistyped_command_is_bad_usage():
    done = fleetui("resum")
    assert done.returncode == 2 and "did you mean `resume`" in done.stderr


def test_events_are_one_object_a_line_and_can_be_followed(context):
    context.events.record("store.down", None, "first")
    command = [sys.executable, "-m", "fleetui", "events", "--follow", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        first = json.loads(follower.stdout.readline())
        context.events.record("store.up", None, "second")
        second = json.loads(follower.stdout.readline())
        follower.terminate()
    assert first.keys() >= {"time", "kind", "harness", "id", "host", "detail"}
    assert (first["detail"], second["detail"]) == ("first", "second")


@pytest.mark.parametrize("words", [["--verbose", "ls"], ["mirror", "sync", "--verbose"]])
def test_verbose_begins_with_the_end_of_the_log(context, words):
    for number in range(60):
        log.failure("some work", f"failure {number}")
    shown = [line for line in fleetui(*words).stderr.splitlines() if "some work" in line]
    assert [line.split()[-1] for line in shown] == [str(number) for number in range(10, 60)]
    assert "some work" not in fleetui("ls").stderr


def test_verbose_goes_on_with_what_this_process_logs(context, capsys, monkeypatch):
    monkeypatch.setattr(log, "listeners", [])
    assert run_here(context, parse(["config", "--verbose"])) == 0
    log.failure("some work", "it failed")
    assert capsys.readouterr().err.endswith("some work: it failed\n")


def test_completion_knows_every_command():
    script = fleetui("completion", "bash").stdout
    assert all(f"_shtab_fleetui_{name}_" in script for name in NAMES)


@pytest.mark.parametrize("shell", shtab.SUPPORTED_SHELLS)
def test_completion_is_made_for_each_shell_that_is_offered(shell):
    """shtab fails on choices that are given as a dict."""
    done = fleetui("completion", shell)
    assert (done.stderr, "resume" in done.stdout) == ("", True)


def test_looking_changes_nothing_in_a_home(write, each_harness):
    author = write(each_harness).turn("hello")

    def files():
        return {path: path.stat().st_mtime_ns for path in author.home.rglob("*")}

    before = files()
    for command in (["ls"], ["check"], ["log", author.id], ["search", "hello"], ["events"]):
        assert fleetui(*command).returncode == 0
    assert files() == before


@pytest.mark.parametrize("command", [["ls"], ["search", "hello"], ["check"]])
def test_a_quick_command_imports_nothing_slow(write, command):
    write("claude").turn("hello")
    fleetui(*command)
    imports = fleetui(*command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"textual", "pydantic", "asyncio", "claude_agent_sdk", "genai_prices"}


def test_a_closed_pipe_is_no_error(write):
    write("claude").turn("a")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fleetui", "ls", "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
