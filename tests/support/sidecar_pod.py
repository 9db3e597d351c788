"""A pod: a pid namespace of its own, whose containers share that and have mounts of their own.

Nothing in it is in a sandbox, so fleetui looks for agents as it does by default, and the namespace
keeps every other agent on the machine out of its sight.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from fleetui.observe.sandboxes import MARK
from tests.support.container import as_user
from tests.support.lab import Lab
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
_PAUSE = "import signal as s; s.signal(s.SIGCHLD, s.SIG_IGN); print(flush=True); input()"
_OWN_DISK = 'mount -t tmpfs tmpfs "$0" && cp -a "$0.image/." "$0" && exec "$@"'


class Pod(ExitStack):
    """`settings` are fleetui's, which has a HOME and a TMPDIR of its own, and runs as `uid`."""

    def __init__(self, model, uid=0, **settings):
        super().__init__()
        if os.geteuid():
            pytest.skip("run as root, so that there can be other users")
        self.model, self.uid = model, uid
        self.root = Path(tempfile.mkdtemp(prefix="pod", dir="/tmp")).resolve()
        self.callback(shutil.rmtree, self.root, ignore_errors=True)
        self.root.chmod(0o755)
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "FLEETUI_HOST": "pod"}
        self.env |= {f"FLEETUI_{key.upper()}": str(value) for key, value in settings.items()}
        for variable, name in (("HOME", "node"), ("TMPDIR", "node-tmp")):
            (self.root / name).mkdir()
            os.chown(self.root / name, uid, uid)
            self.env[variable] = str(self.root / name)
        self.rescued = self.root / "node/.local/state/fleetui/rescued"
        command = ["unshare", "-mpf", "--mount-proc", "--kill-child", sys.executable, "-c", _PAUSE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        pause = self.enter_context(subprocess.Popen(command, **pipes))
        assert pause.stdout.readline(), "no pid namespace can be made here"
        [first] = psutil.Process(pause.pid).children()
        self.enter = ("nsenter", f"--target={first.pid}", "--pid", "--mount", f"--wd={ROOT}")
        self._disks = 0

    def start(self, *command, env, uid=0, disk=None, **options):
        """With `disk`, it is a container, which alone sees what it writes in that folder."""
        mounts = ("unshare", "--mount", "sh", "-c", _OWN_DISK, disk) if disk else ()
        argv = [*self.enter, *mounts, *(as_user(uid) if uid else ()), *command]
        process = subprocess.Popen(list(map(str, argv)), env=env, text=True, **options)
        self.callback(kill, process)
        return process

    def run(self, *arguments, **settings):
        """One fleetui command."""
        env = self.env | {f"FLEETUI_{key.upper()}": str(value) for key, value in settings.items()}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = (sys.executable, "-B", "-m", "fleetui", *arguments)
        process = self.start(*command, env=env, uid=self.uid, **pipes)
        said = process.communicate(timeout=120)
        return subprocess.CompletedProcess(command, process.returncode, *said)

    def rows(self, **settings):
        done = self.run("ls", "--json", **settings)
        assert done.returncode == 0, done.stderr
        return {row["id"]: row for row in json.loads(done.stdout)}

    def node(self, *arguments):
        """`fleetui node`, once it is watching. `signal(node, ...)` reaches it."""
        with open(self.root / "node.log", "w") as log:
            command = (sys.executable, "-B", "-m", "fleetui", *(arguments or ["node"]))
            node = self.start(*command, env=self.env, uid=self.uid, stderr=log)
        until(lambda: "is watching" in self.node_log or node.poll() is not None)
        assert node.poll() is None, self.node_log
        return node

    @property
    def node_log(self):
        return (self.root / "node.log").read_text()

    def has_rescued(self, text):
        with suppress(FileNotFoundError):
            return any(text in path.read_text() for path in self.rescued.rglob("*.jsonl"))

    def disk(self, uid=0):
        """A `Lab` for a worker, with an image of it from which a container can start."""
        self._disks += 1
        lab = self.enter_context(Lab(self.root / f"disk{self._disks}", self.model, ["claude"]))
        (lab.root / MARK).unlink()
        subprocess.run(["chown", "-hR", f"{uid}:{uid}", lab.root], check=True)
        subprocess.run(["cp", "-a", lab.root, f"{lab.root}.image"], check=True)
        return lab


class PodWorker:
    """A service on the real SDK that takes one turn for each line of its input."""

    def __init__(self, pod, disk, command, *, uid=0, is_contained=False, env=None):
        self.process = pod.start(
            *command,
            env=disk.env | (env or {}),
            uid=uid,
            disk=disk.root if is_contained else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def turn(self, prompt):
        """Returns the session's id."""
        print(prompt, file=self.process.stdin, flush=True)
        session_id = self.process.stdout.readline().strip()
        assert session_id, "the service has died"
        return session_id

    def finish(self):
        self.process.communicate()

    def kill(self):
        kill(self.process)


def python_service(store_url, cwd, resume=""):
    return (sys.executable, "-B", "-m", "tests.support.container", store_url, cwd, resume)


def signal(process, number):
    """nsenter does not pass a signal on."""
    [command] = psutil.Process(process.pid).children()
    command.send_signal(number)


def kill(process):
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    process.communicate() if process.stdout and not process.stdout.closed else process.wait()
