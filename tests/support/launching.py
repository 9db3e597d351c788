"""Launching through the command line, as a person does."""

import json

from fleetui.state.context import Context
from fleetui.state.runs import Runs
from fleetui.terminal.client import peek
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


def until_ready(run_id, shows="", without=None):
    """Wait for an agent's screen to take a command or a prompt, which lags behind its transcript.

    Codex refuses `/new` while it still shows a turn as running. While it starts a session, which
    is until it shows its model, it takes text but ignores Enter.
    """
    context = Context.load()
    is_codex = Runs(context.database).get(run_id).harness == "codex"

    def ready():
        text = peek(context, run_id).text
        is_busy = "esc to interrupt" in text or (is_codex and "lab-model" not in text)
        return shows in text and not is_busy and not (without and without in text)

    until(ready, what=f"run {run_id} to be ready for input")
