"""Turns lost in one store outage: with the bare SDK, with a node beside it, and with `guard`.

The real SDK and CLI talk to a stand-in model, and mirror to a real Redis through the example
adapter. The connection to Redis is cut during some turns. Then the session is resumed from the
store, and a turn counts as lost if the model is not shown it.
"""

import asyncio
import logging
import os
import subprocess
import time
from contextlib import contextmanager, nullcontext

import fleetui
from benchmarks.bench import FLEETUI, scratch_home, table
from fleetui.state.context import Context
from tests.support.lab import Lab, Model
from tests.support.looking import rows
from tests.support.plain_stores import plain_store
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.waiting import until

# For each run of the service, its turns: `.` with the store up, `x` with it down.
OUTAGES = {
    "The first turn": ["x..."],
    "A turn in the middle": [".x.."],
    "The last two turns": ["..xx"],
    "A whole run resumed from the store": ["..", "xx"],
    "The middle of a run resumed from the store": [".", ".x."],
}
PATIENCE = 15


async def serve(lab, repo, link, turns, guarded, resume):
    async with plain_store(link.url) as plain:
        store = fleetui.guard(plain) if guarded else plain
        async with lab.service(repo, store, resume=resume) as service:
            for prompt, is_down in turns:
                link.cut() if is_down else link.heal()
                await service.turn(prompt)
    link.heal()
    return service.id


@contextmanager
def node(url):
    settings = {"FLEETUI_STORE": url}
    process = subprocess.Popen(
        [FLEETUI, "node"], env=os.environ | settings, stderr=subprocess.DEVNULL
    )
    until(lambda: os.path.exists(Context.load().path("cache")))
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def await_repair(url, session):
    deadline = time.monotonic() + PATIENCE
    while rows(store=url)[session].mirror != "synced" and time.monotonic() < deadline:
        time.sleep(0.2)


def turns_lost(model, redis, runs, protection):
    with scratch_home() as home, Lab(home.parent, model, ["claude"]) as lab:
        with Proxy(redis.fresh_url()) as link:
            repo, session, asked = lab.repo(), None, []
            guarded = protection == "guard"
            with node(link.url) if protection == "node" else nullcontext():
                for run in runs:
                    turns = [
                        (f"turn {len(asked) + at}", mark == "x") for at, mark in enumerate(run)
                    ]
                    asked += [prompt for prompt, _ in turns]
                    session = asyncio.run(serve(lab, repo, link, turns, guarded, session))
                if protection == "node":
                    await_repair(link.url, session)
            asyncio.run(serve(lab, repo, link, [("after", False)], guarded, session))
        shown = lab.requests()[-1].prompts
        assert shown[-1] == "after"
        return f"{len(set(asked) - set(shown))} of {len(asked)}"


def main():
    logging.disable()
    with Model() as model, RedisServer() as redis:
        table(
            ["The store is down during", "Bare SDK", "With `fleetui node`", "With `guard`"],
            [
                [name, *(turns_lost(model, redis, runs, one) for one in ("bare", "node", "guard"))]
                for name, runs in OUTAGES.items()
            ],
        )


if __name__ == "__main__":
    main()
