"""fleetui beside its peers, on one seeded corpus, with every answer checked.

It installs the peers under .tools/, then runs itself again with no network but loopback.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import msgspec

from benchmarks.agents import live_agents
from benchmarks.bench import FLEETUI, Run, Screen, forget, medians, ms, scratch_home, table
from benchmarks.corpus import make_corpus

PEERS = Path(__file__).resolve().parents[1] / ".tools" / "peers"
FROM_PYPI = ("fast-resume==2.14.0", "agentsview==0.46.1", "claude-fleet-monitor==0.9.1")
FROM_NPM = "ccusage@20.0.24"
FAST_RESUME = PEERS / "bin" / "fr"
FLEET_MONITOR = PEERS / "bin" / "claude-fleet"
AGENTSVIEW_PORT = 18_080
EVERY_KIND = ("--json", "--include-one-shot", "--include-automated")


def install():
    if not (PEERS / "node_modules").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([PEERS / "bin/pip", "install", "--quiet", *FROM_PYPI], check=True)
        subprocess.run(["npm", "install", "--silent", "--prefix", PEERS, FROM_NPM], check=True)
        native("node_modules/@ccusage/*/bin/ccusage").chmod(0o755)


def native(pattern):
    """A peer's own binary, so that its launcher's start-up is not held against it."""
    return next(PEERS.glob(pattern))


def row(work, ours, peer, theirs, unit=ms):
    return work, unit(ours), peer, unit(theirs), f"{ours / theirs:.2f}"


class Contest:
    def __init__(self, home, truth, runs):
        self.home, self.truth, self.runs = home, truth, runs
        self.marked = {one.id for one in truth.sessions if one.has_marker}
        self.ccusage = (
            native("node_modules/@ccusage/*/bin/ccusage"),
            "session",
            "--json",
            "--offline",
        )
        self.agentsview = native("lib/*/site-packages/agentsview/bin/agentsview")

    def cold(self, trial):
        def run():
            forget(self.home / ".local/state/fleetui", self.home / ".cache")
            return trial()

        return run

    def check_answers(self):
        expected = {
            one.id: (one.cwd, msgspec.to_builtins(one.tokens)) for one in self.truth.sessions
        }
        listed = json.loads(Run(FLEETUI, "ls", "--json").output)
        assert {one["id"]: (one["cwd"], one["tokens"]) for one in listed} == expected
        found = json.loads(Run(FLEETUI, "search", self.truth.marker, "--json").output)
        assert {one["id"] for one in found} == self.marked
        theirs = {
            one["id"] for one in json.loads(Run(FAST_RESUME, "--json", "--all").output)["sessions"]
        }
        hits = json.loads(Run(FAST_RESUME, "--json", self.truth.marker).output)["sessions"]
        counted = json.loads(Run(*self.ccusage).output)
        output_tokens = sum(one.tokens.output for one in self.truth.sessions)
        print(
            f"fleetui: all {len(expected):,} sessions, their folders and tokens, and all "
            f"{len(self.marked)} hits are right. fast-resume: {len(theirs & expected.keys()):,} "
            f"sessions and {len(theirs - expected.keys())} extra rows, "
            f"{len({hit['id'] for hit in hits} & self.marked)} hits. ccusage: "
            f"{counted['totals']['outputTokens'] / output_tokens:.1%} of the output tokens.\n"
        )

    def commands(self):
        def timed(*argv):
            return lambda: Run(*argv).seconds

        marker = self.truth.marker
        ls, listing = timed(FLEETUI, "ls", "--json"), timed(FAST_RESUME, "--json", "--all")
        search, finding = (
            timed(FLEETUI, "search", marker, "--json"),
            timed(FAST_RESUME, "--json", marker),
        )
        trials = (self.cold(ls), self.cold(listing), timed(*self.ccusage), self.cold(search))
        ours, theirs, counting, first_search = medians(*trials, runs=self.runs)
        yield row("`ls --json`, no index", ours, "fast-resume", theirs)
        yield row("`ls --json`, no index", ours, "ccusage", counting)
        yield row("`search`, no index", first_search, "fast-resume", theirs)
        listing()
        ours, theirs, searching, found = medians(ls, listing, search, finding, runs=self.runs * 3)
        yield row("`ls --json`, with an index", ours, "fast-resume", theirs)
        yield row("`ls --json`, with an index", ours, "ccusage", counting)
        yield row("`search`, with an index", searching, "fast-resume", found)

    def first_rows(self):
        def drawn(program):
            def run():
                with Screen(program) as screen:
                    return screen.shows("task-")

            return run

        ours, theirs = drawn(FLEETUI), drawn(FAST_RESUME)
        cold = medians(self.cold(ours), self.cold(theirs), runs=self.runs)
        yield row("First rows, no index", cold[0], "fast-resume", cold[1])
        Run(FLEETUI, "ls"), Run(FAST_RESUME, "--json")
        warm = medians(ours, theirs, runs=self.runs)
        yield row("First rows, with an index", warm[0], "fast-resume", warm[1])

    def live(self):
        with live_agents(self.home, 50) as agents:
            shares = []
            for command in ((FLEETUI,), (FLEET_MONITOR, "monitor")):
                with Screen(*command) as screen:
                    screen.shows("agent-")
                    screen.run_for(10)
                    shares.append(screen.cpu_share(60))
            peer = "claude-fleet-monitor"
            yield row("Idle CPU, 50 live agents", shares[0], peer, shares[1], "{:.1%}".format)
            yield from self.against_agentsview(agents[0].author)

    def against_agentsview(self, author):
        indexing = Run("env", "AGENTSVIEW_NO_DAEMON=1", self.agentsview, "sync").seconds
        ours = self.cold(lambda: Run(FLEETUI, "search", self.truth.marker).seconds)()
        yield row("Indexing everything, text included", ours, "agentsview", indexing)
        serve = ("serve", "--no-browser", "--no-update-check", "--port", str(AGENTSVIEW_PORT))
        with Screen(self.agentsview, *serve) as server, Screen(FLEETUI) as screen:
            screen.shows("agent-")
            server.run_for(3)
            server.settle()

            def on_screen():
                word, began = "zq" + token_hex(3), time.perf_counter()
                author.title(word)
                return screen.shows(word, since=began)

            def in_api():
                server.run_for(6)  # Back-to-back writes would take it ten times as long.
                word, began = "zq" + token_hex(3), time.perf_counter()
                author.turn(word)
                while word.encode() not in messages(author.id):
                    assert time.perf_counter() < began + 60, "agentsview never saw the write"
                    server.run_for(0.005)
                seconds = time.perf_counter() - began
                screen.run_for(1)
                return seconds

            ours, theirs = medians(on_screen, in_api, runs=self.runs)
            yield row("A write is seen", ours, "agentsview (its API)", theirs)


def messages(session_id):
    url = f"http://127.0.0.1:{AGENTSVIEW_PORT}/api/v1/sessions/{session_id}/messages"
    with suppress(OSError), urllib.request.urlopen(url, timeout=10) as answer:
        return answer.read()
    return b""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=2_000)
    parser.add_argument("--mean-bytes", type=int, default=215_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out the live contests")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.offline:
        install()
        again = [sys.executable, "-m", "benchmarks.peers", *sys.argv[1:], "--offline"]
        os.execv(sys.executable, [sys.executable, "-m", "tests.support.offline", *again])
    with scratch_home() as home:
        truth = make_corpus(home, options.sessions, options.seed, options.mean_bytes)
        megabytes = sum(one.bytes for one in truth.sessions) / 1e6
        print(f"{options.sessions:,} sessions, {megabytes:,.0f} MB, seed {options.seed}; ", end="")
        print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}.")
        contest = Contest(home, truth, options.runs)
        contest.check_answers()
        rows = [
            *contest.commands(),
            *contest.first_rows(),
            *(() if options.quick else contest.live()),
        ]
        table(("Work", "fleetui", "Peer", "Its figure", "Ratio"), rows)


if __name__ == "__main__":
    main()
