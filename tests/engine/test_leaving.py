"""What `node --ephemeral` delivers, and what it leaves alone."""

import asyncio
import os
from pathlib import Path

import pytest

import fleetui
from fleetui.actions.leaving import leave
from fleetui.guard.fallback import BATCHES
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.retention import remove
from fleetui.state.context import Context
from fleetui.stores.keys import key_to_sdk
from tests.support.lab.sdk import FlakyStore
from tests.support.looking import row
from tests.support.mirroring import act, claude_key, claude_turns, lines, uuids


@pytest.fixture
def service(write, home, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", f"sqlite:///{home}/store.db")
    temporary = Path(os.environ["TMPDIR"], "claude-resume-1")
    return write("claude", harness_home=temporary, sdk=True, stamper=EntryStamper(now=1e9))


def stored(author):
    return uuids(Context.load().store.read(claude_key(author)).entries)


def test_a_session_that_was_deleted_is_not_brought_back(service):
    Context.load().store.append(claude_key(service), *claude_turns(service, "a"))
    assert row(service).mirror == "synced"
    act(remove, service)
    departure = leave(Context.load({"expect": ["/"]}))
    assert (departure.problems, departure.notes, stored(service)) == ([], [], [])


def test_a_session_with_nothing_stored_goes_there_only_if_it_is_expected(service):
    service.turn("a")
    [note] = leave(Context.load()).notes
    assert "1 session will go with this host" in note and stored(service) == []
    assert leave(Context.load({"expect": ["/"]})).problems == []
    assert stored(service) == uuids(lines(service.path))


@pytest.mark.parametrize("settings", [{"read_only": True}, {"auto_repair": False}])
def test_a_node_that_may_not_write_says_what_it_leaves(service, settings, monkeypatch):
    monkeypatch.setattr("fleetui.actions.leaving._DELIVER_FOR", 1)
    first, _ = claude_turns(service, "a", "dropped")
    Context.load().store.append(claude_key(service), first)
    [problem] = leave(Context.load(settings)).problems
    assert f"{service.id} was not delivered" in problem and stored(service) == uuids(first)


def test_a_store_that_hangs_leaves_time_for_the_fallback(service, proxy, redis_url, home):
    link = proxy(redis_url)
    settings = {"store": link.url, "fallback": f"sqlite:///{home}/fallback.db"}
    first, _ = claude_turns(service, "a", "dropped")
    Context.load(settings).store.append(claude_key(service), first)
    assert row(service, **settings).mirror == "dropped"
    link.hang()
    departure = leave(Context.load(settings))
    assert (departure.problems, departure.notes) == (
        [],
        [f"claude {service.id} waits in the fallback"],
    )


@pytest.mark.parametrize("is_new", [False, True], ids=["resumed", "new"])
def test_a_guard_named_by_a_word_sees_what_the_node_left(
    service, write, proxy, redis_url, home, is_new
):
    link, fallback = proxy(redis_url), f"sqlite:///{home}/fallback.db"
    settings = {"store": link.url, "fallback": fallback, "expect": ["/"]}
    first, _ = claude_turns(service, "a", "dropped")
    earlier = service
    if is_new:
        [first] = claude_turns(earlier := write("claude"), "b")
        os.unlink(earlier.path)
    Context.load(settings).store.append(claude_key(earlier), first)
    row(earlier, **settings)
    link.cut()
    assert leave(Context.load(settings)).notes == [f"claude {service.id} waits in the fallback"]

    async def serve():
        adapter, key = FlakyStore(fleetui.open_store(redis_url)), key_to_sdk(claude_key(service))
        guarded = fleetui.guard(adapter, name="shop", fallback=fallback)
        loaded = [entry["uuid"] for entry in await guarded.load(key) if "uuid" in entry]
        assert loaded == uuids(lines(service.path))
        await guarded.delete(key)
        assert not await fleetui.open_store(fallback).list_sessions(BATCHES)

    asyncio.run(serve())


@pytest.mark.parametrize("store_is", ["back", "down"])
async def test_guards_backlog_is_delivered_too(service, proxy, redis_url, home, store_is):
    link, key = proxy(redis_url), {"project_key": "p", "session_id": service.id}
    guarded = fleetui.guard(fleetui.open_store(link.url))
    link.cut()
    await guarded.append(key, [{"type": "user", "uuid": "kept", "parentUuid": None}])
    if store_is == "back":
        link.heal()
    context = Context.load({"store": link.url, "fallback": f"sqlite:///{home}/fallback.db"})
    departure = leave(context)
    assert (departure.problems, len(departure.notes)) == ([], store_is == "down")
    if store_is == "back":
        assert [entry["uuid"] for entry in await fleetui.open_store(redis_url).load(key)] == [
            "kept"
        ]
