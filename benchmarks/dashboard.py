"""The dashboard in a real PTY: how soon a write, a failure and a key reach the screen."""

import argparse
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
                    yield f"CPU, {label}", f"{screen.cpu_share(10):.0%}"
                    yield f"The shift, 5 and 24 hours, {label}", shift(screen)


def key_rows(sessions):
    with Screen(FLEETUI) as screen:
        screen.shows("stopped")
        screen.settle()
        samples = []
        for key in ("j" * 10 + "k" * 10) * (SAMPLES // 20):
            began = time.perf_counter()
            screen.press(key)
            samples.append(screen.shows("stopped", since=began))
            screen.run_for(uniform(0.05, 0.25))
        yield (
            f"A key press, {sessions:,} sessions",
            f"p95 {ms(p95(samples))}, {screen.megabytes:.0f} MB",
        )
        screen.run_for(5)
        yield f"Idle CPU, {sessions:,} sessions", f"{screen.cpu_share(30):.2%}"
        yield f"The shift, 5 and 24 hours, {sessions:,} sessions", shift(screen)
        yield f"A key in the filter, {sessions:,} sessions", f"p95 {ms(filter_keys(screen))}"
        if sessions >= 2_000:
            yield f"The list narrows, {sessions:,} sessions", f"p95 {ms(narrowing(screen))}"


def shift(screen):
    times = []
    for key, title in (("W", "last 5 hours"), ("s", "last 12 hours"), ("s", "last 24 hours")):
        began = time.perf_counter()
        screen.press(key)
        times.append(ms(screen.shows(title, since=began)))
        screen.run_for(0.5)
    screen.press("q")
    screen.run_for(0.5)
    return ", ".join(times[::2])


def filter_keys(screen):
    """From each key until it is drawn."""
    screen.press("/")
    screen.run_for(0.5)
    screen.press("a")  # The first word has the conversations indexed.
    screen.settle()
    samples = []
    for text in ("task-12", "state:stopped test", "harness:codex fix"):
        screen.press("\x15")
        screen.run_for(0.3)
        for length, letter in enumerate(text, 1):
            began = time.perf_counter()
            screen.press(letter)
            samples.append(screen.shows(text[:length], since=began))
            screen.run_for(uniform(0.08, 0.2))
    return p95(samples)


def narrowing(screen):
    """From a key that changes how many rows match, until the new count is drawn."""
    screen.press("\x15task-1")
    screen.settle()
    samples = []
    for key in "2\x7f" * (SAMPLES // 2):
        began = time.perf_counter()
        screen.press(key)
        samples.append(screen.shows(" of ", since=began))
        screen.run_for(uniform(0.3, 0.4))
    return p95(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=11)
    seed, rows = parser.parse_args().seed, []
    for sessions, mean_bytes in ((20, 215_000), (2_000, 215_000), (20_000, 20_000)):
        with scratch_home() as home:
            make_corpus(home, sessions, seed=seed + sessions, mean_bytes=mean_bytes)
            rows += key_rows(sessions)
            rows += live_rows(home) if sessions == 2_000 else ()
    table(("Work", "Result"), rows)


if __name__ == "__main__":
    main()
