"""What a user may not read, enter or write is named. Root runs these with its overrides off."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.permissions
_BOUND = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []


def fleetui(*arguments):
    command = [*_BOUND, sys.executable, "-m", "fleetui", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def failures(*arguments):
    report = json.loads(fleetui(*arguments, "--json").stdout)
    return {check["name"]: check["detail"] for check in report["checks"] if not check["ok"]}


@pytest.fixture
def restrict():
    """Set a mode until the test ends, so that its folder can be removed."""
    paths = []
    yield lambda path, mode: (paths.append(path), path.chmod(mode))
    for path in paths:
        path.chmod(0o700)


def test_a_folder_that_cannot_be_read(write, home, restrict):
    hidden, seen = write("claude", cwd=home / "a").turn("a"), write("claude").turn("b")
    restrict(hidden.path.parent, 0)
    done = fleetui("ls")
    assert seen.id[:8] in done.stdout
    assert f"{hidden.path.parent} cannot be read: Permission denied" in done.stderr


def test_a_transcript_that_cannot_be_read_is_not_an_empty_one(write, each_harness, restrict):
    session = write(each_harness).turn("a")
    restrict(session.path, 0)
    (row,) = json.loads(fleetui("ls", "--json").stdout)
    assert "Permission denied" in " ".join(row["problems"]) and not row["empty"]
    restrict(session.path, 0o600)
    assert "a" in json.loads(fleetui("ls", "--json").stdout)[0]["title"]


def test_a_launch_in_a_folder_or_a_home_that_is_closed(write, home, restrict):
    session = write("claude").turn("a")
    restrict(home / "work", 0)
    restrict(session.home, 0o500)
    failed = failures("resume", session.id, "--dry-run")
    assert failed["cwd"] == f"This user cannot enter {home}/work."
    assert failed["home"] == f"This user cannot write to {session.home}."


def test_doctor_names_a_home_and_a_log_that_cannot_be_read(write, home, restrict):
    (log := home / "worker.log").write_text("")
    restrict(log, 0)
    restrict(write("codex").turn("a").home, 0)
    failed = failures("doctor", "--logs", log)
    assert f"{home}/.codex" in failed["home"] and str(log) in failed["logs"]


def test_a_state_folder_that_cannot_be_made(home, restrict):
    (home / ".local").mkdir()
    restrict(home / ".local", 0o500)
    done = fleetui("ls")
    assert done.returncode and "Traceback" not in done.stderr
    assert "Permission denied" in done.stderr and f"{home}/.local" in done.stderr
