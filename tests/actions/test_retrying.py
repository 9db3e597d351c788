"""Agents that fail for one cause are one incident, and one command has them go on."""

import time

import pytest

from fleetui.alerts.incidents import Incidents
from fleetui.model.session import Session
from fleetui.model.update import Health, Update
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched, until_idle
from tests.support.looking import rows
from tests.support.waiting import until


def failed(id, cause="login"):
    fields = {"state": "failed", "failure": cause, "failed_turns": 1}
    return Session(harness="claude", id=id, host="h", pid=7, title="secret", **fields)


def going(id, state, failed_turns=0):
    return Session(harness="claude", id=id, host="h", pid=7, state=state, failed_turns=failed_turns)


@pytest.fixture
def after(monkeypatch):
    """`after(*rows)` is the situation a minute after these rows, and the alerts that they ended."""
    incidents, clock = Incidents(waiting_after=300), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def take(*changed):
        ended = incidents.take(Update(health=Health(store="sqlite"), changed=list(changed)))
        clock[0] += 60
        return incidents.situation(lambda alert: False), ended

    return take


def test_one_cause_is_one_incident_until_the_last_agent_has_been_answered(after):
    situation, _ = after(failed("a"), failed("b"), failed("c"), failed("d", "credit"))
    assert sorted(situation.due) == ["failed:credit", "failed:login"]
    alert = situation.due["failed:login"]
    assert alert.summary == "3 agents have failed: the API refused the login"
    assert "secret" not in str(situation.due)

    for step in ([going("a", "idle"), going("b", "stopped")], [going("c", "working", 1)]):
        situation, ended = after(*step)
        assert not ended and not situation.is_over(alert)
    assert after(failed("c"))[0].due["failed:login"].key == alert.key
    after(going("c", "working", 1))
    assert after(going("c", "working"))[0].is_over(alert)


def test_a_retry_stops_at_the_first_refused_login_and_goes_through_once_it_is_mended(lab):
    repo, lab.model.failure = lab.repo(), "401"
    names = ("claude", "codex", "grok")
    ids = [launched("new", name, "--cwd", repo, "--prompt", "first")["id"] for name in names]
    until(lambda: [row.failure for row in rows().values()] == ["login"] * 3)
    assert fleetui_json("ack", "failed:login")["alerts"] == ["failed:login"]
    assert len(fleetui_json("recover", "--failed", "--dry-run")) == 3

    def told(prompt):
        return [asked for asked in lab.requests() if asked.prompt == prompt]

    retries = fleetui_json("recover", "--failed", "--prompt", "too soon", "--gap", "0", code=1)
    assert [retry["outcome"] for retry in retries] == ["failed", "held_back", "held_back"]
    assert len({asked.harness for asked in told("too soon")}) == 1

    lab.model.failure = None
    retries = fleetui_json("recover", "--failed", "--prompt", "go on", "--gap", "0")
    assert {retry["id"]: retry["outcome"] for retry in retries} == dict.fromkeys(ids, "answered")
    assert sorted(asked.harness for asked in told("go on")) == list(names)
    assert all(asked.prompts[0] == "first" for asked in told("go on"))
    assert fleetui("recover", "--failed").stdout == "No agent has failed.\n"


def test_a_finished_turn_is_unread_until_it_is_looked_at(lab, harness):
    session = launched("new", harness, "--cwd", lab.repo(), "--prompt", "first")["id"]
    until(lambda: until_idle(session).unread)
    assert [row["state"] for row in fleetui_json("ls", "state:unread")] == ["idle"]
    assert fleetui("check").returncode == 0
    fleetui("--read-only", "peek", session)
    assert rows()[session].unread
    fleetui("peek", session)
    assert not rows()[session].unread

    entries = rows()[session].entries
    fleetui_json("send", session, "SLOW 1")
    until(lambda: until_idle(session, entries).unread)
    fleetui("log", session)
    launched("restart", session)
    assert not until_idle(session).unread
