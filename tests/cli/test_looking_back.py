"""`report`, the filters of `events`, `ack` on several, and `wait`."""

import json
import subprocess
import sys
import time

import psutil
import pytest

from fleetui.cli import main
from fleetui.engine.view import watch
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model import labels
from fleetui.model.event import Event
from fleetui.model.filters import moment
from fleetui.model.session import SessionRef
from fleetui.model.update import Health
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.reports.incident import hit_sessions, outages
from fleetui.state.mirror_state import Failure
from tests.support.command import fleetui, fleetui_json
from tests.support.mirroring import claude_key, claude_turns, ref_of
from tests.support.waiting import until


@pytest.fixture
def dropped(write, context):
    """Makes a service's session whose store has only the first turn."""

    def make(*prompts, keeps_its_copy=True):
        author = write("claude", sdk=True, stamper=EntryStamper(now=time.time() - 60))
        first, *rest = claude_turns(author, "first", *prompts)
        context.store.append(claude_key(author), first)
        if not keeps_its_copy:
            context.store.append(claude_key(author), rest[-1])
            author.path.unlink()
        return author

    return make


def events(*options):
    return [json.loads(line) for line in fleetui("events", "--json", *options).stdout.splitlines()]


def test_a_report_says_which_turns_were_dropped_and_who_healed_them(dropped):
    healed, still_open = dropped("a secret | [x](y)"), dropped("other")
    assert fleetui("check").returncode == 1
    healed.turn("dropped as well")
    assert fleetui("mirror", "repair", healed.id, env={"USER": "oncall"}).returncode == 0

    report = fleetui_json("report", "--since", "1h")
    by_id = {session["id"]: session for session in report["sessions"]}
    [drop], [open_drop] = by_id[healed.id]["drops"], by_id[still_open.id]["drops"]
    assert [turn["number"] for turn in drop["turns"]] == [2, 3]
    assert drop["dropped_at"] < drop["healed_at"] and drop["healed_by"] == "oncall@testhost"
    assert (open_drop["healed_at"], by_id[still_open.id]["forgets"]) == (None, 1)
    assert [alert["ref"] for alert in report["open"]] == [["claude", still_open.id]]

    plain, quoted = fleetui("report").stdout, fleetui("report", "--with-text").stdout
    assert "2 sessions hit: 3 turns dropped, 2 healed. 1 alert still open." in plain
    assert "secret" not in plain + json.dumps(report) and "first" not in plain
    assert r"| no. 2 | a secret \| \[x\](y) |" in quoted and "| no. 3 | dropped as well |" in quoted


def test_a_drop_from_before_the_period_is_reported_only_while_it_is_open(dropped):
    healed, still_open = dropped("one"), dropped("two")
    fleetui("mirror", "repair", healed.id)
    assert fleetui("ack", still_open.id).returncode == 0
    fleetui("check")
    report = fleetui_json("report", "--since", "0s")
    assert [session["id"] for session in report["sessions"]] == [still_open.id]
    assert [alert["hushed"] for alert in report["open"]] == ["acknowledged"]


def test_a_turn_that_is_on_its_way_is_not_reported_as_dropped(dropped):
    author = dropped("never stored")
    assert fleetui("check").returncode == 1
    author.stamper.now = time.time() + 60
    author.turn("on its way")
    [session] = fleetui_json("report")["sessions"]
    assert [turn["number"] for turn in session["drops"][0]["turns"]] == [2]


def test_a_time_of_day_is_within_the_last_day():
    now = time.time()
    for ago in (120, 80_000):
        assert now - ago - 60 < moment(labels.clock(now - ago, "%H:%M")) <= now - ago


def test_what_several_hosts_saw_at_once_is_one_outage():
    seen = [(1, "down", "a"), (2, "up", "a"), (10, "down", "a"), (11, "down", "b")]
    seen += [(12, "down", "gone"), (20, "up", "a"), (21, "up", "b"), (30, "down", "b")]
    timeline = [Event(time=at, kind=f"store.{what}", host=host) for at, what, host in seen]
    found = outages(timeline[:-1], 15, Health(store="redis"))
    assert [(one.began, one.ended, one.hosts) for one in found] == [(10, 21, ["a", "b", "gone"])]
    del timeline[4]
    found = outages(timeline, 0, Health(store="redis", store_error="refused"))
    assert [(one.began, one.ended) for one in found] == [(1, 2), (10, 21), (30, None)]


@pytest.mark.parametrize(
    ("seen", "healed_at"),
    [
        ([(1, "lost"), (5, "repaired")], [None]),
        ([(1, "lost"), (5, "repaired"), (6, "healed")], [6]),
        ([(1, "dropped"), (5, "healed"), (6, "repaired"), (900, "repaired")], [5, 900]),
    ],
)
def test_what_ends_a_drop(seen, healed_at):
    ref = SessionRef("claude", "one")
    history = [Event(time=at, kind=f"mirror.{what}", host="a") for at, what in seen]
    [hit] = hit_sessions({ref: history}, {}, 0)
    assert [drop.healed_at for drop in hit.drops] == healed_at


def test_a_failed_batch_that_had_landed_after_all_is_healed(context, write):
    author = write("claude", sdk=True)
    context.store.append(claude_key(author), claude_turns(author, "one")[0])
    record_failure(context, ref_of(author), Failure(time.time(), "timed out", ""))
    [session] = fleetui_json("report")["sessions"]
    assert session["drops"][0]["healed_at"]


def test_events_are_filtered_by_time_kind_and_session(context, write):
    author, removed = write("codex").turn("a"), SessionRef("claude", "feed-0001")
    context.events.record("store.down", None, "old")
    context.database.execute("UPDATE events SET time = time - 7200")
    context.events.record("run.exited", ref_of(author), "exited")
    context.events.record("mirror.error", removed, "failed")

    def details(*options):
        return [event["detail"] for event in events(*options)]

    assert details("--since", "1h") == ["exited", "failed"]
    assert details("--since", "2020-01-01 00:00", "--kind", "store,run.exited") == ["old", "exited"]
    assert details("--session", author.id[:13]) == ["exited"]
    assert details("--session", "FEED") == ["failed"]
    for wrong, code, said in (
        (("--kind", "miror.error"), 2, "mirror.error"),
        (("--since", "25:00"), 2, "not a time"),
        (("--session", "zzz"), 3, "no session"),
    ):
        done = fleetui("events", *wrong)
        assert done.returncode == code and said in done.stderr


def test_ack_takes_several_or_a_filter_and_a_mistake_does_nothing(dropped):
    one, two = dropped("a"), dropped("b")
    lost = dropped("gone", "last", keeps_its_copy=False)
    assert fleetui("ack", one.id, "zzz").returncode == 3
    assert [alert["hushed"] for alert in fleetui_json("report")["open"]] == [None] * 3
    keys = [f"dropped:claude:{author.id}" for author in (one, two)]
    assert fleetui_json("ack", keys[0], two.id[:8], "--for", "1h")["alerts"] == keys
    assert fleetui_json("ack", "authority:unknown")["losses"]
    assert fleetui_json("show", lost.id)["acknowledged"]
    assert fleetui("ack", "harness:codex").returncode == 3


def test_wait_has_an_exit_code_for_each_outcome(write):
    author = write("claude").turn("a")
    assert fleetui("wait", author.id, "--until", "idle,stopped").stdout == "stopped\n"
    assert fleetui_json("wait", author.id, "--until", "idle", code=1)["outcome"] == "ended"
    assert fleetui("wait", author.id, "--until", "working", "--timeout", "0.1").returncode == 124
    assert fleetui("wait", author.id, "--until", "done").returncode == 2


def test_wait_ends_when_its_session_is_removed(write, monkeypatch, capfd):
    author = write("claude").turn("a")

    def watch_and_remove(context, tell, **options):
        def hear(update):
            tell(update)
            if update.changed:
                author.path.unlink(missing_ok=True)

        return watch(context, hear, **options)

    monkeypatch.setattr("fleetui.engine.waiting.watch", watch_and_remove)
    assert main(["wait", author.id, "--until", "working", "--json"]) == 1
    said = json.loads(capfd.readouterr().out)
    assert (said["ok"], said["outcome"], said["session"]["id"]) == (False, "removed", author.id)


@pytest.mark.parametrize("harness", ["claude"])
def test_wait_returns_when_a_real_agent_has_finished(lab, harness):
    options = ("--cwd", lab.repo(), "--ticket", "T", "--trust", "--detach", "--prompt", "a HANG")
    assert fleetui("new", harness, *options, env=lab.env).returncode == 0
    try:
        assert fleetui("wait", "T", "--until", "working", env=lab.env).returncode == 0
        command = [sys.executable, "-m", "fleetui", "wait", "T", "--until", "idle"]
        lab.shown("a HANG")
        with subprocess.Popen(command, env=lab.env, stdout=subprocess.PIPE, text=True) as waiter:
            until(lambda: psutil.Process(waiter.pid).num_threads() > 2)
            lab.model.release()
            assert waiter.communicate()[0] == "idle\n" and waiter.returncode == 0
    finally:
        fleetui("stop", "T", env=lab.env)
