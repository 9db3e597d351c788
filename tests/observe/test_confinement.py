"""Of another user's home only that user's regular files are read, and nothing is written."""

import os
from pathlib import Path

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.rescue import Rescue
from fleetui.mirror.restore import restore
from fleetui.model.errors import Refused
from fleetui.observe.cursor import open_file
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.homes import Home
from tests.support.looking import rows
from tests.support.mirroring import act
from tests.support.waiting import until

OTHER = 54_321


def give_away(folder):
    if os.geteuid():
        pytest.skip("run as root, so that there can be other users")
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, OTHER, OTHER)


def state_of(folder):
    return {
        path: (status.st_ctime_ns, status.st_nlink)
        for path in (folder, *folder.rglob("*"))
        for status in [path.lstat()]
    }


@pytest.fixture
def theirs(write, home):
    """Their session, in a home that also leads to a session of ours in every way that it can."""
    ours = write("claude", harness_home=home / "private").turn("SECRET")
    author = write("claude", harness_home=Path(os.environ["TMPDIR"], "claude-resume-1")).turn("a")
    names = (author.path.with_name(f"{EntryStamper().uuid()}.jsonl") for _ in range(3))
    next(names).symlink_to(ours.path)
    os.mkfifo(next(names))
    (author.home / "projects/linked").symlink_to(ours.path.parent)
    subagents = author.path.with_suffix("") / "subagents"
    subagents.mkdir(parents=True)
    (subagents / "agent-1.jsonl").symlink_to(ours.path)
    give_away(author.home)
    os.link(ours.path, next(names))
    os.link(ours.path, subagents / "agent-2.jsonl")
    author.ours = ours
    return author


def test_only_the_users_that_are_named_are_read_and_only_their_own_files(theirs):
    assert rows() == {}
    for settings in ({"users": [OTHER]}, {"homes": [str(theirs.home)]}):
        assert [(row.id, row.subagents) for row in rows(**settings).values()] == [(theirs.id, 0)]


def test_a_rescue_copies_their_files_and_changes_nothing(theirs, context):
    before = state_of(theirs.home)
    rescue = Rescue(context, Home("claude", str(theirs.home), "temporary", OTHER))
    rescue.hold()
    rescue.close()
    kept = [path.read_bytes() for path in Path(context.path("rescued")).rglob("*.jsonl")]
    assert kept == [theirs.path.read_bytes()]
    assert state_of(theirs.home) == before


@pytest.mark.parametrize("swapped", ["the file", "its folder"])
def test_a_link_that_is_put_there_after_the_listing_is_not_followed(theirs, home, swapped):
    rows(users=[OTHER])
    path = theirs.path if swapped == "the file" else theirs.path.parent
    path.rename(home / "outside")
    path.symlink_to(home / "outside")
    assert theirs.path.read_bytes()
    with pytest.raises(FileNotFoundError):
        open_file(str(theirs.path))


def test_no_watch_is_set_through_a_link(theirs, home):
    rows(users=[OTHER])
    (witness := home / "witness").mkdir()
    heard = set()
    watch = FolderWatch(heard.update, recursive=True)
    watch.aim([str(theirs.home), str(witness)])
    theirs.ours.path.with_name("new").touch()
    (witness / "last").touch()
    until(lambda: heard)
    watch.close()
    assert heard == {str(witness / "last")}


def test_a_session_is_not_restored_into_their_home(write, home, monkeypatch):
    author = write("claude").turn("a")
    (folder := home / "theirs/projects").mkdir(parents=True)
    give_away(folder.parent)
    monkeypatch.setenv("FLEETUI_HOMES", str(folder.parent))
    with pytest.raises(Refused, match="another user's home"):
        act(restore, author, home=str(folder.parent))
    assert list(folder.iterdir()) == []
