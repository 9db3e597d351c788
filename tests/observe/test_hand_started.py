"""What is made of an agent that a person started: its parent, its pane and its end."""

import subprocess
import sys
import time

import psutil
import pytest

from fleetui import system
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.codex.layout import LOCKS
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import SystemProcess
from fleetui.observe.live.shells import is_a_plain_parent
from fleetui.state.sightings import ProcessId, Sighting, Sightings
from tests.support.looking import row

GONE = 2**22 + 1


@pytest.mark.parametrize(
    ("command", "is_plain"),
    [
        ("-zsh", True),
        ("/bin/bash --norc", True),
        ("sh -c claude", True),
        ("tmux new claude", True),
        ("sh ./in-a-box.sh", False),
        ("bwrap --ro-bind / / claude", False),
        ("firejail claude", False),
    ],
)
def test_which_parents_are_plain(command, is_plain):
    assert is_a_plain_parent(command.split()) is is_plain


@pytest.mark.parametrize(("wrapper", "is_confined"), [([], False), (["unshare", "-Urm"], True)])
def test_a_sandbox_that_leaves_no_parent_is_seen(wrapper, is_confined):
    if wrapper and system.IS_MAC:
        wrapper = ["sandbox-exec", "-p", "(version 1)(allow default)(deny network*)"]
    argv = [*wrapper, sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        assert system.may_be_confined(process.pid) is is_confined
        process.communicate(b"\n")


@pytest.mark.parametrize(
    ("command", "pane"),
    [
        ("claude", "%7"),
        ("claude attach 12ab", "%7"),
        ("claude -p hello", None),
        ("claude --output-format stream-json", None),
        ("grok --print hello", None),
    ],
)
def test_a_headless_child_is_not_given_its_parents_pane(monkeypatch, command, pane):
    monkeypatch.setattr(system, "terminal_of", lambda *_: "/dev/ttys001")  # As macOS answers.
    process = SystemProcess(psutil.Process().pid)
    process.argv, process.environment = command.split(), lambda: {"TMUX_PANE": "%7"}
    assert process.tmux_pane == pane


@pytest.mark.parametrize(
    ("how", "in_mid_turn", "wanted"),
    [
        ("tidily", False, ("stopped", False, False)),
        ("untidily", False, ("stopped", False, False)),
        ("untidily", True, ("failed", True, False)),
        ("tidily, before a boot", False, ("stopped", False, True)),
        ("untidily, before a boot", True, ("failed", True, True)),
    ],
)
def test_the_end_of_a_servers_only_program(write, context, how, in_mid_turn, wanted):
    booted = psutil.boot_time()
    author = write("codex", stamper=EntryStamper(now=booted - 600)).turn("One")
    if in_mid_turn:
        author.prompt("Two")
    if how.startswith("untidily"):
        (author.home / LOCKS).mkdir()
        (author.home / LOCKS / f"{author.id}.lock").touch()
    agent = ProcessId(GONE, booted - 700 if "boot" in how else time.time() - 1)
    ref, places = SessionRef("codex", author.id), {"tmux": agent, "pane": agent}
    sighting = Sighting(ref=ref, agent=agent, home=str(author.home), ends_its_pane=True, **places)
    Sightings(context.database).keep(ref, sighting)
    found = row(author)
    assert (found.state, found.crashed, found.cut_off) == wanted
