"""The spawner and its keepers, on two hosts, with the real CLI."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest

from fleetui import launch
from fleetui.fleet.leases import holder
from fleetui.model.plan import LaunchRefused, Request
from fleetui.model.session import SessionRef
from fleetui.terminal.stop import stop
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("harness", ["claude"])
ROUNDS = 3


@pytest.fixture
def pair(fleet_at, postgres_url, proxy, lab, harness):
    """Two hosts, and a session that is in the store. Only the first one's fleet link can be cut."""
    fleet, other, link = (
        fleet_at(postgres_url, store=postgres_url),
        lab.another(),
        proxy(postgres_url),
    )
    a, b = fleet.host("a", lab.env, fleet=link.url), fleet.host("b", other.env)
    other.trust(repo := lab.repo())
    session = lab.turn(harness, repo, "said first")
    a.json("mirror", "sync", session)
    b.json("mirror", "restore", session)
    a.link = link
    return a, b, session


def race(hosts, attempt):
    start = Barrier(2)

    def run(host):
        start.wait()
        try:
            return host, attempt(host)
        except LaunchRefused as refusal:
            assert [check.name for check in refusal.plan.failures] == ["lease"]

    with ThreadPoolExecutor(2) as pool:
        [winner] = filter(None, pool.map(run, hosts))
    return winner


def test_of_two_racing_resumes_one_starts_a_run(pair):
    *hosts, session = pair
    request = Request(action="resume", session=session)
    for _ in range(ROUNDS):
        host, plan = race(hosts, lambda host: launch.start(request, host.context))
        stop(host.context, plan.run)


def test_of_two_racing_services_one_holds_the_session_a_hundred_times(pair):
    *hosts, session = pair
    for _ in range(100):
        with ExitStack() as holding:
            race(
                hosts,
                lambda host: holding.enter_context(launch.hold(session, context=host.context)),
            )


def test_a_keeper_that_was_taken_over_keeps_its_turns_to_itself(pair, lab):
    a, b, session = pair
    a.link.cut()
    refusal = a.run("resume", session, "--detach")
    assert refusal.returncode == 3 and "--no-lease" in refusal.stderr
    a.json("resume", session, "--detach", "--no-lease")
    a.link.heal()
    until(lambda: holder(b.context, SessionRef("claude", session)))

    a.link.cut()
    until(lambda: holder(b.context, SessionRef("claude", session)).silent)
    a.json("send", session, "said on a")
    lab.shown("said on a")
    refusal = b.run("resume", session, "--detach")
    assert refusal.returncode == 3 and "--take-over" in refusal.stderr
    b.json("resume", session, "--detach", "--take-over", "--prompt", "said on b")
    lab.shown("said on b")
    a.link.heal()
    until(lambda: "lease.lost" in [event.kind for event in a.context.events.after()])
    for host in (a, b):
        host.json("stop", session)

    stored = b.run("log", session, "--from", "store").stdout
    assert "said on b" in stored and "said on a" not in stored
    assert "said on a" in a.run("log", session, "--from", "local").stdout
    assert a.rows()[session].authority == "diverged"
