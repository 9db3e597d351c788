"""Small programs in real keepers, and a tmux in which to stand for a person's terminal."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fleetui.harnesses import HARNESSES
from fleetui.launch.keepers.start import start_keeper
from fleetui.state.runs import Run, Runs, new_run_id
from fleetui.terminal.client import peek
from tests.support.waiting import until

PRELUDE = """
import os, signal, sys, time, tty
def out(text): sys.stdout.write(text); sys.stdout.flush()
def show_keys(ask=""):
    tty.setraw(0); out("ready\\r\\n" + ask)
    while keys := os.read(0, 999): out(ascii(keys.decode()) + "\\r\\n")
"""
AGENT = """
from fleetui.harnesses import HARNESSES
claude = HARNESSES["claude"]
author = claude.authoring.Author(claude.home(os.environ), os.getcwd())
signal.signal(signal.SIGTERM, lambda *_: (author.turn("last", "words"), os._exit(0)))
with author.alive():
    while True:
        author.turn(prompt := input(), "done")
        print("answered", prompt)
"""


class Kept:
    """Some Python, run as an agent is."""

    def __init__(self, context, code, *, harness="claude", session=None, ticket=None, **options):
        self.context, self.id = context, new_run_id()
        run = Run(
            id=self.id,
            harness=harness,
            session=session,
            ticket=ticket,
            cwd=str(Path.home()),
            home=HARNESSES[harness].home(context.env),
            started_at=time.time(),
        )
        argv = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        start_keeper(context, run, argv, os.environ, **{"size": (80, 24)} | options)
        self._processes = []
        with suppress(psutil.NoSuchProcess):
            self.agent = psutil.Process(self.run.pid)
            self.keeper = self.agent.parent()
            self._processes = [self.agent, self.keeper]

    @property
    def run(self):
        return Runs(self.context.database).get(self.id)

    @property
    def text(self):
        return screen.text if (screen := peek(self.context, self.id)) else ""

    def shows(self, text):
        return until(lambda: text in (shown := self.text) and shown, what=repr(text))

    def ended(self):
        return until(lambda: (run := self.run).ended_at and run, what="the run's end")

    def close(self):
        if self._processes and self.agent.is_running():
            self.agent.kill()
        until(lambda: not any(map(is_alive, self._processes)), what="the keeper to leave")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Tmux:
    """A server of its own, with a shell in its one window."""

    def __init__(self, socket, columns=100, rows=30):
        self.socket = socket
        self("-f", "/dev/null", "new-session", "-d", "-x", columns, "-y", rows, "sh")
        self.pane = self.ask("#{pane_id}")

    def __call__(self, *words):
        argv = ["tmux", "-u", "-S", self.socket, *words]
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=True)
        return done.stdout

    def ask(self, question):
        return self("display-message", "-p", question).strip()

    def enter(self, line):
        self("send-keys", "-l", line)
        self("send-keys", "Enter")

    def fleetui(self, words):
        self.enter(f"{sys.executable} -m fleetui {words}; echo code=$?")

    @property
    def text(self):
        return self("capture-pane", "-p")

    def shows(self, text):
        return until(lambda: text in (shown := self.text) and shown, what=repr(text))
