"""fleetui's stores beside plain adapters in the same layouts: `python -m benchmarks.stores`.

Name any of redis, postgres and s3 to run only those.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from statistics import median
from uuid import UUID

from claude_agent_sdk import list_sessions_from_store, project_key_for_directory

import fleetui
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from tests.support.plain_stores import plain_store
from tests.support.servers import PostgresServer, RedisServer, S3Server

SERVERS = {"redis": RedisServer, "postgres": lambda: PostgresServer(durable=True), "s3": S3Server}
SESSIONS, TURNS, LOADS = 2_000, 40, 20
CWD = "/srv/shop"
WORDS = ["checkout", "total", "test", "fails", "because", "the", "rounding", "is", "wrong\n"]
chance = random.Random(1)


def new_id():
    return str(UUID(int=chance.getrandbits(128)))


def new_key(cwd="/srv/other"):
    return {"project_key": project_key_for_directory(cwd), "session_id": new_id()}


def turn():
    """Ten entries, about 12 KB."""
    return [
        {
            "type": role,
            "uuid": new_id(),
            "cwd": CWD,
            "gitBranch": "main",
            "timestamp": "2026-01-02T03:04:05.678Z",
            "message": {
                "role": role,
                "content": [{"type": "text", "text": " ".join(chance.choices(WORDS, k=150))}],
            },
        }
        for role in ("user", "assistant") * 5
    ]


async def seconds(call):
    began = time.perf_counter()
    await call
    return time.perf_counter() - began


async def appends(*stores):
    """Each store's median, taking turns so that all meet the same noise, and what they wrote."""
    keys, times = [new_key() for _ in stores], [[] for _ in stores]
    for _ in range(TURNS):
        batch = turn()
        for store, key, taken in zip(stores, keys, times, strict=True):
            taken.append(await seconds(store.append(key, batch)))
    return [median(taken) for taken in times], keys


async def loads(key, *stores):
    first, *others = [await store.load(key) for store in stores]
    assert len(first) == 10 * TURNS and all(other == first for other in others)
    rounds = [[await seconds(store.load(key)) for store in stores] for _ in range(LOADS)]
    return [median(taken) for taken in zip(*rounds, strict=True)]


async def listing(store):
    began = time.perf_counter()
    sessions = await list_sessions_from_store(store, CWD)
    assert len(sessions) == SESSIONS and all(session.summary for session in sessions)
    return time.perf_counter() - began


def streams_read_on_refresh(url):
    """By a second command, after a first has seen the store."""
    SessionTable(Context.load({"store": url})).refresh()
    context, reads = Context.load({"store": url}), []
    read = context.store.read_page
    context.store.read_page = lambda *arguments: reads.append(arguments) or read(*arguments)
    began = time.perf_counter()
    assert len(SessionTable(context).refresh().sessions) >= SESSIONS
    return len(reads), time.perf_counter() - began


async def s3_requests(store, key):
    before = store.backend.sent
    await store.append(key, turn())
    return store.backend.sent - before


async def measure(name, url):
    def row(work, plain, ours, result, target):
        times = (f"{1000 * one:,.2f} ms" if one else "" for one in (plain, ours))
        print("|", " | ".join((name, work, *times, result, target)), "|", flush=True)

    ours = fleetui.open_store(url)
    async with plain_store(url) as plain:
        (theirs, mine), (_, key) = await appends(plain, ours)
        loading = await loads(key, plain, ours)
        if name == "s3":
            row("append", theirs, mine, f"{await s3_requests(ours, key)} requests", "2 requests")
        else:
            row("append", theirs, mine, f"{mine / theirs:.2f}x", "1.5x")
        row("load", *loading, f"{loading[1] / loading[0]:.2f}x", "1x")

        (bare, guarded), _ = await appends(plain, fleetui.guard(plain))
        row("guarded append", bare, guarded, f"{1000 * (guarded - bare):+.2f} ms", "+2 ms")

        history = [entry for _ in range(3) for entry in turn()]
        for _ in range(SESSIONS):
            await ours.append(new_key(CWD), history)
        # A new store has nothing in memory. One call lets it connect, as the plain one has.
        await (fresh := fleetui.open_store(url)).load(key)
        theirs, mine = await listing(plain), await listing(fresh)
        row(f"list {SESSIONS:,} with titles", theirs, mine, f"{mine / theirs:.2f}x", "0.5x")
    reads, taken = streams_read_on_refresh(url)
    row("refresh, nothing changed", None, taken, f"{reads} streams read", "0")


def main():
    print(
        "| Store | Work | Plain adapter | fleetui | Result | Target, at most |\n" + "|---" * 6 + "|"
    )
    kept = {name: os.environ[name] for name in ("PATH", "WEED_BIN") if name in os.environ}
    for name in sys.argv[1:] or SERVERS:
        with tempfile.TemporaryDirectory() as home, SERVERS[name]() as server:
            os.environ.clear()
            os.environ.update(kept, HOME=home, TMPDIR=home)
            asyncio.run(measure(name, server.fresh_url()))


if __name__ == "__main__":
    main()
