"""What the real CLI shows the model after late, repeated, raced and split writes under `guard`."""

import asyncio

import pytest
from claude_agent_sdk import (
    AssistantMessage,
    ClaudeAgentOptions,
    InMemorySessionStore,
    get_session_messages_from_store,
    project_key_for_directory,
)

import fleetui
from fleetui.engine.duties.backlog import Backlog
from fleetui.guard import sender
from fleetui.guard.batch import KeptBatch
from fleetui.guard.history import last_uuid
from fleetui.guard.spool import backlog
from fleetui.harnesses.claude.entries import JOIN, RUN
from fleetui.state.context import Context
from fleetui.stores.keys import key_from_sdk
from tests.recall.test_loader_contract import OneStream
from tests.support.command import fleetui as run_fleetui
from tests.support.lab import model, script
from tests.support.lab.sdk import FlakyStore
from tests.support.plain_stores import plain_store
from tests.support.traces import files_holding

pytestmark = pytest.mark.parametrize("harness", ["claude"])


class Conversation:
    """One customer's session, in which each request is a run of its own."""

    def __init__(self, lab):
        self.lab, self.cwd, self.id = lab, lab.repo(), None
        self.answers = {}

    @property
    def key(self):
        return {"project_key": project_key_for_directory(self.cwd), "session_id": self.id}

    def client(self, store, cwd=None, **options):
        return self.lab.service(cwd or self.cwd, store, resume=self.id, **options)

    async def ask(self, store, *prompts, **options):
        """The first word of each earlier prompt that the model was shown."""
        async with self.client(store, **options) as service:
            for prompt in prompts:
                await service.turn(prompt)
                replies = [sent for sent in service.messages if isinstance(sent, AssistantMessage)]
                self.answers[prompt] = replies[-1].uuid
        assert not service.mirror_errors
        self.id = service.id
        return [prompt.split()[0] for prompt in self.lab.requests()[-1].prompts[:-1]]


@pytest.fixture
def talk(lab, harness):
    return Conversation(lab)


@pytest.fixture(params=["example", "own"])
async def store(request, redis_url):
    if request.param == "own":
        yield fleetui.open_store(redis_url)
    else:
        async with plain_store(redis_url) as plain:
            yield plain


@pytest.fixture
async def plain(redis_url):
    async with plain_store(redis_url) as adapter:
        yield adapter


@pytest.fixture
def pod(home, monkeypatch):
    """Guard a store with a spool that no other pod shares."""

    def guarded(name, store, **options):
        with monkeypatch.context() as patch:
            patch.setenv("FLEETUI_STATE_DIR", str(home / name))
            return fleetui.guard(store, **options)

    return guarded


async def spool_b_while_c_and_d_run_elsewhere(talk, one, flaky, two):
    await talk.ask(one, "a")
    flaky.down = True
    await talk.ask(one, "b TOOL")
    await talk.ask(two, "c")
    await talk.ask(two, "d")


async def test_a_spool_that_is_delivered_late_is_rejoined(talk, pod, store):
    one, two = pod("one", flaky := FlakyStore(store)), pod("two", store)
    await spool_b_while_c_and_d_run_elsewhere(talk, one, flaky, two)
    flaky.down = False
    assert await one.flush()
    assert await talk.ask(store, "e") == list("abcd")


async def test_its_own_pod_shows_a_late_turn_before_it_is_delivered(talk, pod, plain):
    one, two = pod("one", flaky := FlakyStore(plain)), pod("two", plain)
    await spool_b_while_c_and_d_run_elsewhere(talk, one, flaky, two)
    assert await talk.ask(one, "e") == list("abcd")
    flaky.down = False
    assert await one.flush()
    assert await talk.ask(plain, "f") == list("abcde")


async def test_a_client_that_stays_open_does_not_undo_the_join(talk, pod, store):
    one, two = pod("one", flaky := FlakyStore(store)), pod("two", store)
    await talk.ask(one, "a")
    async with talk.client(one) as client:
        flaky.down = True
        await client.turn("b")
        await talk.ask(two, "c")
        flaky.down = False
        for prompt in "defgh":
            await client.turn(prompt)
    assert await talk.ask(store, "i") == list("abcdefgh")


async def test_a_node_rejoins_what_it_delivers(talk, pod, plain, redis_url, home):
    one = pod("one", flaky := FlakyStore(plain), url=redis_url)
    await spool_b_while_c_and_d_run_elsewhere(talk, one, flaky, pod("two", plain))
    node = Context.load({"store": redis_url, "state_dir": str(home / "one")})
    while backlog(node):  # The pod's own retry may have the lock.
        await asyncio.to_thread(Backlog(node).deliver)
    assert await talk.ask(plain, "e") == list("abcd")
    assert not any("fleetuiCopyOf" in entry for entry in await plain.load(talk.key))
    assert list(home.glob(f"one/backups/claude/{talk.id}/*/store/*/{talk.id}.jsonl"))


async def test_an_unguarded_run_that_loaded_before_a_delivery_is_no_rewind(talk, pod, plain):
    one = pod("one", flaky := FlakyStore(plain))
    await talk.ask(one, "a")
    flaky.down = True
    await talk.ask(one, "b")
    async with talk.client(plain) as early:
        flaky.down = False
        assert await one.flush()
        await early.turn("c")
    assert await talk.ask(one, "d") == list("abc")


@pytest.mark.parametrize("delivered", ["together", "one by one"])
async def test_turns_of_pods_that_keep_no_run_record_are_no_rewinds(talk, plain, delivered):
    """As TypeScript pods, or sidecars, that each answered a request in one outage."""
    await talk.ask(plain, "a")
    held, fallback = await plain.load(talk.key), InMemorySessionStore()
    batches = []
    for prompt in "bc":
        await talk.ask(own := OneStream(held), prompt)
        entries = [entry for batch in own.batches for entry in batch]
        batches.append(KeptBatch.new("prod", key_from_sdk(talk.key), last_uuid(held), entries))
    guard = fleetui.guard(plain, name="prod", fallback=fallback)
    for batch in batches:
        await guard.fallback.put(batch)
        if delivered == "one by one" or batch is batches[-1]:
            await guard.load(talk.key)
            assert await guard.flush()
    assert await talk.ask(plain, "d") == ["a", "b", "c"]


class Stalling(FlakyStore):
    """One connection stalls, and what it was sent lands on `release`, even if it was cancelled."""

    stalls, release = False, None

    async def append(self, key, entries):
        stalls, self.stalls = self.stalls, False
        await (asyncio.shield(self.land(key, entries)) if stalls else super().append(key, entries))

    async def land(self, key, entries):
        await self.release.wait()
        await super().append(key, entries)

    def stall(self):
        self.stalls, self.release = True, asyncio.Event()


async def test_a_stalled_append_is_waited_for_and_not_sent_again(talk, pod, plain, home):
    one, two = pod("one", link := Stalling(plain)), pod("two", plain)
    await talk.ask(one, "a")
    link.stall()
    request = asyncio.create_task(talk.ask(one, "b"))
    state = Context.load({"state_dir": str(home / "one")})
    while not any(queued.error for queued in backlog(state)):
        await asyncio.sleep(0.05)
    assert not await one.flush() and not request.done()
    link.release.set()
    await request
    assert await talk.ask(two, "c") == list("ab")
    uuids = [entry["uuid"] for entry in await plain.load(talk.key) if "uuid" in entry]
    assert len(uuids) == len(set(uuids))


async def test_one_that_outlasts_the_wait_is_rejoined_when_it_lands(talk, pod, plain, monkeypatch):
    one, two = pod("one", link := Stalling(plain)), pod("two", plain)
    await talk.ask(one, "a")
    link.stall()
    with monkeypatch.context() as patch:
        patch.setattr(sender, "CALL_TIMEOUT", 0.1)
        patch.setattr(sender, "_LONGEST_WAIT", 0.1)
        await talk.ask(one, "b")
    await talk.ask(two, "c")
    link.release.set()
    assert await one.flush()
    assert await talk.ask(plain, "d") == list("abc")


async def test_a_duplicate_that_lands_last_costs_no_turn(talk, pod, plain):
    one = pod("one", plain)
    await talk.ask(one, "a")
    before = len(await plain.load(talk.key))
    await talk.ask(one, "b")
    again = (await plain.load(talk.key))[before:]
    await talk.ask(one, "c")
    await plain.append(talk.key, again)
    assert await talk.ask(one, "d") == list("abc")
    assert await talk.ask(plain, "e") == list("abcd")


async def test_a_race_that_looks_like_a_rewind_is_rejoined(talk, pod, store):
    one, two = pod("one", store), pod("two", store)
    await talk.ask(one, "a")
    async with talk.client(one) as slow:
        await talk.ask(two, "b SLOW 0.3")
        await talk.ask(two, "c SLOW 0.3")
        await slow.turn("d")
    assert await talk.ask(two, "e") == list("abcd")
    assert await talk.ask(store, "f") == list("abcde")


async def test_a_race_within_one_process_is_rejoined_with_no_further_load(talk, pod, store):
    one = pod("one", store)
    await talk.ask(one, "a")
    async with talk.client(one) as slow:
        await talk.ask(one, "b")
        await get_session_messages_from_store(one, talk.id, str(talk.cwd))
        await slow.turn("c")
    assert await talk.ask(store, "d") == list("abc")


async def test_a_rewind_is_never_rejoined_whatever_else_has_loaded_the_key(talk, pod, plain):
    one = pod("one", plain)
    await talk.ask(one, "a")
    await get_session_messages_from_store(one, talk.id, str(talk.cwd))
    await talk.ask(one, "b", session_store_flush="eager")
    assert await talk.ask(one, "c", resume_session_at=talk.answers["a"]) == ["a"]
    assert await talk.ask(one, "d") == list("ac")
    runs = [entry["run"] for entry in await plain.load(talk.key) if entry["type"] == RUN]
    assert [run["rewound"] for run in runs] == [False, True, False]


async def test_a_rewind_to_a_turn_that_was_stored_twice_is_a_rewind(talk, pod, plain):
    await talk.ask(one := pod("one", plain), "a")
    first = await plain.load(talk.key)
    await talk.ask(one, "b")
    answered = max(at for at, entry in enumerate(first) if entry["type"] == "assistant")
    await plain.append(talk.key, first[: answered + 1])
    assert await talk.ask(one, "c") == list("ab")
    await plain.append(talk.key, [first[answered]])
    assert await talk.ask(one, "d", resume_session_at=talk.answers["a"]) == ["a"]
    assert await talk.ask(one, "e") == list("ad")


async def test_a_rewind_does_not_leave_a_turn_that_it_could_not_see(talk, pod, plain):
    one, two = pod("one", flaky := FlakyStore(plain)), pod("two", plain)
    await spool_b_while_c_and_d_run_elsewhere(talk, one, flaky, two)
    await talk.ask(two, "e", resume_session_at=talk.answers["a"])
    flaky.down = False
    assert await one.flush()
    assert await talk.ask(plain, "f") == list("abe")


async def test_a_hole_is_stepped_over_and_left_for_whoever_can_fill_it(talk, pod, plain):
    lost = []
    flaky = FlakyStore(plain, lambda _, batch: "echo: b" in str(batch) and not lost.append(batch))
    async with talk.client(flaky) as service:
        for prompt in "abc":
            await service.turn(prompt)
    talk.id = service.id
    assert await talk.ask(one := pod("one", plain), "d") == list("ac")
    assert not any(entry["type"] == JOIN for entry in await plain.load(talk.key))
    await plain.append(talk.key, lost[0])
    assert await talk.ask(one, "e") == list("abcd")


async def test_preflight_writes_no_join(talk, pod, plain):
    await talk.ask(one := pod("one", plain), "a")
    async with talk.client(one) as slow:
        await talk.ask(pod("two", plain), "b")
        await slow.turn("c")
    stored = await plain.load(talk.key)
    for store, is_ok in ((one, True), (plain, False)):
        options = talk.client(store).options
        report = await fleetui.preflight(ClaudeAgentOptions(**options))
        assert report.ok == is_ok, report
    assert "forget 1 turn" in str(report) and await plain.load(talk.key) == stored


@pytest.fixture
def worktree(talk, monkeypatch):
    """The folder that the agent enters when a prompt says MOVE."""

    def reply_to(request, cli):
        if request.says("MOVE") and not request.tool_results:
            return script.Call("EnterWorktree", {"name": "fix"})
        return script.reply_to(request, cli)

    monkeypatch.setattr(model, "reply_to", reply_to)
    return talk.cwd / ".claude/worktrees/fix"


@pytest.mark.parametrize("in_an_outage", [False, True])
async def test_a_session_that_enters_a_worktree_is_whole_from_either_folder(
    talk, pod, plain, worktree, in_an_outage
):
    one, two = pod("one", flaky := FlakyStore(plain)), pod("two", plain)
    await talk.ask(one, "a SUBAGENT")
    flaky.down = in_an_outage
    await talk.ask(one, "b MOVE", "c", allowed_tools=["EnterWorktree"])
    flaky.down = False
    assert await one.flush()
    assert await talk.ask(two, "d") == list("abc")
    assert await talk.ask(pod("three", plain), "e", cwd=worktree) == list("abcd")
    assert await talk.ask(two, "f") == list("abcde")
    moved = talk.key | {"project_key": project_key_for_directory(worktree)}
    assert await plain.list_subkeys(moved) == await plain.list_subkeys(talk.key) != []
    assert await talk.ask(plain, "g", cwd=worktree) == list("abcdef")

    await pod("four", plain).delete(talk.key)
    assert await plain.client.keys() == []


async def test_a_delete_erases_every_trace_at_once(talk, redis_url, context, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", redis_url)
    store = fleetui.guard(own := fleetui.open_store())
    await talk.ask(store, "quince")
    async with talk.client(store) as slow:
        await talk.ask(store, "b")
        await slow.turn("c")  # The join leaves a backup.
    assert "quince" in run_fleetui("search", "quince").stdout
    (flaky := FlakyStore(own)).down = True
    await talk.ask(stranding := fleetui.guard(flaky, url=redis_url), "more quince")

    def traces():
        holding = files_holding(context.path(), "quince")
        return {path.relative_to(context.path()).parts[0] for path in holding}

    assert traces() == {"backups", "cache", "spool"}
    await stranding.delete(talk.key)
    assert traces() == set() and await own.load(talk.key) is None
