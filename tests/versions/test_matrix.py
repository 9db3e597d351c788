"""Listing, `new`, `resume`, state and mirroring, on each release in the version matrix.

The suite runs the oldest and the pinned. `scripts/versions` chooses others.
"""

import os
import re
import shutil

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.measured import lacking, measured_version, read_contract
from tests.support import releases
from tests.support.command import fleetui, fleetui_json
from tests.support.lab import USAGE, codex
from tests.support.launching import launched, until_idle
from tests.support.looking import rows
from tests.support.waiting import until

RELEASES = [
    release
    for word in os.environ.get("RELEASES", "oldest pinned").split()
    for release in releases.chosen(word)
]
pytestmark = pytest.mark.parametrize(("harness", "version"), RELEASES)


@pytest.fixture
def machine(lab, harness, version):
    """The lab, with that release of the harness's CLI."""
    if version != measured_version(harness):
        if not (program := releases.program(harness, version)):
            pytest.skip(f"{harness} {version} is missing: scripts/test, with npm on PATH")
        (lab.bin / harness).unlink()
        (lab.bin / harness).symlink_to(program)
        if harness == "codex":
            codex.run_daemon_from(lab.home, program)
    assert version in lab.run(harness, lab.home, "--version").stdout
    return lab


def only_row(state):
    def look():
        found = list(rows().values())
        return [row.state for row in found] == [state] and found[0]

    return until(look, what=state, every=0.1)


def test_listing_and_state_of_an_agent_started_by_hand(machine, harness, version):
    repo = machine.repo()
    terminal = machine.terminal(harness, repo, "--", "first HANG")
    machine.shown("first")
    assert only_row("working").pid == terminal.pid
    machine.model.release()
    until(lambda: only_row("idle").tokens == USAGE, what="the reply's tokens")
    terminal.submit("second HANG")
    machine.shown("second")
    only_row("working")
    machine.model.release()
    terminal.wait_for("echo: second")
    only_row("idle")
    terminal.submit("APPROVE")
    session = only_row("waiting").id
    terminal.process.kill()
    if harness == "codex" and "--no-daemon" not in lacking(harness, version):
        # Its daemon keeps the turn when the terminal has gone.
        until(lambda: rows()[session].pid not in (None, terminal.pid), what="the daemon to hold it")
        assert fleetui_json("stop", session)["stopped"]
    until(lambda: not any(row.pid for row in rows().values()), what="its end to be seen")

    (row,) = fleetui_json("ls")
    assert (row["harness"], row["cwd"], row["problems"]) == (harness, str(repo), [])
    assert row["title"] in ("first HANG", "Lab session")
    shown = fleetui("log", row["id"], "--full").stdout
    assert "echo: first HANG" in shown and "echo: second HANG" in shown and "unknown" not in shown


def test_new_then_mirroring_then_resume_from_the_store_alone(machine, harness, version):
    repo = machine.repo()
    session = launched("new", harness, "--cwd", repo, "--prompt", "first")["id"]
    until_idle(session)
    until(lambda: rows()[session].mirror == "synced", what="the turn to be stored", every=0.1)
    assert fleetui("stop", session).returncode == 0
    layout = HARNESSES[harness].layout
    shutil.rmtree(machine.home / layout.HOME_FOLDER / layout.FOLDERS[0])

    assert launched("resume", session, "--prompt", "second")["id"] == session
    asked = machine.shown("second")
    assert (asked.prompts, asked.cwd) == (["first", "second"], str(repo))


def test_new_without_a_prompt(machine, harness, version):
    plan = launched("new", harness, "--cwd", machine.repo())
    assert fleetui("send", plan["run"], "first").returncode == 0
    assert machine.shown("first").prompts == ["first"]
    assert only_row("idle").run == plan["run"]


def test_a_switch_to_it_and_a_fork(machine, harness, version, write):
    other = next(name for name in HARNESSES if name != harness)
    before = write(other, machine.repo()).turn("mend the walrus")
    session = launched("switch", before.id, "--to", harness, "--prompt", "carry on")["id"]
    assert "mend the walrus" in str(machine.shown("carry on").body)
    until_idle(session)
    assert launched("fork", session)["id"] not in (None, session)


def test_the_contract_says_which_flags_it_has(machine, harness, version):
    described = machine.run(harness, machine.home, "--help").stdout
    listed = set(re.findall(r"--[\w-]+", described))
    dated = {name for name in read_contract(harness).get("since", ()) if name.startswith("--")}
    assert dated - listed == dated & lacking(harness, version).keys()
