"""What `fleet` adds to a guarded service: to each batch, and while it is idle.

Each case runs in a process of its own, since all of a process's guards share one record. They run
side by side, so that whatever else the machine is doing slows them alike.
"""

import asyncio
import os
import statistics
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import fleetui
from benchmarks.stores import turn
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer

BATCHES, GAP, IDLE = 600, 0.02, 3


async def serve(store_url):
    store, waits = fleetui.guard(fleetui.open_store(store_url)), []
    batches = [turn() for _ in range(BATCHES)]
    began = time.process_time()
    for batch in batches:
        key = {"project_key": "-srv-shop", "session_id": str(uuid.uuid4())}
        asked = time.perf_counter()
        await store.append(key, batch)
        waits.append(time.perf_counter() - asked)
        await asyncio.sleep(GAP)
    served = time.process_time()
    await asyncio.sleep(IDLE)
    idle = (time.process_time() - served) / IDLE
    return statistics.median(waits), (served - began) / BATCHES, idle


def measure(store_url, fleet_url):
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, TMPDIR=home, FLEETUI_FLEET=fleet_url)
        return asyncio.run(serve(store_url))


def main():
    print("| `fleet` | Median wait for a batch | CPU a batch | CPU when idle |\n|---|---|---|---|")
    with RedisServer() as server, Proxy(url := server.fresh_url()) as hung:
        hung.hang()
        cases = {"not set": "", "answers": url, "hangs": hung.url}
        with ProcessPoolExecutor(len(cases), get_context("spawn"), max_tasks_per_child=1) as pool:
            results = list(pool.map(measure, [url] * len(cases), cases.values()))
        for name, (wait, cpu, idle) in zip(cases, results, strict=True):
            print(f"| {name} | {1000 * wait:.2f} ms | {1000 * cpu:.2f} ms | {idle:.1%} |")


if __name__ == "__main__":
    main()
