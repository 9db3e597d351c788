"""The row of a session whose latest entries wait in the fallback, as a laptop sees it."""

import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fleetui import launch
from fleetui.guard.delivery import Delivery
from fleetui.guard.fallback_watch import FallbackWatch
from fleetui.model import labels
from fleetui.model.plan import Request
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.peer_rows import RowJoiner
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Key
from fleetui.stores.entries import encode
from fleetui.verdicts.across_hosts import has_the_writers_copy
from tests.support.command import fleetui

REF = SessionRef("claude", "5f0c2f7e-7f0b-4c1d-9a53-0c6c1d2e3f40")
KEY = Key("-srv-shop", REF.id)


def entry(number):
    """Prompts are even, and their answers odd."""
    answer = {"content": [{"type": "text", "text": "done"}], "stop_reason": "end_turn"}
    return {
        "type": "assistant" if number % 2 else "user",
        "uuid": f"u{number}",
        "parentUuid": f"u{number - 1}" if number else None,
        "timestamp": datetime.fromtimestamp(1_700_000_000 + number, UTC).isoformat(),
        "cwd": "/srv/shop",
        "entrypoint": "sdk-ts",
        "message": answer if number % 2 else {"content": f"prompt {number}"},
    }


@pytest.fixture
def laptop(monkeypatch, home):
    for setting in ("store", "fallback"):
        monkeypatch.setenv(f"FLEETUI_{setting.upper()}", f"sqlite:///{home}/{setting}.db")
    return Context.load()


def write(context, stored, waiting):
    if stored:
        context.store.append(KEY, [encode(entry(number)) for number in stored])
    for number in waiting:
        Delivery(context).keep_in_fallback(KEY, entry(number)["parentUuid"], [entry(number)])


def row_on(context):
    with closing(SessionTable(context)) as table:
        return table.refresh().sessions[REF]


@pytest.mark.parametrize(
    ("stored", "waiting", "label"),
    [
        ([], [0], "unknown"),
        ([], [0, 1], "stopped?"),
        ([0, 1], [2], "unknown"),
        ([0], [1], "stopped?"),
        ([0, 1, 4, 5], [2], "stopped?"),
        ([0, 1, 4], [2, 3], "unknown"),
    ],
)
def test_its_state_is_that_of_its_latest_turn_wherever_that_is(laptop, stored, waiting, label):
    write(laptop, stored, waiting)
    row = row_on(laptop)
    assert (labels.state_label(row), labels.host_label(row)) == (label, "?")
    assert (row.title, row.cwd, row.mirror) == ("prompt 0", "/srv/shop", "dropped")
    assert row.updated_at == pytest.approx(time.time(), abs=300)


def test_an_open_turn_that_has_long_been_silent_is_stopped(laptop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: 1_700_000_000 * 10**9)
        write(laptop, [], [0])
    assert labels.state_label(row_on(laptop)) == "stopped?"


def test_a_watch_follows_the_turn_and_reports_the_session_once(laptop):
    watch, turns = FallbackWatch(laptop), []
    for number in range(3):
        write(laptop, [], [number])
        watch.look()
        turns.append(MirrorStates(laptop.database).of(REF).fallback_streams[""].turn)
    assert turns == ["open", "closed", "open"]
    assert fleetui("events").stdout.count("mirror.error") == 1


@pytest.mark.parametrize(("stored", "waiting"), [([], [0]), ([0, 1], [2])])
def test_removing_it_in_mid_turn_needs_take_over(laptop, stored, waiting):
    write(laptop, stored, waiting)
    refused = fleetui("mirror", "rm", REF.id, "--yes")
    assert refused.returncode and "--take-over" in refused.stdout + refused.stderr
    assert Delivery(laptop).in_fallback()
    assert fleetui("mirror", "rm", REF.id, "--yes", "--take-over").returncode == 0
    assert not Delivery(laptop).in_fallback()


def test_log_and_resume_name_the_command_that_delivers_it(laptop):
    write(laptop, [], [0, 1])
    command = f"fleetui mirror repair {REF.id}"
    assert f"waits in the fallback: `{command}`" in fleetui("log", REF.id[:8]).stderr
    checks = launch.plan(Request(action="resume", session=REF.id), laptop).failures
    [check] = [check for check in checks if check.name == "session"]
    assert "waits in the fallback" in check.detail and command in check.fix
    assert fleetui(*command.split()[1:]).returncode == 0
    assert "prompt 0" in fleetui("log", REF.id).stdout


def test_a_stored_session_is_not_resumed_without_the_turn_that_waits(laptop):
    def authority(**options):
        checks = launch.plan(Request(action="resume", session=REF.id, **options), laptop).checks
        return next(check for check in checks if check.name == "authority")

    write(laptop, [0, 1], [2, 3])
    assert not (check := authority()).ok and f"fleetui mirror repair {REF.id}" in check.fix
    assert (chosen := authority(side="store")).ok and chosen.warning
    assert fleetui("mirror", "repair", REF.id).returncode == 0
    assert (check := authority()).ok and not check.warning


def test_a_node_that_only_noticed_it_is_not_where_commands_go(laptop):
    write(laptop, [], [0, 1])
    with closing(SessionTable(laptop)) as table:
        own = table.refresh().sessions[REF]
        noticed = [replace(own, host="~node")]
        peers = SimpleNamespace(rows={REF: noticed}, rows_of=lambda _: list(noticed))
        peers.guards = SimpleNamespace(claims_on=lambda _: [])
        row = RowJoiner(peers).row(table, REF)
    assert (row.host, row.judged_on, labels.host_label(row)) == (own.host, None, "?")


def test_a_host_with_only_the_stored_turns_is_not_the_writer_of_those_in_the_fallback():
    seen = Session(harness="claude", id="a", host="laptop", store_entries=2, fallback_entries=1)
    holder = Session(harness="claude", id="a", host="desk", home="/home", entries=2)
    assert not has_the_writers_copy(holder, seen)
    assert has_the_writers_copy(replace(holder, entries=3), seen)
