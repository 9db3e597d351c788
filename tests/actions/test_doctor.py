"""`fleetui doctor`, on the real CLIs and on ones that have changed."""

import os
import shutil

import pytest

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.contract import load_contract
from tests.support.command import fleetui, fleetui_json
from tests.support.offline import can_unshare
from tests.support.servers import RedisServer

probes = pytest.mark.skipif(not can_unshare(), reason="allow user namespaces, for `unshare`")


def checks(report, name, about=None):
    named = [check for check in report["checks"] if check["name"] == name]
    return [check for check in named if about in (None, check["about"])]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def only_on_path(home, monkeypatch):
    """Make a shell script the only harness on PATH."""
    folder = home.parent / "programs"
    folder.mkdir()
    for tool in filter(None, map(shutil.which, ("unshare", "sandbox-exec", "true", "readlink"))):
        (folder / os.path.basename(tool)).symlink_to(tool)
    monkeypatch.setenv("PATH", str(folder))

    def install(name, script):
        (folder / name).write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && echo 99.1.0 && exit\n{script}'
        )
        (folder / name).chmod(0o755)

    return install


@probes
def test_the_probe_agrees_with_the_real_clis_and_leaves_their_homes_alone(lab):
    lab.turn("codex", lab.repo(), "first")
    elsewhere = {"FLEETUI_STATE_DIR": str(lab.root / "state")}
    before, requests = contents(lab.home), len(lab.model.requests)

    report = fleetui_json("doctor", "--probe", env=elsewhere)

    assert [check for check in report["checks"] if check["warning"] or not check["ok"]] == []
    for name in HARNESSES:
        rows = [row for row in load_contract(name).rows if row.can_be_probed]
        assert len(checks(report, "probe", name)) == len(rows) > 0
    assert "1 session" in checks(report, "home", "codex")[0]["detail"]
    assert (contents(lab.home), len(lab.model.requests)) == (before, requests)
    assert not list((lab.root / "tmp").glob("fleetui-probe-*"))


def test_the_log_is_named_and_its_recent_lines_are_no_problem(only_on_path, context):
    path = context.path(log.NAME)

    def said():
        report = fleetui_json("doctor")
        [check] = [check for check in report["checks"] if path in check["detail"]]
        assert check["ok"] and not check["warning"]
        return check["detail"]

    assert "empty" in said()
    log.failure("a repair", "the store is full")
    assert "recent lines" in said()
    os.utime(path, (0, 0))
    assert "recent lines" not in said()


def test_a_missing_cli_is_a_note_with_its_install_line(only_on_path):
    done = fleetui("doctor")
    assert done.returncode == 0
    assert all(harness.launching.INSTALL in done.stdout for harness in HARNESSES.values())


@probes
def test_a_newer_cli_is_a_note_until_the_probe_finds_a_difference(only_on_path):
    only_on_path("grok", "echo Hello")
    logged_in = {"XAI_API_KEY": "made-up"}
    (version,) = checks(fleetui_json("doctor", env=logged_in), "version")
    assert version["warning"] and "99.1.0" in version["detail"]

    probed = checks(fleetui_json("doctor", "--probe", env=logged_in, code=1), "probe")
    assert 'continue with no session: exits 0, saying "Hello"' in [
        check["detail"] for check in probed if not check["ok"]
    ]


@probes
def test_a_probed_cli_has_no_network_and_none_of_the_users_environment(only_on_path, home):
    seen = home.parent / "seen"
    only_on_path("grok", f'{{ readlink /proc/self/ns/net; echo "$HOME $XAI_API_KEY"; }} > {seen}')
    fleetui("doctor", "--probe", env={"XAI_API_KEY": "the-users-own"})
    network, environment = seen.read_text().splitlines()
    assert network.startswith("net:") and network != os.readlink("/proc/self/ns/net")
    assert str(home) not in environment and "the-users-own" not in environment


def test_without_a_way_to_stay_offline_nothing_is_probed(only_on_path, home):
    only_on_path("grok", f"echo > {home}/started")
    for tool in ("unshare", "sandbox-exec"):
        (home.parent / "programs" / tool).unlink(missing_ok=True)
    (refusal,) = checks(fleetui_json("doctor", "--probe", code=1), "probe")
    assert not refusal["ok"] and not (home / "started").exists()


def test_every_problem_is_listed_with_its_fix(only_on_path, home):
    only_on_path("codex", "")
    (home / ".grok").write_text("not a folder")
    (home / "store.db").write_text("not a database, and long enough to have a header" * 9)
    settings = ("--store", f"sqlite:///{home}/store.db", "--logs", f"{home}/*.log")
    report = fleetui_json("doctor", *settings, code=1)
    failed = [check for check in report["checks"] if not check["ok"]]
    assert [(check["about"], check["name"]) for check in failed] == [
        ("codex", "login"),
        ("grok", "home"),
        ("fleetui", "store"),
    ]
    assert all(check["fix"] for check in failed)
    assert checks(report, "logs")[0]["warning"]


def test_a_redis_that_evicts_only_what_expires_is_a_warning(redis_server, request):
    with RedisServer("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru") as server:
        request.getfixturevalue("only_on_path")  # Not before the server's program has been found.
        report = fleetui_json("doctor", "--store", server.url())
    [check] = [check for check in checks(report, "store") if "volatile-lru" in check["detail"]]
    assert check["ok"] and check["warning"] and "noeviction" in check["fix"]
