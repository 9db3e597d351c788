"""The prefix or table that a URL leaves open is found, remembered, and never guessed."""

import psycopg
import pytest
import redis

from fleetui.state.context import Context
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import AGENT, KEY, MAIN, entries, lines
from tests.support.plain_stores import plain_call

OTHER = Key("-srv-other", "two")


def watcher(url):
    """As a new process on this host opens it."""
    return Context.load({"store": url}).store


def test_a_prefix_outlasts_a_stray_key_and_a_flush(redis_url):
    plain_call(service := f"{redis_url}?prefix=app", "append", KEY, entries("a"))
    assert watcher(redis_url).list_all().keys() == {MAIN}
    open_backend(redis_url, discover=False).append(OTHER, lines("x"))
    store = watcher(redis_url)
    assert store.list_all().keys() == {MAIN}
    assert (store.rivals, store.doubt().cause) == (["?prefix="], "rivals")
    redis.Redis.from_url(redis_url).flushdb()
    assert watcher(redis_url).doubt() is None
    watcher(redis_url).append(MAIN, lines("b"))
    assert plain_call(service, "load", KEY) == entries("b")


def test_two_prefixes_at_the_first_look_are_not_chosen_between(redis_url):
    store = watcher(redis_url)
    assert (store.list_all(), store.doubt().cause) == ({}, "unseen")
    for url in (redis_url, f"{redis_url}?prefix=app"):
        plain_call(url, "append", KEY, entries("a"))
    for call in (lambda: store.append(OTHER, lines("x")), watcher(redis_url).list_all):
        with pytest.raises(StoreError, match=r"one of \?prefix=, \?prefix=app"):
            call()
    named = watcher(f"{redis_url}?prefix=")
    assert (named.list_all().keys(), named.doubt()) == ({MAIN}, None)


def test_a_write_follows_a_service_that_came_after_the_last_look(redis_url):
    store = watcher(redis_url)
    assert store.list_all() == {}
    plain_call(service := f"{redis_url}?prefix=app", "append", KEY, entries("a"))
    store.append(OTHER, lines("x"))
    assert plain_call(service, "load", key_to_sdk(OTHER)) == entries("x")


@pytest.mark.parametrize("key", [MAIN, AGENT])
def test_a_pinned_project_key_behind_a_prefix_is_found(redis_url, key):
    client, pinned = redis.Redis.from_url(redis_url), key._replace(project="support")
    client.zadd("web:__sessions", {"visitor": 1})
    client.zadd("shop:web:__sessions", {"visitor": 1})
    plain_call(f"{redis_url}?prefix=app", "append", key_to_sdk(pinned), entries("a"))
    assert watcher(redis_url).list_all().keys() == {pinned}


def test_a_table_outlasts_rows_in_the_other_and_being_dropped(postgres_url):
    plain_call(postgres_url, "append", KEY, entries("a"), typescript=True)
    running = watcher(postgres_url)
    assert running.list_all().keys() == {MAIN}
    plain_call(postgres_url, "append", key_to_sdk(OTHER), entries("x"))
    for store in (running, watcher(postgres_url)):
        assert (store.list_all().keys(), store.rivals) == ({MAIN}, ["?table=claude_session_store"])
    with psycopg.connect(postgres_url) as owner:
        owner.execute("DROP TABLE claude_session_entries")
    watcher(postgres_url).append(MAIN, lines("b"))
    assert plain_call(postgres_url, "load", KEY, typescript=True) == entries("b")


def test_an_empty_table_says_where_to_write_unless_there_are_two(postgres_url):
    assert watcher(postgres_url).doubt().cause == "unseen"
    plain_call(postgres_url, "load", KEY, typescript=True)
    assert watcher(postgres_url).doubt() is None
    plain_call(postgres_url, "load", KEY)
    store = watcher(postgres_url)
    assert store.list_all() == {}
    with pytest.raises(StoreError, match=r"\?table=claude_session_entries, \?table=claude"):
        store.append(MAIN, lines("a"))
    plain_call(postgres_url, "append", KEY, entries("a"), typescript=True)
    store.append(MAIN, lines("b"))
    assert plain_call(postgres_url, "load", KEY, typescript=True) == entries("ab")


def test_s3_names_the_further_prefix_that_has_sessions(s3_url):
    key = MAIN._replace(session="0a1b2c3d-0000-4000-8000-000000000000")
    plain_call(deeper := s3_url.replace("?", "/app/prod?"), "append", key_to_sdk(key), entries("a"))
    store = watcher(s3_url)
    assert store.list_all() == {}
    assert f"{s3_url.partition('@')[2].partition('?')[0]}/app/prod" in store.doubt().fix
    assert (watcher(deeper).list_all().keys(), watcher(deeper).doubt()) == ({key}, None)
