"""A store too large to list: what is asked of it, and what is still noticed."""

import json
import time
from contextlib import closing

import pytest

from fleetui.cli import main
from fleetui.engine.view import snapshot
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.claude.authoring import Author
from fleetui.launch.resolution.resolving import refresh_for, resolve
from fleetui.model.plan import Request
from fleetui.sessions.names import may_be_named
from fleetui.sessions.refresh import Scope
from fleetui.sessions.table import SessionTable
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
