"""200 agents write through store outages and log rotation while a dashboard watches."""

import argparse
import json
import os
import time
from pathlib import Path

from benchmarks.agents import live_agents, writing
from benchmarks.bench import FLEETUI, Run, Screen, ms, scratch_home, table
from benchmarks.dashboard import latency, report_failure
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.urls import open_backend
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer

OUTAGE = 4
STEP_EVERY = 4


class Mirror:
    """Sends each finished turn to the store as the SDK does, and logs the batches that it drops."""

    def __init__(self, url, log):
        self.store, self.log = open_backend(url), log
        self.sent, self.dropped, self.failures = {}, set(), 0

    def flush(self, agent):
        author = agent.author
        with author.path.open("rb") as file:
            file.seek(self.sent.get(author.id, 0))
            batch, self.sent[author.id] = file.read().splitlines(), file.tell()
        try:
            self.store.append(Key(author.path.parent.name, author.id), batch)
        except StoreError:
            self.dropped.add(author.id)
            self.failures += 1
            report_failure(self.log, agent, "store unavailable")


def megabytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def soak(home, minutes, link):
    log = home / "service.log"
    os.environ.update(FLEETUI_STORE=link.url, FLEETUI_LOGS=str(log))
    mirror = Mirror(link.url, log)
    with live_agents(home, 201, sdk=True) as (watched, *agents), Screen(FLEETUI) as screen:
        watched.register("waiting")
        report_failure(log, watched, "keeps this row at the top")
        screen.shows("agent-0")
        with writing(agents, STEP_EVERY, mirror.flush):
            began = time.monotonic()
            for period in range(1, 6):
                link.cut()
                screen.run_for(OUTAGE / 2)
                log.replace(log.with_suffix(".log.1"))
                log.touch()
                screen.run_for(OUTAGE / 2)
                link.heal()
                cpu = screen.cpu_share(max(1, began + period * minutes * 12 - time.monotonic()))
                yield (
                    f"{period * minutes / 5:g}",
                    f"{screen.megabytes:.0f} MB",
                    screen.process.num_fds(),
                    f"{cpu:.0%}",
                    ms(latency(screen, watched.author.title)),
                    f"{megabytes_in(home / '.local/state'):.0f} MB",
                    f"{megabytes_in(home / '.claude'):.0f} MB",
                )
    events = [json.loads(line) for line in Run(FLEETUI, "events", "--json").output.splitlines()]
    assert sum(event["kind"] == "mirror.error" for event in events) == mirror.failures + 1
    rows = json.loads(Run(FLEETUI, "ls", "--json", "mirror:dropped").output)
    assert mirror.dropped <= {row["id"] for row in rows}
    print(f"{mirror.failures} batches dropped: each is one event, and each session is `dropped`.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    with scratch_home() as home, RedisServer() as server, Proxy(server.fresh_url()) as link:
        rows = list(soak(home, minutes, link))
    header = (
        "Minute",
        "Memory",
        "Descriptors",
        "CPU",
        "Write to screen, p95",
        "State",
        "Transcripts",
    )
    table(header, rows)


if __name__ == "__main__":
    main()
