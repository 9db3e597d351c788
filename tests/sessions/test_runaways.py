"""Loops, budgets and quotas: when a row is flagged, and when it must not be."""

import json
import os
import time

import pytest

from fleetui.alerts.incidents import session_alerts
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model.errors import UsageError
from fleetui.model.labels import mark, state_label
from fleetui.model.session import Tokens
from fleetui.sessions.runaways import REPEATS
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import row

A_DOLLAR = Tokens(output=66_667)
"""At the price of the Claude author's model."""


def fail(author, command="make deploy SECRET=quokka", times=1):
    for _ in range(times):
        author.result(author.call("run", command), "no such host", failed=True)


@pytest.fixture
def working(write, each_harness):
    author = write(each_harness).turn("Earlier")
    with author.alive():
        author.prompt("Deploy it")
        yield author


@pytest.mark.parametrize("is_read_at_each_step", [False, True])
def test_one_call_that_keeps_failing_is_a_loop(working, is_read_at_each_step):
    for _ in range(REPEATS - 1):
        fail(working)
        working.result(working.call("read", "Makefile"), "deploy:")
        assert not (is_read_at_each_step and row(working).runaways)
    fail(working)
    assert not row(working).runaways, "the first read was progress"
    fail(working)
    found = row(working)
    assert mark(found) + state_label(found) == "?working (loop)"
    assert f"failed {REPEATS} times" in found.runaways["loop"]
    [alert] = session_alerts(found)
    assert (alert.kind, alert.next_command) == ("loop", f"fleetui interrupt {working.id}")
    assert "quokka" not in str((found, alert))
    assert fleetui("check").returncode == 0
    working.interrupt()
    assert not row(working).runaways
    working.prompt("Try once more")
    fail(working)
    assert not row(working).runaways


def test_ordinary_work_is_no_loop(working):
    for number in range(3 * REPEATS):
        fail(working, "pytest")
        working.result(working.call("edit", f"cart_{number}.py"), "edited")
    for number in range(3 * REPEATS):
        fail(working, f"grep -r name_{number}")
    for _ in range(3 * REPEATS):
        fail(working, "flaky")
        working.result(working.call("run", "flaky"), "ok")
    for _ in range(3 * REPEATS):
        working.result(working.call("run", "sleep 30"), "")
        fail(working, "gh pr checks")
    fail(working, "sleep 30 && gh pr checks", times=REPEATS)
    assert (row(working).state, row(working).runaways) == ("working", {})


@pytest.mark.parametrize("file_clock_lags", [0, 2])
def test_a_subagent_can_loop(working, file_clock_lags):
    with working.subagent("Find the host") as helper:
        fail(helper, times=REPEATS)
        os.utime(helper.path, (time.time() - file_clock_lags,) * 2)
        assert "subagent" in row(working).runaways["loop"]
    working.interrupt()
    assert not row(working).runaways


def test_a_service_that_is_seen_only_in_the_store_can_loop(write, context, home):
    author = write("claude", harness_home=home / "pod", sdk=True)
    author.prompt("Refund it")
    stored = 0
    for _ in range(REPEATS):
        fail(author)
        lines = author.path.read_bytes().splitlines()
        context.store.append(Key(author.path.parent.name, author.id), lines[stored:])
        stored, found = len(lines), row(author)
    assert [alert.next_command for alert in session_alerts(found)] == [f"fleetui show {author.id}"]
    assert list(found.runaways) == ["loop"]


def test_a_budget_is_about_sessions_that_are_still_spending(write):
    budget = {"session": 2.5}
    old = write("claude", stamper=EntryStamper(now=time.time() - 3_600)).turn("a", "b", A_DOLLAR)
    old.turn("a", "b", A_DOLLAR).turn("a", "b", A_DOLLAR)
    with (author := write("claude")).alive():
        author.turn("a", "b", A_DOLLAR).turn("a", "b", A_DOLLAR)
        assert not row(author, budget=budget).runaways
        author.turn("a", "b", A_DOLLAR)
        assert row(author, budget=budget).runaways == {
            "budget": "it has cost ~$3.00, and its budget is $2.50"
        }
        assert not row(author).runaways
    assert not row(old, budget=budget).runaways


def test_an_hour_over_budget_is_a_note_in_check_and_can_be_acknowledged(write, monkeypatch):
    monkeypatch.setenv("FLEETUI_BUDGET", "{ hour = 2.5 }")
    stamper = EntryStamper(now=time.time() - 7_200)
    long = write("claude", stamper=stamper).turn("a", "b", A_DOLLAR).turn("a", "b", A_DOLLAR)
    stamper.now = time.time() - 1_800
    long.turn("a", "b", A_DOLLAR)
    other = write("claude").turn("a", "b", A_DOLLAR)
    assert fleetui("mirror", "sync", "--yes").returncode == 0
    assert fleetui_json("check")["health"]["overspend"] is None
    other.turn("a", "b", A_DOLLAR)
    done = fleetui("check")
    assert done.returncode == 0
    assert f"has cost $3.00, and its budget is $2.50; claude {other.id} spent" in done.stdout
    assert fleetui_json("ack", "budget:hour")["alerts"] == ["budget:hour"]


@pytest.mark.parametrize("budget", [20, {"day": 5}, {"hour": 0}, {"session": "$20"}])
def test_a_bad_budget_says_how_to_write_one(budget):
    with pytest.raises(UsageError, match=r"like budget = \{ session = 20"):
        Context.load({"budget": budget})


@pytest.mark.parametrize(
    ("used", "resets_in", "is_flagged"), [(93, 600, True), (89, 600, False), (99, -5, False)]
)
def test_a_quota_that_is_nearly_used_is_one_alert_for_the_account(
    write, used, resets_in, is_flagged
):
    authors = write("codex"), write("codex")
    window = {"used_percent": used, "resets_at": int(time.time() + resets_in)}
    event = {"type": "token_count", "rate_limits": {"secondary": window}}
    with authors[0].alive(), authors[1].alive():
        for author in authors:
            author.prompt("Go")
            with author.path.open("a") as file:
                print(json.dumps({"type": "event_msg", "payload": event}), file=file)
        found = [row(author) for author in authors]
    keys = {alert.key for one in found for alert in session_alerts(one)}
    assert keys == ({"quota:codex"} if is_flagged else set())
    assert not any(one.needs_person for one in found)
