"""A session with copies on several hosts is one row, which says where the true copy is."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetui.model.session import Session, SessionRef
from fleetui.sessions.peer_rows import fuller_copy
from fleetui.sessions.table import SessionTable
from fleetui.verdicts.across_hosts import TRAIL_LENGTH, merge, trail
from tests.support.waiting import until


@pytest.fixture
def hosts(fleet_at, redis_url):
    fleet = fleet_at(redis_url, store=redis_url, grace=0)
    return [fleet.host(name) for name in ("a", "b", "viewer")]


def publish(*hosts):
    for host in hosts:
        host.watch(is_node=True)


def refusal(host, author):
    return fuller_copy(SessionTable(host.context).refresh(), SessionRef("claude", author.id))


def test_the_host_that_holds_a_dropped_batch_has_the_true_copy(hosts):
    a, b, viewer = hosts
    author = a.write(sdk=True).turn("one", "1")
    b.copy(author)
    a.store(author.turn("two", "2").turn("three", "3"), skip=['"two"'])
    publish(a, b)
    row = viewer.row(author.id, other_hosts=("b",))
    assert (row.host, row.true_host, row.mirror, row.missing_in_store) == ("a", "a", "dropped", 1)
    assert "a holds the true copy." in row.evidence
    assert b.row(author.id, true_host="a") == row
    assert "a holds turns" in refusal(b, author)
    assert refusal(a, author) is None


def test_with_no_store_the_longer_copy_is_true_only_if_it_continues_the_other(hosts, hurry):
    a, b, viewer = hosts
    author = a.write().turn("one", "1")
    further = b.copy(author).turn("two", "2").turn("three", "3")
    publish(a, b)
    screen = viewer.watch()
    until(lambda: author.id in screen.rows and screen.rows[author.id].true_host == "b")
    assert viewer.row(author.id, true_host="b").entries == 6
    assert refusal(b, further) is None

    author.turn("another way", "fine")
    until(lambda: screen.rows[author.id].authority == "diverged")
    for host in hosts:
        assert host.row(author.id, authority="diverged").true_host is None
    assert refusal(a, author) and refusal(b, further)


def test_a_stale_copy_defers_to_the_one_that_the_store_matches(hosts):
    a, b, viewer = hosts
    author = a.write().turn("one", "1")
    b.store(b.copy(author).turn("two", "2"))
    publish(a, b)
    row = viewer.row(author.id, other_hosts=("a",))
    assert (row.true_host, row.authority, row.mirror) == ("b", "both", "synced")
    assert refusal(a, author) is None


def copy_of(host, ids, **fields):
    digest = int.from_bytes(trail(ids)[-4:])
    given = {"authority": "local", "home": "/home", "entries": len(ids), "digest": digest}
    return Session(harness="claude", id="one", host=host, **given | fields)


def test_the_row_is_where_it_runs_and_the_verdict_is_of_the_true_copy():
    running = copy_of("a", ["1"], pid=7, state="working", mirror="synced")
    holding = copy_of("b", ["1", "2"], mirror="dropped", missing_in_store=1, state="stopped")
    row = merge([running, holding], lambda row: b"")
    assert (row.host, row.state, row.mirror, row.judged_on) == ("a", "working", "dropped", "b")


def test_a_loss_that_one_host_saw_is_not_hidden_by_anothers_stale_copy():
    stale = copy_of("a", ["1"], authority="store", mirror="synced", store_entries=2)
    witness = Session(harness="claude", id="one", host="b", mirror="lost", store_entries=2)
    assert merge([stale, witness], lambda row: b"").alarm == "lost"


@pytest.mark.parametrize("marks", [b"", trail([str(n) for n in range(TRAIL_LENGTH + 5)])])
def test_copies_that_cannot_be_compared_are_unknown(marks):
    longer = copy_of("b", [str(n) for n in range(TRAIL_LENGTH + 5)])
    row = merge([copy_of("a", ["0"]), longer], lambda row: marks)
    assert (row.authority, row.true_host) == ("unknown", None)


@given(st.lists(st.lists(st.sampled_from("xy"), min_size=1, max_size=4), min_size=2, max_size=3))
def test_a_host_is_true_exactly_when_its_copy_continues_every_other(copies):
    held = {f"host-{number}": ids for number, ids in enumerate(copies)}
    rows = [copy_of(host, ids) for host, ids in held.items()]
    row = merge(rows, lambda row: trail(held[row.host]))
    whole = [host for host, ids in held.items() if all(ids[: len(o)] == o for o in copies)]
    assert row.true_host in whole if whole else row.authority == "diverged"
    assert merge(rows[::-1], lambda row: trail(held[row.host])) == row
