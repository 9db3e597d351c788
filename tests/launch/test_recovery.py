"""After a crash, and after a limit."""

import time

import psutil
import pytest

from fleetui.launch.resets import schedule
from fleetui.model.session import Session
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched, runs, until_idle
from tests.support.looking import event_kinds, rows
from tests.support.waiting import until


def test_recover_restarts_what_was_alive_with_its_arguments(lab):
    repo = lab.repo()
    extras = {"claude": ["--verbose"], "codex": ["--no-alt-screen"], "grok": ["--no-plan"]}
    plans = {
        name: launched("new", name, "--cwd", repo, "--prompt", f"first {name}", extra=extra)
        for name, extra in extras.items()
    }
    stopped = launched("new", "grok", "--cwd", repo, "--prompt", "done")["id"]
    for session in (stopped, *(plan["id"] for plan in plans.values())):
        until_idle(session)
    assert fleetui("stop", stopped).returncode == 0
    agents = [psutil.Process(plan["pid"]) for plan in plans.values()]
    doomed = [*(agent.parent() for agent in agents), *agents]
    for process in doomed:
        process.kill()
    until(lambda: not any(row.pid for row in rows().values()))

    listed = until(lambda: len(found := fleetui_json("recover", "--dry-run")) == 3 and found)
    assert {plan["id"] for plan in listed} == {plan["id"] for plan in plans.values()}
    for plan in fleetui_json("recover", "--prompt", "second"):
        name = plan["harness"]
        assert extras[name][0] in plan["argv"]
        assert lab.shown("second", name).prompts == [f"first {name}", "second"]
    assert fleetui_json("recover") == []


def test_resets_are_staggered():
    now = time.time()
    resets = {"late": now + 900, "a": now + 100, "b": now + 100, "unknown": None}
    sessions = [Session(harness="x", id=id, host="h", resets_at=at) for id, at in resets.items()]
    wakeups = [(wakeup.id, round(wakeup.at - now)) for wakeup in schedule(sessions, gap=20)]
    assert wakeups == [("a", 120), ("b", 140), ("late", 920)]


@pytest.mark.parametrize("harness", ["codex"])
def test_limited_sessions_go_on_after_the_command_has_ended(lab, write, harness):
    repo = lab.repo()
    stopped, running, moved_on = sessions = [write(harness, repo) for _ in range(3)]
    for session in sessions:
        session.prompt(f"work of {session.id}")
        session.limit(time.time() + 2)
    launched("resume", running.id)
    moved_on.turn("by hand", "ok")
    ids = [session.id for session in sessions]
    wakeups = fleetui_json("recover", "--limited", *ids, "--gap", "0.2", "--prompt", "go on")
    assert {wakeup["id"] for wakeup in wakeups} == {stopped.id, running.id}
    until(lambda: len(lab.requests()) == 2, what="both to be continued")
    assert {tuple(asked.prompts) for asked in lab.requests()} == {
        (f"work of {session.id}", "go on") for session in (stopped, running)
    }
    assert len(runs()) == 2 and event_kinds().count("run.scheduled") == 2
