"""Many live agents: an idle process with a registry file for each, and one thread that writes."""

import json
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from fleetui.harnesses import HARNESSES


class Agent:
    def __init__(self, home, name, sdk=False):
        cwd = home / "trees" / name
        cwd.mkdir(parents=True)
        self.author = HARNESSES["claude"].authoring.Author(
            home / ".claude", cwd, sdk=sdk, bookkeeping=True
        )
        self.author.turn(f"Work on {name}")
        program = home / "claude"
        if not program.exists():
            shutil.copy(shutil.which("cat"), program)
        self.process = subprocess.Popen([program], cwd=cwd, stdin=subprocess.PIPE)
        self.register("idle")

    def register(self, status):
        now, pid = time.time() * 1000, self.process.pid
        record = {"pid": pid, "sessionId": self.author.id, "status": status, "startedAt": now}
        path = Path(self.author.home, "sessions", f"{pid}.json")
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps(record))
        path.with_suffix(".new").replace(path)


@contextmanager
def live_agents(home, number, sdk=False):
    agents = [Agent(home, f"agent-{at}", sdk) for at in range(number)]
    try:
        yield agents
    finally:
        for agent in agents:
            agent.process.communicate()


@contextmanager
def writing(agents, every=1.0, after_turn=lambda agent: None):
    """Each agent takes a step every so many seconds: a prompt, three tool calls, a reply."""
    stopping = threading.Event()

    def step(agent, stage):
        author = agent.author
        with author.batch():
            if stage == 0:
                agent.register("busy")
                author.prompt("Carry on")
            elif stage < 4:
                author.result(author.call("run", "pytest"), "passed\n" * 100)
            else:
                author.reply("Done.")
        if stage == 4:
            agent.register("idle")
            after_turn(agent)

    def write():
        began = time.monotonic()
        for number in count():
            if stopping.wait(began + number * every / len(agents) - time.monotonic()):
                return
            turn, at = divmod(number, len(agents))
            step(agents[at], (turn + at) % 5)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stopping.set()
        writer.join()
