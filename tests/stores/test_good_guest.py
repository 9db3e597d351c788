"""No command grows with the store or the session, and no other client waits for fleetui."""

import json
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import psycopg
import pytest
import redis

from fleetui.stores import postgres_feed, postgres_link, postgres_reads, postgres_writes, sqlite
from fleetui.stores.backend import ABSENT, PAGE_BYTES, Conflict, Key, StoreError
from fleetui.stores.batches import Replacement
from fleetui.stores.entries import decode, encode
from fleetui.stores.facts import server_facts
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import KEY, MAIN, entries, lines, names
from tests.stores.test_following import INSERT, hear
from tests.support.plain_stores import plain_call
from tests.support.servers import RedisServer
from tests.support.waiting import until


def long(numbers, size=50_000):
    return (encode({"uuid": str(number), "text": "x" * size}) for number in numbers)


def test_a_session_is_written_rewritten_and_read_without_being_in_memory(store_url):
    store = open_backend(store_url)
    store.append(Key("-warm", "up"), lines("a"))
    tracemalloc.start()
    try:
        version = store.append(MAIN, long(at for at in range(1_200) if at != 7), ABSENT)
        store.replace(MAIN, long(range(1_200)), version)
        pages = open_backend(store_url).read_pages(MAIN)
        read = [decode(line)["uuid"] for page in pages for line in page.entries]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert read == [*map(str, range(1_200))]
    assert peak < 45 << 20  # The session is 60 MB.


def test_sqlite_takes_other_writes_during_a_rewrite_and_keeps_no_spare_entries(home, monkeypatch):
    store, service = (open_backend(f"sqlite://{home}/store.db") for _ in range(2))
    other, rival = Key("-srv-shop", "other"), []

    def meanwhile(seconds):
        assert len(service.read(MAIN).entries) in (600, 601)
        service.append(rival.pop() if rival else other, [b"{}"])

    def stored_entries():
        with store.transaction() as database:
            return database.execute("SELECT count(*) FROM fleetui_entries").fetchone()[0]

    version = store.append(MAIN, long(range(600), 20_000))
    monkeypatch.setattr(sqlite, "time", SimpleNamespace(sleep=meanwhile))
    store.replace(MAIN, long(range(1, 601), 20_000), version)
    page, others = store.read(MAIN), len(store.read(other).entries)
    assert decode(page.entries[-1])["uuid"] == "600" and others >= 2
    assert stored_entries() == 600 + others

    rival.append(MAIN)
    with pytest.raises(Conflict):
        store.replace(MAIN, long(range(600), 20_000), page.version)
    assert store.read(MAIN).entries == [*page.entries, b"{}"]
    assert stored_entries() == 601 + len(store.read(other).entries)


def test_what_a_killed_rewrite_left_in_sqlite_is_cleared_by_later_writes(home, monkeypatch):
    store = open_backend(f"sqlite://{home}/store.db")
    version = store.append(MAIN, lines("a"))
    monkeypatch.setattr(sqlite, "_STAGED_FOR_MS", -1)
    with monkeypatch.context() as dying, pytest.raises(SystemExit):
        dying.setattr(sqlite, "time", SimpleNamespace(sleep=sys.exit))
        store.replace(MAIN, long(range(100)), version)
    store.append(MAIN, lines("b"))
    assert store.read(MAIN).entries == lines("ab")
    with store.transaction() as database:
        assert database.execute("SELECT count(*) FROM fleetui_entries").fetchone() == (2,)


@pytest.mark.parametrize("ending", [SystemExit, KeyboardInterrupt], ids=["kill", "ctrl-c"])
def test_text_staged_in_sqlite_goes_at_ctrl_c_and_after_a_kill_with_its_session(
    home, monkeypatch, ending
):
    def stored_entries():
        with store.transaction() as database:
            return database.execute("SELECT count(*) FROM fleetui_entries").fetchone()[0]

    store = open_backend(f"sqlite://{home}/store.db")
    version = store.append(part := MAIN._replace(subpath="subagents/agent-a"), lines("a"))
    with monkeypatch.context() as dying, pytest.raises(ending):
        dying.setattr(sqlite, "time", SimpleNamespace(sleep=Mock(side_effect=ending)))
        store.replace(part, long(range(100)), version)
    store.delete(Key("-srv-shop", "other"))
    assert (stored_entries() > 1) == (ending is SystemExit)
    store.delete(MAIN)
    assert stored_entries() == 0


def test_text_staged_in_redis_goes_with_its_session(redis_url):
    store, client = open_backend(redis_url), redis.Redis.from_url(redis_url)
    part = MAIN._replace(subpath="subagents/agent-a")
    with Replacement() as replacement, ExitStack() as never_finished:
        replacement.add(lines("ab"))
        main, sub = (
            never_finished.enter_context(store._writer._staged(key, replacement))
            for key in (MAIN, part)
        )
        store.delete(part)
        assert (client.llen(main), client.llen(sub)) == (2, 0)
        store.delete(MAIN)
        assert client.keys() == []


@pytest.mark.parametrize("hole", ["long", "at the end"])
def test_a_session_deleted_during_a_rewrite_in_s3_stays_deleted(s3_url, monkeypatch, hole):
    def put_after_a_delete(*arguments):
        open_backend(s3_url).delete(MAIN)
        return put(*arguments)

    store = open_backend(s3_url)
    version, put = store.append(MAIN, long([100])), store._bucket.put
    later = encode({"uuid": "later", "timestamp": datetime.now(UTC).isoformat()})
    monkeypatch.setattr(store._bucket, "put", put_after_a_delete)
    monkeypatch.setattr("fleetui.stores.s3._mtime", lambda part: 1)
    with pytest.raises(Conflict):
        store.replace(MAIN, long(range(101)) if hole == "long" else [*long([100]), later], version)
    assert not store.list_all()


def test_s3_fills_long_holes_with_parts_of_the_usual_size(s3_url):
    store = open_backend(s3_url)
    for numbers in ([100], [200]):
        version = store.append(MAIN, long(numbers))
    store.replace(MAIN, long(range(300)), version)
    assert [decode(line)["uuid"] for line in store.read(MAIN).entries] == [*map(str, range(300))]
    assert max(part.size for part in store._parts(MAIN)) < 1.01 * PAGE_BYTES


def test_no_redis_command_carries_much_and_a_rewrite_keeps_the_time_to_live(redis_url):
    store, client, largest = open_backend(redis_url), redis.Redis.from_url(redis_url), 0
    send = store.link._send

    def measured(commands, **options):
        nonlocal largest
        replies = send(commands, **options)
        largest = max(largest, len(repr(commands)), len(repr(replies)))
        return replies

    store.link._send = measured
    version = store.append(MAIN, [*lines("ab"), *long(range(300))])
    client.expire("-srv-shop:one", 5_000)
    with pytest.raises(Conflict):
        store.replace(MAIN, long(range(301)), "stale:1:1")
    store.replace(MAIN, [*lines("abc"), *long(range(300))], version)
    assert len(store.read(MAIN).entries) == 303
    assert largest < 2 << 20
    assert (client.ttl("-srv-shop:one") > 4_000, client.keys("*staged")) == (True, [])
    store.replace(other := Key("-srv-shop", "two"), lines("a"), ABSENT)
    assert client.ttl(":".join(other[:2])) == -1


def test_a_rewrite_that_would_fill_redis_is_refused(redis_server):
    with RedisServer("--maxmemory", "30mb") as server:
        store = open_backend(server.url())
        version = store.append(MAIN, long(range(300)))
        with pytest.raises(StoreError, match="raise its maxmemory"):
            store.replace(MAIN, long(range(301)), version)
        assert len(store.read(MAIN).entries) == 300


def during_the_rewrite(monkeypatch, act):
    """Call `act` once a rewrite in Postgres has deleted the old rows, and not yet committed."""
    remove = postgres_writes.TableWriter._remove

    def removing(*arguments, **options):
        gone = remove(*arguments, **options)
        monkeypatch.setattr(postgres_writes.TableWriter, "_remove", remove)
        act()
        return gone

    monkeypatch.setattr(postgres_writes.TableWriter, "_remove", removing)


@pytest.mark.parametrize("typescript", [False, True])
def test_a_service_writes_in_the_middle_of_a_rewrite(postgres_url, monkeypatch, typescript):
    plain_call(postgres_url, "append", KEY, entries("ac"), typescript=typescript)
    store = open_backend(postgres_url)
    store.append(Key("-makes", "summaries"), lines("a"))

    def append(key, names):
        plain_call(postgres_url, "append", key, entries(names), typescript=typescript, made=True)

    during_the_rewrite(monkeypatch, lambda: open_backend(postgres_url).append(MAIN, lines("d")))
    with pytest.raises(Conflict):
        store.replace(MAIN, lines("abc"), store.read(MAIN).version)
    assert names(store.read(MAIN)) == "acd"
    during_the_rewrite(monkeypatch, lambda: append(KEY | {"session_id": "two"}, "x"))
    store.replace(MAIN, lines("abcd"), store.read(MAIN).version)
    append(KEY, "e")
    assert plain_call(postgres_url, "load", KEY, typescript=typescript) == entries("abcde")


@pytest.mark.parametrize("made", [False, True])
def test_a_rewrite_gives_way_to_a_delete_or_a_starting_service(postgres_url, monkeypatch, made):
    store = open_backend(postgres_url)
    version = store.append(MAIN, lines("ac"))
    with ThreadPoolExecutor() as pool:

        def delete():
            pool.submit(plain_call, postgres_url, "delete", KEY, made=made)
            until(lambda: store.link.query("SELECT 1 FROM pg_locks WHERE NOT granted"))

        during_the_rewrite(monkeypatch, delete)
        with pytest.raises(Conflict):
            store.replace(MAIN, lines("abc"), version)
    assert store.list_all() == {}


def test_superseding_waits_for_no_other_writer(postgres_url):
    store, key = open_backend(postgres_url), MAIN._replace(subpath="files/summary.json")
    version = store.append(key, [b'{"n":1}'])
    with psycopg.connect(postgres_url) as other:
        other.execute(INSERT, ("-slow", "slow", 1))
        version = store.supersede(key, b'{"n":2}', version)
    assert (store.load(key), store.read(key).version) == ([{"n": 2}], version)


def rows_scanned(plan):
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    is_scan = "Relation Name" in plan and plan["Node Type"] != "ModifyTable"
    return is_scan * own * plan["Actual Loops"] + sum(map(rows_scanned, plan.get("Plans", ())))


@pytest.mark.parametrize("typescript", [False, True])
def test_no_statement_grows_with_the_table_or_the_session(postgres_url, monkeypatch, typescript):
    """The server counts the rows that each statement scans, by running it first in a savepoint."""
    monkeypatch.setattr(postgres_reads, "ROWS", 1_000)
    monkeypatch.setattr(postgres_feed, "ROWS", 1_000)
    monkeypatch.setattr(postgres_feed, "_PAGES", 20)
    plain_call(postgres_url, "load", KEY, typescript=typescript)
    table, main, clock, now = "claude_session_store", "''", "mtime", "1000"
    if typescript:
        table, main, clock, now = "claude_session_entries", "NULL", "created_at", "now()"
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute(f"""INSERT INTO {table} (project_key, session_id, subpath, entry, {clock})
            SELECT CASE WHEN n < 12000 THEN '-srv-shop' ELSE '-p' || n % 7 END,
                CASE WHEN n < 12000 THEN 'one' ELSE n / 50 || '' END,
                CASE WHEN n < 12000 AND n % 3 = 0 THEN 'subagents/a' ELSE {main} END, '{{}}', {now}
            FROM generate_series(1, 40000) n;
            ANALYZE; ALTER DATABASE {owner.info.dbname} SET statement_timeout = '10s'""")
    scans, run = [], postgres_link._PipelinedConnection.run

    def explained(connection, statements, is_working):
        for at, (sql, values) in enumerate(statements):
            if table in sql and sql.startswith(("SELECT", "WITH")) and "INSERT" not in sql:
                steps = [*statements[:at], (f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", values)]
                if "DELETE" in sql:
                    steps += [("ROLLBACK TO trial", ())]
                    run(connection, [("SAVEPOINT trial", ())], is_working)
                [plan] = json.loads(run(connection, steps, is_working)[at].get_value(0, 0))
                scans.append((rows_scanned(plan["Plan"]), sql))
        return run(connection, statements, is_working)

    monkeypatch.setattr(postgres_link._PipelinedConnection, "run", explained)
    store = open_backend(postgres_url)
    feed = store.follow()
    feed.changes()
    listed = store.list_all()
    assert len(listed) == 2 + 560 * 7 + 1
    assert 1_000 < store.size() < 12_000
    assert store.find("one", [], everywhere=True) == {
        key: stamp for key, stamp in listed.items() if key.session == "one"
    }
    assert len(store.sessions("-p1")) == 560
    assert sum(map(len, store.written_since(0))) == len(listed) - 1
    page = store.read(MAIN)
    assert (len(page.entries), page.version) == (8_000, listed[MAIN].version)
    store.append(MAIN, lines("a"))
    hear(feed, MAIN)
    store.delete(MAIN)
    assert store.stamps([MAIN]) == {}
    most, sql = max(scans)
    assert 1_000 <= most < 5_000, sql  # Of 40,000. One statement reads its 20 pages twice.


def test_an_index_is_suggested_and_never_made(postgres_url):
    open_backend(postgres_url).append(MAIN, lines("a"))
    facts = server_facts(open_backend(postgres_url))
    assert facts.advice() == []
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute(INSERT, ("-old", "old", 6_000))
        [advice] = facts.advice()
        owner.execute(advice.fix.split("`")[1])
    assert facts.advice() == []
