"""One writer in the whole fleet."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from fleetui.actions.retiring import retire
from fleetui.fleet import leases
from fleetui.fleet.leases import Lease, LeaseHeld, holder
from fleetui.fleet.server import FleetDown
from fleetui.model.session import SessionRef
from tests.support.waiting import until

REF = SessionRef("claude", "one")


@pytest.fixture
def hosts(fleet):
    return fleet.host("a").context, fleet.host("b").context


@pytest.fixture(autouse=True)
def always_ask(monkeypatch):
    """As though each renewal were long ago."""
    monkeypatch.setattr(leases, "_WRITE_WITHIN", 0)


def test_exactly_one_of_two_racing_hosts_gets_it_a_hundred_times(hosts):
    start = Barrier(2)

    def race(context, round):
        lease = Lease(context, REF, f"{context.settings.host}-{round}")
        start.wait()
        try:
            lease.acquire()
        except LeaseHeld:
            return None
        return lease

    with ThreadPoolExecutor(2) as pool:
        for round in range(100):
            [winner] = filter(None, pool.map(race, hosts, (round, round)))
            winner.release()


def test_machines_made_from_one_image_do_not_share_a_lease(fleet):
    a = fleet.host("a")
    Lease(a.context, REF, "first").acquire()
    clone = fleet.host("b", state_dir=a.root / "state")
    with pytest.raises(LeaseHeld, match="a is running"):
        Lease(clone.context, REF, "second").acquire()


def test_a_live_holder_is_named_and_cannot_be_taken_over(hosts):
    a, b = hosts
    Lease(a, REF, "run-a").acquire()
    assert holder(b, REF) == ("a", False, "a is running this session")
    with pytest.raises(LeaseHeld, match="stop it there first"):
        Lease(b, REF, "run-b").acquire(take_over=True)
    assert holder(b, SessionRef("codex", "one")) is None


def test_a_silent_holder_keeps_it_until_someone_means_to_take_it(fleet, hosts):
    a, b = hosts
    (first := Lease(a, REF, "run-a")).acquire()
    fleet.age(60, "leases")
    with pytest.raises(LeaseHeld, match=r"silent for 1m.*--take-over"):
        Lease(b, REF, "run-b").acquire()
    assert first.may_write()
    assert not holder(b, REF).silent


def test_a_holder_that_was_taken_over_never_writes_again(fleet, hosts):
    a, b = hosts
    (first := Lease(a, REF, "run-a")).acquire()
    fleet.age(60, "leases")
    (second := Lease(b, REF, "run-b")).acquire(take_over=True)
    second.release()  # Even a run that has come and gone has added to the store.
    assert not first.may_write()
    assert first.taken_by == "b"
    first.release()
    assert [event.kind for event in (*a.events.after(), *b.events.after())] == [
        "lease.lost",
        "lease.seized",
    ]


def test_an_outage_pauses_writing_and_then_it_is_simply_renewed(fleet, proxy):
    link = proxy(fleet.url)
    a = fleet.host("a", fleet=link.url).context
    (lease := Lease(a, REF, "run-a")).acquire()
    link.cut()
    assert not lease.may_write()
    with pytest.raises(FleetDown):
        Lease(a, SessionRef("claude", "two"), "other").acquire()
    link.heal()
    assert lease.may_write()


def test_a_run_started_without_a_lease_gets_it_only_if_it_is_free(hosts):
    a, b = hosts
    (earlier := Lease(b, REF, "earlier")).acquire()
    earlier.release()
    assert Lease(a, REF, "run-a").may_write()
    assert not Lease(b, REF, "run-b").may_write()


def test_a_dead_keeper_blocks_neither_its_own_host_nor_one_that_its_node_reassures(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    ref = SessionRef("claude", a.write().turn("hello", "hi").id)
    Lease(a.context, ref, "died").acquire()
    Lease(a.context, ref, "died too").acquire()
    fleet.age(60, "leases")
    assert holder(b.context, ref).silent
    a.watch(is_node=True)
    b.row(ref.id, state="stopped")
    assert holder(b.context, ref) is None


def test_an_agent_that_fleetui_did_not_start_holds_its_session_too(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    author = a.write().turn("hello", "hi")
    ref = SessionRef("claude", author.id)
    with author.alive():
        node = a.watch(is_node=True)
        assert until(lambda: holder(b.context, ref))[:2] == ("a", False)
        node.stop()
    fleet.age(60, "hosts", "sessions")
    assert holder(b.context, ref)[:2] == ("a", True)
    (lease := Lease(b.context, ref, "run-b")).acquire(take_over=True)
    lease.release()
    assert holder(b.context, ref) is None


def test_retiring_a_host_frees_its_leases(fleet):
    a, b = fleet.host("a"), fleet.host("b")
    ref = SessionRef("claude", a.write().turn("hello", "hi").id)
    node = a.watch(is_node=True)
    b.row(ref.id)
    node.stop()
    Lease(a.context, ref, "run-a").acquire()
    fleet.age(60, "hosts", "leases")
    retire(b.context, "a")
    assert holder(b.context, ref) is None


def test_one_machine_needs_no_server_and_loads_no_driver():
    script = """
import sys
from fleetui.model.session import SessionRef
from fleetui.state.context import Context
from fleetui.fleet.leases import Lease
lease = Lease(Context.load(), SessionRef("claude", "one"), "run")
lease.acquire()
with lease.kept():
    print(lease.may_write(), {"redis", "psycopg"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True set()\n"
