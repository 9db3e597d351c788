"""What watching costs on S3, where each request is paid for: 20,000 sessions and 200 agents."""

import argparse
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from unittest.mock import patch

import botocore.endpoint

from benchmarks.agents import live_agents, writing
from benchmarks.bench import FLEETUI, Run, scratch_home, table
from fleetui.engine.view import watch
from fleetui.harnesses import HARNESSES
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.urls import open_backend
from tests.support.servers import S3Server

DOLLARS_A_THOUSAND = {"GetObject": 0.0004, "HeadObject": 0.0004}
DOLLARS_FOR_OTHERS = 0.005
"""S3 Standard's list prices in us-east-1. A listing costs as much as a write."""
MONTH = 30 * 86_400
PROJECTS = 80


def fill(store, home, sessions):
    author = HARNESSES["claude"].authoring.Author(home / "pod", "/srv", sdk=True).turn("Hello")
    lines = author.path.read_bytes().splitlines()
    keys = [
        Key(f"-srv-{n}", author.stamper.uuid())
        for n, _ in zip(cycle(range(PROJECTS)), range(sessions))
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.append(key, lines), keys))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=20_000)
    parser.add_argument("--seconds", type=int, default=300)
    options, requests, stored = parser.parse_args(), Counter(), {}
    with scratch_home() as home, S3Server() as server:
        os.environ["FLEETUI_STORE"] = server.fresh_url()
        fill(service := open_backend(os.environ["FLEETUI_STORE"]), home, options.sessions)

        def mirror(agent):
            author = agent.author
            lines = author.path.read_bytes().splitlines()
            service.append(Key(author.path.parent.name, author.id), lines[stored.get(agent, 0) :])
            stored[agent] = len(lines)

        send = botocore.endpoint.Endpoint.make_request

        def counted(endpoint, operation, request):
            if endpoint not in services:
                requests[operation.name] += 1
            return send(endpoint, operation, request)

        with live_agents(home, 200, sdk=True) as agents:
            services = set()
            with patch.object(botocore.endpoint.Endpoint, "make_request", autospec=True) as spy:
                spy.side_effect = lambda endpoint, *rest: (
                    services.add(endpoint) or send(endpoint, *rest)
                )
                for agent in agents:
                    mirror(agent)
            Run(FLEETUI, "check", "--all")
            with (
                patch.object(botocore.endpoint.Endpoint, "make_request", counted),
                writing(agents, every=4, after_turn=mirror),
            ):
                engine = watch(Context.load(), lambda update: None)
                time.sleep(20)
                requests.clear()
                time.sleep(options.seconds)
                rates = {name: number / options.seconds for name, number in requests.items()}
                alarms = engine.ask(
                    lambda seen: sum(bool(row.alarm) for row in seen.sessions.in_memory())
                )
                print(f"{alarms.result()} alarms\n")
                engine.stop()
    costs = {
        name: rate * MONTH / 1000 * DOLLARS_A_THOUSAND.get(name, DOLLARS_FOR_OTHERS)
        for name, rate in rates.items()
    }
    rows = [(name, f"{rates[name]:.1f}", f"${cost:,.0f}") for name, cost in costs.items()]
    table(("Request", "A second", "A month"), [*rows, ("All", "", f"${sum(costs.values()):,.0f}")])


if __name__ == "__main__":
    main()
