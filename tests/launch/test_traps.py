"""Launches that the bare CLIs get wrong, or that must not be refused."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from fleetui import launch
from tests.support.lab.codex import edit_toml
from tests.support.launching import launched, runs, until_idle
from tests.support.looking import rows
from tests.support.waiting import until


def test_a_torn_last_line_in_a_folder_with_a_long_odd_name(lab, harness):
    repo = lab.repo("-상점 🙂 '$(x)'/" + "deep" * 55)
    session = lab.turn(harness, repo, "first")
    with open(rows()[session].path, "a") as transcript:
        transcript.write('{"type": "cut sh')
    assert launched("continue", "--cwd", repo, "--prompt", "second")["id"] == session
    assert lab.shown("second").prompts == ["first", "second"]


def test_a_prompt_too_long_for_a_command_line(lab, harness):
    launched_plan = launch.start(
        launch.Request(
            action="new", harness=harness, cwd=str(lab.repo()), prompt="word " * 30_000 + "the end"
        )
    )
    assert len(" ".join(launched_plan.argv)) < 1_000
    assert "the end" in json.dumps(until(lab.requests)[0].body)


@pytest.mark.parametrize("harness", ["codex"])
def test_a_prompt_is_never_a_shell_command(lab, harness):
    repo = lab.repo()
    launched("new", harness, "--cwd", repo, "--prompt", "!touch pwned")
    assert lab.shown("!touch pwned") and not (repo / "pwned").exists()


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize("options", [(), ("--isolate",)])
def test_a_home_that_was_never_set_up_with_only_a_key_in_the_environment(lab, harness, options):
    repo = lab.repo()
    (state := lab.home / ".claude.json").unlink()
    shutil.rmtree(lab.home / ".claude")
    plan = launched("new", harness, "--cwd", repo, "--trust", "--prompt", "first", *options)
    assert lab.shown("first").prompts == ["first"]
    assert "setup" in [check["name"] for check in plan["checks"] if check["warning"]]
    assert state.exists() == (not options)


@pytest.mark.parametrize("harness", ["claude"])
def test_one_id_in_two_other_projects(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    original = Path(rows()[session].path)
    (twin := original.parent.with_name("-elsewhere")).mkdir()
    shutil.copy(original, twin)
    launched("resume", session, "--cwd", lab.repo("third"), "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]


@pytest.mark.parametrize("harness", ["codex"])
def test_a_compressed_rollout(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    plain = Path(rows()[session].path)
    Path(f"{plain}.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    plain.unlink()
    launched("resume", session, "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]


@pytest.mark.parametrize(
    ("harness", "table", "key"),
    [("codex", "features", "daemon_auto_start"), ("grok", "cli", "use_leader")],
)
def test_no_shared_process_takes_the_session(lab, harness, table, key):
    with edit_toml(lab.home / f".{harness}/config.toml") as settings:
        settings[table][key] = True
    plan = launched("new", harness, "--cwd", lab.repo(), "--prompt", "first")
    assert until_idle(plan["id"]).pid == plan["pid"]
    commands = [word for process in lab.processes() for word in process.cmdline()]
    assert "leader" not in commands and "app-server" not in commands


@pytest.mark.parametrize("action", [("restart",), ("switch", "--to", "codex")])
def test_racing_restarts_or_switches_leave_one_agent(lab, action):
    old = launched("new", "grok", "--cwd", lab.repo(), "--prompt", "first")
    until_idle(old["id"])
    command = [sys.executable, "-m", "fleetui", *action, old["id"], "--prompt", "second"]
    racers = [subprocess.Popen(command, stdin=subprocess.DEVNULL) for _ in range(5)]
    assert 0 in [racer.wait() for racer in racers]
    assert len([run for run in runs() if run.ended_at is None]) == 1
