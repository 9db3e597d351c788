"""A launch fits the installed release of its CLI, or is refused. tests/versions has real ones."""

import os
import time

import pytest

from fleetui import launch
from fleetui.harnesses.measured import read_contract
from fleetui.state.context import Context
from tests.support.command import fleetui_json
from tests.support.launching import runs

pytestmark = pytest.mark.parametrize("harness", ["codex"])


def install(lab, says, name="codex"):
    """A program that only tells its version."""
    (program := lab.bin / name).unlink(missing_ok=True)
    program.write_text(f"#!/bin/sh\necho '{says}'\n")
    program.chmod(0o700)
    return program


def planned(lab, context=None, **options):
    folder = lab.root / "work/shop"
    cwd = folder if folder.exists() else lab.repo()
    return launch.plan(launch.Request(action="new", harness="codex", cwd=cwd, **options), context)


@pytest.mark.parametrize(
    ("says", "has_flag"),
    [
        ("codex-cli 0.155.1", False),
        ("codex-cli 0.156.0", True),
        ("codex-cli 1.2.0-alpha.3", True),
        ("Now using node v0.12.1\ncodex-cli 0.144.5", False),
        ("codex-cli 0.0.0", True),
        ("", True),
    ],
)
def test_a_flag_is_passed_only_where_it_exists(lab, harness, says, has_flag):
    install(lab, says)
    plan = planned(lab)
    assert (plan.ok, "--no-daemon" in plan.argv) == (True, has_flag)


def test_a_release_that_cannot_work_is_refused_before_it_starts(lab, harness):
    install(lab, "codex-cli 0.20.0")
    plan = fleetui_json("new", "codex", "--cwd", lab.repo(), code=3)
    (failed,) = (check for check in plan["checks"] if not check["ok"])
    assert read_contract("codex")["minimum"] in failed["detail"] and "npm install" in failed["fix"]
    assert not runs()
    report = fleetui_json("doctor", code=1)
    assert [check["detail"] for check in report["checks"] if not check["ok"]] == [failed["detail"]]


def test_an_argument_that_the_release_lacks_is_refused(lab, harness):
    install(lab, "codex-cli 0.146.1")
    (failed,) = planned(lab, extra=("--approve-for-me",)).failures
    assert failed.detail == "Codex is 0.146.1, and --approve-for-me came in 0.147.0."


def test_an_upgrade_behind_a_shim_is_noticed(lab, harness, context):
    (version := lab.root / "version").write_text("codex-cli 0.20.0")
    install(lab, f"'$(cat {version})'")
    assert not planned(lab).ok
    version.write_text("codex-cli 0.160.0")
    for entry in os.scandir(context.path("cache", "versions")):
        os.utime(entry, (0, time.time() - 120))
    assert planned(lab).ok


@pytest.mark.parametrize(("command", "has_flag"), [("wrapper", False), ("newer/codex", True)])
def test_a_profiles_wrapper_is_taken_to_run_the_one_on_path(lab, harness, command, has_flag):
    install(lab, "codex-cli 0.20.0")
    (lab.bin / "newer").mkdir()
    profiles = {"own": {"command": str(install(lab, "codex-cli 0.160.0", command))}}
    plan = planned(lab, Context.load({"profiles": profiles}), profile="own")
    assert (plan.ok, "--no-daemon" in plan.argv) == (True, has_flag)
