"""One alert for each incident, at a real webhook."""

import time
from threading import Event

import pytest
import redis

from fleetui.alerts import pager, silencing
from fleetui.alerts.incidents import session_alerts
from fleetui.alerts.sender import AlertSender, Notification
from fleetui.engine.duties import publication
from fleetui.engine.view import past_events
from fleetui.fleet import election, peers
from fleetui.fleet.server import Put
from fleetui.model.session import Session
from fleetui.state.runs import Run, Runs, new_run_id
from tests.support.hosts import Webhook
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("hurry")


@pytest.fixture(autouse=True)
def no_healing(home, monkeypatch):
    """A node would repair a drop that it watched happen before anybody was alerted."""
    monkeypatch.setenv("FLEETUI_AUTO_REPAIR", "false")


@pytest.fixture
def alone(fleet_at, webhook):
    return fleet_at(None, alerts=webhook.url, grace=0).host("a")


def drop_a_batch(host):
    author = host.write(sdk=True).turn("secret one", "1").turn("secret two", "2").turn("three", "3")
    host.store(author, skip=["secret two"])
    return author


def flush(host, webhook):
    """Wait for a later alert, by which time any repeat of an earlier one would have come."""
    author = drop_a_batch(host)
    until(lambda: any(author.id in message["message"] for message in webhook.messages))
    assert webhook.messages.pop()["incident"] == f"dropped:claude:{author.id}"


def repair(host, author):
    assert host.run("mirror", "repair", author.id, "--yes").returncode == 0


def test_one_machine_alerts_once_and_says_when_it_clears(alone, webhook):
    author = drop_a_batch(alone)
    node, screen = alone.watch(is_node=True), alone.watch()
    [message] = until(lambda: webhook.messages)
    assert message["incident"] == f"dropped:claude:{author.id}"
    assert "the store lacks 1 entry" in message["message"] and "secret" not in str(message)
    assert [alert.kind for alert in until(lambda: screen.raised)] == ["dropped"]

    until(lambda: "alert.sent" in [event.kind for event in screen.events])
    node.stop()  # The dashboard takes over, and knows what has been sent.
    repair(alone, author)
    until(lambda: len(webhook.messages) > 1)
    assert webhook.titles == ["dropped on a", "cleared: dropped on a"]
    until(lambda: screen.health.alerts == ())


def test_a_storm_is_one_message(alone, webhook):
    for _ in range(30):
        drop_a_batch(alone)
    alone.watch(is_node=True)
    [message] = until(lambda: webhook.messages)
    assert message["title"] == "fleetui: 30 dropped"
    assert message["message"].endswith("and 10 others")


def test_a_pager_hears_of_an_end_under_the_key_of_its_beginning(alone, webhook):
    first, second = drop_a_batch(alone), drop_a_batch(alone)
    alone.watch(is_node=True)
    storm = until(lambda: webhook.messages)[0]["incident"]
    third = drop_a_batch(alone)
    until(lambda: len(webhook.messages) == 2)
    repair(alone, first)
    until(lambda: len(webhook.messages) >= 3)
    assert webhook.messages[2]["incident"] != storm, "the storm is not over"
    repair(alone, second), repair(alone, third)
    until(lambda: len(webhook.messages) >= 5)
    closed = {message["incident"] for message in webhook.messages[3:]}
    assert closed == {storm, f"dropped:claude:{third.id}"}


def test_only_a_url_with_a_key_gets_a_message_for_each_key(webhook):
    with Webhook() as chat:
        sender = AlertSender([webhook.url, chat.url.partition("?")[0]])
        assert sender.deliver(Notification("over", "body", ["one", "two"], clears=True))
    assert [message["incident"] for message in webhook.messages] == ["one", "two"]
    assert chat.titles == ["over"]


def test_an_alert_waits_for_a_webhook_that_is_down(alone, webhook):
    webhook.refusing = True
    drop_a_batch(alone)
    node = alone.watch(is_node=True)
    until(lambda: any("not getting through" in notice for notice in node.health.notices))
    webhook.refusing = False
    until(lambda: webhook.messages)
    flush(alone, webhook)
    assert webhook.titles == ["dropped on a"]


def test_a_destination_that_was_down_catches_up_and_the_other_hears_it_once(webhook):
    with Webhook() as flaky:
        sender, flaky.refusing = AlertSender([webhook.url, flaky.url]), True
        assert sender.deliver(Notification("one", "body", ["key"], clears=False))
        assert sender.failing == ["json"]
        flaky.refusing = False
        sender.retry()
    assert flaky.titles == webhook.titles == ["one"]


def test_waiting_is_an_alert_only_after_a_while(fleet_at):
    fleet = fleet_at(None)
    patient, hasty = fleet.host("patient"), fleet.host("hasty", alert_waiting_after=0)
    authors = [host.write("codex") for host in (patient, hasty)]
    with authors[0].alive(), authors[1].alive():
        for author in authors:
            author.prompt("tidy up")
            author.call("run", "rm -r build", needs_approval=True)
        screens = patient.watch(), hasty.watch()
        until(lambda: screens[1].raised and screens[0].rows)
        assert [row.state for row in screens[0].rows.values()] == ["waiting"]
        assert [[alert.kind for alert in one.raised] for one in screens] == [[], ["waiting"]]


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({"state": "stalled", "mirror": "lost"}, ["lost", "stalled"]),
        ({"state": "limited", "mirror": "lost", "acknowledged": True}, ["limited"]),
        ({"authority": "diverged", "mirror": "dropped", "at_risk": True}, ["diverged"]),
        ({"at_risk": True, "crashed": True}, ["at_risk", "crashed"]),
        ({"state": "working", "mirror": "unreachable"}, []),
    ],
)
def test_what_is_an_alert(fields, kinds):
    row = Session(harness="grok", id="one", host="a", title="secret", **fields)
    assert [alert.kind for alert in session_alerts(row)] == kinds
    assert "secret" not in str(list(session_alerts(row)))


def crash_in_mid_turn(host):
    author = host.write()
    author.prompt("tidy up")
    where = {"harness": "claude", "session": author.id, "cwd": author.cwd, "home": str(author.home)}
    times = {"started_at": time.time() - 1, "ended_at": time.time() + 1}
    run = Run(id=new_run_id(), opened=True, ending="crashed", exit_code=-9, **where, **times)
    Runs(host.context.database).put(run.id, run)
    return author


def test_crashes_are_one_incident_and_accepting_them_hides_no_later_one(alone, webhook):
    first = crash_in_mid_turn(alone)
    screen = alone.watch(is_node=True)
    [message] = until(lambda: webhook.messages)
    assert message["incident"] == "failed:crash" and first.id in message["message"]
    crash_in_mid_turn(alone), crash_in_mid_turn(alone)
    until(lambda: ["3 agents" in alert.summary for alert in screen.health.alerts] == [True])
    assert [alert["key"] for alert in alone.json("report")["open"]] == ["failed:crash"]
    alone.json("ack", first.id)
    until(lambda: any("2 agents" in alert.summary for alert in screen.health.alerts))
    assert len(alone.json("ack", "failed:crash")["alerts"]) == 3
    until(lambda: len(webhook.messages) == 2)
    later = crash_in_mid_turn(alone)
    until(lambda: len(webhook.messages) == 3)
    assert webhook.titles == ["failed on a", "cleared: failed on a", "failed on a"]
    assert "Recovered or acknowledged" in webhook.messages[1]["message"]
    until(lambda: any(later.id in one["detail"] for one in alone.json("report")["incidents"]))
    assert later.id in webhook.messages[2]["message"]


def test_a_fleet_sends_one_alert_and_an_acknowledgement_reaches_every_screen(fleet, webhook):
    fleet.settings |= {"alerts": webhook.url, "grace": 0}
    a, b, c = map(fleet.host, "abc")
    hushed = drop_a_batch(a)
    assert a.json("ack", hushed.id)["alerts"] == [f"dropped:claude:{hushed.id}"]
    a.watch(is_node=True), b.watch(is_node=True)
    screen = c.watch()
    until(lambda: hushed.id in screen.rows and screen.rows[hushed.id].host == "a")
    author = drop_a_batch(a)
    until(lambda: webhook.messages)
    until(lambda: [alert.hushed for alert in screen.health.alerts] == ["acknowledged", None])
    assert [alert.ref.id for alert in screen.raised] == [author.id]

    silencing.snooze(c.context, screen.health.alerts[1:], 2)
    until(lambda: len(webhook.messages) == len(screen.raised) == 2)
    flush(b, webhook)
    assert {message["incident"] for message in webhook.messages} == {f"dropped:claude:{author.id}"}
    assert len(webhook.messages) == 2


def test_a_silent_host_is_one_alert_and_one_event(fleet_at, redis_url, webhook):
    fleet = fleet_at(redis_url, alerts=webhook.url)
    a, b, c = fleet.host("a", alerts=""), fleet.host("b"), fleet.host("c")
    author = a.write().turn("hello", "hi")
    node = a.watch(is_node=True)
    b.row(author.id)
    node.stop()
    fleet.age(20, "hosts")
    b.watch(is_node=True)
    screen = c.watch()
    until(lambda: webhook.messages)
    a.watch(is_node=True)
    until(lambda: len(webhook.messages) > 1)
    assert webhook.titles == ["host.silent on a", "cleared: host.silent on a"]
    for events in (screen.events, past_events(c.context)):
        assert [event.host for event in events if event.kind == "host.silent"] == ["a"]


def test_the_outage_of_one_postgres_that_is_both_store_and_fleet(
    fleet_at, postgres_url, proxy, webhook, monkeypatch
):
    monkeypatch.setattr(peers, "SILENT_AFTER", 7)
    link = proxy(postgres_url)
    fleet = fleet_at(link.url, store=link.url, alerts=webhook.url, grace=0)
    a, b = fleet.host("a"), fleet.host("b")
    dropped = drop_a_batch(a)
    a.watch(is_node=True)
    screen = fleet.host("viewer", read_only=True).watch()
    until(lambda: "alert.sent" in [event.kind for event in screen.events])
    until(lambda: any(one.key.startswith("sent") for one in fleet.server().changes(["alerts"])[2]))
    # Only now: had `b` sent it, `a` might not hear of that before the outage, and send it again.
    b.watch(is_node=True)
    until(lambda: screen.status("b") == "up")

    link.cut()
    began = time.monotonic()
    until(lambda: len(webhook.messages) >= 3)
    limited = b.write().turn("hello", "hi")
    limited.prompt("more")
    limited.limit(time.time() + 3_600)
    until(lambda: len(webhook.messages) >= 4 and time.monotonic() > began + 8)
    assert screen.rows[dropped.id].host == "a"
    link.heal()
    until(lambda: len(webhook.messages) >= 5)
    flush(a, webhook)

    assert webhook.titles == [
        *("dropped on a", "fleet.down", "fleet.down", "limited on b", "cleared: fleet.down")
    ]
    assert {webhook.messages[at]["incident"] for at in (1, 2, 4)} == {"fleet.down"}
    assert not any(host.status == "silent" for one in screen.healths for host in one.hosts)


@pytest.fixture
def alerting(fleet_at, redis_url, webhook, monkeypatch):
    """A fleet with alerts and quick heartbeats."""
    monkeypatch.setattr(election, "BEAT_EVERY", 0.2)
    monkeypatch.setattr(publication, "BEAT_EVERY", 0.2)
    return fleet_at(redis_url, alerts=webhook.url, grace=0)


def alert_records(server, prefix):
    return [one for one in server.find([("alerts", prefix)]).records if one.value]


def test_a_slow_destination_does_not_cost_a_host_its_role(alerting, webhook):
    a, server = alerting.host("a", alerts=f"{webhook.url}&rto=120"), alerting.server()
    drop_a_batch(a)
    webhook.answering.clear()
    a.watch(is_node=True)
    until(lambda: webhook.messages)
    [role] = alert_records(server, "role/")
    until(lambda: alert_records(server, "role/")[0].at > role.at + 0.5)
    assert not alert_records(server, "sent/") and len(webhook.messages) == 1
    webhook.answering.set()


def test_a_watch_that_is_stuck_leaves_the_alerting_to_another_host(alerting, webhook, monkeypatch):
    monkeypatch.setattr(pager, "STUCK_AFTER", 2)
    monkeypatch.setattr(election, "SILENT_AFTER", 1)
    a, b, server = alerting.host("a"), alerting.host("b"), alerting.server()
    node, freed = a.watch(is_node=True), Event()
    until(lambda: alert_records(server, "role/"))
    node.engine.ask(lambda _: freed.wait())
    alerting.callback(freed.set)
    drop_a_batch(b)
    b.watch(is_node=True)
    until(lambda: webhook.titles == ["dropped on b"])


def test_a_host_that_can_deliver_nothing_hands_over(alerting, webhook, monkeypatch):
    monkeypatch.setattr(pager, "_FAILURES_TO_RESIGN", 1)
    monkeypatch.setattr(pager, "MESSAGE_GAP", 3)
    with Webhook() as closed:
        closed.refusing = True
        drop_a_batch(a := alerting.host("a", alerts=closed.url))
        a.watch(is_node=True)
        until(lambda: closed.refused)
        alerting.host("b").watch(is_node=True)
        until(lambda: webhook.titles == ["dropped on a"])


def test_a_server_that_came_back_empty_is_told_what_was_sent_and_acknowledged(alerting, webhook):
    a, server = alerting.host("a"), alerting.server()
    a.json("ack", drop_a_batch(a).id)
    drop_a_batch(a)
    a.watch(is_node=True)
    until(lambda: alert_records(server, "sent/"))
    alerting.wipe()
    until(lambda: alert_records(server, "sent/") and alert_records(server, "hushed/"))
    assert webhook.titles == ["dropped on a"]


def test_a_malformed_acknowledgement_holds_up_no_alert(alerting, webhook):
    entry = b'{"mark": "hushed", "alert": {"key": "other", "kind": "k", "summary": "s"}}'
    alerting.server().write([Put("alerts", "hushed/one/", entry)])
    drop_a_batch(a := alerting.host("a"))
    a.watch(is_node=True)
    until(lambda: webhook.titles == ["dropped on a"])


def test_a_node_whose_name_is_taken_alerts_directly(alerting, webhook):
    alerting.host("a").watch(is_node=True)
    until(lambda: alert_records(alerting.server(), "role/"))
    author = drop_a_batch(twin := alerting.host("twin", host="a"))
    twin.watch(is_node=True)
    until(lambda: len(webhook.messages) == 2)
    sent = {message["incident"]: message["message"] for message in webhook.messages}
    assert sent.keys() == {"fleet.down", f"dropped:claude:{author.id}"}
    assert "another host is called a" in sent["fleet.down"]


def test_a_server_that_is_full_is_an_outage_too(fleet_at, webhook, redis_url):
    fleet_at(redis_url, alerts=webhook.url).host("a").watch(is_node=True)
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("maxmemory", 1)
        try:
            until(lambda: webhook.messages)
        finally:
            client.config_set("maxmemory", 0)
    until(lambda: len(webhook.messages) > 1)
    assert webhook.titles == ["fleet.down", "cleared: fleet.down"]


def test_a_url_that_apprise_does_not_know_is_a_usage_error(fleet_at):
    host = fleet_at(None).host("a", alerts="pigeon://hunter2")
    screen, done = host.watch(), host.run("node")
    until(lambda: any("No alerts are sent" in notice for notice in screen.health.notices))
    assert done.returncode == 2 and "`alerts`" in done.stderr and "hunter2" not in done.stderr
