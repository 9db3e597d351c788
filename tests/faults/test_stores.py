"""A store that hangs, lies or holds rubbish, seen from the dashboard and the command line."""

import os

import pytest

from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.stores.adapters import TwoMethods
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import event_kinds
from tests.support.mirroring import claude_key, lines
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
