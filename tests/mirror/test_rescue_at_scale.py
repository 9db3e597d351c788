"""Rescue with many files and many copies, and which of those copies may go."""

import errno
import gc
import json
import os
import resource
import shutil
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from fleetui.engine import inputs
from fleetui.engine.duties.rescuer import Rescuer
from fleetui.engine.view import watch
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.releasing import release
from fleetui.mirror.repair import repair
from fleetui.mirror.rescue import Rescue
from fleetui.observe import homes
from fleetui.observe.homes import Home, rescued_homes
from fleetui.observe.watched_files import WatchedFiles
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.folders import tell_watchers
from fleetui.stores.backend import ABSENT
from tests.support.looking import event_kinds, row
from tests.support.mirroring import act, claude_key, lines, uuids
from tests.support.waiting import until

RUN_BEGINS = [b'{"type":"queue-operation"}', b'{"type":"api-request-route"}']


def kept(context):
    return {path: path.read_bytes() for path in Path(context.path("rescued")).rglob("*.jsonl")}


def temporary(name):
    return Path(os.environ["TMPDIR"], f"claude-resume-{name}")


@pytest.fixture
def no_links(monkeypatch):
    """As on tmpfs. Nor does any machine lose power here."""

    def refuse(*arguments, **options):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def few_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    gc.collect()
    left_by_other_tests = psutil.Process().num_fds()
    resource.setrlimit(resource.RLIMIT_NOFILE, (1_024 + left_by_other_tests, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.slow
def test_more_subagents_than_descriptors_are_all_kept(write, context, no_links, few_descriptors):
    crowded = write("claude", harness_home=temporary("crowded")).turn("a")
    (folder := crowded.path.with_suffix("") / "subagents").mkdir(parents=True)
    subagents = [folder / f"agent-{number}.jsonl" for number in range(1_100)]
    for path in subagents:
        path.write_text(f'{{"uuid":"{path.stem}"}}\n')
    (rescuer := Rescuer(context)).start()
    until(lambda: len(kept(context)) == 1_101)
    other = write("claude", harness_home=temporary("other")).turn("b")
    for path in subagents:
        with path.open("a") as file:
            file.write('{"uuid":"later"}\n')
    wanted = {path.read_bytes() for path in (*subagents, other.path)}
    until(lambda: wanted <= set(kept(context).values()))
    wanted |= {crowded.turn("written as it exits").path.read_bytes()}
    for author in (crowded, other):
        shutil.rmtree(author.home)
    rescuer.stop()
    assert set(kept(context).values()) == wanted
    assert "rescue.failed" not in event_kinds()


def test_a_folder_that_cannot_be_listed_is_a_failure(write, context, monkeypatch):
    def exhausted(path):
        raise OSError(errno.EMFILE, "Too many open files")

    author = write("claude", harness_home=temporary(1)).turn("a")
    with monkeypatch.context() as system, pytest.raises(OSError, match="Too many open files"):
        system.setattr(os, "scandir", exhausted)
        Rescue(context, Home("claude", str(author.home), "temporary")).hold()


def test_rescued_copies_cost_no_watches(context, monkeypatch):
    for number in range(3):
        Path(context.path("rescued", "claude", str(number), "projects")).mkdir(parents=True)
    aimed = []
    monkeypatch.setattr(
        "fleetui.observe.folder_watch.FolderWatch.aim",
        lambda watch, folders: aimed.extend(folders) or [],
    )
    with closing(SessionTable(context)) as table:
        WatchedFiles(context, print).aim(table.refresh().inventory.homes, [])
    assert [path for path in aimed if "/rescued/claude" in path] == [context.path("rescued/claude")]


@pytest.mark.slow
def test_a_watch_follows_copies_that_come_and_go_without_listing_them(write, context, monkeypatch):
    def rescue(number):
        author = write("claude", harness_home=Path(context.path("rescued/claude", str(number))))
        tell_watchers(author.turn("a").home)
        until(lambda: author.id in rows)
        return author

    def note(update):
        rows.update(row.id for row in update.changed)
        rows.difference_update(ref.id for ref in update.removed)

    rows, listings = set(), []
    Path(context.path("rescued/claude")).mkdir(parents=True)
    monkeypatch.setattr(inputs, "_TICKS_BETWEEN_SWEEPS", 10**9)
    engine = watch(context, note)
    try:
        for number in range(2):
            rescue(number)
        monkeypatch.setattr(homes, "rescued_homes", lambda context: listings.append(1) or [])
        author = write("claude", harness_home=temporary(1)).turn("b")
        until(lambda: author.id in rows)
        shutil.rmtree((copy := rescue(2)).home)
        until(lambda: copy.id not in rows)
    finally:
        engine.stop()
    assert not listings


class Resumes:
    """A service's session, each run of which is in a temporary home that is rescued and deleted."""

    def __init__(self, write, context):
        self.write, self.context, self.runs = write, context, 0
        self.stamper = EntryStamper(now=1e9)
        self.author, self.history = None, []

    def run(self, prompt, loads=None):
        """It goes on from the first `loads` lines, as a rewind does. Returns what it added."""
        self.runs += 1
        home = temporary(self.runs)
        if self.author:
            path = home / self.author.path.relative_to(self.author.home)
            path.parent.mkdir(parents=True)
            path.write_bytes(b"\n".join([*self.history[:loads], b""]))
        session = self.author and self.author.id
        author = self.write("claude", id=session, harness_home=home, sdk=True, stamper=self.stamper)
        added = RUN_BEGINS + lines(author.turn(prompt).path)[len(self.history[:loads]) :]
        self.author, self.history = author, self.history + added
        author.path.write_bytes(b"\n".join([*self.history, b""]))
        rescue = Rescue(self.context, Home("claude", str(home), "temporary"))
        rescue.hold()
        rescue.close()
        shutil.rmtree(home)
        return added


@pytest.mark.slow
def test_with_no_store_forty_resumes_of_four_megabytes_leave_one_copy(write, context):
    service = Resumes(write, context)
    engine = watch(Context.load({"grace": 0}), lambda update: None, is_node=True)
    try:
        service.run("a long request " * 280_000)
        for number in range(40):
            service.run(f"turn {number}")
        until(lambda: len(rescued_homes(context)) == 1)
    finally:
        engine.stop()
    assert [lines(path) for path in kept(context)] == [service.history]
    files = filter(Path.is_file, Path(context.path("rescued")).rglob("*"))
    assert 4e6 < sum(file.stat().st_size for file in files) < 5e6


def test_a_copy_with_a_turn_of_its_own_is_not_folded_away(write, context):
    service = Resumes(write, context)
    first = service.run("one")
    service.run("dropped")
    service.history = first
    for prompt in ("three", "four"):
        service.run(prompt)
    act(release, service.author, rescued_homes(context))
    assert sorted(b"dropped" in text for text in kept(context).values()) == [False, True]


@pytest.mark.parametrize("is_stored", ["from the start", "only later"])
@pytest.mark.parametrize(
    "copies_left", [1, 0], ids=["only its copy shows it", "the store does too"]
)
def test_a_rewind_stays_a_rewind_when_copies_go(write, context, is_stored, copies_left):
    """If an old batch lands again during a rewind, that run seems to have just gone on from it."""
    service = Resumes(write, context)
    first = service.run("one")
    service.stamper.now += 60
    loaded = len(first + service.run("two"))
    service.stamper.now += 60
    service.run("instead", loads=len(first))
    if copies_left:
        old_leaf = {"type": "last-prompt", "leafUuid": uuids(first)[-1]}
        service.history[loaded:loaded] = [*first, json.dumps(old_leaf).encode()]
    service.stamper.now += 60
    service.run("after")
    if is_stored == "only later":
        act(release, service.author, rescued_homes(context))
        assert len(kept(context)) == copies_left + 1
    context.store.replace(claude_key(service.author), service.history, ABSENT)  # With repeats.
    assert (row(service.author).mirror, row(service.author).forgets) == ("synced", 0)

    act(release, service.author, rescued_homes(context))

    assert len(kept(context)) == copies_left
    assert (row(service.author).alarm, row(service.author).forgets) == (None, 0)
    assert act(repair, service.author).outcome == "unchanged"
    shutil.rmtree(context.path("rescued"))
    assert row(service.author).forgets == copies_left, "a copy was kept that proves nothing"
