"""How quickly a node rescues a short-lived home, with no rescued copies lying there and with many.

Each home has one transcript, and is deleted after half a second. The time is from the transcript's
first write until its rescued copy exists.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.bench import FLEETUI, ms, p95, scratch_home, table
from fleetui.harnesses.claude.authoring import Author
from fleetui.mirror.rescue import copy_name
from fleetui.state.context import Context

HOMES, LIFETIME = 40, 0.5


def pile_up(rescued, work, copies):
    for number in range(copies):
        home = rescued / f"claude-resume-old{number}"
        Author(home, work, sdk=True).turn("an earlier request")
        (home / "rescue.json").write_text(f'{{"format":1,"origin":"/gone/{home.name}"}}')


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def cpu_share(process, seconds):
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


def time_to_rescue(rescued, work, number):
    """None if the home was missed."""
    home = Path(os.environ["TMPDIR"], f"claude-resume-{number}")
    transcript = Author(home, work, sdk=True).turn("a request").path
    began, took = time.perf_counter(), None
    kept = rescued / copy_name(str(home)) / transcript.relative_to(home)
    while (elapsed := time.perf_counter() - began) < LIFETIME:
        took = took or (elapsed if kept.exists() else None)
        time.sleep(0.002)
    shutil.rmtree(home)
    return took


def measure(copies):
    with scratch_home() as home:
        rescued = Path(Context.load().path("rescued", "claude"))
        pile_up(rescued, home, copies)
        with subprocess.Popen([FLEETUI, "node"], stderr=subprocess.PIPE) as node:
            try:
                node.stderr.readline()
                process = psutil.Process(node.pid)
                while cpu_share(process, 1) > 0.2:
                    pass
                idle, before = cpu_share(process, 10), cpu_seconds(process)
                times = [time_to_rescue(rescued, home, number) for number in range(HOMES)]
                spent, descriptors = (cpu_seconds(process) - before) / HOMES, process.num_fds()
            finally:
                node.terminate()
    caught = list(filter(None, times))
    quick = (ms(statistics.median(caught)), ms(p95(caught)))
    missed = f"{HOMES - len(caught)} of {HOMES}"
    return [f"{copies:,}", missed, *quick, ms(spent), f"{idle:.1%}", descriptors]


def main():
    table(
        ["Copies", "Missed", "Median", "95th", "CPU for each home", "Idle CPU", "Descriptors"],
        map(measure, map(int, sys.argv[1:] or (0, 10_000))),
    )


if __name__ == "__main__":
    main()
