"""A backlog whose store has no name goes only where evidence shows that it belongs."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from claude_agent_sdk import InMemorySessionStore

import fleetui
from fleetui.engine.duties.backlog import Backlog
from fleetui.guard.batch import digest
from fleetui.guard.spool import backlog, backlog_notices, spools
from fleetui.state.context import Context
from tests.guard.test_fallback import KEY, chain, uuids
from tests.stores.adapters import Folder
from tests.support.command import fleetui as run_fleetui
from tests.support.lab.sdk import FlakyStore
from tests.support.waiting import until

OTHER = KEY | {"session_id": "other"}
SERVICE = """
import asyncio, json, os, sys, fleetui
from tests.stores.adapters import Folder
from tests.support.lab.sdk import FlakyStore

async def serve(folder, stored, refused):
    adapter = FlakyStore(Folder(folder))
    adapter.worker = os.environ.get("WORKER") or os.urandom(8).hex()
    store = fleetui.guard(adapter)
    for key, entries in stored:
        await store.append(key, entries)
    adapter.down = True
    for key, entries in refused:
        await store.append(key, entries)
    os._exit(0)

asyncio.run(serve(*json.loads(sys.argv[1])))
"""


@pytest.fixture
def stores(home):
    """Two of one class, on one host."""
    for name in ("meant", "another"):
        (home / name).mkdir()
    return Folder(home / "meant"), Folder(home / "another")


def dies_in_an_outage(store, stored, refused, **settings):
    given = json.dumps([str(store.path), stored, refused])
    subprocess.run([sys.executable, "-c", SERVICE, given], check=True, env=os.environ | settings)


@pytest.fixture(params=["on disk", "in the fallback"])
def pod(request, home, monkeypatch):
    """The settings of the process that dies."""
    if request.param == "on disk":
        return {}
    monkeypatch.setenv("FLEETUI_FALLBACK", f"sqlite:///{home}/fallback.db")
    return {"FLEETUI_STATE_DIR": str(home / "gone")}


async def arrives(store, key, expected):
    async with asyncio.timeout(60):
        while uuids(await store.load(key)) != expected:
            await asyncio.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "prod"])
async def test_a_witness_shows_the_store_for_all_that_a_process_left(stores, pod, name):
    meant, another = stores
    refused = [(KEY, chain("b", "a")), (OTHER, chain("x"))]
    dies_in_an_outage(meant, [(KEY, chain("a"))], refused, **pod)
    stranger = fleetui.guard(another)
    assert await stranger.load(KEY) is await stranger.load(OTHER) is None
    assert await stranger.flush() and not list(another.path.iterdir())
    await fleetui.guard(meant, name=name).flush()
    await arrives(meant, KEY, "ab")
    await arrives(meant, OTHER, "x")


@pytest.mark.slow
async def test_what_a_batch_follows_shows_the_store_and_needs_no_request(stores, context):
    meant, another = stores
    await meant.append(KEY, chain("a"))
    dies_in_an_outage(meant, [], [(KEY, chain("b", "a"))])
    assert await fleetui.guard(another).load(KEY) is None
    store = fleetui.guard(meant)
    await arrives(meant, KEY, "ab")
    await store.flush()
    assert not [spool for spool in spools(context) if spool.folder != store._spool.folder]


@pytest.mark.slow
async def test_a_process_that_never_reached_its_store_is_delivered_where_it_is_resumed(stores, pod):
    meant, another = stores
    refused = [(KEY, chain("a")), (KEY, chain("b", "a")), (OTHER, chain("x"))]
    dies_in_an_outage(meant, [], refused, **pod)
    assert pod or "`fleetui mirror repair " in backlog_notices(Context.load())[0]
    await (stranger := fleetui.guard(another)).append(KEY | {"session_id": "own"}, chain("y"))
    assert await stranger.flush() and len(list(another.path.iterdir())) == 1
    store = fleetui.guard(meant)
    assert uuids(await store.load(KEY)) == "ab"
    await store.append(KEY, chain("c", "b"))
    assert uuids(await meant.load(KEY)) == "abc"
    await store.flush(unnamed=True)
    await arrives(meant, OTHER, "x")


@pytest.mark.slow
async def test_a_service_that_is_started_again_delivers_a_first_turn_unasked(stores, pod):
    refused = [(KEY, chain("a")), (KEY, chain("b", "a"))]
    dies_in_an_outage(stores[0], [], refused, WORKER="the same", **pod)
    for store, expected in zip(reversed(stores), ("", "ab"), strict=True):
        (adapter := FlakyStore(store)).worker = "the same"
        assert await fleetui.guard(adapter).flush()
        await arrives(store, KEY, expected)


@pytest.mark.slow
async def test_such_a_session_stays_deleted(stores, pod):
    meant, _ = stores
    dies_in_an_outage(meant, [], [(KEY, chain("a"))], **pod)
    meant.delete = lambda key: asyncio.to_thread(meant.file(key).unlink, missing_ok=True)
    await fleetui.guard(meant).delete(KEY)
    store = fleetui.guard(Folder(meant.path))
    assert await store.flush(unnamed=True) and await store.load(KEY) is None


@pytest.mark.slow
async def test_a_deleted_witness_does_not_strand_a_session_that_is_resumed(stores):
    meant, _ = stores
    dies_in_an_outage(meant, [(KEY, chain("a")), (OTHER, chain("x"))], [(KEY, chain("b", "a"))])
    meant.file(OTHER).unlink()
    assert uuids(await fleetui.guard(meant).load(KEY)) == "ab"


@pytest.mark.slow
async def test_a_service_that_starts_during_the_outage_delivers_with_no_request(stores, home):
    meant, _ = stores
    dies_in_an_outage(meant, [(KEY, chain("a"))], [(KEY, chain("b", "a"))])
    meant.path.rename(home / "down")
    assert not await fleetui.guard(meant).flush()
    (home / "down").rename(meant.path)
    await arrives(meant, KEY, "ab")


@pytest.mark.slow
async def test_a_first_turn_is_reported_until_its_session_is_in_the_store(stores, context, caplog):
    meant, _ = stores
    dies_in_an_outage(meant, [], [(KEY, chain("a")), (KEY, chain("b", "a"))])
    await (store := fleetui.guard(meant)).flush()
    await store.flush()
    assert caplog.text.count(f"`fleetui mirror repair {KEY['session_id']}`") == 1
    await meant.append(KEY, chain("a"))
    await store.flush()
    await arrives(meant, KEY, "ab")


@pytest.mark.slow
@pytest.mark.parametrize("action", ["repair", "rm"])
def test_a_person_who_names_the_session_says_whose_it_is(context, sqlite_url, stores, action):
    key = KEY | {"session_id": (session := "3f2a0000-0000-4000-8000-000000000000")}
    dies_in_an_outage(stores[0], [], [(key, chain("a")), (OTHER, chain("x"))])
    env, store = {"FLEETUI_STORE": sqlite_url}, fleetui.open_store(sqlite_url)
    asyncio.run(store.append(KEY, chain("z")))
    assert f"`fleetui mirror repair {session}`" in backlog_notices(context)[0]
    run_fleetui("mirror", "repair", "--yes", env=env)
    assert len(backlog(context)) == 2
    done = run_fleetui("mirror", action, session, "--yes", env=env)
    assert done.returncode == 0, done.stderr
    assert [queued.key.session for queued in backlog(context)] == ["other"]
    assert uuids(asyncio.run(store.load(key)) or []) == ("a" if action == "repair" else "")


def test_a_writer_ends_with_its_event_loop():
    async def request(entries, down=False):
        (adapter := FlakyStore(inner)).down = down
        store = fleetui.guard(adapter)
        loaded = await store.load(KEY)
        await store.append(KEY, entries)
        return loaded

    inner = InMemorySessionStore()
    asyncio.run(request(chain("a"), down=True))
    assert uuids(asyncio.run(request(chain("b", "a")))) == "a"
    assert uuids(asyncio.run(inner.load(KEY))) == "ab"


def test_a_session_that_the_writer_deleted_is_no_witness():
    async def first_process():
        store = fleetui.guard(adapter := FlakyStore(inner))
        await store.append(OTHER, chain("x"))
        await store.delete(OTHER)
        adapter.down = True
        await store.append(KEY, chain("a"))

    inner = InMemorySessionStore()
    asyncio.run(first_process())
    assert uuids(asyncio.run(fleetui.guard(inner).load(KEY))) == "a"


async def test_a_store_written_side_by_side_leaves_a_running_writer_its_backlog():
    old, new = InMemorySessionStore(), FlakyStore(InMemorySessionStore())
    guards = fleetui.guard(old), fleetui.guard(new)
    for entries in (chain("a"), chain("b", "a")):
        for store in guards:
            await store.append(KEY, entries)
        new.down = True
    assert uuids(await guards[0].load(KEY)) == "ab"
    new.down = False
    await guards[1].flush()
    await arrives(new, KEY, "ab")


async def test_two_stores_of_one_running_process_keep_their_own_backlogs():
    one, other = FlakyStore(InMemorySessionStore()), FlakyStore(InMemorySessionStore())
    one.down = True
    await fleetui.guard(one).append(KEY, chain("a"))
    stranger = fleetui.guard(other)
    assert await stranger.load(KEY) is None and await stranger.flush()
    assert await other.load(KEY) is None
    assert uuids(await fleetui.guard(one).load(KEY)) == "a"


async def test_a_worker_is_shown_the_turn_that_another_still_holds():
    inner = InMemorySessionStore()
    first = fleetui.guard(flaky := FlakyStore(inner))
    await first.append(KEY, chain("a"))
    flaky.down = True
    await first.append(KEY, chain("b", "a"))
    assert uuids(await fleetui.guard(FlakyStore(inner)).load(KEY)) == "ab"


@pytest.mark.slow
def test_a_node_with_the_same_adapter_delivers(home, context):
    dies_in_an_outage(Folder(home), [(KEY, chain("a"))], [(KEY, chain("b", "a"))])
    Backlog(context, on_duty=False).deliver()
    assert backlog(context)
    node = Context.load({"store": "python:tests.stores.adapters:in_home"})
    until(lambda: Backlog(node, on_duty=False).deliver() or not backlog(context))
    assert uuids(asyncio.run(Folder(home).load(KEY))) == "ab"


def leave_a_released_spool(context, known_as, entries, witness=None):
    spool, stream = context.path("spool/v1", digest(known_as)), [*KEY.values(), ""]
    (folder := Path(spool, digest(repr(tuple(stream))))).mkdir(parents=True)
    lines = (dict(zip(("project", "session", "subpath"), stream, strict=True)), *entries)
    (folder / f"{1:020d}-1-abcd.jsonl").write_text("\n".join(map(json.dumps, lines)))
    if witness:
        Path(f"{spool}.json").write_text(
            json.dumps({"address": [], "key": stream, "uuid": witness})
        )


@pytest.mark.parametrize("name", [None, "prod"])
@pytest.mark.parametrize("witness", [None, "a"])
async def test_a_released_spool_is_taken_over_on_evidence(stores, context, name, witness):
    meant, another = stores
    await meant.append(KEY, chain("a"))
    leave_a_released_spool(context, "Folder [('path', '/data')]", chain("b", "a"), witness)
    assert await fleetui.guard(another).load(KEY) is None
    await fleetui.guard(meant, name=name).flush()
    await arrives(meant, KEY, "ab")


@pytest.mark.parametrize("name", [None, "prod"])
async def test_a_released_spool_that_begins_a_session(stores, context, name):
    meant, _ = stores
    leave_a_released_spool(context, f"named {name}" if name else "Folder []", chain("a"))
    store = fleetui.guard(meant, name=name)
    assert name or uuids(await store.load(KEY)) == "a"
    await store.append(KEY, chain("b", "a"))
    assert uuids(await meant.load(KEY)) == "ab" and not backlog(context)


async def test_a_released_spool_with_a_first_turn_is_delivered_unasked(stores, context):
    leave_a_released_spool(context, f"Folder [('path', '{stores[0].path}')]", chain("a"))
    for store, expected in zip(reversed(stores), ("", "a"), strict=True):
        assert await fleetui.guard(store).flush()
        await arrives(store, KEY, expected)


async def test_a_urls_released_spool_is_not_taken_by_a_clone_at_another(context, sqlite_url):
    await (clone := fleetui.open_store(sqlite_url)).append(KEY, chain("a"))
    leave_a_released_spool(context, "redis://prod:6379/0", chain("b", "a"))
    store = fleetui.guard(clone)
    assert await store.flush() and uuids(await store.load(KEY)) == "a" and backlog(context)
