"""What fleetui costs a production server: a long session's repair, and following a large store.

python -m benchmarks.guest [--megabytes 240] [--sessions 200000]
"""

import argparse
import multiprocessing
import os
import random
import resource
import time
from statistics import quantiles

import psycopg
import redis

from fleetui.stores.backend import ABSENT, Key
from fleetui.stores.entries import encode
from fleetui.stores.urls import open_backend
from tests.support.servers import PostgresServer, RedisServer

LONG = Key("-srv-shop", "long")
PROJECTS = 4_000
INSERT = "INSERT INTO claude_session_store (project_key, session_id, entry, mtime)"


def entries(megabytes, hole=None):
    """Mostly short, with a tool result of up to 400 KB now and then."""
    chance, size, number = random.Random(1), 0, 0
    while size < megabytes << 20:
        length = chance.randrange(200_000) if chance.random() < 0.05 else chance.randrange(1_500)
        line = encode({"uuid": str(number), "text": chance.randbytes(length).hex()})
        size, number = size + len(line), number + 1
        if number != hole:
            yield line


def service(url):
    """Gives a function that appends one entry, as an example adapter does."""
    if url.startswith("redis"):
        client = redis.Redis.from_url(url)
        return lambda key: (
            client.pipeline()
            .rpush(":".join(key[:2]), "{}")
            .zadd(f"{key.project}:__sessions", {key.session: time.time() * 1000})
            .execute()
        )
    connection = psycopg.connect(url, autocommit=True)
    return lambda key: connection.execute(
        f"{INSERT} VALUES (%s, %s, '{{}}', %s)", (*key[:2], int(time.time() * 1000))
    )


def keep_writing(url, longest, stop):
    append = service(url)
    append(key := Key("-srv-shop", "other"))
    while not stop.wait(0.005):
        began = time.perf_counter()
        append(key)
        longest.value = max(longest.value, time.perf_counter() - began)


def report(name, work, result):
    print(f"| {name} | {work} | {result} |", flush=True)


def repair(name, server, megabytes):
    store = open_backend(url := server.fresh_url())
    version = store.append(LONG, entries(megabytes, hole=100), ABSENT)
    longest, stop = multiprocessing.Value("d"), multiprocessing.Event()
    writer = multiprocessing.Process(target=keep_writing, args=(url, longest, stop))
    writer.start()
    time.sleep(5)
    report(name, "The longest write of a service, left alone", f"{longest.value * 1000:.0f} ms")
    longest.value = 0
    if name == "Redis":
        server.call("CONFIG", "RESETSTAT")
        server.call("SLOWLOG", "RESET")
    began = time.perf_counter()
    store.replace(LONG, entries(megabytes), version)
    for page in open_backend(url).read_pages(LONG):
        position = page.position
    seconds = time.perf_counter() - began
    stop.set()
    writer.join()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    report(name, f"Rewrite {megabytes} MB and read it back", f"{seconds:.1f} s, {memory} MB")
    report(name, "The longest write of a service meanwhile", f"{longest.value * 1000:.0f} ms")
    if name == "Redis":
        slowest = max((entry[2] for entry in server.call("SLOWLOG", "GET", 10_000)), default=0)
        report(name, "The longest command", f"{slowest / 1000:.0f} ms")
    else:
        waits = (server.folder / "log").read_text().count("still waiting for")
        report(name, "Waits of over 10 ms for a lock", waits)
    service(url)(LONG)
    report(name, "Read one more entry", timed(store, lambda: store.read_page(LONG, position)))
    store.delete(LONG)


def timed(store, work):
    began, sent = time.perf_counter(), store.sent
    work()
    return f"{(time.perf_counter() - began) * 1000:,.0f} ms, {store.sent - sent:,} commands"


def fill(name, server, sessions):
    url = server.fresh_url()
    if name == "Redis":
        script = """for n = tonumber(ARGV[1]), ARGV[1] + 9999 do
            redis.call('RPUSH', '-p' .. n % ARGV[2] .. ':s' .. n, '{}', '{}')
            redis.call('ZADD', '-p' .. n % ARGV[2] .. ':__sessions', 1000, 's' .. n) end"""
        for start in range(0, sessions, 10_000):
            redis.Redis.from_url(url).eval(script, 0, start, PROJECTS)
        return url
    open_backend(url).append(LONG, [b"{}"])
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(f"""{INSERT} SELECT '-p' || n / 2 % {PROJECTS}, 's' || n / 2,
            jsonb_build_object('text', repeat('x', 300)), 1000
            FROM generate_series(0, {2 * sessions - 1}) n""")
        if "index" in name:
            owner.execute("CREATE INDEX ON claude_session_store (seq)")
        owner.execute("VACUUM ANALYZE")
    return url


def follow(name, server, sessions):
    store = open_backend(url := fill(name, server, sessions))
    store.stamps([LONG])
    feed, append = store.follow(), service(url)
    position, sent = feed.changes().position, store.sent
    for _ in range(6):
        feed.changes(1)
    report(name, "Following, idle", f"{(store.sent - sent) / 6:.1f} commands a second")
    delays = []
    for number in range(25):
        feed.changes(random.random() / 2)
        append(key := Key(f"-p{number}", f"s{number}"))
        began = time.perf_counter()
        while key not in feed.changes(1).keys:
            pass
        delays.append(time.perf_counter() - began)
    report(name, "A write is named, p95", f"{quantiles(delays, n=20)[-1] * 1000:,.0f} ms")

    def catch_up():
        later = store.follow(position)
        while later.changes().more:
            pass

    projects = [f"-p{number}" for number in range(PROJECTS)]
    for work, call in {
        "Changes since a saved position": catch_up,
        "The last hour's sessions": lambda: list(store.written_since(time.time() - 3600)),
        "Find a session in any project": lambda: store.find("s3999", projects),
        "A page of the listing": store.list_page,
    }.items():
        report(name, work, timed(store, call))
    report(name, f"The estimate of {sessions:,} sessions", f"{store.size():,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=240)
    parser.add_argument("--sessions", type=int, default=200_000)
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print("| Store | Work | Result |\n|---|---|---|")
    with RedisServer("--appendonly", "no", "--slowlog-log-slower-than", 1000) as server:
        repair("Redis", server, arguments.megabytes)
        follow("Redis", server, arguments.sessions)
    with PostgresServer() as server:
        for setting in ("log_lock_waits = on", "deadlock_timeout = '10ms'"):
            server.execute(f"ALTER SYSTEM SET {setting}")
        server.execute("SELECT pg_reload_conf()")
        repair("Postgres", server, arguments.megabytes)
        for name in ("Postgres", "Postgres, with an index"):
            follow(name, server, arguments.sessions)


if __name__ == "__main__":
    main()
