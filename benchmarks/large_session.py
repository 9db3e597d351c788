"""The peak memory of the `mirror` commands on one very large Claude Code session.

python -m benchmarks.large_session [--megabytes 1024] [--entry-bytes 10000] [--stores sqlite redis]
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import time
from contextlib import ExitStack

from benchmarks.bench import FLEETUI, forget, scratch_home
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import EntryStamper
from fleetui.stores.backend import Key
from fleetui.stores.urls import open_backend
from tests.support.servers import PostgresServer, RedisServer, S3Server

SERVERS = {
    "sqlite": None,
    "redis": lambda: RedisServer("--appendonly", "no"),
    "postgres": PostgresServer,
    "s3": S3Server,
}
PLACES = {"redis": "?prefix=", "postgres": "?table=claude_session_store"}
"""A service's session goes into an empty store only if the URL says where the service reads."""


def write_session(home, megabytes, entry_bytes):
    """Each turn has four tool calls, whose results make up most of the size."""
    chance, stamper = random.Random(1), EntryStamper(seed=1, now=1e9)
    author = HARNESSES["claude"].authoring.Author(home / ".claude", home, sdk=True, stamper=stamper)
    while author.written < megabytes << 20:
        with author.batch():
            author.prompt("Run the next tests")
            for _ in range(4):
                output = chance.randbytes(int(chance.expovariate(1.6 / entry_bytes))).hex()
                author.result(author.call("run", "pytest"), output)
            author.reply("They pass.")
    return author


def store_with_a_hole(url, author):
    with author.path.open("rb") as file:
        kept = (line.strip() for number, line in enumerate(file) if not 100 <= number < 110)
        open_backend(url).append(Key(author.path.parent.name, author.id), kept, dated=True)


def measure(store, work, *arguments):
    began = time.perf_counter()
    child = subprocess.Popen([FLEETUI, "mirror", *arguments], stdout=subprocess.PIPE)
    said = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0 and b"othing" not in said, said
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"| {store} | {work} | {usage.ru_maxrss >> 10} MB | {seconds:.0f} s | {cpu:.0f} s |")


def run(name, home, author):
    with ExitStack() as stack:
        server = SERVERS[name] and stack.enter_context(SERVERS[name]())

        def fresh_store(file):
            forget(home / ".local", home / "stores")
            url = server.fresh_url() if server else f"sqlite://{home}/stores/{file}.db"
            os.environ["FLEETUI_STORE"] = url = url + PLACES.get(name, "")
            return url

        url = fresh_store("holed")
        # In another process, since a child's peak starts from its parent's size.
        filling = multiprocessing.Process(target=store_with_a_hole, args=(url, author))
        filling.start()
        filling.join()
        measure(name, "`repair` of a hole", "repair", author.id, "--yes")
        fresh_store("empty")
        measure(name, "`sync`", "sync", author.id)
        author.path.unlink()
        measure(name, "`restore`", "restore", author.id, "--yes")
        assert author.path.stat().st_size > 0.9 * author.written


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--entry-bytes", type=int, default=10_000, help="about, on average")
    parser.add_argument("--stores", nargs="+", choices=SERVERS, default=SERVERS)
    arguments = parser.parse_args()
    for name in arguments.stores:
        with scratch_home() as home:
            author = write_session(home, arguments.megabytes, arguments.entry_bytes)
            with author.path.open("rb") as file:
                print(f"\n{author.written >> 20:,} MB in {sum(1 for _ in file):,} entries")
            print("| Store | Work | Peak memory | Time | CPU |\n|---|---|---|---|---|")
            run(name, home, author)


if __name__ == "__main__":
    main()
