"""fleetui beside a production store: `python -m benchmarks.scale --help`.

The store has small sessions in 4,000 projects, written over 90 days, and this host has a copy of
none but one, whose stored copy has a hole.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from random import Random
from secrets import token_hex
from statistics import median
from unittest.mock import patch

import psutil

from benchmarks.bench import FLEETUI, Run, Screen, medians, ms, p95, scratch_home, table
from benchmarks.commands import PLAN, peak_megabytes
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import EntryStamper
from tests.support.production import Production
from tests.support.servers import PostgresServer, RedisServer

SERVERS = {"redis": RedisServer, "postgres": PostgresServer}
NARROW = ("show S", "log S", "resume S --dry-run", "new claude --dry-run", "events")
RUNS, PAIRS, WRITES = 5, 11, 40
WRITTEN = "zq"
"""Starts the title of each session that is written during the trial."""


class Trial:
    def __init__(self, home, store, empty_store, idle_seconds):
        self.store, self.idle_seconds = store, idle_seconds
        self.empty = {"FLEETUI_STORE": empty_store.url, "XDG_STATE_HOME": str(home / "empty")}
        self.figures = {}
        (cwd := home / "work").mkdir()
        stamper = EntryStamper(now=time.time() - 600)
        self.author = HARNESSES["claude"].authoring.Author(
            home / ".claude", cwd, sdk=True, stamper=stamper
        )
        for prompt in ("first", "dropped", "third"):
            self.author.turn(prompt)
        lines = [
            line for line in self.author.path.read_text().splitlines() if "dropped" not in line
        ]
        for each in (store, empty_store):
            each.write(
                [(self.author.path.parent.name, self.author.id, time.time_ns() // 10**6, lines)]
            )

    def note(self, work, figure):
        self.figures[work] = figure
        print(f"  {work}: {figure}", file=sys.stderr, flush=True)

    def argv(self, command, session):
        if command == "Python":
            return sys.executable, "-c", PLAN.format(id=session)
        return FLEETUI, *(session if word == "S" else word for word in command.split())

    def measure(self, *argv):
        """A command's median time, and its work: its own CPU, and the server's."""
        sent, cpu = self.store.commands(), self.store.cpu_seconds()
        runs = [Run(*argv, codes=(0, 1, 3)) for _ in range(RUNS)]
        own = min(run.cpu_seconds for run in runs)
        time.sleep(0.1)
        sent, cpu = self.store.commands() - sent, self.store.cpu_seconds() - cpu
        work = (
            f"{ms(own)} of CPU, {sent / RUNS:,.0f} commands, {ms(cpu / RUNS)} of the server's CPU"
        )
        return median(run.seconds for run in runs), work

    def against_an_empty_store(self, command, stored_id):
        def seconds(session, **env):
            with patch.dict(os.environ, env):
                return Run(*self.argv(command, session), codes=(0, 1, 3)).seconds

        full, empty = medians(
            lambda: seconds(stored_id), lambda: seconds(self.author.id, **self.empty), runs=PAIRS
        )
        return f"{ms(full)}, {full / empty:.2f} of an empty store's"

    def load(self, screen, seconds):
        sent, cpu = self.store.commands(), self.store.cpu_seconds()
        share = screen.cpu_share(seconds)
        sent, cpu = self.store.commands() - sent, self.store.cpu_seconds() - cpu
        return (
            f"{sent / seconds:,.1f} commands a second, {cpu / seconds:.1%} of a core; "
            f"fleetui {share:.1%}, {screen.megabytes:.0f} MB"
        )

    def writes(self, screen):
        samples, chance = [], Random()
        for _ in range(WRITES):
            word, began = WRITTEN + token_hex(3), time.perf_counter()
            self.store.fill(1, oldest=0, newest=0, prompt=word)
            samples.append(screen.shows(word, since=began))
            screen.run_for(chance.uniform(0.05, 0.5))
        return f"p95 {ms(p95(samples))}"

    def with_no_index(self):
        with Screen(FLEETUI) as screen:
            self.note("No index: until the hole is an alarm", ms(screen.shows("dropped")))
            screen.run_for(2)
            self.note("Load while history is read", self.load(screen, 5))
            self.note("A write reaches the screen meanwhile", self.writes(screen))
        began, done = time.perf_counter(), Run(FLEETUI, "check", "--all", "--json", codes=(1,))
        assert [row["id"] for row in json.loads(done.output)["alarms"]] == [self.author.id]
        self.note("`check --all`, for the rest of history", ms(time.perf_counter() - began))
        return json.loads(done.output)["sessions"]

    def commands(self, stored_id):
        for name in (*NARROW, "Python"):
            _, work = self.measure(*self.argv(name, stored_id))
            label = "Python: `launch.plan`" if name == "Python" else f"`{name}`"
            self.note(label, f"{self.against_an_empty_store(name, stored_id)}; {work}")
        self.recent_commands("")
        self.note("`check`, peak memory", f"{peak_megabytes(FLEETUI, 'check'):.0f} MB")

    def recent_commands(self, where):
        for command in ("check", "ls age:<1h"):
            seconds, work = self.measure(FLEETUI, *command.split())
            self.note(f"`{command}`{where}", f"{ms(seconds)}; {work}")

    def with_an_index(self):
        with Screen(FLEETUI) as screen:
            self.note("First rows, with an index", ms(screen.shows(WRITTEN)))
            while self.is_busy(screen):
                pass
            self.note("Load, idle and caught up", self.load(screen, self.idle_seconds))
            self.note("A write reaches the screen", self.writes(screen))
            began = time.perf_counter()
            screen.press("G")
            self.note("To the end of the list", ms(screen.shows("order 0?", since=began)))
            self.note("Memory of a dashboard", f"{screen.megabytes:.0f} MB")
        node = subprocess.Popen([FLEETUI, "node"], stderr=subprocess.DEVNULL)
        try:
            time.sleep(20)
            self.recent_commands(", beside a node")
            self.note(
                "Memory of a node", f"{psutil.Process(node.pid).memory_info().rss / 1e6:.0f} MB"
            )
        finally:
            node.terminate()
            node.wait()

    def is_busy(self, screen):
        sent = self.store.commands()
        return screen.cpu_share(3) > 0.1 or self.store.commands() - sent > 600


def run(name, sessions, options):
    print(f"{name}, {sessions:,} sessions", file=sys.stderr)
    with (
        scratch_home() as home,
        SERVERS[name]() as server,
        closing(Production(server, server.fresh_url(), options.seed)) as store,
        SERVERS[name]() as other,
        closing(Production(other, other.fresh_url(), options.seed)) as empty_store,
    ):
        os.environ.update(FLEETUI_STORE=store.url, FLEETUI_AUTO_REPAIR="false")
        trial = Trial(home, store, empty_store, options.idle)
        stored_id = store.fill(sessions)[sessions // 2][1]
        assert trial.with_no_index() == sessions + WRITES + 1
        trial.commands(stored_id)
        trial.with_an_index()
        return trial.figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--sessions", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--idle", type=int, default=60, help="seconds to watch the idle load for")
    options = parser.parse_args()
    for name in options.stores:
        columns = [run(name, sessions, options) for sessions in options.sessions]
        rows = [(work, *(column[work] for column in columns)) for work in columns[0]]
        table((name.title(), *(f"{sessions:,}" for sessions in options.sessions)), rows)


if __name__ == "__main__":
    main()
