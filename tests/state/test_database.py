import os
import subprocess
import sys

import pytest

from fleetui.model.session import SessionRef
from fleetui.state.database import Database, NewerFormat
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.records import Records


def test_a_newer_format_is_refused_and_left_as_it_is(home):
    path = str(home / "s.db")
    Records(Database(path), "things", int, ("SELECT 1",)).put("a", 1)
    with pytest.raises(NewerFormat, match="Upgrade fleetui"):
        Records(Database(path), "things", int)
    assert Records(Database(path), "things", int, ("SELECT 1",)).all() == {"a": 1}


def test_a_migration_runs_once(home):
    path = str(home / "s.db")
    Records(Database(path), "things", int).put("a", 1)
    for _ in range(2):
        migrated = Records(Database(path), "things", int, ("UPDATE things SET key = key || '!'",))
    assert migrated.all() == {"a!": 1}


def test_changes_include_deletions(context):
    records = Records(context.database, "things", int)
    records.put("a", 1)
    records.put("b", 2)
    _, revision = records.changes(0)
    records.put("a", None)
    assert records.changes(revision)[0] == {"a": None}


def test_processes_that_start_together_lose_no_update(context):
    script = (
        "from fleetui.state.context import Context; from fleetui.state.records import Records\n"
        "counter = Records(Context.load().database, 'counter', int)\n"
        "for _ in range(20): counter.update('n', lambda n: (n or 0) + 1)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert Records(context.database, "counter", int).get("n") == 120


def test_no_other_user_can_read_the_state(context):
    context.events.record("test")
    for folder, _, files in os.walk(context.path()):
        assert os.stat(folder).st_mode & 0o777 == 0o700
        assert {os.stat(f"{folder}/{name}").st_mode & 0o777 for name in files} == {0o600}


def test_a_mirror_state_keeps_the_fields_of_a_newer_release(context):
    documents = Records(context.database, "notes", dict)
    documents.put("claude/1", {"acknowledged": 1, "from_the_future": [2]})
    MirrorStates(context.database).accept_loss(SessionRef("claude", "1"), 0)
    assert documents.get("claude/1") == {"from_the_future": [2]}
