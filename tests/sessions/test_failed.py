"""The state `failed`: when a session has it, and when it must not."""

import time
from contextlib import closing

import msgspec
import psutil
import pytest

from fleetui import launch
from fleetui.fleet.documents import decode_row, published_state
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.reading import Facts
from fleetui.model.labels import mark, state_label
from fleetui.model.session import Session, urgency
from fleetui.observe.live.status import status, status_from_the_store
from fleetui.observe.live.writers import Writer
from fleetui.sessions.table import SessionTable
from fleetui.state.runs import Run, Runs, new_run_id
from tests.support.looking import row

NOW = 1_000_000
BEFORE_THIS_PROCESS = psutil.Process().create_time() - 600
LIVE = Writer(7, started=NOW - 60)


@pytest.mark.parametrize(
    ("fields", "writer", "expected"),
    [
        ({}, LIVE, ("failed", "overload")),
        ({"active_at": NOW - 600}, LIVE, ("failed", "overload")),
        ({"active_at": NOW - 200_000}, LIVE, ("idle", None)),
        ({"turn": "open"}, LIVE, ("working", None)),
        ({"sdk": True}, LIVE, ("idle", None)),
        ({"sdk": True, "failure": "login"}, LIVE, ("failed", "login")),
        ({}, None, ("stopped", None)),
    ],
)
def test_an_api_error_is_a_state_only_where_a_person_is_needed(fields, writer, expected):
    facts = Facts(**{"turn": "closed", "failure": "overload", "active_at": NOW} | fields)
    found = status(facts, NOW, writer, NOW, 600, has_crashed=False)
    assert (found.state, found.failure) == expected
    assert status_from_the_store(facts, NOW, NOW, 600).state != "failed"


@pytest.fixture
def ended(write, context, each_harness):
    """A session whose run ended a minute ago, in mid-turn unless told otherwise."""

    def session(ending, exit_code=None, in_mid_turn=True):
        author = write(each_harness, stamper=EntryStamper(now=BEFORE_THIS_PROCESS)).turn("One")
        if in_mid_turn:
            author.prompt("Two")
        add_run(context, author, each_harness, 60, ending, exit_code)
        return author

    return session


def add_run(context, author, harness, ago, ending, exit_code, opened=True):
    where = {"harness": harness, "session": author.id, "cwd": author.cwd, "home": str(author.home)}
    at = time.time() - ago
    times = {"started_at": at - 1, "ended_at": at if ending else None}
    run = Run(id=new_run_id(), opened=opened, ending=ending, exit_code=exit_code, **where, **times)
    Runs(context.database).put(run.id, run)


@pytest.mark.parametrize(
    ("ending", "exit_code", "in_mid_turn", "shown", "is_recovered"),
    [
        ("crashed", -9, True, "?failed (crash)", False),
        (None, None, True, "?failed (crash)", True),  # A reboot, which nobody has recorded.
        ("interrupted", 143, True, "?failed (crash)", True),
        ("interrupted", 143, False, " stopped (143)", True),
        ("stopped", 143, True, " stopped", False),
    ],
)
def test_how_a_run_ended(ended, context, ending, exit_code, in_mid_turn, shown, is_recovered):
    found = row(ended(ending, exit_code, in_mid_turn))
    assert mark(found) + state_label(found) == shown
    with closing(SessionTable(context)) as table:
        assert len(launch.interrupted(table.refresh())) == found.cut_off == is_recovered


def test_a_crash_lasts_through_a_resume_until_the_next_turn(ended, write, context, each_harness):
    author = ended("interrupted")
    add_run(context, author, each_harness, 30, "crashed", 1, opened=False)
    assert row(author).cut_off
    resumed = write(each_harness, id=author.id)
    with resumed.alive():
        assert (row(author).failure, row(author).cut_off) == ("crash", False)
        resumed.turn("Go on")
        assert row(author).state == "idle"
    assert (row(author).state, row(author).crashed) == ("stopped", False)


def test_it_sorts_above_agents_that_need_nobody():
    rows = [Session(harness="x", id="", host="", state=it) for it in ("idle", "working", "failed")]
    assert min(rows, key=urgency).state == "failed"


@pytest.mark.parametrize(("pid", "for_old_hosts"), [(7, "idle"), (None, "stopped")])
def test_it_reaches_other_hosts_in_a_form_that_old_ones_can_read(pid, for_old_hosts):
    own = Session(harness="x", id="", host="", pid=pid, state="failed", failure="crash")
    published = msgspec.structs.replace(own, state=published_state(own))
    assert published.state == for_old_hosts
    assert decode_row(msgspec.json.encode(published)) == own
