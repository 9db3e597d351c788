"""A host that has only the store's URL, and perhaps the service's logs."""

import asyncio
import os
import time

import pytest

from fleetui import launch, open_store
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.reading import Facts
from fleetui.model.plan import LaunchRefused, Request
from fleetui.observe.live.status import status_from_the_store
from fleetui.stores.backend import StoreError
from tests.support.mirroring import claude_key, claude_turns
from tests.support.waiting import until


@pytest.fixture
def hosts(fleet_at, home):
    return fleet_at(None, store=f"sqlite:///{home}/shared.db")


@pytest.fixture
def pod(hosts):
    return hosts.host("pod")


@pytest.fixture
def laptop(hosts, home):
    (home / "service.log").touch()
    return hosts.host("laptop", logs=home / "service.log")


@pytest.fixture
def in_mid_turn(pod):
    author = pod.write(sdk=True).turn("one")
    author.prompt("two")
    pod.store(author)
    return author


def writer_check(host, session_id, **options):
    plan = launch.plan(Request(action="resume", session=session_id, **options), host.context)
    return next(check for check in plan.checks if check.name == "writer")


def report_failure(home, author):
    path = f"/tmp/claude-resume-x/projects/{author.path.parent.name}/{author.id}.jsonl"
    with open(home / "service.log", "a") as log:
        log.write(f"[TranscriptMirrorBatcher] flush failed for {path}: refused\n")


def served_earlier(pod):
    return pod.write(sdk=True, stamper=EntryStamper(now=time.time() - 100))


def verdict(host, author):
    row = host.rows()[author.id]
    return row.authority, row.mirror


@pytest.mark.parametrize(
    ("turn", "stored_at", "state", "review_at"),
    [
        ("open", 900, "unknown", 1_500),
        ("waiting", 900, "unknown", 1_500),
        ("open", None, "unknown", None),
        ("open", 400, "stopped", None),
        ("closed", 999, "stopped", None),
    ],
)
def test_the_state_that_the_store_alone_shows(turn, stored_at, state, review_at):
    found = status_from_the_store(Facts(turn=turn), stored_at, now=1_000, stall_after=600)
    assert (found.state, found.review_at) == (state, review_at)
    assert "cannot be seen" in found.detail


def test_an_open_turn_elsewhere_is_neither_resumed_nor_removed(laptop, in_mid_turn):
    session_id = in_mid_turn.id
    assert laptop.rows()[session_id].state == "unknown"
    assert writer_check(laptop, session_id).option == "take_over"
    assert not writer_check(laptop, session_id).ok
    assert writer_check(laptop, session_id, take_over=True).ok
    with pytest.raises(LaunchRefused, match="take-over"), launch.hold(session_id, laptop.context):
        pass
    refused = laptop.run("mirror", "rm", session_id, "--yes")
    assert refused.returncode == 3 and "--take-over" in refused.stderr
    laptop.run("mirror", "prune", "--older-than", "0s", "--yes")
    assert session_id in laptop.rows()
    assert laptop.run("mirror", "rm", session_id, "--yes", "--take-over").returncode == 0
    assert not laptop.rows()


def test_a_closed_turn_may_be_resumed_and_its_writer_is_said_to_be_unseen(pod, laptop, in_mid_turn):
    in_mid_turn.reply("done")
    pod.store(in_mid_turn)
    row, check = laptop.rows()[in_mid_turn.id], writer_check(laptop, in_mid_turn.id)
    assert (row.state, row.state_detail) == ("stopped", "its writer cannot be seen from here")
    assert check.ok and check.warning and "cannot be seen" in check.detail


def test_the_host_that_wrote_an_open_turn_knows_that_it_has_ended(pod, in_mid_turn):
    assert pod.rows()[in_mid_turn.id].state_detail == "it ended in mid-turn"
    assert writer_check(pod, in_mid_turn.id).ok


def test_a_copy_taken_in_mid_turn_settles_nothing(laptop, in_mid_turn):
    copy = laptop.copy(in_mid_turn)
    os.utime(copy.path, (time.time() + 5,) * 2)
    assert laptop.rows()[in_mid_turn.id].state == "unknown"


def test_a_node_that_saw_the_writer_end_settles_it(fleet_at, redis_url):
    fleet = fleet_at(redis_url, store=redis_url)
    pod, laptop = fleet.host("pod"), fleet.host("laptop")
    author = pod.write(sdk=True).turn("one")
    laptop.copy(author)
    author.prompt("two")
    pod.store(author)
    assert not writer_check(laptop, author.id).ok
    pod.watch(is_node=True)
    laptop.row(author.id, host="pod", state="stopped")
    assert writer_check(laptop, author.id).ok


def test_a_hole_is_not_called_lost_by_a_host_that_never_had_the_copy(pod, laptop):
    author = pod.write(sdk=True).turn("one").turn("secret").turn("three")
    pod.store(author, skip=["secret"])
    assert verdict(laptop, author) == ("unknown", "dropped")
    assert laptop.run("ack", author.id).returncode == 0
    assert laptop.run("check").returncode == 0


@pytest.mark.parametrize("has_stored_turn", [True, False])
def test_a_logged_failure_clears_when_its_host_repairs(pod, laptop, home, has_stored_turn):
    author = served_earlier(pod)
    if has_stored_turn:
        pod.store(author.turn("one"))
    report_failure(home, author.turn("two"))
    row = laptop.rows()[author.id]
    assert (row.authority, row.mirror, row.failed_writes) == ("unknown", "dropped", True)
    assert "cannot be seen" in " ".join(row.evidence) and "no copy" not in str(row.evidence)
    pod.store(author)
    assert verdict(laptop, author) == ("store", "sole")
    assert laptop.run("check").returncode == 0


def test_a_later_turn_does_not_clear_a_logged_failure(pod, laptop, home, hosts):
    pod.store(author := pod.write(sdk=True).turn("one"))
    next_pod = (other := hosts.host("other")).copy(author)
    report_failure(home, author.turn("two"))
    assert verdict(laptop, author) == ("unknown", "dropped")
    next_pod.stamper.now = time.time() + 1
    other.store(next_pod.turn("three"))
    assert verdict(laptop, author) == ("unknown", "dropped")


def take_the_store_down(host, patch):
    def refuse(*arguments):
        raise StoreError("refused")

    for method in ("list_page", "stamps"):
        patch.setattr(host.context.store, method, refuse)


def test_turns_that_were_stored_before_an_outage_are_no_repair(pod, laptop, home, monkeypatch):
    pod.store(author := served_earlier(pod).turn("one"))
    laptop.rows()
    stored, failed = claude_turns(author, "two", "three")
    pod.context.store.append(claude_key(author), stored)
    report_failure(home, author)
    with monkeypatch.context() as patch:
        take_the_store_down(laptop, patch)
        assert laptop.rows()[author.id].mirror == "unreachable"
    assert verdict(laptop, author) == ("unknown", "dropped")
    pod.context.store.append(claude_key(author), failed)
    assert verdict(laptop, author) == ("store", "sole")


def test_an_outage_counts_failed_writes_apart(fleet_at, redis_url, proxy, home):
    link, log = proxy(redis_url), home / "service.log"
    hosts = fleet_at(None, store=link.url)
    pod, laptop = hosts.host("pod"), hosts.host("laptop", logs=log)
    log.touch()
    hurt, *_ = authors = [pod.write(sdk=True).turn("one") for _ in range(3)]
    for author in authors:
        pod.store(author)
    assert laptop.run("check").stdout.endswith("0 alarms in 3 sessions\n")
    link.cut()
    report_failure(home, hurt)
    done = laptop.run("check")
    lines = done.stdout.splitlines()
    assert done.returncode == 1 and hurt.id[:8] in lines[1] and "write failed" in lines[1]
    assert lines[-1] == (
        "4 alarms: 1 fleet-wide, and 3 in 3 sessions (1 with failed writes, 2 only unreachable)"
    )


def test_check_counts_an_alarm_that_is_about_no_session(fleet_at, redis_url, proxy):
    (link := proxy(redis_url)).cut()
    laptop = fleet_at(None, store=link.url).host("laptop")
    assert laptop.run("check").stdout.splitlines()[-1].startswith("1 alarm:")
    assert laptop.json("check", code=1)["count"] == 1


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize(("flush", "state"), [("eager", "unknown"), ("batched", "stopped")])
def test_what_the_store_shows_of_a_real_turn_in_progress(lab, harness, hosts, laptop, flush, state):
    """With the SDK's default, nothing: so the plan has to say that a turn may be under way."""

    async def serve():
        store = open_store(hosts.settings["store"])
        async with lab.service(lab.repo(), store, session_store_flush=flush) as service:
            await service.turn("one")
            turn = asyncio.create_task(service.turn("HANG"))
            await asyncio.to_thread(lab.shown, "HANG")
            await asyncio.to_thread(laptop.row, service.id, state=state, writer_unseen=True)
            check = writer_check(laptop, service.id)
            lab.model.release()
            await turn
            return service.id, check

    session_id, check = asyncio.run(serve())
    assert check.ok == (flush == "batched")
    assert ("may be under way" if check.ok else "a turn is open") in check.detail
    until(lambda: laptop.rows()[session_id].state == "stopped")
