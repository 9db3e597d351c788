"""The process that starts the demo's agents and services, and breaks its store now and then."""

import os
import subprocess
import sys
import time

from fleetui import launch
from fleetui.demo.sandbox import MARK, Sandbox
from fleetui.demo.store import outage
from fleetui.demo.story import SessionStory, story

_FIRST_OUTAGE, _OUTAGE_LASTS, _BETWEEN_OUTAGES = 75, 12, 300
_TIP = "`fleetui demo ls` runs a command on this demo, from another terminal."


def direct(sandbox: Sandbox) -> None:
    context, sessions = sandbox.context(), story().sessions
    for session in sessions:
        if session.fate in ("service", "rescued"):
            argv = [str(sandbox.program(session.harness)), "--serve", session.id]
            subprocess.Popen(argv, cwd=sandbox.worktree(session.place), env=sandbox.env)
    requests = [_resume(session) for session in sessions if session.fate == "agent"]
    for plan in launch.start_all(requests, context, at_once=len(requests)):
        if not plan.ok:
            print(plan, file=sys.stderr, flush=True)
    context.events.record("demo", None, _TIP)
    sandbox.ready.touch()
    time.sleep(_FIRST_OUTAGE)
    while not sandbox.no_outages.exists():
        context.events.record("demo", None, f"A simulated outage of {_OUTAGE_LASTS} s begins.")
        with outage(sandbox):
            time.sleep(_OUTAGE_LASTS)
        time.sleep(_BETWEEN_OUTAGES)


def _resume(session: SessionStory) -> launch.Request:
    return launch.Request(
        action="resume",
        session=session.id,
        harness=session.harness,
        ticket=session.branch,
        prompt=session.live[0].prompt,
    )


if __name__ == "__main__":
    direct(Sandbox(os.environ[MARK]))
