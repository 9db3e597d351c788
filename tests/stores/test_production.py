"""Servers as they are run: clustered, failed over, encrypted, pooled, replicated and throttled."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import redis
from claude_agent_sdk.testing import run_session_store_conformance

import fleetui
from fleetui.stores.backend import (
    Conflict,
    Key,
    StoreError,
    StoreRefusesWrites,
    StreamUnreadable,
)
from fleetui.stores.facts import server_facts
from fleetui.stores.postgres_link import Link
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import AGENT, MAIN, lines, names
from tests.stores.test_following import INSERT, OTHER, hear
from tests.support.command import fleetui as run
from tests.support.command import fleetui_json
from tests.support.looking import event_kinds
from tests.support.mirroring import claude_key, claude_turns, uuids
from tests.support.proxy import S3Faults
from tests.support.server_fixtures import installed
from tests.support.servers import (
    PASSWORD,
    PgBouncer,
    PostgresServer,
    PostgresStandby,
    RedisSentinel,
    RedisServer,
    free_ports,
)
from tests.support.waiting import until


def assert_does_everything(url):
    store, feed = open_backend(url), open_backend(url).follow()
    feed.changes()
    store.append(AGENT, lines("x"))
    stale = store.append(MAIN, lines("a"))
    version = store.append(MAIN, lines("c"), stale)
    hear(feed, MAIN, AGENT)
    with pytest.raises(Conflict):
        store.replace(MAIN, lines("ab"), stale)
    store.replace(MAIN, lines("abc"), version)
    page = open_backend(url).read(MAIN, version)
    assert (names(page), page.continued) == ("abc", False)
    assert store.list_all() == store.find("one", ["-x", "-y"], everywhere=True)
    assert (store.list_all()[MAIN].version, store.size()) == (page.version, 1)
    assert [key for keys in store.written_since(0) for key in keys] == [MAIN]
    store.delete(MAIN)
    assert store.list_all() == {}
    feed.close()


@pytest.mark.parametrize("prefix", ["", "{tagged}"])
def test_a_cluster_does_everything(redis_cluster, prefix):
    assert_does_everything(redis_cluster.fresh_url() + prefix)


async def test_a_cluster_conforms(redis_cluster):
    await run_session_store_conformance(lambda: fleetui.open_store(redis_cluster.fresh_url()))


def test_racing_writers_to_a_cluster_leave_no_duplicate(redis_cluster):
    url = redis_cluster.fresh_url()

    def write(store):
        for name in "abcdefghijkl":
            store.append(MAIN, lines(name))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [open_backend(url) for _ in range(3)]))
    assert names(open_backend(url).read(MAIN)) == "abcdefghijkl"


def test_any_node_of_a_cluster_gives_the_same_verdict_and_repairs(redis_cluster, write):
    prefix = redis_cluster.fresh_url().partition("?")[2]
    urls = [f"{node.url()}?{prefix}" for node in redis_cluster.nodes]
    author = write("claude", sdk=True)
    first, dropped, last = claude_turns(author, "a", "b", "c")
    open_backend(urls[0]).append(claude_key(author), first + last)
    for url in urls:
        [row] = fleetui_json("ls", "--store", url)
        assert row["mirror"] == "dropped"
    done = run("mirror", "repair", author.id, "--yes", "--store", urls[1])
    assert done.returncode == 0, done.stderr
    stored = open_backend(urls[2]).read(claude_key(author)).entries
    assert uuids(stored) == uuids(first + dropped + last)


def test_a_cluster_is_followed_to_a_slot_that_has_moved(redis_cluster):
    url = redis_cluster.fresh_url()
    store = open_backend(url)
    store.append(MAIN, lines("a"))
    name = store.keyspace.name(*MAIN)
    port = store.link.node_of(name).connection_pool.connection_kwargs["port"]
    source, target, _ = sorted(redis_cluster.nodes, key=lambda node: node.port != port)
    slot = source.call("CLUSTER", "KEYSLOT", name)
    source_id, target_id = (node.call("CLUSTER", "MYID") for node in (source, target))
    target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    keys = source.call("CLUSTER", "GETKEYSINSLOT", slot, 100)
    source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "AUTH", PASSWORD, "KEYS", *keys)
    assert names(store.read(MAIN)) == "a"
    for node in (target, *redis_cluster.nodes):
        node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    store.append(MAIN, lines("b"))
    assert names(store.read(MAIN)) == "ab"


def test_a_cluster_with_a_node_down_is_not_a_smaller_store(redis_cluster):
    store = open_backend(redis_cluster.fresh_url())
    for number in range(12):
        store.append(Key(f"-p{number}", "one"), lines("a"))
    with pytest.raises(StoreError, match="cluster mode"):
        open_backend(redis_cluster.nodes[0].url(3)).list_all()
    redis_cluster.nodes[2].stop()
    with pytest.raises(StoreError):
        store.list_all()
    node = redis_cluster.nodes[2].start()
    until(lambda: b"cluster_state:ok" in node.call("CLUSTER", "INFO"))
    assert len(store.list_all()) == 12


def replica_of(port):
    return RedisServer("--replicaof", "127.0.0.1", port, "--masterauth", PASSWORD)


def test_sentinel_is_followed_through_a_failover(redis_server):
    options = "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0
    with RedisServer(*options) as first, replica_of(first.port) as second:
        until(lambda: second.call("INFO", "replication")["master_link_status"] == "up")
        with installed(RedisSentinel, first) as sentinel:
            [unused] = free_ports()
            url = sentinel.url().replace("@", f"@127.0.0.1:{unused},")
            assert_does_everything(url)
            with pytest.raises(StoreError, match=r"Sentinel; use redis\+sentinel://"):
                open_backend(f"redis://127.0.0.1:{sentinel.port}").list_all()
            with pytest.raises(StoreError, match="No master found for 'other'"):
                open_backend(url.replace("agents", "other")).list_all()

            store, feed = open_backend(url), open_backend(url).follow()
            feed.changes()
            store.append(MAIN, lines("a"))
            replica = open_backend(second.url())
            until(lambda: names(replica.read(MAIN)) == "a")
            with pytest.raises(StoreRefusesWrites, match="replica"):
                replica.append(MAIN, lines("b"))

            def fails_over():
                try:
                    return sentinel.call("SENTINEL", "FAILOVER", "agents")
                except redis.ResponseError:  # It has not met the replica yet.
                    return False

            until(fails_over)
            address = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "agents"
            until(lambda: int(sentinel.call(*address)[1]) == second.port)
            until(lambda: sentinel.call("SENTINEL MASTER", "agents")["port"] == second.port)
            first.stop()
            store.append(OTHER, lines("b"))
            hear(feed, OTHER)
            assert replica.list_all().keys() == {MAIN, OTHER}


@pytest.mark.parametrize(("user", "option"), [("default", ""), ("app", "&sentinel_username=app")])
def test_sentinels_may_have_a_login_of_their_own(redis_server, user, option):
    with RedisServer() as primary, installed(RedisSentinel, primary) as sentinel:
        open_backend(primary.url()).append(MAIN, lines("a"))
        sentinel.call("ACL", "SETUSER", "app", "on", ">for/app", "+@all")
        sentinel.call("ACL", "SETUSER", "default", ">for/default")
        url = f"{sentinel.url()}?sentinel_password=for%2F{user}{option}"
        assert open_backend(url).list_all().keys() == {MAIN}
        for refused in (sentinel.url(), url.replace("for%2F", "not")):
            with pytest.raises(StoreError):
                open_backend(refused).list_all()


def test_a_replica_that_has_copied_nothing_is_not_an_empty_store(redis_server):
    with replica_of(*free_ports()) as replica, pytest.raises(StoreError, match="empty replica"):
        open_backend(replica.url()).list_all()


def test_tls_and_a_user_confined_to_its_prefix(redis_server, home):
    key, certificate, [port] = home / "key", home / "certificate", free_ports()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    where = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*request.split(), *where], check=True, capture_output=True)
    tls = "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key
    with RedisServer(*tls, "--tls-auth-clients", "no") as server:
        rights = "~app:* &__redis__:invalidate +@all -@dangerous -@admin"
        server.call("ACL", "SETUSER", "app", "on", f">{PASSWORD}", *rights.split())
        url = f"rediss://app:{PASSWORD}@127.0.0.1:{port}?prefix=app"
        with pytest.raises(StoreError, match="certificate verify failed"):
            open_backend(url).list_all()
        assert_does_everything(url := f"{url}&ssl_ca_certs={certificate}")
        facts = server_facts(open_backend(url))
        assert (facts.advice(), facts.write_refusal()) == ([], None)

        server.call("ACL", "SETUSER", "app", "resetchannels")
        assert "client tracking" in facts.advice()[0].detail
        open_backend(server.url()).append(MAIN, lines("a"))
        with pytest.raises(StoreError, match="permissions"):
            open_backend(url.replace("prefix=app", "prefix=")).list_all()
        server.call("ACL", "SETUSER", "app", "-scan")
        server.call("ACL", "SETUSER", "app", "allchannels")
        for call in (open_backend(url).list_all, open_backend(url).follow("1.0").changes):
            with pytest.raises(StoreError, match="'scan'"):
                call()


def test_watching_leaves_idle_times_alone(redis_server):
    with installed(RedisServer, newest=True) as server:
        open_backend(server.url()).append(MAIN, lines(map(str, range(40))))
        for name in (keys := server.call("KEYS", "*")):
            server.call("RESTORE", name, 0, server.call("DUMP", name), "REPLACE", "IDLETIME", 900)
        watcher = open_backend(server.url())
        assert len(watcher.read(*watcher.list_all()).entries) == 40
        assert min(server.call("OBJECT", "IDLETIME", name) for name in keys) >= 900
        open_backend(server.url(), discover=False).load(MAIN)  # A service's own load is a use.
        assert server.call("OBJECT", "IDLETIME", "-srv-shop:one") < 900


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_pgbouncer(postgres_server, mode):
    with installed(PgBouncer, postgres_server.start(), mode) as pool:
        assert_does_everything(url := pool.fresh_url())
        assert Link(url).query("SELECT 1 FROM pg_sleep(3)") == [(b"1",)]


def test_a_standby_is_followed_and_refuses_writes_by_name(postgres_server):
    with PostgresServer() as primary:
        open_backend(primary.url()).append(MAIN, lines("a"))
        with PostgresStandby(primary) as standby, psycopg.connect(primary.url()) as slow:
            watcher = open_backend(standby.url())
            feed = watcher.follow()
            feed.changes()
            slow.execute(INSERT, ("-slow", "slow", 1))
            open_backend(primary.url()).append(OTHER, lines("b"))
            hear(feed, OTHER)
            slow.commit()
            hear(feed, Key("-slow", "slow"))
            assert (watcher.size(), names(watcher.read(OTHER))) == (3, "b")
            assert server_facts(watcher).write_refusal().is_replica
            with pytest.raises(StoreRefusesWrites, match="read-only"):
                watcher.append(MAIN, lines("c"))


def test_an_archived_object_is_a_fault_of_its_stream_alone(s3_url):
    with S3Faults(s3_url) as faults:
        store = open_backend(faults.url)
        for key in (MAIN, other := MAIN._replace(session="two")):
            store.append(key, lines("a"))
        archived = 403, "InvalidObjectState"
        faults.fault = lambda method, path: method == "GET" and "/one/part" in path and archived
        with pytest.raises(StreamUnreadable, match="archived"):
            store.read(MAIN)
        assert (store.list_all().keys(), names(store.read(other))) == ({MAIN, other}, "a")
        assert len(open_backend(faults.url).summaries(MAIN.project)) == 2


def test_an_archived_session_is_unknown_until_it_is_restored(s3_url, write):
    old, new = (write("claude", sdk=True) for _ in range(2))
    with S3Faults(s3_url) as faults:
        store = open_backend(faults.url)

        def mirror(author, title):
            store.append(claude_key(author), *claude_turns(author, title))

        def verdicts():
            rows = fleetui_json("ls", "--store", faults.url)
            return {row["id"]: (row["mirror"], "archived" in str(row["evidence"])) for row in rows}

        mirror(new, "new")
        for turn in ("never read", "read before"):
            mirror(old, turn)
            os.utime(old.path, (0, time.time() - 29 * 86_400))  # Its harness is about to delete it.
            archived = 403, "InvalidObjectState"
            faults.fault = lambda _, path, error=archived: f"{old.id}/part" in path and error
            assert verdicts() == {old.id: ("unreachable", True), new.id: ("synced", False)}
            checked = fleetui_json("check", "--store", faults.url)
            assert (checked["ok"], checked["in_cold_storage"]) == (True, 1)
            faults.fault = lambda *request: None
            assert verdicts() == {old.id: ("synced", False), new.id: ("synced", False)}
    assert not {"store.down", "store.lost"} & {*event_kinds()}


def test_only_a_few_archived_sessions_are_tried_again_at_each_look(s3_url):
    for number in range(20):
        open_backend(s3_url).append(MAIN._replace(session=f"old-{number}"), lines("a"))
    with S3Faults(s3_url) as faults:
        tried = []
        archived = 403, "InvalidObjectState"
        faults.fault = lambda _, path: "/part" in path and (tried.append(path) or archived)
        for most in (20, 5):
            tried.clear()
            assert fleetui_json("check", "--store", faults.url)["in_cold_storage"] == 20
            assert len(tried) == most


def test_a_known_drop_stays_an_alarm_when_its_session_is_archived(s3_url, write):
    author = write("claude", sdk=True)
    a, _, c, d = claude_turns(author, *"abcd")
    with S3Faults(s3_url) as faults:
        for batch, mirror in ((a + c, "dropped"), (d, "unreachable")):
            open_backend(s3_url).append(claude_key(author), batch)
            checked = json.loads(run("check", "--json", "--store", faults.url).stdout)
            assert [row["mirror"] for row in checked["alarms"]] == [mirror]
            archived = 403, "InvalidObjectState"
            faults.fault = lambda _, path, error=archived: f"{author.id}/part" in path and error


def test_throttling_is_waited_out_or_named(s3_url):
    with S3Faults(s3_url) as faults:
        store, refusals = open_backend(faults.url), [(503, "SlowDown")] * 3
        faults.fault = lambda *request: refusals and refusals.pop()
        store.append(MAIN, lines("a"))
        assert (refusals, names(store.read(MAIN))) == ([], "a")
        faults.fault, sent = lambda *request: (503, "SlowDown"), store.sent
        with pytest.raises(StoreError, match="throttling"):
            store.list_all()
        assert store.sent - sent <= 6
