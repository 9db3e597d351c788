"""Following a store, listing it in pages and reading it in pages, on every kind."""

import time

import psycopg
import pytest
import redis

from fleetui.stores import postgres_feed, postgres_reads
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import decode, encode
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import AGENT, KEY, MAIN, entries, lines, names
from tests.support.plain_stores import plain_call
from tests.support.servers import PASSWORD, RedisServer
from tests.support.waiting import until

OTHER = Key("-srv-other", "two")
PROJECTS = (MAIN.project, OTHER.project)
INSERT = """INSERT INTO claude_session_store (project_key, session_id, entry, mtime)
    SELECT %s, %s, jsonb_build_object('text', repeat('x', 1500)), 1 FROM generate_series(1, %s)"""


@pytest.fixture(params=["sqlite", "redis", "postgres", "typescript", "s3", "adapter"])
def pair(request):
    """A writer and a watcher of one store."""
    if request.param == "adapter":
        return (open_backend("python:claude_agent_sdk:InMemorySessionStore"),) * 2
    if request.param == "typescript":
        url = request.getfixturevalue("postgres_url") + "?table=claude_session_entries"
    else:
        url = request.getfixturevalue(f"{request.param}_url")
    return open_backend(url), open_backend(url)


def hear(feed, *wanted):
    """Ask until these have been named. Returns all that were, and the last answer."""
    heard, answers = set(), []

    def has_heard():
        answers.append(feed.changes())
        heard.update(answers[-1].keys)
        return heard >= {*wanted} and not answers[-1].more

    until(has_heard)
    return heard, answers[-1]


def test_a_feed_names_writes_and_goes_on_from_a_saved_position(pair):
    writer, watcher = pair
    feed = watcher.follow("", PROJECTS)
    first = feed.changes()
    assert (first.keys, first.missed, first.flushed) == (set(), False, False)
    writer.append(MAIN, lines("a"))
    writer.append(AGENT, lines("x"))
    heard, last = hear(feed, MAIN, AGENT)
    assert heard == {MAIN, AGENT}
    feed.close()
    writer.append(OTHER, lines("b"))
    hear(watcher.follow(last.position, PROJECTS), OTHER)
    assert watcher.follow("of another kind", PROJECTS).changes().missed


def test_a_quiet_feed_waits_and_sends_little(pair):
    writer, watcher = pair
    writer.append(MAIN, lines("a"))
    feed = watcher.follow("", PROJECTS)
    feed.changes()
    until(lambda: not feed.changes().keys)
    sent, began = watcher.sent, time.monotonic()
    for _ in range(10):
        feed.changes(0.05)
    seconds = time.monotonic() - began
    assert seconds > 0.4
    assert watcher.sent - sent <= 5 + 10 * seconds


def test_recent_sessions_finding_one_and_the_size(pair):
    writer, watcher = pair
    assert (watcher.size(PROJECTS), watcher.find("one", PROJECTS, everywhere=True)) == (0, {})
    writer.append(MAIN, lines("a"))
    writer.append(AGENT, lines("x"))
    written = max(stamp.modified or 0 for stamp in writer.stamps([MAIN]).values())
    until(lambda: time.time() > written + 0.02)
    writer.append(OTHER, lines("b"))

    def since(moment):
        return [key for keys in watcher.written_since(moment, PROJECTS) for key in keys]

    assert (sorted(since(0)), since(written + 0.01)) == ([OTHER, MAIN], [OTHER])
    assert watcher.size(PROJECTS) == 2
    assert watcher.find("one", PROJECTS).keys() == {MAIN, AGENT}
    assert watcher.find("one", [OTHER.project]) == {}
    if watcher.enumerable:
        assert since(0) == [OTHER, MAIN]
        assert watcher.find("one", [], everywhere=True) == watcher.stamps([MAIN])


@pytest.mark.parametrize("kind", ["sqlite", "redis", "postgres", "typescript"])
def test_the_listing_comes_in_pages_that_any_process_can_resume(request, monkeypatch, kind):
    monkeypatch.setattr(postgres_reads, "ROWS", 100)
    url = request.getfixturevalue(f"{kind.replace('typescript', 'postgres')}_url")
    url += "?table=claude_session_entries" if kind == "typescript" else ""
    store, written = open_backend(url), {}
    for number in range(560):
        key = Key(f"-p{number % 2}", f"s{number // 3}", "subagents/a" if number % 3 else "")
        count = 150 if number % 100 < 3 else 1
        written[key] = store.append(key, lines(f"{number}.{at}" for at in range(count)))
    written |= {
        Key("-q", str(at)): store.append(Key("-q", str(at)), lines("a")) for at in range(300)
    }
    cursor, pages = "", []
    while cursor is not None:
        pages.append(page := open_backend(url).list_page(cursor))
        cursor = page.cursor
    assert len(pages) > 1
    assert {key: at.version for page in pages for key, at in page.stamps.items()} == written
    assert {key: at.version for key, at in store.stamps(written).items()} == written
    assert len(store.sessions("-q")) == 300
    sent = store.sent
    assert store.find("7", [*map(str, range(1_000)), "-q"]).keys() == {Key("-q", "7")}
    assert kind == "sqlite" or store.sent - sent < 30


def test_a_long_stream_comes_in_pages_and_one_more_turn_costs_only_itself(server_url, proxy):
    writer, link = open_backend(server_url), proxy(server_url)
    long = [encode({"uuid": str(at), "text": f"{at:04d}" * 2_500}) for at in range(300)]
    for start in range(0, 300, 10):
        writer.append(MAIN, iter(long[start : start + 10]))
    pages = [open_backend(link.url).read_page(MAIN, limit=200_000)]
    while pages[-1].more:
        pages.append(writer.read_page(MAIN, pages[-1].position, 200_000))
    assert [decode(line) for page in pages for line in page.entries] == [*map(decode, long)]
    assert max(sum(map(len, page.entries)) for page in pages) < 600_000
    assert [page.continued for page in pages] == [False] + [True] * (len(pages) - 1)
    assert pages[-1].version == writer.stamps([MAIN])[MAIN].version
    plain_call(server_url, "append", KEY, entries("z"))
    link.received = 0
    page = open_backend(link.url).read_page(MAIN, pages[-1].position)
    assert (names(page), page.continued) == ("z", True)
    assert link.received < 40_000


def test_redis_notices_a_cut_head_even_at_the_same_length(redis_url):
    store = open_backend(redis_url)
    store.append(MAIN, lines("abc"))
    position = store.read_page(MAIN).position
    redis.Redis.from_url(redis_url).pipeline().lpop("-srv-shop:one").rpush(
        "-srv-shop:one", *lines("d")
    ).execute()
    page = open_backend(redis_url).read_page(MAIN, position)
    assert (names(page), page.continued) == ("bcd", False)


@pytest.mark.parametrize("change", ["DELETE FROM {} WHERE seq = 1", "UPDATE {} SET mtime = 1"])
def test_postgres_notices_a_change_to_earlier_rows(postgres_url, change):
    store = open_backend(postgres_url)
    store.append(MAIN, lines("abc"))
    position = store.read_page(MAIN).position
    with psycopg.connect(postgres_url) as other:
        other.execute(change.format("claude_session_store"))
    assert not store.read_page(MAIN, position).continued


def test_redis_names_edits_and_a_flush_but_no_foreign_key(redis_server, proxy):
    with RedisServer() as server:
        client, link = redis.Redis.from_url(server.url()), proxy(server.url())
        feed = open_backend(link.url).follow()
        feed.changes()
        pinned = Key("support", "one")
        client.set("app:cache:1", "x")
        plain_call(f"{server.url()}?prefix=app", "append", key_to_sdk(pinned), entries("a"))
        assert hear(feed, pinned)[0] == {pinned}
        client.lset("app:support:one", 0, "{}")
        hear(feed, pinned)

        link.cut()
        with pytest.raises(StoreError):
            until(lambda: feed.changes(0.1) is None)
        plain_call(f"{server.url()}?prefix=app", "append", KEY, entries("a"))
        link.heal()
        changes = feed.changes()
        assert (MAIN in changes.keys, changes.missed) == (True, True)
        hear(feed)
        client.flushall()
        until(lambda: feed.changes(0.1).flushed)


def test_redis_falls_back_on_the_scores(redis_url):
    client = redis.Redis.from_url(redis_url)
    client.execute_command(f"ACL SETUSER untracked on >{PASSWORD} ~* +@read +select")
    for number in range(30):
        client.zadd(f"-p{number}:__sessions", {"old": 1})
    feed = open_backend(redis_url.replace("//:", "//untracked:")).follow()
    feed.changes()
    for name in "ab":
        plain_call(redis_url, "append", KEY, entries(name))
        assert hear(feed, MAIN)[0] == {MAIN}
    assert not any(feed.changes().keys for _ in range(10))


@pytest.mark.parametrize("is_indexed", [False, True])
def test_postgres_names_a_late_commit_a_rewrite_and_a_truncation(postgres_url, is_indexed):
    store = open_backend(postgres_url)
    version = store.append(MAIN, lines("ac"))
    with (
        psycopg.connect(postgres_url, autocommit=True) as other,
        psycopg.connect(postgres_url) as slow,
    ):
        if is_indexed:
            other.execute("CREATE INDEX ON claude_session_store (seq)")
        other.execute(INSERT, ("-old", "old", 2_000))
        feed = open_backend(postgres_url).follow()
        feed.changes()
        slow.execute(INSERT, ("-slow", "slow", 1))
        other.execute(INSERT, ("-busy", "busy", 6_000))
        assert hear(feed, Key("-busy", "busy"))[0] == {Key("-busy", "busy")}
        slow.commit()
        assert Key("-old", "old") not in hear(feed, Key("-slow", "slow"))[0]
        store.table(afresh=True)
        store.replace(MAIN, lines("abc"), version)
        hear(feed, MAIN)
        other.execute("TRUNCATE claude_session_store")
        assert feed.changes().flushed


def test_postgres_finds_a_row_that_went_into_freed_space(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres_feed, "_PAGES", 100)
    open_backend(postgres_url).append(MAIN, lines("a"))
    with psycopg.connect(postgres_url, autocommit=True) as other:
        other.execute(INSERT, ("-old", "old", 3_000))
        other.execute("DELETE FROM claude_session_store WHERE seq BETWEEN 1000 AND 1500")
        until(
            lambda: (
                other.execute("VACUUM claude_session_store")
                and other.execute(
                    "SELECT reltuples < 2600 FROM pg_class WHERE relname = 'claude_session_store'"
                ).fetchone()[0]
            )
        )
    feed = open_backend(postgres_url).follow()
    position = feed.changes().position
    with psycopg.connect(postgres_url, autocommit=True) as other:
        [(page,)] = other.execute(f"{INSERT} RETURNING (ctid::text::point)[0]", (*OTHER[:2], 1))
    assert page < 400
    assert hear(feed, OTHER)[0] == {OTHER}
    one_shot, heard = open_backend(postgres_url).follow(position), set()
    while heard.update((changes := one_shot.changes()).keys) or changes.more:
        pass
    assert heard == {OTHER}
