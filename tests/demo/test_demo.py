"""The demo shows what it promises, its stories can be played out, and it leaves no trace."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from fleetui.demo.opening import findable, open_demo
from fleetui.demo.sandbox import MARK, SIMULATED, Sandbox
from fleetui.demo.store import outage
from fleetui.demo.story import story
from fleetui.engine.view import watch
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.terminal import Terminal
from tests.support.waiting import until


@pytest.fixture
def demo(home, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.environ["TMPDIR"])
    with open_demo(outages=False, wait=True) as sandbox, findable(sandbox):
        yield sandbox


def id_of(fate):
    return next(session.id for session in story().sessions if session.fate == fate)


def run(*words):
    done = fleetui("demo", *words)
    assert done.returncode == 0, done.stderr or done.stdout
    return done.stdout


def wait_for_row(session, **fields):
    def look():
        row = fleetui_json("demo", "show", session)
        print({name: row[name] for name in fields})
        return fields.items() <= row.items() and row

    return until(look, what=f"{session} to have {fields}")


def wait_for_screen(session, text):
    until(lambda: text in run("peek", session), what=text)


def processes_of_demos():
    found = psutil.process_iter(["environ"])
    return [
        p for p in found if (p.info["environ"] or {}).get(MARK, "").startswith(os.environ["TMPDIR"])
    ]


def test_each_session_has_the_verdict_and_state_of_its_story(demo):
    verdicts = {
        "local": ("local", "off"),
        "synced": ("both", "synced"),
        "behind": ("local", "behind"),
        "dropped": ("local", "dropped"),
        "late": ("store", "dropped"),
        "diverged": ("diverged", "dropped"),
        "stored": ("store", "sole"),
        "lost": ("store", "lost"),
    }
    rows = {row["id"]: row for row in fleetui_json("demo", "ls")}
    assert {id: row["title"] for id, row in rows.items()} == {
        session.id: session.title for session in story().sessions
    }
    for fate, verdict in verdicts.items():
        assert (rows[id_of(fate)]["authority"], rows[id_of(fate)]["mirror"]) == verdict, fate
    assert rows[id_of("dropped")]["subagents"] == 1
    assert rows[id_of("crashed")]["crashed"]

    wait_for_row("ticket-201", state="waiting")
    wait_for_row("ticket-301", state="limited")
    wait_for_row("ticket-202", state="working")
    assert wait_for_row(id_of("service"), state="working", sdk=True, run=None)["pid"]
    events = map(json.loads, run("events", "--json").splitlines())
    assert ("mirror.error", id_of("dropped")) in {(event["kind"], event["id"]) for event in events}


def test_the_copies_can_be_mended(demo):
    run("mirror", "repair", id_of("dropped"), "--yes")
    run("mirror", "repair", id_of("diverged"), "--keep=store", "--yes")
    run("mirror", "sync", id_of("behind"), "--yes")
    run("mirror", "restore", id_of("stored"), "--yes")
    for fate in ("dropped", "diverged", "behind", "stored"):
        wait_for_row(id_of(fate), mirror="synced")


def test_a_waiting_agent_takes_an_answer_and_then_a_prompt(demo):
    wait_for_row("ticket-201", state="waiting")
    wait_for_screen("ticket-201", "SIMULATED")
    assert "Approved" in run("approve", "ticket-201")
    wait_for_screen("ticket-201", "Staging is migrated")
    run("send", "ticket-201", "And the [b]docs[/b]?")
    wait_for_screen("ticket-201", "nothing was changed")
    wait_for_row("ticket-201", state="idle", mirror="synced")
    assert "And the [b]docs[/b]?" in run("log", "ticket-201")


def test_a_limited_agent_can_be_switched_to_every_other_harness(demo):
    first = wait_for_row("ticket-301", state="limited")["harness"]
    for harness in SIMULATED.keys() - {first}:
        run("switch", "ticket-301", "--to", harness, "--detach")
        wait_for_screen("ticket-301", "Take over this work")
        wait_for_row("ticket-301", harness=harness)


def test_last_weeks_session_is_found_by_a_phrase_and_resumed_with_its_history(demo):
    (found,) = fleetui_json("demo", "search", "thundering", "herd")
    run("resume", found["id"], "--detach")
    wait_for_screen(found["id"], "jitter")


def test_every_harness_can_be_started_and_forked(demo):
    for harness in SIMULATED:
        first = fleetui_json("demo", "new", harness, "--detach", "--prompt", "Hello there")["id"]
        wait_for_row(first, title="Hello there")
        run("stop", first)
        fork = fleetui_json("demo", "fork", first, "--detach")["id"]
        assert fork != first
        wait_for_screen(fork, "Hello there")


def test_a_turn_dropped_in_a_temporary_home_is_rescued_and_repaired(demo):
    engine = watch(demo.context(), lambda update: None)
    try:
        until(lambda: not list((demo.root / "tmp").iterdir()), what="the service to exit")
    finally:
        engine.stop()
    wait_for_row(id_of("rescued"), rescued=True, mirror="dropped", at_risk=False)
    run("mirror", "repair", id_of("rescued"), "--yes")
    wait_for_row(id_of("rescued"), mirror="synced")


def test_an_outage_is_seen_and_costs_the_service_a_batch(demo):
    with outage(demo):
        wait_for_row(id_of("synced"), authority="unknown", mirror="unreachable")
        until(lambda: id_of("service") in demo.log.read_text(), what="a mirror_error")
    wait_for_row(id_of("synced"), mirror="synced")
    wait_for_row(id_of("service"), mirror="dropped")


@pytest.mark.parametrize("ending", ["q", signal.SIGKILL])
def test_the_dashboard_ignores_the_users_settings_and_leaves_nothing_behind(home, write, ending):
    write("claude").turn("The user's own session")
    settings = {"FLEETUI_STORE": f"sqlite://{home}/mine.db", "FLEETUI_HOMES": f"{home}/.claude"}
    before = sorted(home.rglob("*"))
    terminal = Terminal([sys.executable, "-m", "fleetui", "demo"], home, os.environ | settings)
    try:
        for text in ("simulated", "dropped", "sole", "waiting"):
            terminal.wait_for(text)
        assert "own session" not in terminal.text
        assert processes_of_demos()
        terminal.press(ending) if ending == "q" else terminal.process.send_signal(ending)
        assert terminal.wait_for_exit() == (0 if ending == "q" else -ending)
    finally:
        terminal.close()
    until(lambda: not list(Path(os.environ["TMPDIR"]).iterdir()), what="the folder to go")
    assert processes_of_demos() == []
    assert sorted(home.rglob("*")) == before


def test_the_users_own_fleetui_does_not_see_the_demo(demo, write):
    own = write("claude").turn("The user's own session")
    assert [(row["id"], row["state"]) for row in fleetui_json("ls")] == [(own.id, "stopped")]


@pytest.mark.parametrize(("mode", "locked"), [(0o777, True), (0o700, False)])
def test_a_command_makes_its_own_demo_rather_than_use_a_planted_or_dead_one(home, mode, locked):
    other = Path(os.environ["TMPDIR"], "fleetui-demo-other")
    other.mkdir()
    other.chmod(mode)
    with ExitStack() as lock:
        lock.enter_context(findable(Sandbox(other)))
        if not locked:
            lock.close()
        assert len(fleetui_json("demo", "ls")) == len(story().sessions)
    assert list(other.parent.iterdir()) == [other]
