"""A store that hangs, lies or holds rubbish, seen from the dashboard and the command line."""

import os

import pytest

from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.worker import Backoff
from tests.stores.adapters import TwoMethods
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import event_kinds
from tests.support.mirroring import claude_key, lines
from tests.support.waiting import until
from tests.tui.seat import dashboard


@pytest.mark.parametrize("server", ["redis_url", "postgres_url"])
async def test_the_screen_stays_live_while_the_store_hangs(request, server, proxy, write):
    line = proxy(request.getfixturevalue(server))
    context = Context.load({"store": line.url})
    author = write("claude", sdk=True).turn("mirrored")
    context.store.append(claude_key(author), lines(author.path))
    async with dashboard(context) as seat:
        await seat.row(lambda row: row.mirror == "synced")
        line.hang()
        author.title("renamed meanwhile")
        await seat.sees("renamed meanwhile", "unreachable")
        assert seat.board.selected.authority == "unknown"
        line.heal()
        await seat.row(lambda row: row.mirror == "synced")
    assert event_kinds() == ["store.down", "store.up"]


def test_a_row_that_is_not_json_marks_its_session_alone(redis_url, write):
    import redis

    store = Context.load({"store": redis_url}).store
    bad, fine = (write("claude", sdk=True).turn(name) for name in ("bad", "fine"))
    for author in (bad, fine):
        store.append(claude_key(author), lines(author.path))
        author.path.unlink()
    with redis.from_url(redis_url) as client:
        (name,) = (one for one in client.keys(f"*{bad.id}") if client.type(one) == b"list")
        client.rpush(name, b"\xff not json")
        client.set("someone:else:entirely", "x")
    listed = {row["title"]: row["problems"] for row in fleetui_json("ls", "--store", redis_url)}
    assert listed["fine"] == [] and "damaged" in listed["bad"][0]


@pytest.mark.parametrize("session_id", ["../../../planted", "{home}/planted"])
def test_an_id_in_the_store_is_never_a_path(context, write, home, session_id):
    author, session_id = write("claude").turn("a"), session_id.format(home=home)
    context.store.append(Key(author.path.parent.name, session_id), lines(author.path))
    author.path.unlink()
    done = fleetui("mirror", "restore", session_id, "--yes")
    assert done.returncode and "Traceback" not in done.stderr
    assert not list(home.parent.rglob("planted*"))


class Fickle(TwoMethods):
    async def list_sessions(self, project_key):
        return [{"session_id": "x", "mtime": None}] if os.environ.get("NONSENSE") else []


async def test_an_adapter_that_answers_nonsense_is_down_until_it_stops(write, monkeypatch):
    write("claude").turn("a")
    async with dashboard(Context.load({"store": f"python:{__name__}:Fickle"})) as seat:
        monkeypatch.setenv("NONSENSE", "1")
        await seat.until(lambda: seat.board.health.store_error)
        monkeypatch.delenv("NONSENSE")
        await seat.until(lambda: not seat.board.health.store_error)


def test_a_command_that_needs_no_store_does_not_declare_it_well(write, redis_url, proxy):
    author, line = write("claude").turn("a"), proxy(redis_url)
    line.cut()
    fleetui("ls", "--store", line.url)
    fleetui("peek", author.id, "--store", line.url)
    assert event_kinds() == ["store.down"]


def test_a_statement_timeout_is_an_outage_and_is_tried_less_and_less_often(
    fleet_at, postgres_url, monkeypatch
):
    import psycopg

    pauses = []

    class NotedBackoff(Backoff):
        def grow(self):
            pauses.append(super().grow())
            return 0.01

    monkeypatch.setattr("fleetui.observe.indexing.store_follower.Backoff", NotedBackoff)
    fleet = fleet_at(None, store=postgres_url)
    before = fleet.host("a")
    before.store(author := before.write(sdk=True).turn("mirrored"))
    assert before.rows()[author.id].mirror == "synced"
    with psycopg.connect(postgres_url) as owner:
        owner.execute(f"ALTER DATABASE {owner.info.dbname} SET statement_timeout = '100ms'")
        owner.commit()
        owner.execute("LOCK claude_session_store")  # So every read of it runs out of time.
        screen = fleet.host("a").watch()
        until(lambda: "statement timeout" in (screen.health.store_error or ""))
        until(lambda: author.id in screen.rows and screen.rows[author.id].mirror == "unreachable")
        until(lambda: len(pauses) >= 6 and "store.down" in [event.kind for event in screen.events])
        assert pauses[:6] == [0.5, 1, 2, 4, 8, 8]
        owner.execute(f"ALTER DATABASE {owner.info.dbname} RESET statement_timeout")
    until(lambda: screen.rows[author.id].mirror == "synced")
    kinds = {event.kind for event in screen.events}
    assert not kinds & {"store.lost", "mirror.dropped", "mirror.removed"}
