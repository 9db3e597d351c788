"""One real agent to drive through `actions/`, started by fleetui or by hand in tmux."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from fleetui.actions.local import LocalOperator
from fleetui.model.errors import Refused
from fleetui.state.context import Context
from fleetui.terminal.output import output_count
from fleetui.terminal.views import view_of
from tests.support.command import fleetui
from tests.support.launching import launched
from tests.support.looking import rows
from tests.support.waiting import until

FIRST_PROMPT = "hello"


class DrivenAgent:
    """`row` is its session as last seen, and follows it through `/clear`."""

    def __init__(self, lab, harness, tmux=None):
        self.lab, self.harness, self.tmux = lab, harness, tmux
        self.folder = lab.repo()
        (self.folder / "README.md").write_text("A shop.")
        self.operator = LocalOperator(Context.load())
        self.row = None
        if tmux:
            tmux.enter(f"cd {self.folder}; exec bash --norc")
            tmux.enter(f"{harness} {FIRST_PROMPT}")
        else:
            launched("new", harness, "--cwd", self.folder, "--prompt", FIRST_PROMPT)
        lab.shown(FIRST_PROMPT)
        self.becomes("idle")

    def becomes(self, state):
        """Wait until it has one live row, or its last one has ended, and that is in this state."""

        def look():
            every = rows()
            live = [row for row in every.values() if row.pid]
            if len(live) == 1 or (self.row and not live):
                self.row = live[0] if live else every.get(self.row.id, self.row)
                return self.row.state == state
            return False

        until(look, what=f"the state {state}", every=0.25)
        if state in ("idle", "failed") and self.row.pid:
            self.sees(lambda view: view.box and not view.is_working)

    @property
    def screen(self):
        return self.operator.peek(self.row)

    def output_count(self):
        return output_count(Context.load(), self.row)

    def sees(self, wanted):
        def look():
            return wanted(view := view_of(self.harness, self.screen)) and view

        return until(look, what="its screen to change", every=0.1)

    def send(self, text, **options):
        return self.operator.send(self.row, text, **options)

    def press(self, *keys):
        self.operator.press(self.row, keys)

    def command(self, name, *arguments, code=0):
        done = fleetui(name, self.row.id, *arguments)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def refuses(self, reason, method, *arguments, **options):
        with pytest.raises(Refused, match=reason):
            getattr(self.operator, method)(self.row, *arguments, **options)

    def kill(self):
        """With its daemon, if it has one, which would carry the turn on."""
        own = [process for process in self.lab.processes() if process.pid != self.row.pid]
        for process in own:
            with suppress(psutil.NoSuchProcess):
                if "app-server" in process.cmdline():
                    process.kill()
        os.kill(self.row.pid, signal.SIGKILL)
