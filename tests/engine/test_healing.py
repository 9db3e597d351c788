"""What `fleetui node` repairs with no setting, and what it leaves for a person."""

import json
import time

import pytest
import redis

from fleetui.engine.duties.healing import FLOOD
from fleetui.harnesses.authoring import EntryStamper
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.state.mirror_state import Failure
from tests.support.mirroring import claude_key, claude_turns, lines, ref_of, uuids
from tests.support.servers import PASSWORD
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def host_with(fleet_at, redis_url):
    return lambda **settings: fleet_at(None, **{"store": redis_url, **settings}).host("a")


@pytest.fixture
def host(host_with):
    return host_with()


def said(host):
    return (host.root / "node.log").read_text()


def start(host):
    starts = said(host).count("is watching") if (host.root / "node.log").exists() else 0
    node = host.node()
    until(lambda: said(host).count("is watching") > starts)
    return node


def drop_a_batch(host, into=None):
    author = host.write(sdk=True)
    first, _, last = claude_turns(author, "one", "two", "three")
    (into or host).context.store.append(claude_key(author), first + last)
    return author


def is_whole(host, author):
    return uuids(host.context.store.read(claude_key(author)).entries) == uuids(lines(author.path))


def is_left_alone(host, author):
    """Jobs are done in order, so once a later drop is healed, this one has been passed over."""
    until(lambda: f"mirror.dropped claude {author.id}" in said(host))
    later = drop_a_batch(host)
    until(lambda: is_whole(host, later))
    return not is_whole(host, author)


def test_a_drop_that_it_watched_is_healed_and_older_history_waits(host):
    old = drop_a_batch(host)
    start(host)
    assert is_left_alone(host, old)
    assert "does not repair" not in said(host)


def test_a_reported_failure_is_healed_however_old_and_an_inferred_one_is_not(host_with, home):
    log = home / "service.log"
    host = host_with(logs=log)
    past = EntryStamper(now=time.time() - 900)
    host.store(host.write(sdk=True, stamper=past).turn("stored"))
    reported = host.write(sdk=True, stamper=past).turn("born in an outage")
    key = {"project_key": claude_key(reported).project, "session_id": reported.id}
    report = {"type": "system", "subtype": "mirror_error", "error": "refused", "key": key}
    log.write_text(json.dumps(report) + "\n")
    start(host)
    until(lambda: is_whole(host, reported))
    assert is_left_alone(host, host.write(sdk=True).turn("nobody said that it failed"))


def test_a_session_that_guard_keeps_for_another_store_is_not_healed_into_this_one(host):
    host.store(host.write(sdk=True).turn("stored"))
    start(host)
    author = host.write(sdk=True).turn("for another store")
    (spool := host.root / "its-spool").mkdir()
    record_failure(host.context, ref_of(author), Failure(time.time(), "down", spool=str(spool)))
    assert is_left_alone(host, author)


def test_a_race_that_only_the_store_shows_is_rejoined(host, home):
    start(host)
    author = type(host.write())(home / "pod", host.root / "work", sdk=True)
    [first] = claude_turns(author, "one")
    rival = type(author)(author.home, author.cwd, author.id, sdk=True)
    author.prompt("two")
    rival.prompt("three")
    author.reply("2")
    rival.reply("3")
    asked, also_asked, answered, also_answered = lines(author.path)[len(first) :]
    batches = [*first, asked, answered, also_asked, also_answered]
    host.context.store.append(claude_key(author), batches)
    until(lambda: "rejoined" in said(host))
    assert host.rows()[author.id].forgets == 0


@pytest.mark.parametrize("loss", ["a tail", "all, and then it goes on"])
def test_what_the_store_once_held_is_not_put_back(host, redis_url, loss):
    author = host.write(sdk=True)
    first, second = claude_turns(author, "one", "two")
    store, key = host.context.store, claude_key(author)
    store.append(key, first + second)
    host.rows()
    start(host)
    if loss == "a tail":
        with redis.Redis.from_url(redis_url) as client:
            client.ltrim(":".join(key[:2]), 0, len(first) - 1)
    else:
        store.delete(key)
        until(lambda: "mirror.removed" in said(host))
        store.append(key, *claude_turns(author, "three"))
    assert is_left_alone(host, author)


def test_a_flood_stops_it_and_pages_once(host_with, webhook):
    host = host_with(alerts=webhook.url)
    node = start(host)
    for _ in range(FLOOD // 10):
        healed = [drop_a_batch(host) for _ in range(10)]
        until(lambda batch=healed: all(is_whole(host, author) for author in batch))
    until(lambda: said(host).count("mirror.repaired") == FLOOD)
    held = [drop_a_batch(host) for _ in range(5)]
    until(lambda: any("repair.flood" in title for title in webhook.titles))
    assert not any(author.id in str(webhook.messages) for author in held)
    assert host.run("check").returncode == 1

    node.terminate()
    node.wait()
    start(host)
    held.append(drop_a_batch(host))
    until(lambda: f"mirror.dropped claude {held[-1].id}" in said(host))
    assert host.run("ack", "repair.flood").returncode == 0
    assert all(is_left_alone(host, author) for author in held[-2:])
    assert sum("repair.flood" in title and "cleared" not in title for title in webhook.titles) == 1


def test_an_outage_explains_any_number_though_the_node_began_in_it(fleet_at, redis_url, proxy):
    link, direct = proxy(redis_url), fleet_at(None, store=redis_url).host("service")
    host = fleet_at(None, store=link.url).host("a")
    link.cut()
    start(host)
    until(lambda: "store.down" in said(host))
    authors = [drop_a_batch(host, into=direct) for _ in range(FLOOD + 5)]
    link.heal()
    until(lambda: said(host).count("mirror.repaired") == len(authors))
    assert all(is_whole(direct, author) for author in authors)
    assert "repair.flood" not in said(host)


def test_auto_repair_true_takes_older_history_too(host_with):
    old = drop_a_batch(host := host_with(auto_repair=True))
    start(host)
    until(lambda: is_whole(host, old))


@pytest.mark.parametrize("why", ["auto_repair", "read-only", "permission"])
def test_a_node_that_may_not_repair_says_so_once(fleet_at, redis_url, why):
    with redis.Redis.from_url(redis_url) as client:
        client.execute_command(
            "ACL", "SETUSER", "viewer", "on", ">secret", "~*", "+@all", "-@write"
        )
    settings = {
        "auto_repair": {"auto_repair": False},
        "read-only": {"read_only": True},
        "permission": {"store": redis_url.replace(f":{PASSWORD}", "viewer:secret")},
    }[why]
    fleet = fleet_at(None, store=redis_url)
    host, service = fleet.host("a", **settings), fleet.host("service")
    start(host)
    authors = []
    for _ in range(2):
        authors.append(drop_a_batch(host, into=service))
        until(lambda: any(authors[-1].id in line for line in alerts(host)))
    assert said(host).count("does not repair") == 1
    assert not any(is_whole(service, author) for author in authors)
    assert "store.read_only" not in said(host) and "repair.failed" not in said(host)


def alerts(host):
    return [line for line in said(host).splitlines() if "alert:" in line]
