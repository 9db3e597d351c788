"""Repair fills the store in order, keeps what it replaces, and never chooses a branch itself."""

import json
import shutil
from pathlib import Path

import pytest

from fleetui.fleet.leases import Lease
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.repair import repair, sync
from fleetui.mirror.restore import restore
from fleetui.model.errors import Refused
from fleetui.state.context import Context
from tests.support.command import fleetui
from tests.support.looking import event_kinds, row, rows
from tests.support.mirroring import (
    act,
    claude_key,
    claude_turns,
    lines,
    ref_of,
    uuids,
    verdict,
    without_joins,
)
from tests.support.plain_stores import plain_call


@pytest.fixture
def service(write):
    """A session that an SDK wrote long ago, and its four turns."""
    author = write("claude", sdk=True, stamper=EntryStamper(now=1e9))
    return author, claude_turns(author, "a", "b", "c", "d")


@pytest.fixture(autouse=True)
def no_grace(home, monkeypatch):
    monkeypatch.setenv("FLEETUI_GRACE", "0")


def deliver(author, turns, order):
    store = Context.load().store
    for number in order:
        store.append(claude_key(author), turns[number])


def stored(author):
    return Context.load().store.read(claude_key(author)).entries


@pytest.mark.parametrize("order", [(1, 2, 3), (0, 2, 3), (0, 1), (0, 2, 1, 3), (2, 0)], ids=str)
def test_each_kind_of_hole_is_filled_in_order_and_only_once(service, order):
    author, turns = service
    deliver(author, turns, order)
    before = stored(author)
    assert row(author).mirror == "dropped"

    preview = act(repair, author, dry_run=True)
    assert (preview.outcome, stored(author)) == ("planned", before)
    change = act(repair, author)

    assert change.entries == preview.entries == len(uuids(lines(author.path))) - len(uuids(before))
    assert without_joins(stored(author)) == lines(author.path)
    assert verdict(row(author)) == ("both", "synced")
    if order != (0, 1):
        assert [lines(path) for path in Path(change.backup).rglob("*.jsonl")] == [before]
    stamps = Context.load().store.list_all()
    assert act(repair, author).outcome == "unchanged"
    assert Context.load().store.list_all() == stamps
    assert event_kinds().count("mirror.repaired") == 1


def test_what_an_example_adapter_wrote_is_repaired_for_it(service, server_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", server_url)
    author, turns = service
    key = {"project_key": claude_key(author).project, "session_id": author.id}
    for number in (0, 0, 2):
        plain_call(server_url, "append", key, [json.loads(line) for line in turns[number]])

    assert act(repair, author).outcome == "done"

    loaded = [entry["uuid"] for entry in plain_call(server_url, "load", key) if "uuid" in entry]
    assert list(dict.fromkeys(loaded)) == uuids(lines(author.path))
    assert verdict(row(author)) == ("both", "synced")


def test_copies_that_make_one_chain_are_merged_and_store_only_entries_stay(service):
    author, turns = service
    whole, title = lines(author.path), b'{"type":"custom-title","customTitle":"from elsewhere"}'
    deliver(author, [*turns, [title]], (0, 2, 3, 4))
    author.path.write_bytes(b"\n".join([*turns[0], *turns[1], *turns[2], b""]))
    assert verdict(row(author)) == ("local", "dropped")
    assert act(repair, author).forks == []
    assert without_joins(stored(author)) == [*whole, title]
    assert verdict(row(author)) == ("store", "synced")


def test_a_row_that_is_not_json_is_replaced_and_kept_in_the_backup(service):
    author, turns = service
    deliver(author, [*turns, [b"not json"]], (0, 4, 1, 2, 3))
    change = act(repair, author)
    assert stored(author) == lines(author.path)
    assert b"not json" in next(Path(change.backup).rglob("*.jsonl")).read_bytes()


def test_a_rewrite_starts_again_if_another_host_appends_meanwhile(service, context, monkeypatch):
    author, turns = service
    deliver(author, turns, (0, 2, 3))
    newcomers, replace = [[b'{"type":"custom-title","customTitle":"new"}']], context.store.replace

    def overtaken(*arguments):
        if not any(b"customTitle" in entry for entry in stored(author)):
            deliver(author, newcomers, [0])
        replace(*arguments)

    monkeypatch.setattr(context.store, "replace", overtaken)
    assert act(repair, author, context=context).outcome == "done"
    assert without_joins(stored(author)) == [*lines(author.path), *newcomers[0]]


def test_under_a_live_writer_a_hole_is_filled_and_its_open_turn_is_left_to_it(service):
    author, turns = service
    deliver(author, turns, (0, 2, 3))
    finished = lines(author.path)
    with author.alive():
        author.prompt("e")
        assert act(repair, author).outcome == "done"
    assert uuids(stored(author)) == uuids(finished)


def test_without_a_safe_rewrite_a_hole_waits_for_the_end_of_the_turn(service, two_methods):
    author, turns = service
    deliver(author, turns, (0, 2))
    with author.alive():
        author.prompt("and now it is in mid-turn")
        assert (act(repair, author).outcome, row(author).repair_queued) == ("queued", True)
        author.reply("Done.")
    assert act(repair, author).outcome == "done"
    assert (row(author).mirror, row(author).forgets, row(author).repair_queued) == (
        "synced",
        0,
        False,
    )


def test_a_client_that_stays_open_is_rejoined_between_its_turns(service, two_methods):
    author, turns = service
    deliver(author, turns, (0, 2))
    with author.alive():
        assert act(repair, author).outcome == "done"
        assert row(author).forgets == 0


def test_a_repeated_batch_is_rejoined_though_the_store_lacks_only_bookkeeping(service, redis_url):
    author, turns = service
    names_its_end = lambda turn: {"type": "last-prompt", "leafUuid": uuids(turn)[-1]}  # noqa: E731
    with author.path.open("a") as file:
        print(json.dumps(names_its_end(turns[3])), file=file)
    key = dict(zip(("project_key", "session_id"), claude_key(author), strict=False))
    for turn in (*turns, turns[2]):
        plain_call(redis_url, "append", key, [*map(json.loads, turn)])
    plain_call(redis_url, "append", key, [names_its_end(turns[2])])
    assert row(author, store=redis_url).forgets == 1
    assert act(repair, author, context=Context.load({"store": redis_url})).rejoined
    assert row(author, store=redis_url).forgets == 0


def test_a_services_open_turn_is_left_to_its_own_mirror(service):
    author, turns = service
    deliver(author, turns, range(4))
    before = stored(author)
    with author.alive():
        author.prompt("e")
        assert act(sync, author).outcome == "unchanged"
    assert stored(author) == before


@pytest.fixture
def two_methods(monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", "python:tests.stores.adapters:in_home")


def test_a_store_that_cannot_list_subagents_is_asked_for_them(write, each_harness, two_methods):
    author = write(each_harness).turn("a")
    with author.subagent("look") as subagent:
        subagent.reply("seen")
    act(sync, author)
    assert verdict(row(author)) == ("both", "synced")


def test_a_store_that_cannot_delete_cannot_be_pruned(write, two_methods):
    act(sync, write("claude").turn("a"))
    assert fleetui("mirror", "prune", "--older-than", "0s", "--yes").returncode == 3


def test_a_store_that_cannot_reorder_gets_the_tail_and_says_why_not_the_rest(
    write, s3_url, monkeypatch
):
    monkeypatch.setenv("FLEETUI_STORE", s3_url)
    author, store = write("codex").turn("a").turn("b").turn("c"), Context.load().store
    act(sync, author)
    [key] = (key for key in store.list_all() if not key.subpath)
    whole = store.read(key).entries
    store.delete(key)
    store.append(key, (swapped := [*whole[:3], whole[4], whole[3], *whole[5:]])[:-2])
    change = act(repair, author)
    assert change.outcome == "refused" and "rewrite" in change.reason
    assert uuids(store.read(key).entries) == uuids(swapped)
    assert not act(repair, author).steps
    assert "mirror.repaired" not in event_kinds()


@pytest.fixture
def branched(write, each_harness, home):
    """A session that went on both here and on another host, whose branch is in the store."""
    author = write(each_harness).turn("shared")
    shutil.copytree(author.home, home / "before")
    author.prompt("on the stored branch")
    with author.subagent("theirs") as subagent:
        subagent.reply("seen")
    author.reply("done")
    act(sync, author)
    shutil.rmtree(author.home)
    (home / "before").rename(author.home)
    return write(each_harness, id=author.id).turn("on the local branch")


def test_branches_are_described_and_left_for_a_person(branched, context):
    stamps, content = context.store.list_all(), branched.path.read_bytes()
    for operation in (repair, sync, restore):
        change = act(operation, branched)
        assert change.outcome == "refused"
        assert [side.name for side in change.sides if side.own] == ["local", "store"]
    assert act(repair, branched, "local", dry_run=True).outcome == "planned"
    assert (context.store.list_all(), branched.path.read_bytes()) == (stamps, content)


@pytest.mark.parametrize("operation", [repair, restore])
@pytest.mark.parametrize("keep", ["local", "store"])
def test_the_branch_that_is_not_chosen_becomes_a_fork(branched, operation, keep):
    texts = {"local": b"on the local branch", "store": b"on the stored branch"}
    chosen = texts.pop(keep)
    [other] = texts.values()

    [fork_id] = act(operation, branched, keep).forks

    found = rows()
    assert {found[one].mirror for one in (branched.id, fork_id)} == {"synced"}
    kept, fork = (Path(found[one].path).read_bytes() for one in (branched.id, fork_id))
    assert chosen in kept and other not in kept
    assert other in fork and b"shared" in fork and chosen not in fork
    assert fork_id.encode() in fork
    assert not set(uuids(kept.splitlines())) & set(uuids(fork.splitlines()))
    assert act(operation, branched, keep).forks == []
    assert "mirror.lost" not in event_kinds()


@pytest.mark.parametrize("each_harness", ["claude"])
def test_a_claude_fork_is_named_as_one_and_counts_only_its_own_turn(branched):
    [fork] = act(repair, branched, "store").forks
    assert (rows()[fork].title, rows()[fork].tokens) == ("shared (fork)", branched.spent)


def test_nothing_is_written_while_another_host_holds_the_session(service, redis_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_FLEET", redis_url)
    author, turns = service
    deliver(author, turns, [0])
    elsewhere = Context.load({"host": "there", "state_dir": str(author.home.parent / "there")})
    lease = Lease(elsewhere, ref_of(author), "run")
    lease.acquire()
    change = act(repair, author)
    assert (change.outcome, stored(author)) == ("queued", turns[0]) and "there" in change.reason
    lease.release()
    assert act(repair, author).outcome == "done"


def test_a_branch_is_not_chosen_under_a_live_writer(branched):
    with branched.alive(), pytest.raises(Refused, match="live"):
        act(repair, branched, "store")


def test_a_reverted_rollout_that_is_not_chosen_is_no_loss(write, home):
    author = write("codex").turn("shared")
    shared = author.path.read_bytes()
    act(sync, author.turn("stored"))
    author.path.write_bytes(shared)
    revert = author.path.with_name(f"rollout-2099-01-01T00-00-00-{author.id}_second.jsonl")
    revert.write_bytes(shared.replace(b"shared", b"edited"))

    [fork] = act(repair, author, "store").forks

    assert not revert.exists()
    assert b"edited" in Path(rows()[fork].path).read_bytes()
    assert verdict(row(author)) == ("both", "synced")


def test_from_local_resumes_a_stale_copy_and_keeps_the_later_turns_as_a_fork(service):
    author, turns = service
    deliver(author, turns, range(4))
    author.path.write_bytes(b"\n".join([*turns[0], b""]))
    [fork] = act(restore, author, "local").forks
    assert stored(author) == lines(author.path) == turns[0]
    assert rows()[fork].entries == sum(len(uuids(turn)) for turn in turns)
