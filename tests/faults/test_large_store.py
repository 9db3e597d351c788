"""A store too large to list: what is asked of it, and what is still noticed."""

import json
import sqlite3
import time
from contextlib import closing
from math import inf
from types import SimpleNamespace

import pytest

from fleetui.cli import main
from fleetui.engine.view import snapshot, watch
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.claude.authoring import Author
from fleetui.launch.resolution.resolving import refresh_for, resolve
from fleetui.model.plan import Request
from fleetui.observe.indexing import store_follower
from fleetui.sessions.names import may_be_named
from fleetui.sessions.refresh import Scope
from fleetui.sessions.table import SessionTable
from fleetui.stores.backend import Changes, Key
from tests.faults.test_store_losses import served
from tests.support.mirroring import claude_key, claude_turns
from tests.support.production import DAY, Production
from tests.support.waiting import until

pytestmark = pytest.mark.slow
OLD, RECENT = 400, 15


@pytest.fixture(params=["redis", "postgres"])
def store(request, monkeypatch):
    """It counts as large, for what runs in this process."""
    for module in (
        "cli.listing",
        "sessions.row_set",
        *(f"observe.indexing.store_{name}" for name in ("rounds", "follower")),
    ):
        monkeypatch.setattr(f"fleetui.{module}.LARGE", 200)
    server, url = (request.getfixturevalue(f"{request.param}_{it}") for it in ("server", "url"))
    with closing(Production(server, url)) as store:
        store.old = store.fill(OLD, newest=2 * DAY, projects=20)
        store.recent = store.fill(RECENT, oldest=DAY / 2, newest=2 * 3_600, projects=20)
        if request.param == "postgres":
            store.client.execute("ANALYZE")
        yield store


@pytest.fixture
def host(fleet_at, store):
    return fleet_at(None, store=store.url).host("a")


@pytest.fixture
def run(host, monkeypatch, capfd):
    for name, value in host.env.items():
        monkeypatch.setenv(name, value)

    def run(*words, code=0):
        assert main([*words, "--json"]) == code
        return json.loads(capfd.readouterr().out)

    return run


def with_a_hole(host):
    author, _ = served(host, "one")
    author.turn("dropped")
    return author


def row_count(watcher):
    return watcher.engine.ask(lambda table: len(table.sessions)).result()


def sent_by(host, work):
    before = host.context.store.sent
    work()
    return host.context.store.sent - before


def test_check_covers_this_host_the_last_day_and_known_alarms(host, store, run):
    author = with_a_hole(host)
    project, holed = store.old[7]
    orphan = '{"type": "user", "uuid": "u", "parentUuid": "gone", "message": {"content": "hi"}}'
    store.write([(project, holed, int((time.time() - 9 * DAY) * 1000), [orphan])])

    first = run("check", code=1)
    # In Postgres, a row's position shows that it came today, whatever its date.
    late = {holed} if store.url.startswith("postgres") else set()
    assert {row["id"] for row in first["alarms"]} == {author.id, *late}
    assert first["sessions"] == RECENT + 1 + len(late) and OLD / 2 < first["unchecked"] < OLD * 2
    everything = run("check", "--all", code=1)
    assert (everything["sessions"], everything["unchecked"]) == (OLD + RECENT + 1, 0)
    again = run("check", code=1)
    assert {row["id"] for row in again["alarms"]} == {author.id, holed}
    assert (again["sessions"], again["unchecked"]) == (RECENT + 2, OLD - 1)


def test_ls_and_search_are_complete_and_then_cost_what_has_changed(host, store, run):
    assert len(run("ls", "age:<1d")) == RECENT
    assert len(run("ls")) == OLD + RECENT
    [(_, new)] = store.fill(1, oldest=0, newest=0, prompt="a quokka")
    assert sent_by(host, lambda: snapshot(host.context)) < 150
    assert [row["id"] for row in run("search", "quokka")] == [new]
    assert [row["id"] for row in run("search", "order", "399?")] == [store.old[-1][1]]


@pytest.mark.parametrize("has_index", [False, True])
def test_a_command_about_one_session_reads_only_that(host, store, has_index):
    wanted = store.old[3][1]
    if has_index:
        host.rows()

    def show():
        assert [row.id for row in snapshot(host.context, None, may_be_named(wanted)).sessions] == [
            wanted
        ]

    assert sent_by(host, show) < 100


@pytest.mark.parametrize("has_index", [False, True])
def test_continue_reads_only_its_folder_and_finds_what_only_the_store_has(host, store, has_index):
    here, _ = served(host, "one")
    if has_index:
        host.rows()
    later = Author(here.home, here.cwd, sdk=True, stamper=EntryStamper(now=time.time() + 5))
    host.context.store.append(claude_key(later), *claude_turns(later, "two"))
    later.path.unlink()
    request = Request(action="continue", cwd=here.cwd)

    with closing(SessionTable(host.context)) as table:
        assert sent_by(host, lambda: refresh_for(request, table)) < OLD / 2
        assert {ref.id for ref in table.sessions} == {here.id, later.id}
        assert resolve(request, table).history.ref.id == later.id


def test_a_watch_reads_its_own_then_the_recent_then_history_and_follows_writes(host, store):
    author = with_a_hole(host)
    screen = host.watch()
    until(lambda: len(screen.rows) == OLD + RECENT + 1 and not screen.health.history)
    order = list(screen.rows)
    assert order[0] == author.id and screen.rows[author.id].mirror == "dropped"
    assert set(order[1 : RECENT + 1]) == {id for _, id in store.recent}
    assert any(health.history for health in screen.healths)

    [(_, new)] = store.fill(1, oldest=0, newest=0)
    until(lambda: new in screen.rows)
    held = screen.engine.ask(lambda table: list(table.sessions.held)).result()
    assert [ref.id for ref in held] == [author.id]


def test_a_command_beside_a_watch_leaves_the_store_to_it(host, store):
    screen = host.watch()
    until(lambda: len(screen.rows) == OLD + RECENT and not screen.health.history)
    other = host.fleet.host("a")

    def is_not_asked():
        return not sent_by(other, lambda: snapshot(other.context, scope=Scope(time.time() - DAY)))

    until(is_not_asked)
    screen.stop()
    until(lambda: not is_not_asked())


def test_the_audit_finds_a_deletion_and_it_is_no_alarm(host, store, monkeypatch):
    host.rows()
    store.delete(store.old[100:103])
    monkeypatch.setattr("fleetui.observe.indexing.store_follower.AUDIT_RATE", 10_000)
    monkeypatch.setattr("fleetui.observe.indexing.store_follower._LONGEST_REST", 0)
    screen = host.watch()
    until(lambda: row_count(screen) == OLD + RECENT - 3)
    assert not screen.health.alarms


@pytest.mark.parametrize("gone", ["the latest", "all"])
def test_a_loss_is_noticed_without_a_listing(host, store, run, gone):
    assert len(run("ls")) == OLD + RECENT
    store.delete(store.recent if gone == "the latest" else store.old + store.recent)
    lost = RECENT if gone == "the latest" else OLD + RECENT
    assert f"has lost {lost} sessions" in run("check", code=1)["fleet_alarms"][0]


def test_only_the_node_that_leads_follows_the_store(fleet_at, store, postgres_server):
    fleet = fleet_at(postgres_server.fresh_url(), store=store.url)
    leader = fleet.host("a").watch(is_node=True)
    until(lambda: row_count(leader) == OLD + RECENT)
    author = with_a_hole(other := fleet.host("b", auto_repair=False))
    node = other.watch(is_node=True)
    until(lambda: author.id in node.rows and node.rows[author.id].mirror == "dropped")
    [(_, new)] = store.fill(1, oldest=0, newest=0)
    until(lambda: new in leader.rows)
    assert row_count(node) == 1
    assert other.context.store.sent < 100


def test_one_codex_session_is_read_with_its_subagent_and_without_older_ones(fleet_at, monkeypatch):
    fleet = fleet_at(None)
    store = f"sqlite:///{(far := fleet.host('far')).context.path('shared.db')}"
    for _ in range(5):
        far.write("codex", stamper=EntryStamper(now=time.time() - 9 * DAY)).turn("old")
    (wanted := far.write("codex")).prompt("Look")
    with wanted.subagent("Search") as helper:
        helper.reply("Found")
    wanted.reply("Done")
    assert far.run("mirror", "sync", "--yes", "--store", store).returncode == 0
    with closing(sqlite3.connect(far.context.path("shared.db"), isolation_level=None)) as database:
        backdate = "UPDATE fleetui_streams SET mtime = 1000 WHERE session NOT IN (?, ?)"
        database.execute(backdate, (wanted.id, helper.id))
    monkeypatch.setattr("fleetui.observe.indexing.store_rounds.TINY", 2)
    seen = snapshot(fleet.host("near", store=store).context, None, may_be_named(wanted.id))
    assert [(row.id, row.subagents) for row in seen.sessions] == [(wanted.id, 1)]
    assert {ref.id for ref in seen.table.index.sessions("TRUE")} == {wanted.id, helper.id}


def test_an_audit_does_not_outdate_what_a_command_is_reading(context, write, monkeypatch):
    author = write("claude", sdk=True, stamper=EntryStamper(now=time.time() - 100))
    context.store.append(claude_key(author), *claude_turns(author, "one"))
    command, node = SessionTable(context), SessionTable(context).refresh()
    context.store.append(claude_key(author), *claude_turns(author, "two"))
    read = command.rounds.looks.reader.read

    def while_the_audit_lists(*arguments, **options):
        monkeypatch.setattr(node.rounds.looks, "at_listed", lambda *_: None)
        list(node.rounds._unread_among(context.store.list_page().stamps))
        return read(*arguments, **options)

    monkeypatch.setattr(command.rounds.looks.reader, "read", while_the_audit_lists)
    assert [row.mirror for row in command.refresh().sessions.values()] == ["synced"]


def test_busy_writers_hold_up_neither_history_nor_questions(context, write, monkeypatch):
    """The feed always has more than one step can take, as on S3 with many agents."""
    monkeypatch.setattr(
        "fleetui.observe.indexing.store_rounds.StoreRounds.whole_listing", lambda *_: None
    )
    monkeypatch.setattr(context.store, "pace", 50)
    author = write("claude", sdk=True, harness_home=context.path("far"))
    context.store.append(claude_key(author), *claude_turns(author, "old"))
    busy = {Key("-busy", str(number)) for number in range(100_000)}
    feed = SimpleNamespace(complete_to=0, close=lambda: None)
    feed.changes = lambda wait: Changes(keys=set(busy), position="1")
    monkeypatch.setattr(context.store, "follow", lambda *_: feed)
    seen = {}
    engine = watch(context, lambda update: seen.update((row.id, row) for row in update.changed))
    try:
        until(lambda: author.id in seen)
    finally:
        engine.stop()


def test_older_sessions_keep_their_verdict_while_the_store_is_down(fleet_at, store, proxy):
    link = proxy(store.url)
    host = fleet_at(None, store=link.url).host("a")
    own, _ = served(host, "one")
    assert {host.rows()[id].mirror for _, id in (store.old[0], store.recent[0])} == {"sole"}
    link.cut()
    seen = snapshot(host.context)
    assert seen.health.store_error
    assert {row.id: row.mirror for row in seen.sessions} == {
        own.id: "unreachable",
        **{id: "unreachable" for _, id in store.recent},
        **{id: "sole" for _, id in store.old},
    }


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_history_keeps_to_the_budget_and_the_audit_to_its_rate(host, monkeypatch):
    """The clock moves only when the follower rests, as if the store answered in no time."""
    backend, now = host.context.store, 1_000.0

    def rest(seconds):
        nonlocal now
        now += max(seconds, 1e-6)

    def assert_keeps_under(rate, is_over):
        """Before each step that sends something, all that was sent earlier has been paid for."""
        began, first = now, backend.sent
        while not is_over():
            before = backend.sent
            pause = follower._step()
            assert backend.sent == before or before - first <= rate * (now - began) + 1
            rest(pause)
        return backend.sent - first

    clock = SimpleNamespace(time=time.time, monotonic=lambda: now)
    monkeypatch.setattr(store_follower, "time", clock)
    for other_work in ("_PROBE_EVERY", "_EDITS_EVERY"):
        monkeypatch.setattr(store_follower, other_work, inf)
    with closing(SessionTable(host.context)) as table:
        rounds = table.rounds
        follower = store_follower.StoreFollower(
            host.context, table.index, rounds, lambda answer: None, lambda: True
        )
        host.fleet.callback(follower._let_go)
        monkeypatch.setattr(follower._worker, "sleep", rest)
        follower.ask((), is_last_of_own=True)
        follower._step()  # It learns the store's size.
        assert assert_keeps_under(900, lambda: rounds.coverage.listed_at) > OLD
        ends = now + 300
        assert assert_keeps_under(10, lambda: now > ends) > OLD
