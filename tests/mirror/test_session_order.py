"""A late write leaves sessions in the order of their turns, so `continue` picks the same one."""

import asyncio
import time

import pytest

import fleetui
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.repair import repair, sync
from fleetui.state.context import Context
from tests.support.lab.sdk import FlakyStore
from tests.support.mirroring import act, claude_key, claude_turns
from tests.support.plain_stores import plain_store
from tests.support.waiting import until

real_sdk = pytest.mark.parametrize("harness", ["claude"])


def turn_at(author, hours_ago, prompt):
    author.stamper.now = time.time() - 3_600 * hours_ago
    return claude_turns(author, prompt)[0]


def latest_first(store, author):
    stamps = store.sessions(claude_key(author).project)
    return [key.session for key in sorted(stamps, key=lambda key: -stamps[key].modified)]


@pytest.mark.parametrize("has_a_hole", [False, True])
def test_repairs_and_syncs_in_any_order_give_the_order_of_the_turns(write, store_url, has_a_hole):
    context = Context.load({"store": store_url})
    a, b, c, d = (write("claude", sdk=True, stamper=EntryStamper()) for _ in range(4))
    for author, hours in ((a, 9), (b, 8), (d, 7)):
        context.store.append(claude_key(author), turn_at(author, hours, "one"), dated=True)
    if has_a_hole:
        turn_at(a, 6.5, "dropped")
        context.store.append(claude_key(a), turn_at(a, 6, "stored"), dated=True)
    for author, hours in ((b, 4), (c, 3), (a, 2)):
        turn_at(author, hours, "dropped too")
    context.store.append(claude_key(d), turn_at(d, 0, "on time"))

    for action, author in ((repair, a), (sync, c), (repair, b)):
        assert act(action, author, context=context).outcome == "done"
    assert latest_first(context.store, a) == [d.id, a.id, c.id, b.id]


def test_watchers_notice_a_write_that_is_dated_long_ago(write, store_url):
    store = Context.load({"store": store_url}).store
    late, other = (write("claude", sdk=True, stamper=EntryStamper()) for _ in range(2))
    began = time.time() - 2
    store.append(claude_key(other), turn_at(other, 0, "on time"))
    position = (feed := store.follow()).changes().position
    store.append(key := claude_key(late), turn_at(late, 5, "late"), dated=True)

    until(lambda: key in feed.changes(0.2).keys)
    feed.close()
    feed = store.follow(position)  # As a watcher that was not running.
    until(lambda: key in feed.changes(0.2).keys)
    feed.close()
    assert key in [found for some in store.written_since(began) for found in some]
    assert store.stamps([key])[key].modified < time.time() - 3_600


def test_an_adapters_latest_session_is_put_back_on_top(write):
    store = Context.load({"store": "python:tests.stores.adapters:connect"}).store
    first, second, third = (write("claude", sdk=True, stamper=EntryStamper()) for _ in range(3))
    store.append(claude_key(second), turn_at(second, 2, "on time"))
    store.append(claude_key(first), turn_at(first, 3, "late"), dated=True)
    assert latest_first(store, first)[0] == second.id
    time.sleep(0.002)
    store.append(claude_key(third), turn_at(third, 1, "late, and the latest"), dated=True)
    assert latest_first(store, first)[0] == third.id


async def ask(lab, cwd, store, prompt, **options):
    async with lab.service(cwd, store, **options) as service:
        await service.turn(prompt)
    return service.id


async def continued(lab, cwd, store):
    await ask(lab, cwd, store, "go on", continue_conversation=True)
    return lab.shown("go on").prompts[:-1]


@real_sdk
@pytest.mark.parametrize("kind", ["redis", "postgres", "s3"])
async def test_a_nodes_heal_does_not_change_what_continue_picks(
    request, lab, harness, fleet_at, kind
):
    url, cwd = request.getfixturevalue(f"{kind}_url"), lab.repo()
    async with plain_store(url) as store:
        first = await ask(lab, cwd, store, "first")
        (flaky := FlakyStore(store)).down = True
        host = fleet_at(None, store=url).host("a", env=lab.env)
        watcher = host.watch()  # It rescues the dropped request, and repairs nothing.
        await ask(lab, cwd, flaky, "dropped", resume=first)
        await ask(lab, cwd, store, "second")
        watcher.stop()
        node = host.watch(is_node=True)
        until(lambda: "mirror.repaired" in [event.kind for event in node.events])
        assert await continued(lab, cwd, store) == ["second"]
        await ask(lab, cwd, store, "again", resume=first)
    assert lab.shown("again").prompts == ["first", "dropped", "again"]


@real_sdk
@pytest.mark.parametrize("adapter", ["own", "example"])
async def test_nor_does_guards_late_delivery(lab, harness, redis_url, adapter):
    cwd = lab.repo()
    async with plain_store(redis_url) as store:
        first = await ask(lab, cwd, store, "first")
        (flaky := FlakyStore(store)).down = True
        guarded = fleetui.guard(flaky, url=redis_url)
        await ask(lab, cwd, guarded, "dropped", resume=first)
        await ask(lab, cwd, store, "second")
        await asyncio.sleep(1)  # Entries count as late from this age on.
        if adapter == "own":
            assert await fleetui.guard(fleetui.open_store(redis_url)).flush()
        else:
            flaky.down = False
            assert await guarded.flush()
        assert await continued(lab, cwd, store) == ["second"]
        await ask(lab, cwd, store, "again", resume=first)
    assert lab.shown("again").prompts == ["first", "dropped", "again"]
