"""Launching from a script: odd surroundings, and programs that are not what they seem."""

import os
import subprocess
import sys

import psutil
import pytest

from fleetui import launch
from fleetui.launch.keepers import start
from fleetui.launch.workspace import programs
from tests.support.command import fleetui
from tests.support.launching import launched
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("harness", ["grok"])


def shell(script, *arguments, cwd):
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "fleetui", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_a_program_that_only_sleeps_is_not_waited_for(lab, harness, monkeypatch):
    monkeypatch.setattr(start, "_WHILE_ASLEEP", 1)
    monkeypatch.setattr(start, "_WHILE_BUSY", 3_600)
    monkeypatch.setattr(programs, "_VERSION_TIMEOUT", 1)
    (program := lab.bin / harness).unlink()
    program.write_text(f'#!/bin/sh\necho "$1" >> {lab.root}/calls\nsleep 3600\n')
    program.chmod(0o700)
    with pytest.raises(launch.LaunchFailed, match="has not opened") as failure:
        launch.start(launch.Request(action="new", harness=harness, cwd=lab.repo()))
    assert (lab.root / "calls").read_text().split() == ["--version", "--no-leader"]
    assert fleetui("stop", failure.value.plan.run).stdout == "stopped\n"
    until(lambda: not lab.processes(), what="nothing to be left over")


def test_a_relative_folder_on_path(lab, harness):
    env = {"PATH": f"bin:{os.defpath}"}
    plan = launched("new", harness, "--cwd", lab.repo(), cwd=lab.root, env=env)
    assert psutil.Process(plan["pid"]).cmdline()[0] == str(lab.bin / harness)


def test_a_closed_standard_input(lab, harness):
    done = shell('"$@" <&-', "new", harness, "--prompt", "first", cwd=lab.repo())
    assert done.returncode == 0, done.stderr
    assert lab.shown("first").prompts == ["first"]


def test_a_shell_whose_folder_has_been_removed(lab, harness):
    for words in (["new", harness], ["continue"]):
        done = shell('mkdir gone && cd gone && rmdir ../gone && "$@"', *words, cwd=lab.home)
        assert done.returncode == 3 and f"{lab.home}/gone" in done.stderr
