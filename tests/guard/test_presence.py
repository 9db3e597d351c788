"""A guarded service with `fleet` set and no node, as a laptop sees it."""

import json
import signal
import subprocess
import sys
import time

import msgspec
import pytest

from fleetui import launch
from fleetui.alerts import incidents
from fleetui.fleet import guards
from fleetui.fleet.guards import GuardClaim, GuardedSession, GuardRecord
from fleetui.fleet.server import Put
from fleetui.guard.open_sessions import OpenSessions
from fleetui.harnesses.reading import Ledger
from fleetui.model.plan import Request
from fleetui.verdicts.guarded import describe, outstanding
from tests.support.mirroring import claude_key, claude_turns
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("hurry")

APPENDER = """
import asyncio, json, sys
import fleetui

class Store:
    inner, is_down = fleetui.open_store(), False
    async def load(self, key):
        if self.is_down: raise ConnectionError("refused")
        return await self.inner.load(key)
    async def append(self, key, entries):
        if self.is_down: raise ConnectionError("refused")
        await self.inner.append(key, entries)

async def main():
    guarded = fleetui.guard(store := Store(), name="shop")
    while line := await asyncio.to_thread(sys.stdin.readline):
        store.is_down, key, entries = json.loads(line)
        await (guarded.append(key, entries) if entries else guarded.load(key))
        print(flush=True)

asyncio.run(main())
"""
SERVICE = """
import asyncio, sys
import fleetui
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def main():
    store = fleetui.guard(fleetui.open_store())
    options = ClaudeAgentOptions(session_store=store, resume=sys.argv[1] or None)
    async with ClaudeSDKClient(options) as client:
        while prompt := await asyncio.to_thread(sys.stdin.readline):
            await client.query(prompt.strip())
            messages = [message async for message in client.receive_response()]
            print(messages[-1].session_id, flush=True)

asyncio.run(main())
"""


class Pod:
    """A service's process, which answers each line with one."""

    def __init__(self, host, program, *arguments, cwd=None):
        self.process = subprocess.Popen(
            [sys.executable, "-c", program, *arguments],
            env=host.env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        host.fleet.enter_context(self.process)
        host.fleet.callback(self.process.kill)

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def ask(self, line):
        self.tell(line)
        answer = self.process.stdout.readline()
        assert answer
        return answer.strip()

    def append(self, author, lines, is_down=False):
        key = {"project_key": claude_key(author).project, "session_id": author.id}
        self.ask(json.dumps([is_down, key, [*map(json.loads, lines)]]))

    def end(self):
        self.process.stdin.close()
        assert self.process.wait() == 0

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()


@pytest.fixture
def pods(fleet_at, redis_url):
    return fleet_at(redis_url, store=redis_url)


def records(fleet):
    return guards.read_all(fleet.server()).records


def writer_check(host, session_id, **options):
    plan = launch.plan(Request(action="resume", session=session_id, **options), host.context)
    return next(check for check in plan.checks if check.name == "writer")


def dead(**fields):
    return GuardClaim(GuardedSession(harness="claude", id="one", **fields), "pod", 1, "pod/", 100)


TWO_TURNS = Ledger(list("abcde"), [(2, 0), (4, 0)])


@pytest.mark.parametrize(
    ("claim", "stored", "is_left"),
    [
        (dead(in_turn=True, after="d"), TWO_TURNS, True),
        (dead(in_turn=True, after="b"), TWO_TURNS, False),
        (dead(in_turn=True, after="z"), TWO_TURNS, True),
        (dead(in_turn=True), Ledger(["a"]), True),
        (dead(in_turn=True), TWO_TURNS, False),
        (dead(in_turn=True), None, False),
        (dead(is_open=True), TWO_TURNS, False),
        (dead(backlog=2, after="b", answers=("z",)), TWO_TURNS, True),
        (dead(backlog=2, after="b", answers=("d",)), TWO_TURNS, False),
        (dead(backlog=2, answers=("z",)), None, True),
        (dead(backlog=2, answers=("z",), was_stored=True), None, False),
    ],
)
def test_what_settles_the_claim_of_a_dead_pod(claim, stored, is_left):
    assert bool(outstanding([claim], stored)) is is_left


@pytest.mark.parametrize("harness", ["claude"])
def test_a_real_service_works_dies_in_mid_turn_and_is_retried(lab, harness, pods, webhook):
    """With the SDK's default flush, by which the store shows nothing of an open turn."""
    repo, laptop = lab.repo(), pods.host("laptop")
    node = pods.host("node", alerts=webhook.url).watch(is_node=True)
    first = Pod(pods.host("pod-1", lab.env), SERVICE, "", cwd=repo)
    session_id = first.ask("one")
    laptop.row(session_id, state="idle", writer_host="pod-1")
    first.tell("HANG")
    laptop.row(session_id, state="working", writer_host="pod-1")
    check = writer_check(laptop, session_id, take_over=True)
    assert not check.ok and "pod-1" in check.detail
    assert laptop.run("mirror", "rm", session_id, "--yes", "--take-over").returncode == 3

    first.kill(signal.SIGTERM)
    pods.age(20, "guards")
    assert laptop.row(session_id, state="unknown", abandoned=True).needs_person
    assert writer_check(laptop, session_id).option == "take_over"
    assert laptop.run("check").returncode == 0

    second = Pod(pods.host("pod-2", lab.another().env), SERVICE, session_id, cwd=repo)
    second.ask("again")
    second.end()
    laptop.row(session_id, state="stopped", abandoned=False, writer_host=None)
    assert writer_check(laptop, session_id).ok
    until(lambda: not records(pods), what="the node to erase the dead pod's record")
    assert [host.name for host in node.health.hosts] == ["node"]
    assert webhook.messages == [] and node.raised == []


def test_a_pod_that_ends_cleanly_leaves_nothing(fleet):
    host, laptop = fleet.host("pod"), fleet.host("laptop")
    screen, author = laptop.watch(), host.write(sdk=True)
    [turn] = claude_turns(author, "one")
    pod = Pod(host, APPENDER)
    pod.append(author, [line for line in turn if b'"assistant"' not in line])
    until(lambda: author.id in screen.rows and screen.rows[author.id].state == "working")
    pod.end()
    held = fleet.server().changes(["guards", "hosts"]).records
    assert [record.key for record in held] == ["laptop/"]
    until(lambda: screen.rows[author.id].writer_host is None)
    assert not screen.rows[author.id].needs_person


def test_with_a_transport_of_its_own_the_writes_alone_show_a_turn(write):
    author, sessions = write("claude", sdk=True), OpenSessions()
    [turn] = claude_turns(author, "one")
    answered = next(at for at, line in enumerate(turn) if b'"assistant"' in line)

    def in_turn_after(lines):
        sessions.appended(claude_key(author), [*map(json.loads, lines)], time.time())
        return [session.in_turn for session in sessions.now([]) if session.id == author.id]

    assert in_turn_after(turn[:answered]) == [True]
    assert in_turn_after(turn[answered:]) == []


def test_reading_a_session_is_not_writing_it(pods):
    host = pods.host("pod")
    host.store(read := host.write(sdk=True).turn("one"))
    (written := host.write(sdk=True)).prompt("one")
    pod = Pod(host, APPENDER)
    pod.append(read, [])
    pod.append(written, written.path.read_bytes().splitlines())
    [record] = until(lambda: records(pods))
    assert written.id in record.value.decode() and read.id not in record.value.decode()


@pytest.mark.parametrize("ending", ["delivered", "acknowledged"])
def test_a_pod_that_dies_with_an_answered_turn_pages(pods, webhook, monkeypatch, ending):
    monkeypatch.setattr(incidents, "_TIME_TO_DELIVER", 0.5)
    host, laptop = pods.host("pod-7"), pods.host("laptop")
    stored, held = claude_turns(author := host.write(sdk=True), "one", "secret")
    pod = Pod(host, APPENDER)
    pod.append(author, stored)
    pod.append(author, held, is_down=True)
    assert not laptop.row(author.id, mirror="dropped", forgets=1, writer_host="pod-7").abandoned
    pod.kill()
    pods.age(20, "guards")
    laptop.row(author.id, mirror="dropped", authority="unknown", abandoned=True)
    assert "1 answered turn" in writer_check(laptop, author.id).detail
    pods.host("node", alerts=webhook.url).watch(is_node=True)
    until(lambda: webhook.titles == ["dropped on pod-7"])
    assert "secret" not in str((webhook.messages, records(pods)))

    if ending == "delivered":
        host.context.store.append(claude_key(author), held)
    else:
        assert "pod-7" in laptop.run("ack", author.id).stdout
    until(lambda: webhook.titles[1:] == ["cleared: dropped on pod-7"] and not records(pods))
    assert laptop.run("check").returncode == 0


def test_a_backlog_that_is_left_at_exit_is_shown_at_once(pods):
    host = pods.host("pod")
    [held] = claude_turns(author := host.write(sdk=True), "one")
    pod = Pod(host, APPENDER)
    pod.append(author, held, is_down=True)
    pod.end()
    row = pods.host("laptop").rows()[author.id]
    assert (row.mirror, row.abandoned, row.forgets) == ("dropped", True, 1)
    assert row.state_detail.startswith("a service on pod exited at ")


@pytest.mark.parametrize(("ended_at", "said"), [(None, "fell silent"), (100.0, "exited")])
def test_how_a_pod_ended_outlasts_giving_up_one_of_its_sessions(pods, ended_at, said):
    one, two = (GuardedSession(harness="claude", id=id, answers=("z",)) for id in ("one", "two"))
    record = GuardRecord(format=1, host="pod", pid=1, sessions=(one, two), ended_at=ended_at)
    (server := pods.server()).write([Put("guards", "pod/", msgspec.json.encode(record))])
    pods.age(20, "guards")
    guards.dismiss(server, one.ref)
    (heard := guards.Guards()).take(guards.read_all(server))
    [claim] = heard.claims_on(two.ref)
    assert describe(claim).startswith(f"a service on pod {said} at ")


def test_a_fleet_that_hangs_fails_no_batch_and_hears_afterwards(fleet_at, redis_url, proxy):
    link = proxy(redis_url)
    host = fleet_at(link.url, store=redis_url).host("pod")
    link.hang()
    (author := host.write(sdk=True)).prompt("one")
    pod = Pod(host, APPENDER)
    pod.append(author, author.path.read_bytes().splitlines())
    assert host.context.store.read(claude_key(author)).entries
    link.heal()
    fleet_at(redis_url, store=redis_url).host("laptop").row(author.id, state="working")


def test_a_mistake_in_fleet_does_not_stop_a_service(fleet_at):
    host = fleet_at("pigeon://loft").host("pod")
    [turn] = claude_turns(author := host.write(sdk=True), "one")
    Pod(host, APPENDER).append(author, turn)
    assert host.context.store.read(claude_key(author)).entries


def test_records_do_not_pile_up_where_nothing_watches(pods, monkeypatch):
    monkeypatch.setattr(guards, "_MOST_KEPT", 3)
    server = pods.server()

    def leave(name, **fields):
        record = GuardRecord(format=1, host=name, pid=1, sessions=(dead(**fields).session,))
        server.write([Put("guards", f"{name}/", msgspec.json.encode(record))])

    leave("answered", answers=("a",))
    leave("old", in_turn=True)
    pods.age(2 * 86_400, "guards")
    for number in range(5):
        leave(f"pod-{number}", in_turn=True)
    pods.age(20, "guards")
    leave("live", in_turn=True)
    guards.sweep(server)
    left = [record.key for record in records(pods)]
    assert left == ["answered/", "pod-2/", "pod-3/", "pod-4/", "live/"]
