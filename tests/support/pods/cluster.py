"""Pods whose disks go with them, and a node that sees neither those disks nor their processes."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import redis

from tests.support.container import UNSHARE
from tests.support.lab.claude import ALLOWED_TOOLS
from tests.support.plain_stores import plain_store
from tests.support.proxy import Proxy
from tests.support.schedules.worker import Probe
from tests.support.waiting import until

_PATIENCE = 300


class Pod:
    def __init__(self, cluster, language, name):
        self.language, self.news = language, []
        self._disk = cluster.lab.another(f"pods/{name}")
        self.state_dir = self._disk.home / ".local/state/fleetui"
        env = self._disk.env | {"STORE": cluster.link.url, "FLEETUI_HOST": name}
        env["ALLOWED_TOOLS"] = json.dumps(ALLOWED_TOOLS)
        if language == "python":
            command = [sys.executable, "-m", "tests.support.pods.pod"]
            env |= cluster.settings | {"PYTHONPATH": str(Path(__file__).parents[3])}
        else:
            command = ["node", cluster.service / "pod.js"]
            env["FALLBACK"] = cluster.settings.get("FLEETUI_FALLBACK", "")
        self.log = cluster.logs / f"{name}.log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                cwd=cluster.cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self._process.stdout:
            self.news.append(json.loads(line))

    def wait_until_ready(self):
        until(lambda: self.news or not self._listener.is_alive(), _PATIENCE, "a pod to start")
        assert self.news, self.log.read_text()
        return self

    def send(self, prompt, session):
        self.wait_until_ready()
        request = json.dumps({"prompt": prompt, "session": session})
        print(request, file=self._process.stdin, flush=True)

    def is_done_with(self, prompt):
        return not self._listener.is_alive() or self._about(prompt, "answered", "ended")

    def answer(self, prompt):
        """The session's id, or None if the request failed or the pod went first."""
        until(lambda: self.is_done_with(prompt), _PATIENCE, f"an answer to {prompt}")
        return next((news["session"] for news in self._about(prompt, "answered")), None)

    def ask(self, prompt, session):
        self.send(prompt, session)
        answer = self.answer(prompt)
        assert answer, self.news
        return answer

    def _about(self, prompt, *kinds):
        return [news for news in self.news if any(news.get(kind) == prompt for kind in kinds)]

    def signal(self, number):
        """As a kubelet does: SIGTERM goes to the service, and SIGKILL to all that it started."""
        self.wait_until_ready()
        with suppress(ProcessLookupError):
            (os.killpg if number == signal.SIGKILL else os.kill)(self._process.pid, number)

    def wait(self):
        self._process.wait(_PATIENCE)
        self._listener.join()

    def remove(self):
        """Wait for it to end, and take its disk away."""
        self.wait()
        self._disk.__exit__()
        shutil.rmtree(self._disk.root)


class Cluster:
    """`service` is the TypeScript service's folder, and `settings` the `FLEETUI_` variables."""

    def __init__(self, lab, stack, store_url, service, **settings):
        self.lab, self.cwd, self.service, self.store_url = lab, lab.repo(), service, store_url
        self.settings = {f"FLEETUI_{name.upper()}": value for name, value in settings.items()}
        self.link, self._stack = stack.enter_context(Proxy(store_url)), stack
        self.logs = lab.root / "logs"
        for folder in (self.logs, lab.root / "pods"):
            folder.mkdir()
        self._watcher = lab.another("watcher").env | self.settings
        self._watcher |= {"FLEETUI_STORE": self.link.url, "FLEETUI_LOGS": f"{self.logs}/*.log"}
        self._numbers = count(1)
        stack.callback(self.refuse_writes, False)

    def start_pod(self, language):
        return Pod(self, language, f"{language}-{next(self._numbers)}")

    def refuse_writes(self, refusing=True):
        """As a primary does that has lost its replicas. Loads go on, and so do requests."""
        with redis.Redis.from_url(self.store_url) as client:
            client.config_set("min-replicas-to-write", int(refusing))

    def _apart(self, *arguments):
        hide = 'mount -t tmpfs none "$1" && shift && exec "$@"'
        fleetui = (sys.executable, "-m", "fleetui", *arguments)
        return [*UNSHARE, "sh", "-c", hide, "sh", self.lab.root / "pods", *fleetui]

    def start_node(self, alerts):
        said = self.lab.root / "node.log"
        with said.open("w") as log:
            env = self._watcher | {"FLEETUI_ALERTS": alerts}
            node = subprocess.Popen(self._apart("node"), env=env, stdout=log, stderr=log)
        self._stack.callback(lambda: (node.kill(), node.wait()))
        until(lambda: "is watching" in said.read_text(), _PATIENCE, "the node")

    def fleetui(self, *arguments):
        command = self._apart(*arguments)
        return subprocess.run(command, env=self._watcher, capture_output=True, text=True)

    def recalled(self, session):
        """The turns whose replies the real CLI shows the model, from the store with no guard."""
        prompt = f"probe{next(self._numbers)}."

        async def probe():
            async with plain_store(self.store_url) as plain:
                store = Probe(plain, "last")
                async with self.lab.service(self.cwd, store, resume=session) as service:
                    await service.turn(prompt)

        asyncio.run(probe())
        messages = self.lab.shown(prompt).body["messages"]
        replies = [message for message in messages if message["role"] == "assistant"]
        return re.findall(r"echo: (turn\d+)", json.dumps(replies))
