"""Requests on the real SDKs over throw-away pods, through store outages and rolling deploys.

`python -m tests.support.offline python -m benchmarks.pods [--requests 300] [--runs RUN...]`

The runs are `outages`, `calm` (the same deploys, with no outage) and `cost` (of a healthy batch).
Run scripts/test once first: it installs the TypeScript SDK.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
from itertools import chain
from pathlib import Path
from statistics import median

from claude_agent_sdk import InMemorySessionStore

import fleetui
from benchmarks.bench import scratch_home, table
from benchmarks.stores import new_key, seconds, turn
from tests.support.offline import require_no_network
from tests.support.pods import traffic
from tests.support.pods.typescript import build_service, run
from tests.support.servers import RedisServer

SETTINGS = ("fallback", "fleet")
RUNS = ("outages", "calm", "cost")
COUNTS = ("answered in an outage", "kept in the fallback", "SIGTERM", "SIGKILL", "retried")
LINGER = 45
"""Longer than it takes for a silent pod's record to become a page."""
BATCHES = 500
TIMED_IN_TYPESCRIPT = """
import { InMemorySessionStore as Store } from "@anthropic-ai/claude-agent-sdk";
import { readFileSync } from "node:fs";
import { guard } from "fleetui";

const stores = [new Store(), guard(new Store(), { name: "prod", fallback: new Store() })];
const added = [];
for (const batch of JSON.parse(readFileSync("batches.json"))) {
  const times = [performance.now()];
  for (const store of stores) {
    await store.append({ projectKey: "shop", sessionId: "one" }, batch);
    times.push(performance.now());
  }
  added.push((times[2] - 2 * times[1] + times[0]) / 1000);
}
console.log(JSON.stringify(added));
"""


async def added_in_python(batches, fallback):
    bare, key = InMemorySessionStore(), new_key()
    guarded = fleetui.guard(InMemorySessionStore(), name="prod", fallback=fallback)
    return [
        await seconds(guarded.append(key, batch)) - await seconds(bare.append(key, batch))
        for batch in batches
    ]


def cost():
    """What `guard` adds to a 12 KB batch, over a store in memory, with a fallback and a fleet."""
    batches, parent = [turn() for _ in range(BATCHES)], None
    for entry in chain.from_iterable(batches):
        entry["parentUuid"], parent = parent, entry["uuid"]
    with RedisServer() as second, scratch_home() as home:
        os.environ["FLEETUI_FLEET"] = second.fresh_url()
        in_python = asyncio.run(added_in_python(batches, second.fresh_url()))
        ((service := build_service(home)) / "batches.json").write_text(json.dumps(batches))
        said = run(service, "node", "--input-type=module", "--eval", TIMED_IN_TYPESCRIPT)
    medians = [f"{1000 * median(added):.2f} ms" for added in (in_python, json.loads(said))]
    table(("A healthy batch", *traffic.LANGUAGES), [("guard adds", *medians)])


def measure(name, given):
    root = Path(tempfile.mkdtemp("", "pods", "/tmp"))
    with RedisServer() as store, RedisServer() as second:
        outcome = traffic.run(
            root / "lab",
            build_service(root),
            given.requests,
            outages=name == "outages",
            seed=given.seed,
            linger=LINGER if name == "calm" else 0,
            store=store.fresh_url(),
            **{name: second.fresh_url() for name in SETTINGS if name not in given.without},
        )
    has_failed = bool(outcome.forgotten or outcome.shown_twice or outcome.check)
    has_failed |= name == "calm" and bool(outcome.pages)
    print(name, outcome, f"Its files are in {root}" if has_failed else "", file=sys.stderr)
    if not has_failed:
        shutil.rmtree(root, ignore_errors=True)
    row = (
        name,
        *(outcome.answered[language] for language in traffic.LANGUAGES),
        *(outcome.counts[counted] for counted in COUNTS),
        *map(len, (outcome.forgotten, outcome.shown_twice, outcome.pages)),
    )
    return row, has_failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--runs", choices=RUNS, nargs="+", default=RUNS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=SETTINGS, nargs="+", default=(), help="to leave out")
    given = parser.parse_args()
    require_no_network()
    results = [measure(name, given) for name in given.runs if name != "cost"]
    header = ("Run", *traffic.LANGUAGES, *COUNTS, "forgotten", "shown twice", "messages")
    table(header, [row for row, _ in results])
    if "cost" in given.runs:
        cost()
    return any(has_failed for _, has_failed in results)


if __name__ == "__main__":
    sys.exit(main())
