"""Where a session goes that is not stored yet, and that it is then treated like any other."""

import json
import shutil

import pytest
import redis

import fleetui as product
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.repair import repair, sync
from fleetui.model.errors import Refused
from fleetui.sessions.table import SessionTable
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from tests.support.command import fleetui
from tests.support.launching import launched
from tests.support.looking import event_kinds, row, rows
from tests.support.mirroring import act, claude_key, lines, ref_of
from tests.support.plain_stores import plain_call


def store_as_an_sdk(author, url):
    open_backend(url, discover=False).append(claude_key(author), lines(author.path))
    return author


def listed_by_an_sdk(author, url):
    return {key.session for key in open_backend(url).sessions(claude_key(author).project)}


@pytest.mark.parametrize("harness", ["claude"])
def test_a_session_that_is_set_apart_is_restored_resumed_and_removed(lab, harness, write, context):
    repo, url = lab.repo(), context.store_url
    customer = store_as_an_sdk(write("claude", repo, sdk=True).turn("a"), url)
    customer.path.unlink()  # It ran on another host.
    own = lab.turn(harness, repo, "first")
    assert fleetui("mirror", "sync", own, "--yes").returncode == 0
    assert listed_by_an_sdk(customer, url) == {customer.id}
    assert rows()[own].mirror == "synced"
    shutil.rmtree(customer.path.parent)
    launched("resume", own, "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]
    assert fleetui("stop", own).returncode == 0
    assert [*customer.path.parents[1].glob("*/*.jsonl")] == [customer.path.with_stem(own)]
    assert listed_by_an_sdk(customer, url) == {customer.id}
    assert fleetui("mirror", "rm", own, "--yes").returncode == 0
    assert context.store.list_all().keys() == {claude_key(customer)}


def test_it_is_found_and_placed_with_no_index(write, context):
    customer = store_as_an_sdk(write("claude", sdk=True).turn("a"), context.store_url)
    customer.path.unlink()
    own = write("claude").turn("b")
    assert LiveMirror(context, ref_of(own), str(own.home)).finish()
    assert listed_by_an_sdk(customer, context.store_url) == {customer.id}
    table = SessionTable(context).refresh(only=[ref_of(own)])
    assert table.sessions[ref_of(own)].mirror == "synced"


def test_a_bulk_sync_keeps_the_two_apart_in_any_order(write, context, home):
    authors = [write("claude", sdk=number == 1).turn("a") for number in range(3)]
    elsewhere = write("claude", home / "other").turn("b")
    assert fleetui("mirror", "sync", "--yes").returncode == 0
    assert {session.mirror for session in rows().values()} == {"synced"}
    assert listed_by_an_sdk(authors[0], context.store_url) == {authors[1].id}
    assert listed_by_an_sdk(elsewhere, context.store_url) == {elsewhere.id}


def test_the_branch_that_a_person_does_not_keep_is_set_apart(write, context):
    customer = write("claude", sdk=True).turn("a")
    stale = customer.path.read_bytes()
    store_as_an_sdk(customer.turn("the service's"), context.store_url)
    customer.path.write_bytes(stale)
    write("claude", id=customer.id).turn("the engineer's")
    [fork] = act(repair, customer, "store").forks
    assert rows()[fork].mirror == "synced"
    assert listed_by_an_sdk(customer, context.store_url) == {customer.id}


@pytest.mark.parametrize("harness", ["claude"])
def test_a_session_from_before_the_services_first_is_never_its_continue(lab, harness, context):
    repo, store = lab.repo(), product.open_store(context.store_url)
    own = lab.turn(harness, repo, "the engineer's")
    assert fleetui("mirror", "sync", own).returncode == 0
    lab.sdk_turns(repo, ["the customer's"], store)
    launched("resume", own, "--prompt", "resumed")
    assert lab.shown("resumed").prompts == ["the engineer's", "resumed"]
    assert fleetui("stop", own).returncode == 0
    lab.sdk_turns(repo, ["go on"], store, continue_conversation=True)
    assert lab.shown("go on").prompts == ["the customer's", "go on"]
    assert rows()[own].mirror == "synced"


@pytest.mark.parametrize("how", ["sync", "a run that is under way"])
def test_it_moves_apart_whole_and_no_watcher_sees_a_deletion(write, context, how):
    own = write("claude").turn("a")
    with own.subagent("look") as subagent:
        subagent.reply("seen")
    mirror = LiveMirror(context, ref_of(own), str(own.home))
    assert mirror.flush() and row(own).mirror == "synced"
    customer = store_as_an_sdk(write("claude", sdk=True).turn("b"), context.store_url)
    own.turn("c")
    assert act(sync, own).outcome == "done" if how == "sync" else mirror.finish()
    assert listed_by_an_sdk(customer, context.store_url) == {customer.id}
    own.turn("d")
    assert mirror.finish() and row(own).mirror == "synced"
    assert listed_by_an_sdk(customer, context.store_url) == {customer.id}
    assert "mirror.removed" not in event_kinds()


@pytest.mark.parametrize("first_look", ["before the service", "after it"])
@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_a_place_with_only_fleetuis_writes_gives_way(request, fleet_at, kind, first_look):
    url = request.getfixturevalue(f"{kind}_url")
    laptop, other = (fleet_at(None, store=url).host(name) for name in ("laptop", "other"))
    own, codex = laptop.write().turn("a"), laptop.write("codex").turn("b")
    assert laptop.run("mirror", "sync", "--yes").returncode == 0
    customer = laptop.write(sdk=True).turn("one").turn("dropped").turn("three")
    entries = [json.loads(line) for line in lines(customer.path) if b"dropped" not in line]
    customer.path.unlink()
    theirs, key = f"{url}?prefix=app" if kind == "redis" else url, claude_key(customer)
    plain_call(theirs, "append", key_to_sdk(key), entries, typescript=True)

    host = laptop if first_look == "before the service" else other
    assert [alarm["id"] for alarm in host.json("check", code=1)["alarms"]] == [customer.id]
    found = {row["id"]: row["mirror"] for row in laptop.json("ls")}
    assert found == {own.id: "synced", codex.id: "synced", customer.id: "dropped"}
    listed = plain_call(theirs, "list_sessions", key.project, typescript=True)
    assert [session["session_id"] for session in listed] == [customer.id]


def test_a_place_that_a_service_has_used_never_gives_way(fleet_at, redis_url):
    host = fleet_at(None, store=redis_url).host("a")
    customer = store_as_an_sdk(host.write(sdk=True).turn("a"), redis_url)
    for _ in range(2):
        assert host.rows()[customer.id].mirror == "synced"
    redis.Redis.from_url(redis_url).flushdb()
    store_as_an_sdk(host.write(sdk=True).turn("b"), f"{redis_url}?prefix=other")
    checked = host.run("check")
    assert "?prefix=other: those are not watched" in checked.stdout + checked.stderr


def test_a_flushed_store_is_refilled_under_the_services_prefix(write, redis_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", redis_url)
    customer = store_as_an_sdk(write("claude", sdk=True).turn("a"), f"{redis_url}?prefix=app")
    assert row(customer).mirror == "synced"
    redis.Redis.from_url(redis_url).flushdb()
    stray = store_as_an_sdk(write("claude", sdk=True).turn("b"), redis_url)
    stray.path.unlink()
    assert fleetui("mirror", "sync", customer.id, "--yes").returncode == 0
    assert listed_by_an_sdk(customer, f"{redis_url}?prefix=app") == {customer.id}
    assert listed_by_an_sdk(customer, f"{redis_url}?prefix=") == {stray.id}
    checked = fleetui("check")
    assert "?prefix=: those are not watched" in checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("kind", "fix"), [("redis", "prefix"), ("postgres", "table"), ("s3", "/app")]
)
def test_a_services_session_is_not_put_in_a_guessed_place(request, write, monkeypatch, kind, fix):
    monkeypatch.setenv("FLEETUI_STORE", url := request.getfixturevalue(f"{kind}_url"))
    if kind == "s3":
        store_as_an_sdk(write("claude", sdk=True).turn("a"), url.replace("?", "/app?"))
    customer = write("claude", sdk=True).turn("a")
    for _ in range(2):
        with pytest.raises(Refused, match=fix):
            act(sync, customer)
        # An engineer's own goes in, and is no sign of where the service reads.
        assert act(sync, write("claude").turn("b")).outcome == "done"
    store_as_an_sdk(write("claude", sdk=True).turn("c"), url)
    assert act(sync, customer).outcome == "done"
