"""The macOS side of `fleetui.system`, and all that rests on it."""

import errno
import fcntl
import json
import os
import plistlib
import subprocess
from pathlib import Path
from unicodedata import normalize

import pytest

from fleetui import launch, system
from fleetui.engine import inputs, view
from fleetui.files import write_atomically
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.claude.layout import project_key
from fleetui.harnesses.launching import LOGIN_HOME, LaunchCall
from fleetui.launch import self_test
from fleetui.launch.workspace.sites import site_for
from fleetui.observe.live.processes import SystemProcess
from fleetui.observe.paths import describe_folder
from fleetui.state.context import Context
from tests.support.command import fleetui
from tests.support.looking import rows
from tests.support.waiting import until

CLAUDE = HARNESSES["claude"]
DECOMPOSED, COMPOSED = normalize("NFD", "café-한글"), normalize("NFC", "café-한글")


def planned(action, **options):
    return launch.plan(launch.Request(action=action, **options))


def test_an_agents_states_show_with_no_proc_and_no_events_for_open_files(
    mac, lab, harness, monkeypatch
):
    monkeypatch.setattr(inputs, "_TICKS_BETWEEN_SWEEPS", 10**6)
    seen = {}
    engine = view.watch(
        Context.load(), lambda update: seen.update((row.id, row) for row in update.changed)
    )

    def shows(state):
        return until(lambda: [row for row in [*seen.values()] if row.state == state], what=state)[0]

    try:
        terminal = lab.terminal(harness, lab.repo(), "--", "first HANG")
        lab.shown("first")
        row = shows("working")
        assert (row.pid, row.tty) == (terminal.pid, os.readlink(f"/proc/{terminal.pid}/fd/0"))
        lab.model.release()
        terminal.wait_for("echo: first")
        shows("idle")
        terminal.submit("APPROVE")
        shows("waiting")
    finally:
        engine.stop()
        engine.finished.result()


def test_one_listing_gives_every_terminal(mac):
    ours, parent = SystemProcess(os.getpid()), SystemProcess(os.getppid())
    calls = mac.tool("ps", f"printf '%5d ttys003\\n%5d ??     \\n' {ours.pid} {parent.pid}")
    assert (ours.tty, parent.tty) == ("/dev/ttys003", None)
    assert len(calls.read_text().splitlines()) == 1


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize(("on_disk", "recorded"), [(DECOMPOSED, COMPOSED), ("Shop", "shop")])
def test_two_spellings_are_one_folder(mac, lab, harness, write, on_disk, recorded):
    folder = lab.repo(on_disk, trusted=False)
    other = mac.also_found_as(folder, folder.with_name(recorded))
    session = write(harness, other).turn("first")
    assert rows()[session.id].cwd == str(folder)
    for given in (folder, other):
        plan = planned("continue", cwd=str(given), trust=True)
        assert (plan.ok, plan.id, plan.cwd) == (True, session.id, str(folder))


def test_claude_records_trust_and_projects_by_the_composed_name(mac, context, home):
    (folder := home / DECOMPOSED).mkdir()
    site = site_for(context, CLAUDE, describe_folder(str(folder)))
    trusting = CLAUDE.launching.with_trust("", CLAUDE.launching.untrusted(site))
    assert list(json.loads(trusting)["projects"]) == [str(home / COMPOSED)]
    (home / ".claude.json").write_text(trusting)
    assert CLAUDE.launching.untrusted(site) is None
    assert project_key(f"/{DECOMPOSED}") == "-caf----"


def test_a_home_keeps_the_spelling_that_names_its_keychain_item(mac, home):
    (real := home / "dotfiles/claude").mkdir(parents=True)
    (home / "work-account").symlink_to(real)
    (isolated := home / "isolated").mkdir()
    (isolated / LOGIN_HOME).symlink_to(real)
    spelled, folder = f"{home}/work-account/", describe_folder(str(home))
    by_variable = Context.load(env={**os.environ, "CLAUDE_CONFIG_DIR": spelled})
    by_profile = Context.load({"profiles": {"work": {"env": {"CLAUDE_CONFIG_DIR": spelled}}}})
    for context in (by_variable, by_profile, Context.load({"homes": [spelled]})):
        site = site_for(context, CLAUDE, folder, str(real))
        assert (site.home, site.env["CLAUDE_CONFIG_DIR"]) == (str(real), spelled)
        site = site_for(context, CLAUDE, folder, str(isolated))
        env = CLAUDE.launching.environment(site, LaunchCall(None))
        assert env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] == spelled


@pytest.mark.parametrize("harness", ["claude"])
def test_a_locked_keychain_is_refused_with_its_fix(mac, lab, harness, monkeypatch):
    repo, path = str(lab.repo()), lab.home / ".claude.json"
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"oauthAccount": {"id": "1"}}))
    mac.tool("security", "exit 0")
    assert planned("new", harness=harness, cwd=repo).ok
    calls = mac.tool("security", "exit 36")
    (failed,) = planned("new", harness=harness, cwd=repo).failures
    assert (failed.name, "security unlock-keychain" in failed.fix) == ("login", True)
    assert set(calls.read_text().splitlines()) == {"show-keychain-info"}


@pytest.mark.parametrize(
    ("kernels", "given", "expected"),
    [
        ("Anas-MacBook.local", "", "Anas-MacBook.local"),
        ("dhcp-10-4-1-77.office.example", "", "Anas-MacBook.local"),
        ("build-7", "build-7", "build-7"),
    ],
)
def test_the_hosts_name_does_not_follow_the_network(mac, monkeypatch, kernels, given, expected):
    mac.tool("scutil", f'[ $2 = LocalHostName ] && echo Anas-MacBook || echo "{given}" | grep .')
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Darwin", kernels, "", "", "")))
    monkeypatch.delenv("FLEETUI_HOST")
    assert Context.load().settings.host == expected


def test_a_state_folder_that_was_made_for_the_settings(home):
    folder = home / "Library/Application Support/fleetui"
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text('theme = "light"\n')
    for made in (folder, *folder.parents[:4]):
        made.chmod(0o755)
    shared = {"FLEETUI_STATE_DIR": str(folder), "FLEETUI_CONFIG": f"{folder}/config.toml"}
    shared["PATH"] = "/nowhere"
    done = fleetui("doctor", env=shared)
    assert (done.returncode, "other users can open it" in done.stdout) == (1, True)
    (home / "Library").chmod(0o700)  # As macOS makes it.
    assert fleetui("doctor", env=shared).returncode == 0


def test_a_last_copy_goes_past_the_drives_cache(mac, home, context, monkeypatch):
    write_atomically(f"{home}/kept", [b"turn"])
    assert mac.fully_synced == [(home / "kept").stat().st_ino, home.stat().st_ino]
    assert context.database.query("PRAGMA fullfsync") == [(1,)]

    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "as on a network share")

    synced = []
    monkeypatch.setattr(fcntl, "fcntl", unsupported)
    monkeypatch.setattr(os, "fsync", synced.append)
    system.flush_to_disk(7)
    assert synced == [7]


def test_the_self_test_passes_and_notices_what_does_not_work(mac, context, monkeypatch):
    def failed():
        checks = list(self_test.self_test(context))
        assert [check.name for check in checks] == ["pty", "watch", "locks"]
        return [check.name for check in checks if not check.ok]

    assert failed() == []
    monkeypatch.setattr(self_test, "_PATIENCE", 2)
    monkeypatch.setattr(self_test, "_IN_A_PTY", "print('size 80 24')")
    monkeypatch.setattr(system, "reports_open_files", lambda: True)
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    assert failed() == ["pty", "watch", "locks"]


def test_the_launchd_unit_starts_a_node_with_its_variables(home):
    unit = plistlib.loads((Path(__file__).parents[2] / "deploy/fleetui-node.plist").read_bytes())
    for folder in (".local/bin", "Library/Logs", "Library/Application Support/fleetui"):
        (home / folder).mkdir(parents=True)
    (program := home / ".local/bin/fleetui").write_text('#!/bin/sh\necho "$* $FLEETUI_FLEET" >&2\n')
    program.chmod(0o700)
    as_launchd_has_it = {"HOME": str(home), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    subprocess.run(unit["ProgramArguments"], env=as_launchd_has_it, check=True)
    (home / folder / "node.env").write_text("FLEETUI_FLEET=redis://cache\n")
    subprocess.run(unit["ProgramArguments"], env=as_launchd_has_it, check=True)
    assert (home / "Library/Logs/fleetui-node.log").read_text() == "node \nnode redis://cache\n"
