"""`fleetui mirror`, as a person or a script uses it."""

import os
import pty
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fleetui import guard, open_store
from fleetui.guard.spool import backlog
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.repair import sync
from fleetui.mirror.rescue import Rescue
from fleetui.mirror.retention import remove
from fleetui.model.errors import Refused
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.sdk import FlakyStore
from tests.support.looking import event_kinds, row, rows
from tests.support.mirroring import act, claude_key, claude_turns, lines
from tests.support.traces import files_holding


def outcomes(changes):
    return {change["id"]: change["outcome"] for change in changes}


def test_sync_previews_asks_and_then_covers_every_local_session(write, context):
    ids = [write(name).turn("a").id for name in ("claude", "codex", "grok")]
    assert outcomes(fleetui_json("mirror", "sync", "--dry-run")) == dict.fromkeys(ids, "planned")
    assert [*outcomes(fleetui_json("mirror", "sync", "--dry-run", "--harness", "grok"))] == ids[2:]
    unasked = fleetui("mirror", "sync")
    assert unasked.returncode == 3 and "--yes" in unasked.stderr and ids[0] in unasked.stderr
    assert fleetui("mirror", "sync", "--yes", "--read-only").returncode == 3
    assert fleetui_json("mirror", "repair", "--yes") == []
    assert context.store.list_all() == {}

    assert outcomes(fleetui_json("mirror", "sync", "--yes")) == dict.fromkeys(ids, "done")
    assert {session.mirror for session in rows().values()} == {"synced"}
    assert fleetui("mirror", "sync").stdout == "Nothing to do.\n"


def test_a_bulk_sync_leaves_the_newest_session_for_an_sdk_to_continue(write, context):
    authors = [
        write("claude", stamper=EntryStamper(now=1e9 + 1_000 * n)).turn("a") for n in range(6)
    ]
    for n, author in enumerate(authors):
        os.utime(author.path, (1e9 + 1_000 * n,) * 2)
    fleetui_json("mirror", "sync", "--yes")
    times = [context.store.list_all()[claude_key(author)].modified for author in authors]
    assert times == sorted(times)


@pytest.mark.parametrize(("until_stored", "code"), [(2, 0), (99, 1)])
def test_a_bulk_sync_tries_a_failed_session_again(write, context, until_stored, code):
    act(sync, write("claude").turn("makes the store's tables"))
    unlucky = write("claude", stamper=EntryStamper(now=1e9)).turn("is synced first")
    os.utime(unlucky.path, (1e9, 1e9))
    other = write("claude").turn("is synced next")
    with closing(sqlite3.connect(context.path("store.db"))) as store:
        store.execute(
            f"""CREATE TRIGGER outage BEFORE INSERT ON fleetui_streams
            WHEN NEW.session = '{unlucky.id}'
                AND (SELECT count(*) FROM fleetui_streams) < {until_stored}
            BEGIN SELECT RAISE(ABORT, 'not now'); END"""
        )
    changes = fleetui_json("mirror", "sync", "--yes", code=code)
    assert outcomes(changes) == {unlucky.id: "failed" if code else "done", other.id: "done"}
    assert any("not now" in event.detail for event in context.events.after())


def test_a_bulk_repair_mends_what_is_safe_and_names_what_needs_a_person(write, context):
    holed, branched = write("claude", sdk=True), write("claude").turn("a")
    first, _, third = claude_turns(holed, "a", "b", "c")
    context.store.append(claude_key(holed), first + third)
    shared = branched.path.read_bytes()
    act(sync, branched.turn("stored"))
    branched.path.write_bytes(shared)
    write("claude", id=branched.id).turn("local")

    changes = fleetui_json("mirror", "repair", "--yes", code=1)

    assert outcomes(changes) == {holed.id: "done", branched.id: "refused"}
    assert branched.id in fleetui("mirror", "repair", "--yes").stderr
    assert fleetui("mirror", "repair", "--keep", "local").returncode == 2
    refused = fleetui("mirror", "repair", branched.id[:8])
    assert refused.returncode == 3 and "--keep local" in refused.stdout
    assert fleetui_json("mirror", "repair", branched.id, "--keep", "store")["forks"]
    assert fleetui("check").returncode == 0


@pytest.mark.parametrize("action", ["sync", "repair", "prune --older-than 1d", "rm S", "restore S"])
def test_a_store_that_is_down_is_a_failure_and_not_an_empty_store(write, redis_url, proxy, action):
    link, author = proxy(redis_url), write("claude").turn("a")
    fleetui_json("mirror", "sync", author.id, "--store", link.url)
    link.cut()
    words = action.replace("S", author.id).split()
    done = fleetui("mirror", *words, "--yes", "--store", link.url)
    assert done.returncode == 1 and "cannot be read" in done.stderr


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 3)])
def test_rm_asks_on_a_terminal_and_says_that_it_is_the_only_copy(write, context, answer, code):
    author = write("codex").turn("a")
    act(sync, author)
    shutil.rmtree(author.home)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [sys.executable, "-m", "fleetui", "mirror", "rm", author.id]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "only copy" in done.stderr
    assert (done.returncode, bool(context.store.list_all())) == (code, bool(code))


def test_rm_leaves_none_of_the_text_in_the_state_folder(write, context, redis_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", redis_url)
    temporary = Path(os.environ["TMPDIR"], "claude-resume-1")
    author = write("claude", harness_home=temporary, sdk=True)
    first, _, third = claude_turns(author, "a", "xylophonist", "c")
    Context.load().store.append(claude_key(author), first + third + lines(author.path))
    Rescue(context, Home("claude", str(temporary), "temporary")).hold()
    shutil.rmtree(temporary)
    assert fleetui_json("mirror", "repair", author.id)["backup"]
    assert fleetui_json("search", "xylophonist")

    assert fleetui_json("mirror", "rm", author.id, "--yes")["only_copy"]

    assert rows() == {} and "mirror.lost" not in event_kinds()
    assert not files_holding(context.path(), "xylophonist")


def test_rm_takes_subagents_and_leaves_the_harnesss_own_files(write, context, each_harness):
    author, other = write(each_harness).turn("a"), write(each_harness).turn("b")
    with author.subagent("look") as subagent:
        subagent.reply("seen")
    fleetui_json("mirror", "sync", "--yes")
    assert not fleetui_json("mirror", "rm", author.id, "--yes")["only_copy"]
    assert {key.session for key in context.store.list_all()} == {other.id}
    assert row(author).mirror == "off"
    assert fleetui_json("mirror", "sync", "--yes") == []
    assert fleetui_json("mirror", "sync", author.id)["outcome"] == "done"


def test_rm_spares_a_session_that_was_written_after_its_preview(write, context):
    author = write("claude").turn("a")
    act(sync, author)

    def written_meanwhile(context, target):
        context.store.append(claude_key(author), *claude_turns(author, "b"))
        remove(context, target)

    with pytest.raises(Refused, match="just written"):
        act(written_meanwhile, author)
    assert context.store.list_all()


async def test_a_guards_backlog_is_spared_by_prune_and_dropped_by_rm_of_its_store(write, context):
    author = write("claude").turn("a")
    act(sync, author)
    store = FlakyStore(open_store())
    store.down = True
    key = {"project_key": claude_key(author).project, "session_id": author.id}
    for uuid, meant in (("ours", {"url": context.store_url}), ("theirs", {"name": "another"})):
        await guard(store, **meant).append(key, [{"type": "user", "uuid": uuid}])
    assert fleetui_json("mirror", "prune", "--older-than", "0s", "--yes") == []
    change = act(remove, author)
    assert "guard" in change.steps[-1] and change.only_copy
    assert [stream.queue.uuids() for stream in backlog(context)] == [{"theirs"}]


def test_prune_spares_the_young_the_live_and_what_a_fork_needs(write, context):
    old, live, parent = write("grok").turn("a"), write("claude").turn("a"), write("codex").turn("a")
    fork = parent.fork().turn("b")
    fleetui_json("mirror", "sync", "--yes")
    assert fleetui_json("mirror", "prune", "--older-than", "1h", "--yes") == []
    assert fleetui("mirror", "prune", "--older-than", "soon").returncode == 2
    with live.alive(), fork.alive():
        changes = fleetui_json("mirror", "prune", "--older-than", "0s", "--yes")
    spared = {live.id, parent.id, fork.id}
    assert outcomes(changes) == {old.id: "done"} | dict.fromkeys(spared, "refused")
    assert {key.session for key in context.store.list_all()} == spared
