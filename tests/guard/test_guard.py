"""`guard` through outages and crashes."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextvars import ContextVar
from pathlib import Path

import anyio
import pytest
from claude_agent_sdk import InMemorySessionStore
from claude_agent_sdk.testing import run_session_store_conformance

import fleetui
from fleetui.engine.duties.backlog import Backlog
from fleetui.files import private_folder
from fleetui.guard import sender
from fleetui.guard.spool import backlog, backlog_notices, spools
from fleetui.model.errors import UsageError
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from tests.stores.adapters import TwoMethods
from tests.stores.test_backends import KEY, entries
from tests.support.command import fleetui as run_fleetui
from tests.support.lab.sdk import FlakyStore
from tests.support.plain_stores import PlainRedis, plain_call, plain_store
from tests.support.waiting import until

pytestmark = pytest.mark.slow

OTHER = KEY | {"session_id": "two"}
SUBAGENT = KEY | {"subpath": "subagents/agent-a"}
SECOND = {"type": "user", "uuid": "b", "parentUuid": "a"}
KILLED_IN_MID_APPEND = """
import asyncio, os, sys, fleetui

async def die(key, entries):
    os.kill(os.getpid(), 9)

store = fleetui.open_store(sys.argv[1])
store.append = die
key = {"project_key": "-srv-shop", "session_id": "one"}
asyncio.run(fleetui.guard(store).append(key, [{"type": "user", "uuid": "a"}]))
"""


def crash(where):
    done = subprocess.run([sys.executable, "-c", KILLED_IN_MID_APPEND, str(where)])
    assert done.returncode == -signal.SIGKILL


@pytest.mark.parametrize("kind", [InMemorySessionStore, TwoMethods])
async def test_it_conforms_with_the_methods_of_its_store(kind):
    await run_session_store_conformance(lambda: fleetui.guard(kind()))


async def test_an_outage_loses_nothing_and_shows(context):
    inner = InMemorySessionStore()
    flaky = FlakyStore(inner)
    store = fleetui.guard(flaky)
    await store.append(KEY, entries("a"))
    flaky.down = True
    await store.append(KEY, entries("b"))
    await store.append(KEY, entries("c"))
    await store.append(OTHER | {"subpath": "subagents/agent-a"}, entries("x"))
    assert await store.load(KEY) == entries("abc")
    assert await store.list_subkeys(OTHER) == ["subagents/agent-a"]
    assert "3 entries of 2 sessions" in backlog_notices(context)[0]

    flaky.down = False
    await store.append(OTHER, entries("y"))
    await asyncio.to_thread(until, lambda: not any(spool.queues() for spool in spools(context)))
    assert await inner.load(KEY) == entries("abc")
    kinds = [event.kind for event in context.events.after() if event.id == "one"]
    assert kinds == ["mirror.error", "mirror.delivered"]
    assert not any(
        state.failures for state in MirrorStates(context.database).changes(0)[0].values()
    )


async def test_a_batch_that_failed_but_landed_is_not_doubled():
    class LosesReplies(TwoMethods):
        async def append(self, key, batch):
            await super().append(key, batch)
            if len(self.streams[tuple(key.values())]) == 2:
                raise TimeoutError

    store = fleetui.guard(inner := LosesReplies())
    await store.append(KEY, [*entries("a"), {"type": "tag"}])
    await store.append(KEY, entries("b"))
    assert await inner.load(KEY) == [*entries("a"), {"type": "tag"}, *entries("b")]


async def test_a_blip_is_over_before_append_returns():
    failures = iter([True, True])
    flaky = FlakyStore(InMemorySessionStore(), lambda *_: next(failures, False))
    await fleetui.guard(flaky).append(KEY, entries("a"))
    assert await flaky.load(KEY) == entries("a")


class Hung(InMemorySessionStore):
    """Until `flowing` is set, it answers nothing, and what it was sent lands even if cancelled."""

    def __init__(self):
        super().__init__()
        self.flowing = asyncio.Event()

    async def append(self, key, batch):
        await asyncio.shield(self.land(key, batch))

    async def land(self, key, batch):
        await self.flowing.wait()
        await super().append(key, batch)

    async def load(self, key):
        if key != KEY:
            await self.flowing.wait()
        return await super().load(key)


async def test_a_hung_store_does_not_hold_a_request_and_gets_each_batch_once(monkeypatch, context):
    monkeypatch.setattr(sender, "CALL_TIMEOUT", 0.2)
    store = fleetui.guard(hung := Hung())
    await store.append(KEY, entries("a"))
    await store.append(KEY, entries("b"))
    assert "did not answer" in backlog_notices(context)[0]
    hung.flowing.set()
    assert await store.flush() and await hung.load(KEY) == entries("ab")


async def test_a_stalled_write_does_not_bring_back_a_deleted_session(monkeypatch):
    monkeypatch.setattr(sender, "CALL_TIMEOUT", 0.2)
    store = fleetui.guard(hung := Hung())
    await store.append(KEY, entries("a"))
    await store.delete(KEY)
    hung.flowing.set()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    assert await hung.load(KEY) is None


class GoesSilent(InMemorySessionStore):
    """Its first append never ends. `pass_time` is given the seconds that the call is allowed."""

    def __init__(self, pass_time):
        super().__init__()
        self._pass_time, self.allowed = pass_time, None

    async def append(self, key, batch):
        if self.allowed is None:
            self.allowed = anyio.current_effective_deadline() - anyio.current_time()
            self._pass_time(self.allowed + 1)
            await anyio.sleep_forever()
        await super().append(key, batch)


async def test_a_connection_that_is_silent_for_three_minutes_is_given_up(monkeypatch):
    loop, now = asyncio.get_running_loop(), time.monotonic()

    def pass_time(seconds):
        lead = now + seconds - time.monotonic()
        monkeypatch.setattr(loop, "time", lambda: time.monotonic() + lead)

    monkeypatch.setattr(loop, "time", lambda: now)
    store = fleetui.guard(silent := GoesSilent(pass_time))
    await store.append(KEY, entries("a"))
    assert silent.allowed == pytest.approx(180)
    while not await store.flush():
        await asyncio.sleep(0.02)
    assert await silent.load(KEY) == entries("a")


def test_under_trio_a_call_is_given_up_and_its_batch_waits_for_the_next_append_or_a_flush(context):
    import trio.testing

    clock = trio.testing.MockClock()

    def pass_time(seconds):
        clock.jump(seconds)
        clock.rate = 1

    async def serve():
        store = fleetui.guard(flaky := FlakyStore(silent := GoesSilent(pass_time)))
        await store.append(KEY, entries("a"))
        assert silent.allowed == pytest.approx(45)
        assert backlog(context) and await silent.load(KEY) is None
        await store.append(KEY, entries("b"))
        assert await silent.load(KEY) == entries("ab")
        flaky.down = True
        await store.append(KEY, entries("c"))
        assert await store.load(KEY) == entries("abc")
        flaky.down = False
        assert await store.flush() and await silent.load(KEY) == entries("abc")

    trio.run(serve, clock=clock)


async def test_a_session_that_the_store_refuses_is_not_tried_in_anothers_request():
    request = ContextVar("request", default=None)
    tried_in = []

    def refuses(key, batch):
        if key == KEY:
            tried_in.append(request.get())
        return key == KEY

    store = fleetui.guard(FlakyStore(InMemorySessionStore(), refuses))
    await store.append(KEY, entries("a"))
    for name in "bcd":
        request.set(name)
        await store.append(OTHER, entries(name))
    # Only the first success after a failure has the backlog tried, and in the background.
    assert set(tried_in) <= {None, "b"} and await store.load(OTHER) == entries("bcd")


async def test_postgres_takes_a_nul_through_an_example_adapter(postgres_url, context):
    batch = [*entries("a"), {"type": "user", "uuid": "b", "text": "nul \0, half \ud83d"}]
    async with plain_store(postgres_url) as plain:
        await (store := fleetui.guard(plain)).append(KEY, batch)
        assert not backlog(context) and await store.load(KEY) == batch
        assert [entry["uuid"] for entry in await plain.load(KEY)] == ["a", "b"]
    assert await fleetui.open_store(postgres_url).load(KEY) == batch


async def stranded_by_a_deletion():
    """The session is deleted elsewhere while its second turn, and a subagent, wait here."""
    store = fleetui.guard(flaky := FlakyStore(inner := InMemorySessionStore()))
    await store.append(KEY, entries("a"))
    flaky.down = True
    await store.append(KEY, [SECOND])
    await store.append(SUBAGENT, [{"type": "user", "uuid": "x", "isSidechain": True}])
    await inner.delete(KEY)
    flaky.down = False
    assert await store.load(KEY) is None and await store.flush()
    assert await inner.load(KEY) is None and await inner.load(SUBAGENT) is None
    return store, inner


async def test_a_backlog_does_not_bring_back_a_session_that_another_pod_deleted(context):
    store, _ = await stranded_by_a_deletion()
    assert not backlog_notices(context)
    for folder in Path(context.path("spool")).glob("*/*.withheld/*"):
        os.utime(folder, (0, 0))
    await store.flush()
    assert not list(Path(context.path("spool")).rglob("*.jsonl"))


async def test_it_is_delivered_after_all_if_the_store_is_restored():
    store, inner = await stranded_by_a_deletion()
    await inner.append(KEY, entries("a"))
    assert await store.load(KEY) == [*entries("a"), SECOND]
    assert await store.flush() and await inner.load(SUBAGENT)
    assert await inner.load(KEY) == [*entries("a"), SECOND]


async def test_with_no_room_on_disk_the_store_decides(context):
    Path(private_folder(context.path()), "spool").touch()
    flaky = FlakyStore(InMemorySessionStore())
    store = fleetui.guard(flaky)
    await store.append(KEY, entries("a"))
    flaky.down = True
    with pytest.raises(ConnectionError):
        await store.append(KEY, entries("b"))
    assert await store.load(KEY) == entries("a")


async def test_a_deleted_session_does_not_come_back():
    flaky = FlakyStore(InMemorySessionStore())
    store, flaky.down = fleetui.guard(flaky), True
    await store.append(KEY, entries("a"))
    await store.delete(KEY)
    flaky.down = False
    assert await store.flush()
    assert await store.load(KEY) is None


def test_a_node_delivers_only_to_the_same_store(home, sqlite_url, context):
    crash(sqlite_url)
    until(lambda: backlog_notices(context))
    Backlog(context).deliver()
    assert context.store.list_all() == {}
    node = subprocess.Popen(
        [sys.executable, "-m", "fleetui", "node"], env=os.environ | {"FLEETUI_STORE": sqlite_url}
    )
    try:
        until(lambda: not backlog(context))
    finally:
        node.terminate()
        node.wait()
    assert len(Context.load({"store": sqlite_url}).store.list_all()) == 1


def strand(url, adapt=lambda store: store):
    """A service's own adapter stores `a`, and the service ends with `b` undelivered."""

    async def serve():
        async with plain_store(url) as plain:
            store = fleetui.guard(flaky := FlakyStore(adapt(plain)))
            await store.append(KEY, entries("a"))
            flaky.down = True
            await store.append(KEY, entries("b"))

    asyncio.run(serve())


@pytest.mark.parametrize("kind", ["redis", "postgres", "s3"])
def test_a_node_knows_a_users_adapter_for_its_own_store_and_not_for_a_clone(request, kind, context):
    server = request.getfixturevalue(f"{kind}_server").start()
    clone, meant = server.fresh_url(), server.fresh_url()
    for url in (clone, meant):
        plain_call(url, "append", KEY, entries("x"))
    strand(meant)
    for url, expected in ((clone, "x"), (meant, "xab")):
        Backlog(Context.load({"store": url})).deliver()
        assert plain_call(url, "load", KEY) == entries(expected)
    assert not backlog(context)


def test_a_node_delivers_under_the_prefix_that_it_has_found(redis_url, context):
    strand(prefixed := f"{redis_url}?prefix=app")
    Backlog(Context.load({"store": redis_url})).deliver()
    assert plain_call(prefixed, "load", KEY) == entries("ab")


def test_a_node_that_found_the_prefix_delivers_for_a_guard_that_was_given_it(redis_url, context):
    plain_call(prefixed := f"{redis_url}?prefix=app", "append", OTHER, entries("x"))
    crash(prefixed)
    until(lambda: backlog_notices(context))
    (node := Context.load({"store": redis_url})).store.list_all()
    Backlog(node).deliver()
    assert plain_call(prefixed, "load", KEY) == entries("a") and not backlog(context)


def test_a_node_leaves_the_backlog_of_an_adapter_with_another_layout(redis_url, context):
    class Reversed(PlainRedis):
        def name(self, *names):
            return ":".join(reversed(names))

    strand(redis_url, lambda plain: Reversed(plain.client))
    Backlog(Context.load({"store": redis_url})).deliver()
    assert backlog(context) and plain_call(redis_url, "load", KEY) is None


@pytest.mark.parametrize("harness", ["claude"])
def test_the_real_sdk_loses_no_turn(lab, harness):
    cwd, flaky = lab.repo(), FlakyStore(InMemorySessionStore())
    store = fleetui.guard(flaky)

    async def converse():
        async with lab.service(cwd, store) as service:
            for prompt in ("apple", "banana", "cherry"):
                flaky.down = prompt == "banana"
                await service.turn(prompt)
        assert not service.mirror_errors
        async with lab.service(cwd, flaky, resume=service.id) as resumed:
            await resumed.turn("damson")

    asyncio.run(converse())
    assert lab.shown("damson").prompts == ["apple", "banana", "cherry", "damson"]


@pytest.mark.parametrize("mistake", ['theem = "light"', 'grace = "soon"', "alerts = 3"])
async def test_a_setting_that_guard_does_not_use_cannot_stop_a_service(home, monkeypatch, mistake):
    (settings := home / "config.toml").write_text(f'{mistake}\nstate_dir = "{home}/own"')
    monkeypatch.setenv("FLEETUI_CONFIG", str(settings))
    monkeypatch.setenv("FLEETUI_LOGS", "[unclosed")
    store = fleetui.guard(fleetui.open_store())
    await store.append(KEY, entries("a"))
    assert await store.load(KEY) == entries("a") and (home / "own/store.db").exists()


@pytest.mark.parametrize("mistake", ['stoer = "redis://cache"', "store = 3", 'statedir = "/data"'])
def test_a_mistake_in_where_to_write_does_stop_it(home, monkeypatch, mistake):
    (settings := home / "config.toml").write_text(mistake)
    monkeypatch.setenv("FLEETUI_CONFIG", str(settings))
    with pytest.raises(UsageError, match=mistake.split()[0]):
        fleetui.open_store()


@pytest.mark.parametrize("name", ["batch.jsonl", "1-x-y.jsonl", "notes.txt"])
async def test_a_stray_file_in_the_spool_is_named_and_stops_nothing(context, name):
    store = fleetui.guard(flaky := FlakyStore(fleetui.open_store()))
    flaky.down = True
    await store.append(KEY, entries("a"))
    [queued] = backlog(context)
    (stray := Path(queued.queue.folder, name)).write_text('{"not": "a key"}')
    os.utime(stray, (0, 0))
    assert f"{stray} is not one of guard's batches" in backlog_notices(context)[0]
    listing = run_fleetui("ls")
    assert listing.returncode == 0 and str(stray) in listing.stdout + listing.stderr
    flaky.down = False
    assert await store.flush() and await flaky.load(KEY) == entries("a") and stray.exists()
