"""Acting on other hosts, through a real sshd."""

import re
import sys
from contextlib import closing
from pathlib import Path

import pytest

import fleetui
from fleetui import log
from fleetui.actions.relay import RelayRequest
from fleetui.actions.remote import RemoteOperator
from fleetui.engine.view import past_events
from fleetui.files import private_folder
from fleetui.model.dialogs import NO_DIALOG
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.plan import LaunchRefused, Request
from fleetui.model.session import Session
from tests.support.lab.script import TOOL_FILE
from tests.support.lab.terminal import Terminal
from tests.support.waiting import until

AWKWARD = "-x 'quoted' \"$(touch owned)\" `touch owned`; ../ --store"


@pytest.fixture
def fleet(fleet_at, postgres_url):
    return fleet_at(postgres_url, store=postgres_url, auto_repair=False)  # A person repairs here.


@pytest.fixture
def hosts(fleet, sshd):
    sshd.join(*(pair := (fleet.host("a"), fleet.host("b"))))
    return pair


@pytest.fixture
def labs(fleet, sshd, lab):
    """Two hosts with the real CLIs, and a repository on each, at different paths."""
    other = lab.another()
    a, b = fleet.host("a", lab.env), fleet.host("b", other.env)
    a.repo, b.repo = lab.repo(), other.repo()
    sshd.join(a, b)
    a.node(), b.node()
    return a, b


def test_a_dropped_batch_is_one_alert_and_a_row_and_a_repair_from_another_host(
    fleet, sshd, lab, webhook
):
    fleet.settings["alerts"] = webhook.url
    sshd.join(a := fleet.host("a", lab.env), b := fleet.host("b"))
    a.node(), b.node()
    prompts = ["first", "second", "third"]
    service = lab.sdk_turns(lab.repo(), prompts, fleetui.open_store(fleet.url), fail_turns=[2])

    until(lambda: webhook.messages)
    assert b.row(service.id, mirror="dropped").host == "a"
    assert b.run("check").returncode == 1
    done = b.run("mirror", "repair", service.id, "--yes")
    assert done.returncode == 0, done.stderr
    b.row(service.id, mirror="synced")
    until(lambda: len(webhook.messages) > 1)
    assert webhook.titles == ["dropped on a", "cleared: dropped on a"]
    [audit] = [event for event in past_events(b.context) if event.kind == "audit"]
    assert audit.host == "a" and "@b" in audit.detail and "repair" in audit.detail


def test_a_session_moves_between_hosts_with_its_history(labs, lab, harness):
    a, b = labs
    session = lab.turn(harness, a.repo, "said first")
    a.json("resume", session, "--detach", "--prompt", "said on a")
    lab.shown("said on a")
    b.row(session, state="idle")
    refusal = b.run("resume", session, "--detach", "--cwd", b.repo)
    assert refusal.returncode == 3 and "a is running this session" in refusal.stderr

    assert b.run("move", session, "--to", "b", "--cwd", "/nowhere").returncode == 3
    assert a.rows()[session].pid, "a move that cannot work stops nothing"
    moved = b.json("move", session, "--to", "b", "--cwd", b.repo)
    assert (moved["host"], moved["id"]) == ("b", session)

    a.row(session, host="b", state="idle")
    assert a.run("send", session, "said on b TOOL").returncode == 0
    shown = lab.shown("said on b")
    assert re.findall("said (first|on a|on b)", " ".join(shown.prompts)) == [
        "first",
        "on a",
        "on b",
    ]
    until((b.repo / TOOL_FILE).exists)
    assert a.rows()[session].cwd == str(b.repo)


@pytest.mark.parametrize("harness", ["claude"])
def test_the_commands_follow_a_session_to_its_host(labs, lab, sshd, harness):
    sshd.require_terminals()
    a, b = labs
    started = b.json("new", harness, "--on", "a", "--cwd", a.repo, "--detach", "--prompt", AWKWARD)
    assert AWKWARD in lab.shown("quoted").prompt
    session = started["id"]
    b.row(session, host="a", state="idle")

    assert "quoted" in b.run("peek", session).stdout
    assert "quoted" in b.run("log", session).stdout
    command = [sys.executable, "-m", "fleetui", "attach", session]
    with closing(Terminal(command, b.repo, b.env)) as terminal:
        terminal.wait_for("quoted")
        terminal.submit("typed through ssh")
        lab.shown("typed through ssh")

    assert b.run("stop", session, "--read-only").returncode == 3
    assert b.json("restart", session, "--detach")["pid"] != started["pid"]
    assert b.json("stop", session, "--store", b.env["FLEETUI_STORE"])["stopped"]
    assert all(re.fullmatch(r"fleetui relay [\w+/=]+", line) for line in sshd.commands)
    assert not list(lab.root.rglob("owned"))


@pytest.mark.parametrize("harness", ["codex"])
def test_the_dashboards_operator_works_on_another_host(labs, lab, harness):
    a, b = labs
    # A session of `codex exec` would never ask for approval.
    session_id = a.json("new", harness, "--cwd", a.repo, "--detach", "--prompt", "said first")["id"]
    lab.shown("said first")
    b.row(session_id, state="idle")
    a.json("stop", session_id)
    operator, request = RemoteOperator(b.context, "a"), Request(action="resume", session=session_id)
    assert operator.plan(request).ok and operator.start(request).host == "a"
    with pytest.raises(LaunchRefused, match="already running"):
        operator.start(request)

    session, screens = b.row(session_id, state="idle"), []
    following = operator.follow(session, screens.append)
    operator.send(session, "said from b")
    until(lambda: screens and screens[-1] and "said from b" in screens[-1].text)
    following.close()
    operator.send(session, "APPROVE", expected=NO_DIALOG)
    dialog = until(lambda: operator.dialog(session))
    with pytest.raises(Refused, match="on a: another dialog"):
        operator.decide(session, "approve", "0badc0de")
    assert operator.decide(session, "approve", dialog.id) == dialog
    until((a.repo / "lab-approved").exists)
    operator.press(session, list("HANG"))
    operator.send(session, "")
    lab.shown("HANG")
    assert until(lambda: operator.interrupt(session))
    operator.stop(session)
    assert operator.row(session.ref).state == "stopped"
    assert operator.change_copies("sync", session, None, True).outcome == "unchanged"
    assert {coverage.kind for coverage in operator.copy_map(session, True).copies} == {
        "lasting",
        "store",
    }
    with pytest.raises(Refused, match="on a: nothing of this session is lost"):
        operator.accept_loss(session)


@pytest.mark.parametrize("harness", ["claude"])
def test_the_dashboards_keys_work_on_another_hosts_rows(labs, lab, sshd, harness):
    sshd.require_terminals()
    a, b = labs
    dropped = a.write(sdk=True).turn("has a hole", "1").turn("two", "2").turn("three", "3")
    a.store(dropped, skip=['"two"'])
    a.json("new", harness, "--cwd", a.repo, "--detach", "--prompt", "said on a")
    b.row(dropped.id, host="a", mirror="dropped")
    with closing(Terminal([sys.executable, "-m", "fleetui"], b.repo, b.env)) as dashboard:
        for awaited, keys in (
            ("p repair", "p"),
            ("y Repair", "y"),
            ("Both copies hold", "g2"),
            ("echo: said on a", "a"),
        ):
            dashboard.wait_for(awaited)
            dashboard.press(keys)
        until(lambda: "TRUE COPY" not in dashboard.text and "said on a" in dashboard.text)
        dashboard.submit("typed through ssh")
        lab.shown("typed through ssh")
        dashboard.press("\x1d")
        dashboard.wait_for("TRUE COPY")


def test_a_prefix_that_fits_sessions_on_two_hosts_acts_on_neither(hosts):
    a, _ = hosts
    for host in hosts:
        author = host.write(id=f"abcd{host.name * 4}-0000-4000-8000-000000000000").turn("hi", "hi")
        host.watch(is_node=True)
    a.row(author.id)
    done = a.run("stop", "abcd")
    assert done.returncode == 2 and "matches 2 sessions" in done.stderr


def test_copies_that_diverged_between_hosts_are_settled_as_the_row_says(hosts):
    a, b = hosts
    author = a.write().turn("shared", "1")
    b.copy(author).turn("said on b", "2")
    author.turn("said on a", "2")
    a.watch(is_node=True), b.watch(is_node=True)
    step = b.row(author.id, authority="diverged").next_step
    for command, host in zip(re.findall("`fleetui (.*?)`", step), "ab", strict=True):
        done = b.run(*command.replace("HOST", host).split())
        assert done.returncode == 0, done.stdout + done.stderr
    b.row(author.id, authority="both", mirror="synced")
    logs = {name == author.id: b.run("log", name).stdout for name in b.rows()}
    assert "said on a" in logs[True] and "said on b" in logs[False]


def test_our_settings_are_not_sent_along(hosts, sshd):
    a, b = hosts
    author = a.write().turn("hello", "hi")
    flags = ("--fleet", b.env["FLEETUI_FLEET"], "--host=other", "--on", "a")
    assert b.json("show", *flags, author.id)["host"] == "a"
    [command] = sshd.commands
    assert RelayRequest.unpack(command.split()[-1]).argv == ["show", author.id, "--json"]


def test_verbose_on_another_host_shows_that_hosts_log(hosts, sshd):
    a, b = hosts
    author = a.write().turn("hello", "hi")
    Path(private_folder(a.context.settings.state_dir), log.NAME).write_text("a line of a's log\n")
    done = b.run("show", author.id, "--on", "a", "--verbose")
    assert (done.returncode, done.stderr) == (0, "a line of a's log\n")
    assert RelayRequest.unpack(sshd.commands[-1].split()[-1]).version == 2


@pytest.mark.parametrize("name", ["-oProxyCommand=touch owned", "a;touch owned", "me@a", "$(x)"])
def test_a_name_from_the_server_never_reaches_ssh(hosts, sshd, name):
    session = Session(harness="claude", id="one", host=name)
    with pytest.raises(FleetuiError, match="is not a host's name"):
        RemoteOperator(hosts[1].context, name).stop(session)
    assert sshd.commands == []


def test_a_host_that_cannot_be_reached_or_lacks_fleetui_says_how_to_fix_it(
    fleet, hosts, sshd, monkeypatch
):
    _, b = hosts
    lacking = fleet.host("c", remote_command="no-such-fleetui", ssh_hosts='{ far = "a" }')
    sshd.join(lacking)
    with pytest.raises(FleetuiError, match="set `remote_command`"):
        RemoteOperator(lacking.context, "far").plan(Request(action="resume", session="x"))
    done = lacking.run("show", "x", "--on", "far")
    assert done.returncode == 1 and "set `remote_command`" in done.stderr
    sshd.stop()
    done = b.run("show", "x", "--on", "a")
    assert done.returncode == 1 and "cannot reach a" in done.stderr
    screens, logged = [], []
    monkeypatch.setattr(log, "listeners", [logged.append])
    session = Session(harness="claude", id="one", host="a")
    following = RemoteOperator(b.context, "a").follow(session, screens.append)
    assert "cannot reach a" in until(lambda: screens)[0].text
    until(lambda: any("screen on a: cannot reach a" in line for line in logged))
    following.close()
