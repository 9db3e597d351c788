import os
import time

import pytest

from fleetui.harnesses.authoring import USAGE, EntryStamper
from fleetui.model.session import Tokens
from fleetui.sessions.table import SessionTable


@pytest.fixture
def rows(context):
    return lambda: {ref.id: row for ref, row in SessionTable(context).refresh().sessions.items()}


@pytest.mark.parametrize("bookkeeping", [False, True])
def test_a_full_session_reads_back(write, each_harness, rows, bookkeeping):
    author = write(each_harness, branch="totals", bookkeeping=bookkeeping)
    author.prompt("Fix the totals")
    author.result(author.call("run", "pytest", saying="Testing first."), "1 failed", failed=True)
    author.result(author.call("edit", "cart.py"), "edited")
    with author.subagent("Find the callers") as helper:
        helper.reply("There are two.")
    author.reply("Fixed.", Tokens(1, 2, 3, 4))
    author.compact("The totals were fixed.")
    author.turn("Thanks")

    (row,) = rows().values()
    assert (row.harness, row.id, row.cwd) == (each_harness, author.id, author.cwd)
    assert (row.title, row.branch, row.model) == ("Fix the totals", "totals", author.model)
    assert row.tokens == author.spent == sum([USAGE] * 5, Tokens(1, 2, 3, 4))
    assert (row.subagents, row.state, row.problems) == (1, "stopped", ())
    assert row.path == str(author.path)


def test_a_reopened_session_goes_on(write, each_harness, rows):
    first = write(each_harness).turn("One")
    again = write(each_harness, id=first.id).turn("Two")
    again.title("Renamed")

    (row,) = rows().values()
    assert (row.title, row.tokens, row.problems) == ("Renamed", USAGE + USAGE, ())


def test_a_fork_pays_only_for_its_own_turns(write, each_harness, rows):
    parent = write(each_harness).turn("One").turn("Two")
    fork = parent.fork().turn("Three")

    assert {id: row.tokens for id, row in rows().items()} == {
        parent.id: USAGE + USAGE,
        fork.id: USAGE,
    }


def test_a_live_author_goes_through_the_states(write, each_harness, rows):
    author = write(each_harness)

    def state():
        return rows()[author.id].state

    with author.alive():
        author.prompt("Deploy")
        assert (state(), rows()[author.id].pid) == ("working", os.getpid())
        call = author.call("run", "make deploy", needs_approval=True)
        assert state() == "waiting"
        author.result(call, "ok")
        assert state() == "working"
        author.interrupt()
        assert state() == "idle"
        author.prompt("Again")
        author.limit(time.time() + 3_600)
        assert state() == "limited"
        author.turn("Once more")
    assert state() == "stopped"


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_limit_records_when_it_lifts(write, harness, rows):
    resets_at = (time.time() + 7_200) // 60 * 60
    author = write(harness)
    author.prompt("Go")
    author.limit(resets_at)
    assert rows()[author.id].resets_at == resets_at


def test_a_seeded_stamper_writes_the_same_bytes_at_its_own_time(write, each_harness, home):
    first, other = (
        write(each_harness, harness_home=home / name, stamper=EntryStamper(7, now=1e9))
        .turn("Hello")
        .path
        for name in "ab"
    )
    assert first.read_bytes() == other.read_bytes()
    assert 1e9 < first.stat().st_mtime < 1e9 + 60
