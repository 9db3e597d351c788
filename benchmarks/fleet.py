"""A fleet of 50 hosts and 20,000 sessions: how soon a change reaches another screen, and the load.

One host is a real `fleetui node`, and the screen is a real dashboard in a PTY. The other 49 hosts
are threads that run a node's own publishing and following code on made-up rows.
"""

import os
import random
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from threading import Thread

import msgspec
import psycopg
import redis

from benchmarks.agents import live_agents
from benchmarks.bench import FLEETUI, Run, Screen, ms, scratch_home, table
from benchmarks.dashboard import latency
from fleetui.engine.duties.publication import OwnRow, Publication
from fleetui.fleet.subscriber import Subscriber
from fleetui.fleet.urls import open_server
from fleetui.model.session import Session, Tokens
from fleetui.state.context import Context
from tests.support.proxy import Proxy
from tests.support.servers import PostgresServer, RedisServer

HOSTS, SESSIONS = 50, 20_000
LIVE_ON_EACH = 4
"""When the fleet is busy, each of these changes once a second."""
WINDOW = 8
IDS = [str(number) for number in range(125)]


def made_up(host, number, stamper):
    session_id = str(uuid.UUID(int=stamper.getrandbits(128)))
    cwd, is_live = f"/srv/shop-wt/ticket-{number}", number < LIVE_ON_EACH
    return Session(
        harness="claude",
        id=session_id,
        host=host,
        cwd=cwd,
        worktree=cwd,
        repo="/srv/shop",
        branch=f"ticket-{number}",
        model="claude-sonnet-4-5",
        authority="both",
        mirror="synced",
        missing_in_store=0,
        missing_locally=0,
        title=f"Make the checkout totals agree with the ledger, part {number}",
        state="working" if is_live else "stopped",
        pid=1_000 + number if is_live else None,
        entries=125,
        store_entries=125,
        digest=stamper.getrandbits(32),
        evidence=("Both copies hold the same 125 entries.",),
        home="/home/agents/.claude",
        path=f"/home/agents/.claude/projects/{cwd.replace('/', '-')}/{session_id}.jsonl",
        created_at=time.time() - 86_400,
        updated_at=time.time() - stamper.uniform(0, 86_400),
        tokens=Tokens(1_200, 9_400, 880_000, 41_000),
        cost_usd=0.84,
    )


def simulate(url, root, number, busy, ready):
    name, stamper = f"sim-{number}", random.Random(number)
    context = Context.load({"fleet": url, "host": name, "state_dir": f"{root}/{name}"})
    publication = Publication(context, open_server(url), is_node=True)
    changed = [made_up(name, one, stamper) for one in range(SESSIONS // (HOSTS - 1) + 1)]
    live, follower, step = changed[:LIVE_ON_EACH], Subscriber(url, for_screen=False), 0
    time.sleep(stamper.uniform(0, 4))
    follower.start()
    while True:
        publication.take({row.ref: OwnRow(row, lambda: IDS) for row in changed})
        while publication.publish(with_rows=True):
            pass
        if step == 0:
            ready.release()
        follower.news.clear()
        time.sleep(1 / LIVE_ON_EACH)
        step += 1
        row = msgspec.structs.replace(live[step % LIVE_ON_EACH], updated_at=time.time())
        changed = [row] if busy.is_set() else []


def simulate_all(url, root, busy, ready):
    for number in range(HOSTS - 1):
        Thread(target=simulate, args=(url, root, number, busy, ready)).start()


@contextmanager
def simulated_hosts(url, root):
    spawning = get_context("spawn")
    busy, ready = spawning.Event(), spawning.Semaphore(0)
    process = spawning.Process(target=simulate_all, args=(url, root, busy, ready))
    process.start()
    try:
        assert all(ready.acquire(timeout=120) for _ in range(HOSTS - 1))
        yield busy
    finally:
        process.kill()
        process.join()


def queries(url):
    """How many the server has counted so far."""
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            counts = client.info("commandstats")
            return sum(counts[f"cmdstat_{name}"]["calls"] for name in ("evalsha", "exec", "hmget"))
    with psycopg.connect(url) as connection:
        sql = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        return connection.execute(sql).fetchone()[0]


def measure(server, home):
    with ExitStack() as stack:
        os.environ.update(HOME=str(home), FLEETUI_HOST="real")
        url = stack.enter_context(server).fresh_url()
        busy = stack.enter_context(simulated_hosts(url, home))
        [watched] = stack.enter_context(live_agents(home, 1))
        watched.register("waiting")
        node = subprocess.Popen([FLEETUI, "node", "--fleet", url], stderr=subprocess.DEVNULL)
        stack.callback(node.wait)
        stack.callback(node.terminate)

        link = stack.enter_context(Proxy(url))
        os.environ.update(HOME=str(home / "viewer"), FLEETUI_HOST="viewer")
        figures = {"`ls --json`": ms(Run(FLEETUI, "ls", "--json", "--fleet", url).seconds)}
        screen = stack.enter_context(Screen(FLEETUI, "--fleet", link.url))
        figures["The dashboard has every row"] = ms(screen.shows("sim-"))
        screen.run_for(2)
        for load in ("idle", f"{(HOSTS - 1) * LIVE_ON_EACH} changes a second"):
            before, received = queries(url), link.received
            share = screen.cpu_share(WINDOW)
            kilobytes = (link.received - received) / WINDOW / 1e3
            figures |= {
                f"Queries a second, {load}": f"{(queries(url) - before) / WINDOW:.0f}",
                f"To one dashboard, {load}": f"{kilobytes:.0f} kB/s",
                f"The dashboard's CPU, {load}": f"{share:.1%}",
                f"A change reaches it, {load}": f"p95 {ms(latency(screen, watched.author.title))}",
            }
            busy.set()
            screen.run_for(2)
        figures["The dashboard's memory"] = f"{screen.megabytes:.0f} MB"
        return figures


def main():
    with scratch_home() as home:
        postgres = measure(PostgresServer(durable=True), home / "postgres")
        in_redis = measure(RedisServer(), home / "redis")
    rows = [(name, figure, in_redis[name]) for name, figure in postgres.items()]
    table((f"{HOSTS} hosts, {SESSIONS:,} sessions", "Postgres", "Redis"), rows)


if __name__ == "__main__":
    main()
