"""Batches that outlast their pod in a second store, and what a watcher makes of them."""

import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import anyio.to_thread
import pytest
from claude_agent_sdk import InMemorySessionStore

import fleetui
from fleetui.guard import fallback as fallback_module
from fleetui.guard import sender, upkeep
from fleetui.guard.batch import KeptBatch
from fleetui.guard.delivery import Delivery
from fleetui.guard.exit import with_a_backlog
from fleetui.guard.fallback import BATCHES, DELETED
from fleetui.guard.fallback_watch import FallbackWatch
from fleetui.guard.names import identity_of
from fleetui.guard.spool import backlog
from fleetui.model.errors import UsageError
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.guard.test_guard import Hung
from tests.stores.adapters import TwoMethods
from tests.support.command import fleetui as run_fleetui
from tests.support.lab.sdk import FlakyStore
from tests.support.plain_stores import plain_call, plain_store
from tests.support.proxy import Proxy
from tests.support.traces import files_holding
from tests.support.waiting import until

SESSION = "5f0c2f7e-7f0b-4c1d-9a53-0c6c1d2e3f40"
KEY = {"project_key": "-srv-shop", "session_id": SESSION}
SUBAGENT = KEY | {"subpath": "subagents/agent-a"}


def chain(names, after=None):
    parents = [after, *names]
    return [
        {"type": "user", "uuid": name, "parentUuid": parent, "message": {"content": name}}
        for name, parent in zip(names, parents, strict=False)
    ]


def uuids(entries):
    return "".join(entry.get("uuid", "") for entry in entries or ())


class Dead:
    """A store that fails every call while it is `down`."""

    def __init__(self, store):
        self.down, self._store = False, store

    def __getattr__(self, name):
        method = getattr(self._store, name)

        async def call(*arguments):
            if self.down:
                raise ConnectionError("refused")
            return await method(*arguments)

        return call


@pytest.fixture
def pod(home, monkeypatch):
    """A guard with a disk of its own, which delivers only when it is asked to."""
    monkeypatch.setattr(upkeep, "_FIRST_RETRY", 3_600)
    disks = (home / f"pod{number}" for number in range(100))

    def guarded(store, fallback, name="prod", disk=None):
        with monkeypatch.context() as patch:
            patch.setenv("FLEETUI_STATE_DIR", str(disk or next(disks)))
            return fleetui.guard(store, name=name, fallback=fallback)

    return guarded


@pytest.fixture
def stores():
    return InMemorySessionStore(), InMemorySessionStore()


async def strand(pod, store, fallback, stored="a", refused="b", name="prod"):
    """A pod stores some entries, and the store refuses the rest."""
    guard = pod(flaky := FlakyStore(store), fallback, name)
    if stored:
        await guard.append(KEY, chain(stored))
    flaky.down = True
    for number, entry in enumerate(chain(refused, stored[-1:] or None)):
        await guard.append(KEY, [entry, {"type": "tag", "number": number}])
    await asyncio.sleep(0)
    return guard, flaky


async def test_another_pod_loads_a_refused_batch_goes_on_from_it_and_delivers_it(pod, stores):
    store, fallback = stores
    first, flaky = await strand(pod, store, fallback, "a", "bc")
    second = pod(store, fallback)
    assert uuids(await second.load(KEY)) == "abc" and uuids(await store.load(KEY)) == "a"
    await second.append(KEY, chain("d", "c"))
    assert uuids(whole := await store.load(KEY)) == "abcd"
    assert not await fallback.list_sessions(BATCHES)
    flaky.down = False
    assert await first.flush() and await store.load(KEY) == whole


async def test_a_session_that_is_only_in_the_fallback_is_listed_with_its_subagents(pod, stores):
    store, fallback = stores
    first, _ = await strand(pod, store, fallback, "", "a")
    await first.append(SUBAGENT, [{"type": "user", "uuid": "x", "isSidechain": True}])
    second = pod(store, fallback)
    assert [each["session_id"] for each in await second.list_sessions("-srv-shop")] == [SESSION]
    assert await second.list_subkeys(KEY) == [SUBAGENT["subpath"]]
    assert await second.flush() and uuids(await store.load(SUBAGENT)) == "x"


async def test_pods_that_deliver_at_once_store_it_once(pod, stores):
    class Slow(FlakyStore):
        async def append(self, key, entries):
            await asyncio.sleep(0.05)
            await super().append(key, entries)

    store, fallback = stores
    await strand(pod, store, fallback, "a", "bc")
    await asyncio.gather(*(pod(Slow(store), fallback).flush() for _ in range(4)))
    assert uuids(await store.load(KEY)) == "abc"


async def test_a_pod_keeps_out_of_a_delivery_that_is_half_done(pod, stores):
    class Interrupted(FlakyStore):
        async def append(self, key, entries):
            if uuids(entries) == "c":
                assert not await pod(store, fallback).flush()
            await super().append(key, entries)

    store, fallback = stores
    await strand(pod, store, fallback, "a", "bc")
    assert await pod(Interrupted(store), fallback).flush()
    assert uuids(await store.load(KEY)) == "abc"


async def test_a_pod_that_cannot_deliver_leaves_it_to_one_that_can(pod, stores):
    store, fallback = stores
    first, _ = await strand(pod, store, fallback)
    assert not await first.flush()
    assert await pod(store, fallback).flush() and uuids(await store.load(KEY)) == "ab"


async def test_a_batch_stays_until_it_is_read_back(pod, stores):
    class Forgetful(FlakyStore):
        async def append(self, key, entries):
            pass

    store, fallback = stores
    await strand(pod, store, fallback)
    assert not await pod(Forgetful(store), fallback).flush()
    assert uuids(await pod(store, fallback).load(KEY)) == "ab"


async def test_a_stalled_append_is_shown_to_others_but_not_sent_by_them(pod, monkeypatch):
    monkeypatch.setattr(sender, "CALL_TIMEOUT", 0.2)
    first = pod(hung := Hung(), fallback := InMemorySessionStore())
    await first.append(KEY, chain("a"))
    second = pod(better_link := InMemorySessionStore(), fallback)
    assert uuids(await second.load(KEY)) == "a"
    assert not await second.flush() and await better_link.load(KEY) is None
    hung.flowing.set()
    assert await first.flush() and uuids(await hung.load(KEY)) == "a"
    assert not await fallback.list_sessions(BATCHES)


@pytest.mark.parametrize("stored", ["", "a"])
async def test_a_delete_on_another_pod_is_not_undone_by_either(pod, stores, stored):
    store, fallback = stores
    first, flaky = await strand(pod, store, fallback, stored)
    await pod(store, fallback).delete(KEY)
    assert not await fallback.list_sessions(BATCHES)
    flaky.down = False
    assert await first.flush() and await store.load(KEY) is await first.load(KEY) is None


@pytest.mark.parametrize("days_later", [0, 8])
async def test_a_session_that_another_pod_delivered_and_deleted_stays_deleted(
    pod, stores, monkeypatch, days_later
):
    store, fallback = stores
    first, flaky = await strand(pod, store, fallback, "")
    second = pod(store, fallback)
    assert await second.flush() and await store.load(KEY)
    await second.delete(KEY)
    later = time.time() + days_later * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    await pod(store, fallback).flush()
    assert bool(await fallback.list_sessions(DELETED)) == (days_later == 0)
    flaky.down = False
    assert await first.flush() and await store.load(KEY) is None


async def test_a_restarted_pod_asks_the_fallback_before_it_begins_a_session(pod, stores, home):
    store, fallback = stores
    await strand(pod, store, fallback, "")
    await pod(store, fallback).delete(KEY)
    (link := Dead(fallback)).down = True
    assert not await pod(store, link, disk=home / "pod0").flush()
    assert await store.load(KEY) is None


async def test_a_delete_that_goes_round_guard_is_not_undone(pod, stores, monkeypatch):
    store, fallback = stores
    await strand(pod, store, fallback)
    await store.delete(KEY)
    second = pod(store, fallback)
    assert await second.flush() and await second.load(KEY) is None
    assert await second.list_sessions("-srv-shop") == []
    assert await fallback.list_sessions(BATCHES), "the store may yet be restored"
    next_month = time.time() + 30 * 86_400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert await second.flush() and not await fallback.list_sessions(BATCHES)
    assert await store.load(KEY) is None


async def test_a_delete_is_finished_when_the_fallback_is_back(pod, stores):
    store, fallback = stores
    await strand(pod, store, fallback, "")
    second = pod(store, link := Dead(fallback))
    link.down = True
    await second.delete(KEY)
    link.down = False
    assert await second.load(KEY) is None and await second.flush()
    assert await store.load(KEY) is None and not await fallback.list_sessions(BATCHES)


async def test_another_stores_batches_are_neither_loaded_nor_delivered(pod, stores):
    store, fallback = stores
    await strand(pod, store, fallback, "")
    for name in ("staging", None):
        other = pod(its_store := InMemorySessionStore(), fallback, name)
        assert await other.flush() and await other.load(KEY) is await its_store.load(KEY) is None
    assert await fallback.list_sessions(BATCHES)


async def test_a_hung_fallback_costs_one_wait_and_one_report(pod, redis_url, monkeypatch, caplog):
    monkeypatch.setattr(fallback_module, "TIMEOUT", 0.2)
    with Proxy(redis_url) as link:
        link.hang()
        guard, flaky = await strand(pod, store := InMemorySessionStore(), link.url, "a", "bc")
        assert uuids(await guard.load(KEY)) == "abc"
        flaky.down = False
        assert await guard.flush() and uuids(await store.load(KEY)) == "abc"
    assert caplog.text.count("goes on without its fallback") == 1
    assert "kept on disk by guard" in caplog.text


async def test_a_drain_hands_over_what_the_fallback_missed(pod, stores, caplog):
    store, fallback = stores
    (link := Dead(fallback)).down = True
    guard, _ = await strand(pod, store, link)
    link.down = False
    assert await guard.drain() and "undelivered" not in caplog.text
    assert uuids(await pod(store, fallback).load(KEY)) == "ab"


async def test_a_drain_covers_what_an_earlier_process_left(pod, stores, home, caplog):
    store, fallback = stores
    _, flaky = await strand(pod, store, None)
    with_a_backlog.clear()
    restarted = pod(flaky, None, disk=home / "pod0")
    assert with_a_backlog, "so that it drains at exit too"
    assert not await restarted.drain(0.1)
    assert "left undelivered by guard at exit: 2 entries up to b" in caplog.text
    assert await pod(flaky, fallback, disk=home / "pod0").drain(60)
    assert uuids(await pod(store, fallback).load(KEY)) == "ab"


async def test_with_no_room_on_disk_the_fallback_takes_it(pod, stores, home, caplog):
    (home / "pod0").mkdir()
    (home / "pod0/spool").touch()
    await strand(pod, *stores, "a", "bc")
    assert uuids(await pod(*stores).load(KEY)) == "abc"
    assert caplog.text.count("kept in the fallback by guard") == 1


async def test_with_no_disk_a_stalled_append_goes_to_the_fallback(pod, home, monkeypatch, caplog):
    monkeypatch.setattr(sender, "CALL_TIMEOUT", 0.2)
    (home / "file").touch()
    first = pod(hung := Hung(), fallback := InMemorySessionStore(), disk=home / "file/state")
    await first.append(KEY, chain("a"))
    await first.append(KEY, chain("b", "a"))
    assert caplog.text.count("kept in the fallback by guard: the store did not answer") == 1
    second = pod(InMemorySessionStore(), fallback)
    assert uuids(await second.load(KEY)) == "ab" and not await second.flush()
    hung.flowing.set()
    await first.flush()  # Which waits for the stalled append.
    assert await first.flush() and uuids(await hung.load(KEY)) == "ab"


async def test_a_hung_store_takes_no_thread_from_the_fallback_or_the_service(
    pod, home, monkeypatch
):
    monkeypatch.setattr(sender, "CALL_TIMEOUT", 0.2)
    monkeypatch.setattr(fallback_module, "TIMEOUT", 60)
    store, fallback = (fleetui.open_store(f"sqlite:///{home}/{name}.db") for name in "ab")
    flowing = threading.Event()
    monkeypatch.setattr(store.backend, "append_entries", lambda *_: flowing.wait())
    guard = pod(store, fallback)
    keys = [KEY | {"session_id": f"session{number}"} for number in range(45)]
    try:
        async with asyncio.timeout(60):
            await asyncio.gather(*(guard.append(key, chain("a")) for key in keys))
            assert await anyio.to_thread.run_sync(lambda: "served") == "served"
            assert len(await fallback.list_sessions(BATCHES)) == len(keys)
    finally:
        flowing.set()


async def test_a_slow_fallback_is_read_concurrently_and_by_one_deadline(
    pod, stores, monkeypatch, caplog
):
    class Slow(FlakyStore):
        async def load(self, key):
            reads.append(key)
            await flowing.wait()
            return await fallback.load(key)

    (store, fallback), reads, flowing = stores, [], asyncio.Event()
    await strand(pod, store, fallback, "a", "bcd")
    monkeypatch.setattr(fallback_module, "TIMEOUT", 3_600)
    monkeypatch.setattr(fallback_module, "LOOKUP_TIMEOUT", 1)
    second = pod(store, Slow(fallback))
    assert uuids(await second.load(KEY)) == "a"
    assert sum(key["project_key"] == BATCHES for key in reads) == 3
    assert await second.list_subkeys(KEY) == [] and await second.list_sessions("-srv-shop")
    assert "goes on without its fallback" in caplog.text
    monkeypatch.setattr(fallback_module, "LOOKUP_TIMEOUT", 0)
    flowing.set()
    assert await second.flush() and uuids(await store.load(KEY)) == "abcd"


async def test_postgres_as_the_fallback_takes_any_text(pod, postgres_url):
    odd = [{"type": "user", "uuid": "a", "text": "nul \0, half \ud83d, line\u2028\n"}]
    (flaky := FlakyStore(InMemorySessionStore())).down = True
    async with plain_store(postgres_url) as plain:
        await pod(flaky, plain).append(KEY, odd)
    assert await pod(flaky, postgres_url).load(KEY) == odd


def test_the_examples_of_a_service_give_their_guards_one_name():
    page = (Path(__file__).parents[2] / "docs/services.md").read_text()
    urls = re.findall(r"""^(?:FLEETUI_STORE=|store = )['"](.*)['"]$""", page, re.MULTILINE)
    stated = re.findall(r'\bname(?:=|: )"(.*?)"', page)
    assert len(urls) == len(stated) == 2
    assert len({*stated, *(identity_of(fleetui.open_store(url)) for url in urls)}) == 1


def test_a_fallback_that_cannot_serve_is_refused(sqlite_url):
    with pytest.raises(UsageError, match="list_sessions"):
        fleetui.guard(InMemorySessionStore(), fallback=TwoMethods())
    with pytest.raises(UsageError, match="the store itself"):
        fleetui.guard(fleetui.open_store(sqlite_url), fallback=sqlite_url)


def test_a_name_with_a_password_is_refused():
    with pytest.raises(UsageError, match="leave the password out"):
        fleetui.guard(InMemorySessionStore(), name="redis://:hunter2@cache/0")


@pytest.mark.parametrize("kind", [ValueError, OSError])
async def test_an_adapters_message_reaches_no_log(context, caplog, kind):
    class Quoting(TwoMethods):
        async def append(self, key, entries):
            raise kind("cannot store 'my secret plan'")

    class QuotingFallback(InMemorySessionStore):
        append = Quoting.append

    caplog.set_level(logging.DEBUG)
    await fleetui.guard(Quoting(), fallback=QuotingFallback()).append(KEY, chain("a"))
    assert f"{kind.__name__} at guard/test_fallback.py:" in caplog.text
    assert not files_holding(context.path(), "secret") and "secret" not in caplog.text


POD = """
import asyncio, json, sys, fleetui
from tests.support.lab.sdk import FlakyStore

async def serve(key, stored, refused, name):
    flaky = FlakyStore(fleetui.open_store())
    store = fleetui.guard(flaky, name=name)
    await store.append(key, stored)
    flaky.down = True
    await store.append(key, refused)
    flaky.down = len(sys.argv) < 3

asyncio.run(serve(*json.loads(sys.argv[1])))
"""


def run_pod(home, stored="a", name="prod", *recovers):
    """Returns the log of a pod that ends during an outage. Its disk is `home/pod`."""
    given = [KEY, chain(stored), chain("b", stored or None), name]
    env = os.environ | {"FLEETUI_STATE_DIR": str(home / "pod")}
    command = [sys.executable, "-c", POD, json.dumps(given), *recovers]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stderr


@pytest.fixture
def service(monkeypatch, home):
    for setting in ("store", "fallback"):
        monkeypatch.setenv(f"FLEETUI_{setting.upper()}", f"sqlite:///{home}/{setting}.db")


def stored_now():
    return uuids(asyncio.run(fleetui.open_store().load(KEY)))


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["a", ""])
def test_a_pod_that_ends_in_an_outage_shows_in_check_until_it_is_repaired(service, home, stored):
    said = run_pod(home, stored, "prod" if stored else os.environ["FLEETUI_STORE"])
    assert "kept in the fallback by guard" in said and "undelivered" not in said
    shutil.rmtree(home / "pod")
    checked = run_fleetui("check", "--json")
    [row] = json.loads(checked.stdout)["alarms"]
    assert checked.returncode == 1 and row["mirror"] == "dropped"
    assert "keeping in the fallback" in row["evidence"][0]
    assert "Deliver 1 entry" in run_fleetui("mirror", "repair", "--dry-run", SESSION).stdout
    assert stored_now() == stored
    assert run_fleetui("mirror", "repair", SESSION).returncode == 0
    assert stored_now() == f"{stored}b" and run_fleetui("check").returncode == 0


@pytest.mark.slow
def test_mirror_rm_takes_the_fallbacks_batches_too(service, home):
    run_pod(home)
    done = run_fleetui("mirror", "rm", SESSION, "--yes", "--take-over")
    assert "Drop 1 entry" in done.stdout, done.stderr
    assert not asyncio.run(
        fleetui.open_store(os.environ["FLEETUI_FALLBACK"]).list_sessions(BATCHES)
    )
    assert stored_now() == "" and run_fleetui("check").returncode == 0


def test_a_watcher_names_batches_that_it_cannot_tell_are_its_stores(service, pod, context):
    asyncio.run(strand(pod, InMemorySessionStore(), None))
    (watch := FallbackWatch(Context.load())).look(delivers=True)
    assert "batches for prod, which nothing shows" in watch.notices[0] and stored_now() == ""


def test_a_watcher_hides_the_password_in_such_a_name(service):
    batch = KeptBatch.new("redis://:hunter2@cache/0", Key("-srv-shop", SESSION), None, chain("a"))
    asyncio.run(Delivery(Context.load()).fallback.put(batch))
    (watch := FallbackWatch(Context.load())).look()
    assert "batches for redis://:***@cache/0," in watch.notices[0]


def test_a_node_delivers_under_the_prefix_that_it_found(service, redis_url, home, monkeypatch):
    other = KEY | {"session_id": "other"}
    plain_call(prefixed := f"{redis_url}?prefix=app", "append", other, chain("x"))
    monkeypatch.setenv("FLEETUI_STORE", prefixed)
    run_pod(home, "", prefixed.replace(":made-up-password@", ""))
    env = os.environ | {"FLEETUI_STORE": redis_url}
    with subprocess.Popen([sys.executable, "-m", "fleetui", "node"], env=env) as node:
        try:
            until(lambda: stored_now() == "b")
        finally:
            node.terminate()


@pytest.mark.slow
def test_with_no_fallback_the_log_says_what_was_left_until_it_is_delivered(
    service, home, monkeypatch
):
    monkeypatch.delenv("FLEETUI_FALLBACK")
    kept, left = run_pod(home).splitlines()
    monkeypatch.setenv("FLEETUI_LOGS", str(log := home / "service.log"))
    log.write_text(f"{kept}\n")
    assert run_fleetui("check").returncode == 0
    assert "kept on disk by guard: ConnectionError at" in run_fleetui("events").stdout
    log.write_text(f"{kept}\n{json.dumps({'level': 'error', 'message': left})}\n")
    checked = run_fleetui("check", "--json")
    assert (
        checked.returncode == 1 and "left undelivered by guard at exit: 1 entry" in checked.stdout
    )
    plain = fleetui.open_store()
    asyncio.run(plain.append(KEY, chain("b", "a")))
    assert run_fleetui("check").returncode == 0


@pytest.mark.slow
def test_a_store_that_is_back_by_exit_gets_the_backlog(service, home, monkeypatch):
    monkeypatch.delenv("FLEETUI_FALLBACK")
    assert "undelivered" not in run_pod(home, "a", "prod", "recovers")
    assert stored_now() == "ab" and not backlog(Context.load({"state_dir": str(home / "pod")}))
