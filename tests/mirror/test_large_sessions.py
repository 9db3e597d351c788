"""A session is synced, repaired, forked and restored without its text being in memory."""

import json
import shutil
import tracemalloc
from contextlib import closing, contextmanager

import pytest

from fleetui.harnesses import HARNESSES, mirroring
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.mirroring import Entry
from fleetui.mirror.repair import repair, sync
from fleetui.mirror.restore import restore
from fleetui.mirror.transfer import scratch
from fleetui.model.errors import Refused
from fleetui.observe.store_place import is_by_an_sdk
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.passages import read_stored
from tests.support.looking import row
from tests.support.mirroring import act, claude_key, lines, ref_of, session_files, uuids, verdict

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_budgets(home, monkeypatch):
    monkeypatch.setenv("FLEETUI_GRACE", "0")
    monkeypatch.setattr(scratch, "KEPT_IN_MEMORY", 2_000)
    monkeypatch.setattr(mirroring, "_RUN_BYTES", 1 << 20)


def grown(author, megabytes):
    while author.written < megabytes << 20:
        author.prompt("Go on")
        author.result(author.call("run", "make"), author.stamper.hex(8) * 10_000)
        author.reply("Done.")
    row(author)  # It imports the prices, which takes a minute if memory is being traced.
    return author


@contextmanager
def peak_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def test_a_session_goes_to_the_store_and_back_in_less_memory_than_its_size(write, each_harness):
    author = grown(write(each_harness), 48)
    before = session_files(author.home, each_harness, author.id)
    with peak_under(32):
        act(sync, author)
        shutil.rmtree(author.home)
        act(restore, author)
    assert session_files(author.home, each_harness, author.id) == before


def test_a_long_hole_is_repaired_in_less_memory_than_the_session(write, store_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", store_url)
    author = grown(write("claude", sdk=True, stamper=EntryStamper(now=1e9)), 64)
    whole, store, key = lines(author.path), Context.load().store, claude_key(author)
    for batch in (whole[:8], whole[-40:-20]):
        store.append(key, batch, dated=True)
    with peak_under(48):
        change = act(repair, author)
    assert change.entries == len(uuids(whole[8:-40] + whole[-20:]))
    assert uuids(store.read(key).entries) == uuids(whole)
    assert verdict(row(author)) == ("both", "synced")


def test_the_branch_that_is_not_kept_is_forked_in_less_memory_than_its_size(write):
    author = grown(write("claude"), 48)
    shared = author.path.read_bytes()
    act(sync, author.turn("In the store"))
    author.path.write_bytes(shared)
    write("claude", id=author.id).turn("Here")
    count = len(uuids(lines(author.path)))
    with peak_under(32):
        [fork] = act(repair, author, "store").forks
    forked = lines(author.path.with_stem(fork))
    assert len(uuids(forked)) == count and b"Here" in b"".join(forked[-5:])
    assert b"In the store" in author.path.read_bytes()


def test_a_session_that_only_the_store_has_is_searched_in_pages(write, context):
    author = grown(write("claude", sdk=True), 48).turn("The quokka")
    act(sync, author)
    author.path.unlink()
    with closing(SessionTable(context)) as table:
        [source] = table.refresh().sources(ref_of(author))
    with peak_under(32):
        passage = read_stored(context.store, source, None)
        assert is_by_an_sdk(context.store, claude_key(author))
    assert passage.folded[0].count(b"go on") > 100 and passage.folded[0].endswith(b"the quokka")
    assert passage.cursor.offset == sum(
        len(line) + 1 for line in context.store.read(claude_key(author)).entries
    )


def test_an_adapter_takes_a_session_of_many_batches(write, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", "python:tests.stores.adapters:in_home")
    act(sync, author := grown(write("claude"), 7))
    assert verdict(row(author)) == ("both", "synced")


def test_a_session_that_would_fill_the_disk_is_refused_before_anything_is_written(
    write, context, monkeypatch
):
    author = grown(write("claude"), 1)
    nearly_full = shutil.disk_usage("/")._replace(free=100 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(Refused, match="too little room"):
        act(sync, ref_of(author))
    assert not context.store.list_all()


def test_an_entry_on_disk_equals_itself_in_memory_and_is_held_once(context):
    texts = [json.dumps({"uuid": name, "text": "x" * 3_000}).encode() for name in "aba"]
    entries = [*map(HARNESSES["claude"].mirroring.parse, texts)]
    first, second, again = kept = [*map(scratch.Scratch(context).keep, entries)]
    assert kept == entries and [entry.id for entry in kept] == [*"aba"]
    assert again is first and not first.in_memory
    assert [first != entries[0], first != second, first != Entry(b"")] == [False, True, True]
