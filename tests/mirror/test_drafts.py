"""What a killed restore leaves in an agent's home."""

import shutil
from pathlib import Path

import pytest

from fleetui.files import clear_abandoned_drafts, draft_of, write_atomically
from fleetui.mirror.repair import sync
from fleetui.mirror.restore import restore
from tests.support.mirroring import act, session_files


def abandoned_beside(path):
    (draft := Path(draft_of(str(path)))).write_text("half of a conversation")
    return draft


@pytest.mark.parametrize("has_work", [True, False])
def test_the_next_restore_clears_a_killed_ones_draft(write, each_harness, has_work):
    act(sync, author := write(each_harness).turn("a"))
    before = session_files(author.home, each_harness, author.id)
    if has_work:
        shutil.rmtree(author.home)
    draft = abandoned_beside(author.path)
    (theirs := draft.with_name(".0123456789ab.tmp")).write_text("another program's")
    act(restore, author, dry_run=True)
    assert draft.exists()
    act(restore, author)
    assert not draft.exists()
    theirs.unlink()
    assert session_files(author.home, each_harness, author.id) == before


def test_a_draft_among_tool_results_is_not_mirrored(write, context):
    author = write("claude").turn("a")
    abandoned_beside(author.path.with_suffix("") / "tool-results/large.txt")
    act(sync, author)
    assert [key.subpath for key in context.store.list_all()] == [""]


def test_a_draft_that_is_being_written_is_spared(tmp_path):
    def pieces():
        yield b"x" * (1 << 20)
        clear_abandoned_drafts(str(tmp_path))

    write_atomically(str(tmp_path / "file"), pieces())
    assert (tmp_path / "file").stat().st_size == 1 << 20
