"""What a running dashboard or node does by itself: rescue, release, repair and mirror."""

import errno
import json
import os
import shutil
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fleetui import log
from fleetui.engine.duties.repairer import Repairer
from fleetui.engine.loop import Engine
from fleetui.engine.router import UpdateRouter
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.releasing import release
from fleetui.mirror.repair import repair, sync
from fleetui.mirror.rescue import Rescue
from fleetui.mirror.retention import remove
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.database import NewerFormat
from fleetui.state.locks import take_lock
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.runs import Run, Runs
from fleetui.stores.backend import StoreError
from tests.support.looking import event_kinds, row
from tests.support.mirroring import act, claude_key, claude_turns, lines, ref_of, uuids, verdict
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def node():
    """`node(**settings)` starts an engine on duty, and returns its live rows by id."""
    engines = []

    def start(**settings):
        context, rows = Context.load({"grace": 0, **settings}), {}
        take = lambda update: rows.update({one.id: one for one in update.changed})  # noqa: E731
        engines.append(Engine(context, UpdateRouter(take, [Repairer(context)])).start())
        return rows

    yield start
    for engine in engines:
        engine.stop()
        engine.finished.result()


def shows(rows, author, **fields):
    def does():
        found = rows.get(author.id)
        return found and all(getattr(found, name) == value for name, value in fields.items())

    until(does, timeout=30, what=fields)


def rescued_files():
    return [one for one in Path(Context.load().path("rescued")).rglob("*") if one.is_file()]


def rescued_transcripts():
    return [one for one in rescued_files() if one.suffix == ".jsonl"]


@pytest.fixture(params=["linked", "copied"])
def file_system(request, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if request.param == "copied":
        monkeypatch.setattr(os, "link", refuse)


@pytest.fixture
def resumed(write, context):
    """`resumed()` is a service's session in a temporary home, with one turn, which is stored."""

    def start(folder="claude-resume-1", under=os.environ["TMPDIR"]):
        author = write(
            "claude", harness_home=Path(under, folder), sdk=True, stamper=EntryStamper(now=1e9)
        )
        context.store.append(claude_key(author), *claude_turns(author, "stored"))
        (author.home / ".credentials.json").write_text("SECRET")
        return author

    return start


def hold(context, author):
    rescue = Rescue(context, Home("claude", str(author.home), "temporary"))
    rescue.hold()
    return rescue


def test_the_last_bytes_before_the_deletion_survive(resumed, context, file_system):
    author = resumed()
    with author.subagent("look") as subagent:
        subagent.reply("seen")
    rescues = [hold(context, author), hold(context, author)]
    whole = author.turn("written as it exits").path.read_bytes()
    shutil.rmtree(author.home)
    for rescue in rescues:
        rescue.hold()
        rescue.close()

    kept = {one.name.rpartition(".")[2]: one for one in rescued_files()}
    assert whole in [one.read_bytes() for one in rescued_transcripts()]
    assert len(rescued_files()) == 4 and set(kept) == {"jsonl", "json"}
    assert not any(b"SECRET" in one.read_bytes() for one in rescued_files())
    assert event_kinds() == ["mirror.rescued"]


def test_a_transcript_that_begins_again_does_not_overwrite_its_rescue(
    resumed, context, file_system
):
    author = resumed()
    rescue, first = hold(context, author), author.path.read_bytes()
    author.path.unlink()
    second = author.turn("after the home was deleted").path.read_bytes()
    rescue.hold()
    rescue.close()
    assert {one.read_bytes() for one in rescued_transcripts()} == {first, second}


def test_a_transcript_is_held_open_until_a_full_disk_has_room(resumed, context, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    author = resumed()
    rescue = Rescue(context, Home("claude", str(author.home), "temporary"))
    with monkeypatch.context() as disk, pytest.raises(OSError, match="space"):
        disk.setattr(os, "fsync", full)
        rescue.hold()
    whole = author.turn("b").path.read_bytes()
    shutil.rmtree(author.home)
    rescue.hold()
    rescue.close()
    assert [one.read_bytes() for one in rescued_transcripts()] == [whole]


def test_links_in_a_temporary_home_are_not_followed(resumed, context):
    author = resumed()
    author.path.unlink()
    author.path.symlink_to(author.home / ".credentials.json")
    hold(context, author)
    assert rescued_files() == []


def test_a_rescued_copy_from_a_newer_release_is_left_alone(resumed, context):
    author = resumed()
    hold(context, author)
    shutil.rmtree(author.home)
    [record] = [one for one in rescued_files() if one.name == "rescue.json"]
    record.write_text(json.dumps({"format": 99}))
    with pytest.raises(NewerFormat, match="newer"):
        act(release, author, [Home("claude", str(record.parent), "rescued")])
    assert rescued_transcripts()


@pytest.mark.parametrize(
    "folder", ["claude-resume-1", "claude-resume-12345678/.claude/claude-resume-1234"]
)
def test_a_dropped_turn_is_kept_until_the_store_has_it(node, resumed, file_system, folder):
    rows = node()
    author = resumed(folder)
    until(rescued_transcripts)
    whole = lines(author.turn("dropped").path)
    shutil.rmtree(Path(os.environ["TMPDIR"], folder.partition("/")[0]))
    shows(rows, author, mirror="dropped", at_risk=False, rescued=True)
    until(lambda: [lines(one) for one in rescued_transcripts()] == [whole])

    act(repair, author)

    shows(rows, author, mirror="sole")
    assert rescued_files() == []
    entries = Context.load().store.read(claude_key(author)).entries
    assert [entry for entry in entries if uuids([entry])] == whole
    assert "mirror.lost" not in event_kinds()


def test_a_home_that_only_the_rescuer_saw_is_judged_by_its_last_turn(node, resumed, context):
    author = resumed("elsewhere/claude-resume-1")
    rescue = Rescue(context, Home("claude", str(author.home), "temporary"))
    rescue.hold()
    rows = node()
    shows(rows, author, mirror="synced")
    author.turn("dropped")
    rescue.close()
    shows(rows, author, mirror="dropped")


def test_a_rescued_copy_stays_while_its_home_does_and_then_goes(node, resumed):
    rows = node(read_only=True)
    stays, goes = resumed("claude-resume-1"), resumed("claude-resume-2")
    until(lambda: len(rescued_transcripts()) == 2)
    shutil.rmtree(goes.home)
    until(lambda: [path.stem for path in rescued_transcripts()] == [stays.id])
    shows(rows, goes, mirror="sole")


def test_rescue_can_be_turned_off(node, resumed):
    author = resumed()
    rows = node(rescue=False)
    shows(rows, author, mirror="synced")
    author.turn("dropped")
    shows(rows, author, mirror="dropped")
    assert rescued_files() == [] and not rows[author.id].rescued


def test_a_containers_temporary_home_is_rescued(node, resumed, home):
    node(homes=[f"{home}/volumes/*/tmp/claude-resume-*"])
    author = resumed(under=home / "volumes/new/tmp")
    until(rescued_transcripts)
    assert lines(rescued_transcripts()[0]) == lines(author.path)


@pytest.fixture
def holed(write, context):
    author = write("claude", sdk=True, stamper=EntryStamper(now=1e9))
    first, _, third = claude_turns(author, "a", "b", "c")
    context.store.append(claude_key(author), first + third)
    return author


def test_a_queued_repair_runs_when_the_writer_exits(node, holed, context, monkeypatch):
    def only_inserts_are_safe(store, *, only_inserts):
        return None if only_inserts else "it cannot rewrite in one step"

    monkeypatch.setattr(type(context.store), "why_not_replace", only_inserts_are_safe)
    with holed.alive():
        holed.prompt("in mid-turn")
        act(repair, holed)
        rows = node()
        shows(rows, holed, mirror="dropped", repair_queued=True)
    shows(rows, holed, mirror="synced", repair_queued=False)


def test_a_join_by_appending_waits_for_a_pause_and_is_tried_five_times_in_ten_minutes(
    holed, monkeypatch
):
    context = Context.load({"auto_repair": True, "rescue": False, "grace": 0})
    monkeypatch.setattr(context.store, "why_not_replace", lambda **_: "it can only append")
    with closing(SessionTable(context)) as table, closing(Repairer(context)) as repairer:
        found = table.refresh().sessions[ref_of(holed)]
        written = table.copies(found.ref).last_write

        def is_tried(after):
            clock = SimpleNamespace(time=lambda: written + after, monotonic=lambda: after)
            monkeypatch.setattr("fleetui.engine.duties.repairer.time", clock)
            return repairer._job(table, found) is not None

        moments = (1, 3, 10, 20, 30, 40, 50, 602, 604, 605, 611)
        assert list(filter(is_tried, moments)) == [3, 10, 20, 30, 40, 604, 611]


def test_several_nodes_repair_a_hole_once_between_them(node, holed):
    first, second = node(auto_repair=True), node(auto_repair=True)
    shows(first, holed, mirror="synced")
    shows(second, holed, mirror="synced")
    until(lambda: "mirror.repaired" in event_kinds())
    assert event_kinds().count("mirror.repaired") == 1


def test_what_a_dead_keeper_left_is_delivered_but_nothing_else_by_default(node, write, holed):
    author = write("grok").turn("a")
    assert LiveMirror(Context.load(), ref_of(author), str(author.home)).flush()
    author.turn("after the keeper was killed")
    shows(node(), author, mirror="synced")
    assert row(holed).mirror == "dropped"


def test_mirror_all_follows_every_session_but_one_that_was_removed(node, write, each_harness):
    removed, old = write(each_harness).turn("removed"), write(each_harness).turn("old")
    act(sync, removed)
    act(remove, removed)
    rows = node(mirror_all=True)
    shows(rows, old, mirror="synced")
    author = write(each_harness).turn("a")
    with author.alive():
        shows(rows, author, mirror="synced")
        author.turn("b")
        until(lambda: verdict(row(author)) == ("both", "synced"))
    assert row(removed).mirror == "off"


def test_a_repair_that_fails_is_an_event_and_a_line_in_the_log(node, write, context, monkeypatch):
    author = write("claude", sdk=True, stamper=EntryStamper(now=1e9))
    first, _, third = claude_turns(author, "a", "dropped", "c")
    context.store.append(claude_key(author), first + third)
    real, refusals = type(context.store).replace, [StoreError("read-only\nDETAIL: dropped")] * 2

    def refuse_twice(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(type(context.store), "replace", refuse_twice)
    monkeypatch.setattr("fleetui.engine.duties.repairer._FIRST_RETRY", 0.01)
    shows(node(auto_repair=True), author, mirror="synced")
    failures = [event for event in context.events.after() if event.kind == "repair.failed"]
    assert [(event.id, event.detail) for event in failures] == [(author.id, "read-only")]
    [line] = log.last_lines(context.settings.state_dir, 10)
    assert line.endswith(f"repairing claude {author.id}: read-only")


@pytest.mark.parametrize("is_live", [True, False])
def test_a_run_under_a_keeper_of_the_first_release_is_caught_up(node, write, context, is_live):
    author = write("codex").turn("after the upgrade")
    run = Run(
        id="r", harness="codex", session=author.id, cwd=author.cwd, home=str(author.home),
        started_at=1, opened=True, ended_at=None if is_live else 2,
    )  # fmt: skip
    Runs(context.database).put(run.id, run)
    MirrorStates(context.database).begin_mirroring(run.ref, context.store.identity)
    others = write("codex").turn("mirrored to another store")
    Runs(context.database).put("o", replace(run, id="o", session=others.id, ended_at=2))
    MirrorStates(context.database).begin_mirroring(SessionRef("codex", others.id), "another store")
    with take_lock(context, run.lock_key), author.alive() if is_live else nullcontext():
        rows = node()
        shows(rows, author, mirror="synced")
        shows(rows, others, mirror="off")
        if is_live:
            before = rows[author.id].store_entries
            author.turn("and another")
            until(lambda: rows[author.id].store_entries > before)
