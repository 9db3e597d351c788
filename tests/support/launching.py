"""Launching through the command line, as a person does."""

import json

from fleetui.state.context import Context
from fleetui.state.runs import Runs
from tests.support.command import fleetui
from tests.support.looking import rows
from tests.support.waiting import until


def launched(*arguments, extra=(), **options):
    """Start a run, and return its plan."""
    done = fleetui(*arguments, "--detach", "--json", "--", *extra, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def runs():
    return list(Runs(Context.load().database).all().values())


def until_idle(session_id, entries_above=0):
    """Wait for a session's turn to be on disk, and return its row."""

    def idle():
        row = rows().get(session_id)
        return row and row.state == "idle" and row.tokens and row.entries > entries_above and row

    return until(idle, what=f"{session_id} to finish its turn")
