"""Random schedules of requests and faults on the real SDK, judged by what the model is shown.

`python -m tests.support.offline python -m benchmarks.recall [--schedules 500] [--first-seed 1000]`
"""

import argparse
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.bench import table
from tests.support.offline import require_no_network
from tests.support.schedules.judge import MODES, Outcome, run
from tests.support.servers import PostgresServer, RedisServer

SERVERS = {"Redis": RedisServer, "Postgres": PostgresServer}
FAULTS = ("false alarm", "wrong join", "silent loss", "not healed", "error")


def set_up(seed, modes):
    """Each of the six set-ups gets every sixth seed."""
    return modes[seed % len(modes)], list(SERVERS)[seed // len(modes) % len(SERVERS)]


def judge_some(seeds, modes):
    """On servers of this process's own, so that each schedule starts with an empty store."""
    outcomes = []
    with RedisServer() as redis, PostgresServer() as postgres:
        for seed in seeds:
            mode, name = set_up(seed, modes)
            server, root = (
                (redis if name == "Redis" else postgres).start(),
                tempfile.mkdtemp("", "rc", "/tmp"),
            )
            try:
                outcome = run(seed, mode, server.fresh_url(), Path(root))
            except Exception:
                outcome = Outcome(faults=[f"error: {traceback.format_exc()}"])
            outcomes.append((mode, name, outcome))
            verdict = (
                [*outcome.story, *outcome.faults, f"its files are in {root}"]
                if outcome.faults
                else ["ok"]
            )
            print(
                f"seed {seed}, {mode}, {name}:", "\n  ".join(verdict), file=sys.stderr, flush=True
            )
            if not outcome.faults:
                shutil.rmtree(root, ignore_errors=True)
    return outcomes


def rows(outcomes, modes):
    for mode in modes:
        for name in SERVERS:
            own = [outcome for *its_set_up, outcome in outcomes if its_set_up == [mode, name]]
            faults = Counter(fault.partition(":")[0] for outcome in own for fault in outcome.faults)
            counted = ("forgotten", "known_lost", "never_arrived", "like_a_rewind")
            turns = [sum(len(getattr(outcome, field)) for outcome in own) for field in counted]
            turns[0] = turns[0] if mode == "bare" else ""  # The others heal as they go.
            answered = sum(outcome.turns for outcome in own)
            yield (mode, name, len(own), answered, *turns, *(faults[kind] for kind in FAULTS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--modes", choices=MODES, nargs="+", default=MODES)
    parser.add_argument("--at-once", type=int, default=4)
    given = parser.parse_args()
    require_no_network()
    seeds = given.seeds or range(given.first_seed, given.first_seed + given.schedules)
    shares = [seeds[start :: given.at_once] for start in range(min(given.at_once, len(seeds)))]
    with ProcessPoolExecutor(given.at_once, get_context("spawn")) as pool:
        done = pool.map(judge_some, shares, [given.modes] * len(shares))
        outcomes = [outcome for share in done for outcome in share]
    header = (
        "Set-up",
        "Store",
        "Schedules",
        "Turns",
        "Forgotten",
        "Reported lost",
        "Never arrived",
    )
    table((*header, "Like a rewind", *map(str.capitalize, FAULTS)), rows(outcomes, given.modes))
    return any(outcome.faults for *_, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
