"""The dashboard in a real PTY: how soon a write, a failure and a key reach the screen."""

import json
import os
import time
from contextlib import nullcontext
from random import uniform
from secrets import token_hex

from benchmarks.agents import live_agents, writing
from benchmarks.bench import FLEETUI, Screen, ms, p95, scratch_home, table
from benchmarks.corpus import make_corpus

SAMPLES = 40


def latency(screen, act):
    """`act` does something that puts the word it is given on the screen."""
    samples = []
    for _ in range(SAMPLES):
        word = "zq" + token_hex(3)
        began = time.perf_counter()
        act(word)
        samples.append(screen.shows(word, since=began))
        screen.run_for(uniform(0.05, 0.25))
    return p95(samples)


def report_failure(log, agent, word):
    key = {"project_key": "p", "session_id": agent.author.id}
    with log.open("a") as file:
        print(json.dumps({"subtype": "mirror_error", "error": word, "key": key}), file=file)


def live_rows(home):
    log = home / "service.log"
    log.touch()
    os.environ["FLEETUI_LOGS"] = str(log)
    with live_agents(home, 201) as (watched, *others), Screen(FLEETUI) as screen:
        watched.register("waiting")
        screen.shows("agent-0")
        screen.settle()
        for label, load in (
            ("quiet", nullcontext),
            ("200 agents writing", lambda: writing(others)),
        ):
            with load():
                screen.run_for(2)
                yield (
                    f"A write reaches the screen, {label}",
                    f"p95 {ms(latency(screen, watched.author.title))}",
                )
                failure = latency(screen, lambda word: report_failure(log, watched, word))
                yield f"A logged failure reaches the screen, {label}", f"p95 {ms(failure)}"
                if label != "quiet":
                    yield f"CPU, {label}", f"{screen.cpu_share(5):.0%}"


def key_rows(sessions):
    with Screen(FLEETUI) as screen:
        screen.shows("stopped")
        screen.settle()
        samples = []
        for _ in range(SAMPLES):
            began = time.perf_counter()
            screen.press("j")
            samples.append(screen.shows("stopped", since=began))
            screen.run_for(uniform(0.05, 0.25))
        yield (
            f"A key press, {sessions:,} sessions",
            f"p95 {ms(p95(samples))}, {screen.megabytes:.0f} MB",
        )


def main():
    rows = []
    with scratch_home() as home:
        make_corpus(home, 2_000, seed=11)
        rows += [*key_rows(2_000), *live_rows(home)]
    with scratch_home() as home:
        make_corpus(home, 20_000, seed=12, mean_bytes=20_000)
        rows += key_rows(20_000)
    table(("Work", "Result"), rows)


if __name__ == "__main__":
    main()
