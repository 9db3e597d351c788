"""What is particular to each kind of store, and to URLs."""

import sqlite3
import sys

import psycopg
import pytest
import redis
from claude_agent_sdk import fold_session_summary
from hypothesis import given
from hypothesis import strategies as st

from fleetui.model.errors import UsageError
from fleetui.stores.backend import Key, StoreError, Unsupported
from fleetui.stores.postgres_link import Link
from fleetui.stores.summary import fold
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import AGENT, KEY, MAIN, entries, lines, names
from tests.support.plain_stores import plain_call, s3_client
from tests.support.servers import PASSWORD


def test_watching_makes_no_file_and_a_newer_format_is_left_alone(home):
    path = home / "new/store.db"
    watcher = open_backend(f"sqlite://{path}")
    assert watcher.list_all() == {}
    assert not path.parent.exists()
    open_backend(f"sqlite:///{path}").append(MAIN, lines("a"))
    assert watcher.list_all().keys() == {MAIN}
    assert path.stat().st_mode & 0o777 == 0o600
    sqlite3.connect(path, isolation_level=None).execute("UPDATE fleetui_format SET version = 9")
    with pytest.raises(StoreError, match="newer fleetui"):
        open_backend(f"sqlite://{path}").append(MAIN, lines("b"))


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("mongodb://u:hunter2@127.0.0.1", "redis://host"),
        ("sqlite://store.db", "whole path"),
        ("redis://:hunter2@127.0.0.1/sessions", "prefix="),
        ("redis://:hunter2@127.0.0.1?prefx=a", "prefix="),
        ("redis://:hunter2/x@127.0.0.1", "percent-encode"),
        ("postgresql://u:hunter2@127.0.0.1/d?tabel=a", "table="),
        ("postgresql://u:hunter2@127.0.0.1/d?table=a-b", "letters"),
        ("s3:///prefix", "s3://bucket"),
        ("python:nowhere:make", "PYTHONPATH"),
    ],
)
def test_a_bad_url_names_the_fix(url, fix):
    with pytest.raises(UsageError, match=fix) as raised:
        open_backend(url)
    assert "hunter2" not in str(raised.value)


def test_a_missing_driver_names_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    monkeypatch.delitem(sys.modules, "fleetui.stores.redis", raising=False)
    with pytest.raises(UsageError, match="pip install redis"):
        open_backend("redis://127.0.0.1")


def test_redis_finds_the_one_prefix_among_foreign_keys(redis_url, redis_server):
    client = redis.Redis.from_url(redis_url)
    client.rpush("jobs:waiting", "{}")
    client.set("web:app:__sessions", "x")
    client.set(b"\xff:__sessions", "x")
    plain_call(f"{redis_url}?prefix=app:prod", "append", KEY | {"subpath": AGENT.subpath}, [{}])
    by_socket = redis_url.replace(f"127.0.0.1:{redis_server.port}/", f"{redis_server.socket}?db=")
    assert open_backend(by_socket.replace("redis:", "unix:", 1)).list_all().keys() == {AGENT}
    assert open_backend(f"{redis_url}?prefix=app").list_all() == {}
    plain_call(f"{redis_url}?prefix=test", "append", KEY, [{}])
    with pytest.raises(StoreError, match=r"\?prefix=app:prod, \?prefix=test"):
        open_backend(redis_url).list_all()


def test_redis_skips_a_damaged_row_and_can_be_watched_read_only(redis_url):
    client = redis.Redis.from_url(redis_url)
    open_backend(redis_url).append(MAIN, lines("a"))
    client.rpush("-srv-shop:one", "{torn")
    client.execute_command("ACL SETUSER watcher on >secret ~* +@read +@connection +@transaction")
    watcher = open_backend("redis://watcher:secret@" + redis_url.partition("@")[2])
    assert watcher.list_all()[MAIN].version == watcher.read(MAIN).version
    assert watcher.load(MAIN) == entries("a")


def test_postgres_is_not_written_by_watching_and_sees_an_update(postgres_url):
    watcher = open_backend(postgres_url)
    assert watcher.list_all() == {}
    plain_call(postgres_url, "append", KEY, entries("a"), typescript=True)
    before = watcher.list_all()
    with psycopg.connect(postgres_url) as other:
        other.execute("UPDATE claude_session_entries SET entry = '{}'")
        tables = other.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        assert tables.fetchall() == [("claude_session_entries",)]
    assert watcher.list_all()[MAIN].version != before[MAIN].version


def test_postgres_replace_keeps_an_insert_that_was_under_way_and_puts_it_last(postgres_url):
    store = open_backend(postgres_url)
    version = store.append(MAIN, lines("ac"))
    insert = """INSERT INTO claude_session_store (project_key, session_id, entry, mtime)
        VALUES ('-srv-shop', 'one', '{"uuid": "d"}', 1)"""
    with psycopg.connect(postgres_url) as other:
        other.execute(insert)
        store.replace(MAIN, lines("abc"), version)
    assert names(store.read(MAIN)) == "abcd"


def test_postgres_serves_a_role_that_may_not_make_tables(postgres_url):
    plain_call(postgres_url, "append", KEY, entries("a"))
    role = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_url) as owner:
        owner.execute(f"""CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';
            REVOKE CREATE ON SCHEMA public FROM PUBLIC;
            GRANT SELECT, INSERT ON claude_session_store TO {role};
            GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}""")
    store = open_backend(postgres_url.replace("fleetui:", f"{role}:"))
    store.append_entries(MAIN, [{"aiTitle": "Fine"}])
    assert store.summaries(MAIN.project)[0][2]["ai_title"] == "Fine"


def test_a_long_statement_is_not_taken_for_a_hang(postgres_url):
    assert Link(postgres_url).query("SELECT 1 FROM pg_sleep(2.5)") == [(b"1",)]


def test_jsonb_has_a_readable_form(postgres_url):
    open_backend(postgres_url).append_entries(MAIN, [{"text": "a\0b"}])
    assert plain_call(postgres_url, "load", KEY)[0]["text"] == "a\ufffdb"


def test_s3_pages_through_listings_and_deletes(s3_url):
    store, client = open_backend(s3_url), s3_client(s3_url)
    prefix = s3_url.partition("?")[0].rpartition("/")[2]
    keys = [f"-srv-shop/one/part-{at:013d}-000000.jsonl" for at in range(1_005)]
    for key in (*keys, "notes/readme.txt"):
        client.put_object(Bucket="sessions", Key=f"{prefix}/{key}", Body=b"")
    assert {key: stamp.modified for key, stamp in store.list_all().items()} == {MAIN: 1.004}
    store.delete(MAIN)
    assert store.list_all() == {}


def test_an_adapter_with_two_methods_is_asked_by_key():
    store = open_backend("python:tests.stores.adapters:TwoMethods")
    store.append(MAIN, lines("ab"))
    store.append(MAIN, lines("bc"))
    page = store.read(MAIN)
    assert names(page) == "abc"
    assert store.stamps([MAIN, Key("other", "two")]).keys() == {MAIN}
    assert store.stamps([MAIN])[MAIN].version == page.version
    with pytest.raises(Unsupported, match="only append"):
        store.replace(MAIN, lines("a"), page.version)
    with pytest.raises(Unsupported, match="no delete"):
        store.delete(MAIN)


_TEXTS = st.sampled_from(
    [
        *("", " Fix\nit ", "word " * 60, "<command-name>/go</command-name>", "<tick>", 7),
        *("[Request interrupted by user]", "<ide_selection>a</ide_selection>"),
    ]
)
_BLOCKS = st.fixed_dictionaries({"type": st.sampled_from(["text", "tool_result"]), "text": _TEXTS})
_ENTRIES = st.fixed_dictionaries(
    {"type": st.sampled_from(["user", "user", "tag", "assistant"])},
    optional={
        "message": st.fixed_dictionaries({"content": _TEXTS | st.lists(_BLOCKS, max_size=2)}),
        "timestamp": st.sampled_from(["2026-01-02T03:04:05.678Z", "soon", None]),
        **dict.fromkeys(("isMeta", "isSidechain", "isCompactSummary"), st.booleans()),
        **dict.fromkeys(("cwd", "tag", "customTitle", "aiTitle", "lastPrompt"), _TEXTS),
        **dict.fromkeys(("summary", "gitBranch"), _TEXTS),
    },
)


@given(st.lists(_ENTRIES, max_size=6), st.lists(_ENTRIES, max_size=6))
def test_the_summary_is_the_sdks(first, second):
    assert fold(fold({}, first), second) == fold_session_summary(None, KEY, first + second)["data"]
