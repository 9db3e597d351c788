"""The one interface to a fleet's state, on each kind of server."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetui.fleet.documents import key
from fleetui.fleet.server import GONE, NEW, FleetDown, Put
from fleetui.fleet.urls import open_server
from fleetui.model.errors import UsageError
from fleetui.stores.urls import open_backend


@pytest.fixture
def server(fleet):
    return fleet.server()


def held(page):
    return [(record.key, record.value) for record in page.records]


def test_a_server_that_nobody_wrote_to_is_empty_and_tells_the_time(server):
    for page in (server.changes(["hosts"]), server.find([("hosts", "")])):
        assert (page.records, page.revision) == ([], 0)
        assert abs(page.now - time.time()) < 60


def test_changes_come_in_order_with_each_key_at_its_latest(server):
    first = server.write([Put("hosts", "a/", b"1"), Put("events", "e/", b"other topic")])
    server.write([Put("sessions", "b/", b"2")])
    server.write([Put("hosts", "c/", b"3")])
    last = server.write([Put("sessions", "b/", GONE)])

    page = server.changes(["hosts", "sessions"])
    assert held(page) == [("a/", b"1"), ("c/", b"3"), ("b/", GONE)]
    assert (page.revision, page.records[0].at) == (last.revision, pytest.approx(first.now))
    assert held(server.changes(["hosts"], first.revision)) == [("c/", b"3")]
    assert held(server.changes(["hosts"], last=1)) == [("c/", b"3")]
    assert held(server.changes(["hosts", "sessions"], last.revision)) == []


def test_any_bytes_and_any_name_come_back_whole(server):
    names = ["a", "a/b", "ab", "a b", "'; DROP TABLE x; --", "한\0글*"]
    server.write([Put("trails", key(name), bytes(range(256))) for name in names])
    for name in names:
        assert held(server.find([("trails", key(name))])) == [(key(name), bytes(range(256)))]


def test_an_erased_key_leaves_no_trace(server):
    server.write([Put("events", str(number), b"x") for number in range(2_500)])
    server.write([Put("events", str(number), None) for number in range(1, 2_600)])
    assert held(server.changes(["events"])) == held(server.find([("events", "")])) == [("0", b"x")]


def test_a_write_that_expects_another_revision_writes_nothing(server):
    made = server.write([Put("leases", "s/", b"mine"), Put("hosts", "kept/", b"1")], expect=NEW)
    others = [Put("hosts", "new/", b"2"), Put("hosts", "kept/", None)]
    for name, wrong in (("s/", NEW), ("s/", made.revision - 1), ("absent/", made.revision)):
        assert server.write([Put("leases", name, b"theirs"), *others], expect=wrong) is None
    assert sorted(held(server.changes(["leases", "hosts"]))) == [("kept/", b"1"), ("s/", b"mine")]
    assert server.write([Put("leases", "s/", b"next"), *others], expect=made.revision)
    assert sorted(held(server.changes(["leases", "hosts"]))) == [("new/", b"2"), ("s/", b"next")]


def test_a_follower_misses_nothing_that_racing_writers_commit(fleet, server):
    def write(writer):
        own = fleet.server()
        for number in range(100):
            own.write([Put("events", f"{writer}/{number}", b"x")])

    seen, revision = [], 0
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, writer) for writer in range(4)]
        while True:
            were_done = all(writer.done() for writer in writers)
            page = server.changes(["events"], revision)
            seen, revision = seen + held(page), page.revision
            if were_done:
                break
    assert len(seen) == len(set(seen)) == 400


def test_a_store_on_the_same_server_sees_no_session_in_it(fleet_url, server):
    server.write([Put("sessions", key("web-1", "claude", "an:id"), b"{}")])
    assert open_backend(fleet_url).list_all() == {}


def test_an_outage_names_no_password_and_ends_by_itself(fleet_url, proxy):
    link = proxy(fleet_url)
    server = open_server(link.url)
    server.write([Put("hosts", "a/", b"1")])
    link.cut()
    with pytest.raises(FleetDown) as down:
        server.changes(["hosts"])
    assert fleet_url.partition("@")[0].rpartition(":")[2] not in str(down.value)
    link.heal()
    assert held(server.changes(["hosts"])) == [("a/", b"1")]


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/x", "hunter2", "redis://:hunter2@db/name"])
def test_a_bad_url_is_a_usage_error(url):
    with pytest.raises(UsageError, match="`fleet`") as error:
        open_server(url)
    assert "hunter2" not in str(error.value)
