"""Every host's sessions and events in one view, through outages and bad records."""

import json
import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from fleetui.engine.duties import publication
from fleetui.engine.view import past_events, snapshot
from fleetui.fleet.documents import FORMAT, Heartbeat, key
from fleetui.fleet.server import Put, sweep
from tests.support.waiting import until


def details(events):
    return [event.detail for event in events if event.kind == "test"]


def test_the_commands_cover_every_host(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    there, here = a.write("codex").turn("fix the cart", "done"), b.write().turn("hello", "hi")
    a.context.events.record("test", None, "from a")
    node = a.node()
    b.row(there.id)

    assert {row["id"]: row["host"] for row in b.json("ls")} == {there.id: "a", here.id: "b"}
    assert "HOST" in b.run("ls", "host:a").stdout
    assert b.json("show", there.id)["title"] == "fix the cart"
    events = map(json.loads, b.run("events", "--json").stdout.splitlines())
    assert [event["host"] for event in events if event["kind"] == "test"] == ["a"]
    hosts = [(host["name"], host["status"], host["sessions"]) for host in b.json("hosts")]
    assert hosts == [("a", "up", 1), ("b", "up", 1)]
    assert b.run("check").returncode == 0
    node.terminate()
    assert node.wait() == 0


def test_a_screen_follows_another_host(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    a.watch(is_node=True)
    screen = b.watch()
    author = a.write().turn("hello", "hi")
    with author.alive():
        author.prompt("go on")
        until(lambda: author.id in screen.rows and screen.rows[author.id].state == "working")
    until(lambda: screen.rows[author.id].state == "stopped")
    Path(author.path).unlink()
    until(lambda: author.id not in screen.rows)


def test_a_silent_host_is_an_alarm_and_its_runs_are_unknown_until_it_is_retired(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    running, ended = a.write().turn("one", "1"), a.write().turn("two", "2")
    with running.alive():
        node = a.watch(is_node=True)
        b.row(running.id, state="idle")
        assert "still sending heartbeats" in b.run("hosts", "retire", "a", "--yes").stderr
        node.stop()
    fleet.age(20, "hosts")

    rows = b.rows()
    assert (rows[running.id].state, rows[ended.id].state) == ("unknown", "stopped")
    assert "a has been silent" in (check := b.run("check")).stdout and check.returncode == 1
    assert [(event.kind, event.host) for event in past_events(b.context)].count(
        ("host.silent", "a")
    ) == 1
    screen = b.watch()
    until(lambda: screen.status("a") == "silent")
    assert b.run("hosts", "retire", "a").returncode == 3
    assert b.run("hosts", "retire", "a", "--yes").returncode == 0
    until(lambda: not screen.rows and screen.status("a") is None)

    screen.stop()
    for days, left in ((1, 3), (7, 0)):
        fleet.age(days * 86_400, "hosts", "sessions")
        sweep(fleet.server())
        assert len(fleet.server().find([("hosts", "a/"), ("sessions", "a/")]).records) == left
    assert fleet.server().find([("hosts", "b/")]).records


def test_a_closed_dashboard_is_no_alarm(fleet):
    laptop, b = fleet.host("laptop"), fleet.host("b")
    author = laptop.write().turn("hello", "hi")
    screen = laptop.watch()
    b.row(author.id)
    screen.stop()
    fleet.age(20, "hosts")
    health = snapshot(b.context).health
    assert ([host.status for host in health.hosts], health.alarms) == (["up", "away"], [])


@pytest.mark.parametrize("fault", ["cut", "lose_replies"])
def test_a_node_catches_up_with_no_event_lost_or_doubled(fleet, proxy, fault):
    link = proxy(fleet.url)
    a, b = fleet.host("a", fleet=link.url), fleet.host("b")
    a.watch(is_node=True)
    a.watch()  # A dashboard beside the node.
    screen = b.watch()
    a.context.events.record("test", None, "before")
    until(lambda: details(screen.events))
    getattr(link, fault)()
    during = [str(number) for number in range(600)]
    with a.context.database.transaction():
        for detail in during:
            a.context.events.record("test", None, detail)
    author = a.write().turn("hello", "hi")
    until(lambda: any(event.kind == "fleet.down" for event in a.context.events.after()))
    link.heal()
    until(lambda: author.id in screen.rows and "fleet.up" in [one.kind for one in screen.events])
    assert details(screen.events) == details(past_events(b.context)) == ["before", *during]


def test_an_outage_that_an_earlier_process_saw_begin_is_ended(fleet):
    events = (a := fleet.host("a")).context.events
    events.record("fleet.down", None, "it was closed meanwhile")
    a.watch()
    until(lambda: events.last_of("fleet.down", "fleet.up").kind == "fleet.up")


def test_a_server_that_lost_its_data_is_filled_again(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    author, gone = a.write().turn("hello", "hi"), a.write().turn("hello", "hi")
    a.context.events.record("test", None, "before")
    a.watch(is_node=True)
    screen = b.watch()
    until(lambda: len(screen.rows) == 2 and details(screen.events))
    fleet.wipe()
    Path(gone.path).unlink()
    a.context.events.record("test", None, "after")
    b.row(author.id)
    until(lambda: screen.rows.keys() == {author.id} and "after" in details(screen.events))
    assert details(screen.events) == details(past_events(b.context)) == ["before", "after"]


def test_a_restarted_node_sends_only_what_has_changed(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    same, grown, gone = (a.write().turn("hello", "hi") for _ in range(3))
    node = a.watch(is_node=True)
    until(lambda: len(b.rows()) == 3)
    node.stop()
    revision = fleet.server().changes([]).revision
    grown.turn("more", "yes")
    Path(gone.path).unlink()
    a.watch(is_node=True)
    until(lambda: b.rows().keys() == {same.id, grown.id})
    sent = fleet.server().changes(["sessions", "trails"], revision).records
    assert {record.key for record in sent} == {key("a", "claude", one.id) for one in (grown, gone)}


def test_the_server_keeps_only_the_latest_events_of_each_host(fleet, monkeypatch):
    monkeypatch.setattr(publication, "EVENTS_KEPT", 3)
    a, b = fleet.host("a"), fleet.host("b")
    for number in range(5):
        a.context.events.record("test", None, str(number))
    a.watch(is_node=True)
    assert until(lambda: details(past_events(b.context))) == ["2", "3", "4"]


def test_a_session_that_only_the_store_has_is_one_row_and_no_traffic(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    elsewhere = fleet.host("gone")
    elsewhere.store(stored := elsewhere.write().turn("hello", "hi"))
    own = a.write().turn("my password is in postgres://me:hunter2@db/x", "hi")
    a.watch(is_node=True)
    b.row(own.id)
    assert [row.mirror for row in snapshot(b.context).sessions if row.id == stored.id] == ["sole"]
    [published] = fleet.server().changes(["sessions"]).records
    assert own.id in published.key and b"hunter2" not in published.value


def test_the_last_known_rows_stay_through_an_outage(fleet, proxy):
    link = proxy(fleet.url)
    a, b = fleet.host("a"), fleet.host("b", fleet=link.url)
    author, own = a.write().turn("hello", "hi"), b.write().turn("hello", "hi")
    a.watch(is_node=True)
    screen = b.watch()
    until(lambda: author.id in screen.rows)
    link.cut()
    until(lambda: screen.status("a") == "unknown" and screen.health.hosts[0].seen_ago >= 1)
    assert screen.rows.keys() == {author.id, own.id}
    until(lambda: re.search(r"rows are [1-9]\d*s old", screen.health.alarms[-1]))
    listed = b.run("ls")
    assert own.id[:8] in listed.stdout and "does not answer" in listed.stderr
    link.heal()
    until(lambda: screen.status("a") == "up")


def test_a_host_whose_clock_is_wrong_is_neither_silent_nor_old(fleet, monkeypatch):
    a, b = fleet.host("a"), fleet.host("b")
    author = a.write().turn("hello", "hi")
    os.utime(author.path, (behind := time.time() - 3_600, behind))
    slow = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() - 3_600)
    monkeypatch.setattr(publication, "time", slow)
    a.watch(is_node=True)
    assert abs(b.row(author.id).updated_at - time.time()) < 120
    assert not snapshot(b.context).health.alarms


def test_bad_records_and_newer_releases_mark_their_host_and_hide_nothing(fleet):
    def row(host, name, **fields):
        document = {"harness": "claude", "id": name, "host": host, **fields}
        return Put("sessions", key(host, document["harness"], name), json.dumps(document).encode())

    def beat(host, **fields):
        return Put(
            "hosts", key(host), msgspec.json.encode(Heartbeat(**{"format": FORMAT, **fields}))
        )

    fleet.server().write(
        [
            *(beat("odd"), row("odd", "good", title="\x1b[31m[/]")),
            *(row("odd", "state", state="asleep"), row("odd", "time", updated_at=1e300)),
            *(row("odd", "-oOption"), row("odd", "fourth", harness="unheard-of")),
            Put("sessions", key("odd", "claude", "bytes"), b"\xff{"),
            Put("sessions", key("odd"), b"{}"),
            *(beat("newer", format=FORMAT + 1), row("newer", "fine", novelty=1)),
            *(Put("hosts", key("garbled"), b"[]"), Put("events", key("odd", "x", "1"), b"1")),
        ]
    )
    b = fleet.host("b")
    problems = {host["name"]: host["problem"] for host in b.json("hosts")}
    assert "6 malformed records" in problems["odd"] and "1 malformed" in problems["garbled"]
    assert "newer fleetui" in problems["newer"]
    screen = b.watch()
    until(lambda: screen.rows.keys() == {"good", "fine"})
    for command in (["ls"], ["show", "good"], ["events"], ["hosts"]):
        done = b.run(*command)
        assert done.returncode == 0 and "\x1b" not in done.stdout, done.stderr


def test_a_name_that_no_host_can_have_is_marked_and_can_be_retired(fleet):
    name, b = "\x1b[2Jb", fleet.host("b")
    row = json.dumps({"harness": "claude", "id": "one", "host": name}).encode()
    beat = msgspec.json.encode(Heartbeat(format=FORMAT, node=True))
    puts = [Put("hosts", key(name), beat), Put("sessions", key(name, "claude", "one"), row)]
    fleet.server().write(puts)
    fleet.age(20, "hosts")
    odd, _ = b.json("hosts")
    assert odd["name"] == "%1B%5B2Jb" and "2 malformed" in odd["problem"] and not b.rows()
    b.json("hosts", "retire", odd["name"], "--yes")
    assert [host["name"] for host in b.json("hosts")] == ["b"]


def test_what_only_other_hosts_can_tell_is_unknown_until_they_are_heard(fleet_at, redis_url, proxy):
    fleet, link = fleet_at(redis_url, store=redis_url, grace=0), proxy(redis_url)
    a, b = fleet.host("a"), fleet.host("b", fleet=link.url)
    there = a.write(sdk=True).turn("one", "1").turn("two", "2").turn("three", "3")
    a.store(there, skip=['"two"'])
    here = b.write().turn("hello", "hi")
    link.cut()
    rows = {row["id"]: (row["state"], row["authority"]) for row in b.json("ls")}
    assert rows == {there.id: ("unknown", "unknown"), here.id: ("stopped", "local")}
    screen = b.watch()
    until(lambda: there.id in screen.rows and screen.rows[there.id].mirror == "unreachable")
    a.watch(is_node=True)
    link.heal()
    until(lambda: screen.rows[there.id].mirror == "dropped")


def test_a_session_that_is_here_is_reached_without_a_server_that_hangs(fleet, proxy):
    link = proxy(fleet.url)
    a = fleet.host("a", fleet=link.url, store=link.url)
    author = a.write().turn("hello", "hi")
    link.hang()
    assert "not running" in a.run("stop", author.id[:6]).stdout
    assert [event.kind for event in a.context.events.after()] == ["audit"], "the store was asked"


def test_two_machines_with_one_name_do_not_overwrite_each_other(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    twin = fleet.host("a", state_dir=fleet.root / "twin")
    author = a.write().turn("hello", "hi")
    a.watch(is_node=True)
    b.row(author.id)
    second = twin.watch(is_node=True)
    until(lambda: any("another host is called a" in notice for notice in second.health.notices))
    assert "another machine or user publishes under this name" in twin.run("ls").stderr
    assert not snapshot(a.context).health.notices
