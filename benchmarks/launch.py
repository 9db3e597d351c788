"""How long a launch takes to plan among 2,000 sessions, and what fleetui adds to a start."""

import io
import os
import statistics
import sys
import time
from functools import partial
from threading import Event
from uuid import uuid4

from benchmarks.bench import FLEETUI, Run, medians, ms, p95, scratch_home, table
from benchmarks.corpus import make_corpus
from fleetui import launch
from fleetui.engine.view import watch
from fleetui.harnesses import HARNESSES
from fleetui.state.context import Context
from tests.support.lab import Lab, Model

SESSIONS = 2_000
PLANS = 50
STARTS = 5
FIRST_KEY_AFTER = 0.5
"""Seconds from the full list to the first plan. An earlier one queues behind the start-up."""


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def plans_in_the_dashboard(context, requests):
    """As the resume dialog does it: resolve on the live engine's thread, then check."""
    ready = Event()
    engine = watch(context, lambda update: update.health.progress or ready.set(), on_duty=False)
    ready.wait()
    time.sleep(FIRST_KEY_AFTER)

    def plan(request):
        made = launch.check(engine.ask(partial(launch.resolve, request)).result())
        assert made.ok, made.failures

    try:
        for name, request in requests.items():
            first, *rest = (timed(partial(plan, request)) for _ in range(PLANS))
            yield name, ms(first), ms(statistics.median(rest)), ms(p95(rest))
    finally:
        engine.stop()


def bare_resume(lab, context, harness, session):
    """The plan's own command in a terminal: seconds until the model is asked."""
    prompt = f"turn {uuid4()}"
    plan = launch.plan(launch.Request(action="resume", session=session, prompt=prompt), context)
    agent, began = lab.terminal(harness, plan.cwd, *plan.argv[1:]), time.perf_counter()
    lab.shown(prompt)
    seconds = time.perf_counter() - began
    agent.wait_for(f"echo: {prompt}")
    agent.process.terminate()
    agent.wait_for_exit()
    return seconds


def resume(lab, session):
    prompt, began = f"turn {uuid4()}", time.perf_counter()
    Run(FLEETUI, "resume", session, "--detach", "--prompt", prompt)
    lab.shown(prompt)
    seconds = time.perf_counter() - began
    Run(FLEETUI, "stop", session)
    return seconds


def dry_run(session):
    return Run(FLEETUI, "resume", session, "--dry-run").seconds


def main():
    with scratch_home() as home, Model() as model, Lab(home.parent, model) as lab:
        os.environ.update(lab.env)
        make_corpus(home, SESSIONS)
        context, repo = Context.load(), lab.repo()
        sessions = {name: lab.turn(name, repo, "first") for name in HARNESSES}
        Run(FLEETUI, "ls")

        requests = {
            **{
                f"resume, {name}": launch.Request(action="resume", session=session)
                for name, session in sessions.items()
            },
            "continue": launch.Request(action="continue", cwd=str(repo)),
            "switch": launch.Request(action="switch", session=sessions["claude"], to="codex"),
            "new, with a worktree": launch.Request(
                action="new", harness="grok", cwd=str(repo), ticket="T", worktree=True
            ),
        }
        header = [f"A plan in the dashboard, {SESSIONS:,} sessions", "First", "Median", "p95"]
        table(header, list(plans_in_the_dashboard(context, requests)))

        rows = []
        for name, session in sessions.items():
            dry, bare, own = medians(
                partial(dry_run, session),
                partial(bare_resume, lab, context, name, session),
                partial(resume, lab, session),
                runs=STARTS,
            )
            rows.append([name, ms(dry), ms(bare), ms(own)])
        table(["Harness", "`--dry-run`", "To the model, bare CLI", "Through fleetui"], rows)
        sys.stdout = io.StringIO()  # The lab's terminals print their last screens as they close.


if __name__ == "__main__":
    main()
