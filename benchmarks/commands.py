"""The commands and the Python API, at 20, 2,000 and 20,000 sessions, and on each store."""

import argparse
import json
import os
import sys
from contextlib import contextmanager

from benchmarks.bench import FLEETUI, Run, forget, medians, ms, scratch_home, table
from benchmarks.corpus import make_corpus
from fleetui.harnesses import HARNESSES
from tests.support.repositories import git, repository
from tests.support.servers import PostgresServer, RedisServer, S3Server

SIZES = (20, 2_000, 20_000)
MEAN_BYTES = 30_000
STORED_SESSIONS = 2_000
RUNS = 3
PLACES = {RedisServer: "?prefix=", PostgresServer: "?table=claude_session_store"}
"""A service's session goes into an empty store only if the URL says where the service reads."""
PLAN = "from fleetui import launch; launch.plan(launch.Request(action='resume', session={id!r}))"
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def timed(*argv, before=lambda: None):
    def trial():
        before()
        return Run(*argv, codes=(0, 1, 3)).seconds

    return ms(medians(trial, runs=RUNS)[0])


def peak_megabytes(*argv):
    return int(Run(sys.executable, "-c", PEAK, *argv).output) / 1000


def session_in_a_worktree(home):
    git(repository(home), "worktree", "add", "-b", "T-1", worktree := home / "T-1")
    return HARNESSES["claude"].authoring.Author(home / ".claude", worktree).turn("Hello").id


def at_size(sessions, seed):
    with scratch_home() as home:
        truth = make_corpus(home, sessions, seed=seed + sessions, mean_bytes=MEAN_BYTES)
        one, in_a_worktree = truth.sessions[0].id, session_in_a_worktree(home)

        def cold():
            forget(home / ".local/state")

        figures = {"`ls --json`, no index": timed(FLEETUI, "ls", "--json", before=cold)}
        Run(FLEETUI, "search", truth.marker)
        for command in (
            *("ls --json", "ls", "show S", "log S", "search WORD", "check", "events"),
            *("resume S --dry-run", "peek S", "mirror sync S --dry-run", "config"),
            *("new claude --dry-run", "ack S", "hosts", "recover --dry-run", "doctor"),
            *("report --since 2h", "events --since 2h --kind mirror", "wait S --until stopped"),
            *("rename S Mine", "archive S", "finish TICKET --dry-run"),
        ):
            names = {"S": one, "WORD": truth.marker, "TICKET": in_a_worktree}
            words = [names.get(word, word) for word in command.split()]
            figures[f"`{command}`"] = timed(FLEETUI, *words)
        figures["Python: `launch.plan`, with its import"] = timed(
            sys.executable, "-c", PLAN.format(id=one)
        )
        peak = peak_megabytes(FLEETUI, "ls", "--json")
        return figures | {"`ls --json`, peak memory": f"{peak:.0f} MB"}


@contextmanager
def store(server_type):
    if server_type is None:
        yield
        return
    with server_type() as server:
        os.environ["FLEETUI_STORE"] = server.fresh_url() + PLACES.get(server_type, "")
        yield


def on_store(server_type):
    with scratch_home() as home, store(server_type):
        truth = make_corpus(home, STORED_SESSIONS, seed=3, mean_bytes=MEAN_BYTES)
        syncing = Run(FLEETUI, "mirror", "sync", "--yes").seconds
        forget(home / ".local/state/fleetui/cache")
        first = Run(FLEETUI, "ls", "--json")
        assert {row["mirror"] for row in json.loads(first.output)} == {"synced"}
        showing = timed(FLEETUI, "show", truth.sessions[0].id)
        return ms(syncing), ms(first.seconds), timed(FLEETUI, "ls", "--json"), showing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only-stores", action="store_true")
    options = parser.parse_args()
    if not options.only_stores:
        columns = [at_size(sessions, options.seed) for sessions in SIZES]
        rows = [(work, *(column[work] for column in columns)) for work in columns[0]]
        table(("Command", *(f"{sessions:,} sessions" for sessions in SIZES)), rows)
    servers = {"SQLite": None, "Redis": RedisServer, "Postgres": PostgresServer, "S3": S3Server}
    header = ("Store", "`mirror sync` of all", "`ls --json`, no index", "`ls --json`", "`show S`")
    table(header, ((name, *on_store(server)) for name, server in servers.items()))


if __name__ == "__main__":
    main()
